"""Random chains of exactly rounded elementwise operations, over every dtype and its awkward values."""

import numpy as np

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, param
from tinyfn.ir.ops import COMPARISONS, Op
from tinyfn.ir.uop import const

_FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 3.0, 0.1, 127.5, -129.0, 3e9, -1e19, np.inf, -np.inf, np.nan]
_SHAPES = [(), (1,), (3,), (16,), (37,), (5, 7), (2, 33), (130,)]
_UNARY = {Op.NEG, Op.ABS, Op.NOT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.SQRT, Op.POPCOUNT, Op.CLZ, Op.STOP_GRADIENT}
_ON_BOOLS = [Op.NOT, Op.AND, Op.OR, Op.XOR]
_ON_INTEGERS = [*_ON_BOOLS, Op.NEG, Op.ABS, Op.POPCOUNT, Op.CLZ, Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM]
_ON_INTEGERS += [Op.MAX, Op.MIN, Op.SHL, Op.SHR]
_ON_FLOATS = [Op.NEG, Op.ABS, Op.FLOOR, Op.CEIL, Op.ROUND, Op.SQRT, Op.REM, Op.STOP_GRADIENT]
# A graph has one of these sets. A product may fuse with a sum, and a quotient shows which zero a maximum chose.
_APART = [Op.ADD, Op.SUB], [Op.MUL, Op.DIV], [Op.ADD, Op.SUB, Op.MAX, Op.MIN]


def _awkward(dtype):
    if dtype.is_float:
        return _FLOATS
    if dtype.is_bool:
        return [False, True]
    values = [0, 0, 1, 1, -1, 2, 3, -7, 100, dtype.bits - 1, dtype.bits, dtype.lowest, dtype.highest]
    return list(map(dtype.round, values))


class Edges:
    def __init__(self, rng, choices):
        self.rng, self.shape = rng, rng.choice(_SHAPES)
        self.dtypes = [dtype for dtype in choices if not dtype.is_complex]
        self.on_floats = _ON_FLOATS + 3 * rng.choice(_APART)
        self.params, self.values = [], []

    def data(self, numbers, type):
        with np.errstate(all="ignore"):
            values = np.array(_awkward(type.dtype), float if type.dtype.is_float else type.dtype.storage)
            return np.asarray(numbers.choice(values, type.shape)).astype(type.dtype.storage)

    def operand(self, dtype):
        rng, same = self.rng, [x for x in self.values if x.dtype is dtype]
        if rng.random() < 0.35:
            return const(rng.choice(_awkward(dtype)[: rng.choice([4, None])]), dtype, self.shape)
        if same and rng.random() < 0.5:
            return rng.choice(same)
        self.params.append(param(len(self.params), Type(rng.choice([self.shape, self.shape[1:]]), dtype)))
        return build.broadcast(self.params[-1], self.shape)

    def step(self, x):
        rng, dtype = self.rng, x.dtype
        own = self.on_floats if dtype.is_float else _ON_BOOLS if dtype.is_bool else _ON_INTEGERS
        own = own + [Op.THREEFRY] * (dtype is dtypes.uint64) + [Op.BITCAST] * dtype.is_integer
        op = rng.choice(own if rng.random() < 0.7 else [Op.CAST] * 5 + [Op.WHERE] * 2 + sorted(COMPARISONS))
        if op is Op.CAST:
            return build.cast(x, rng.choice(self.dtypes))
        if op is Op.BITCAST:
            return build.bitcast(x, rng.choice([dtypes.SIGNED, dtypes.UNSIGNED])[dtype.itemsize])
        operands = [x] if op in _UNARY else rng.sample([x, self.operand(dtype)], 2)
        return build.elementwise(op, *[self.operand(dtypes.bool_) for _ in range(op is Op.WHERE)], *operands)

    def body(self, steps):
        self.values.append(self.operand(self.rng.choice(self.dtypes)))
        for _ in range(2 * steps):
            self.values.append(self.step(self.rng.choice(self.values[-3:])))
        return Body(self.params, dict.fromkeys([self.values[-1], *self.rng.choices(self.values, k=4)]))
