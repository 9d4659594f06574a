"""Random graphs of every kind of tensor operation."""

import math
from unittest import mock

import numpy as np

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Slice, Type
from tinyfn.ir.body import Body, param
from tinyfn.ir.nested import Cond, Function, Role, Scan, multi_result, while_loop
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import const
from tinyfn.lower.graph import calls

EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 16, 17, 24, 32, 33, 64, 70, 130]
LARGEST = 40_000


def keeping_calls(rng):
    """A context in which, mostly, small functions stay calls too, and often those that are costly to call."""
    changes = (
        {"SMALLEST_CALLED": 0, "SAVING": 1, "SAVING_IN_LOOP": 1}
        if rng.random() < 0.8
        else {"SAVING": calls.SAVING}
    )
    return mock.patch.multiple(
        calls, **changes, **{"_is_cheap_to_call": lambda *_: True} if rng.random() < 0.6 else {}
    )


class Graph:
    """Its data are small whole numbers, and are kept small, so every result is exact in any order of summation."""

    def __init__(self, rng, dtype, values=(), depth=0):
        self.rng, self.dtype, self.depth = rng, dtype, depth
        self.values, self.params = list(values), []

    def shape(self):
        shape = tuple(self.rng.choice(EXTENTS) for _ in range(self.rng.choice([0, 1, 2, 2, 2, 3, 3, 4])))
        return shape if math.prod(shape) <= LARGEST else self.shape()

    def pick(self):
        return self.values[-min(int(self.rng.expovariate(0.5)) + 1, len(self.values))]

    def like(self, shape):
        """An earlier value of that size, a broadcast, or new data."""
        rng = self.rng
        if (same := [x for x in self.values if x.size == math.prod(shape)]) and rng.random() < 0.6:
            return build.reshape(rng.choice(same), shape)
        if shape and rng.random() < 0.3:
            axes = self.some(len(shape))
            return build.expand(self.like(tuple(shape[a] for a in axes)), shape, axes)
        if self.depth or rng.random() < 0.1:
            return self.small(build.reshape(build.iota(self.dtype, (math.prod(shape),), 0), shape))
        self.params.append(param(len(self.params), Type(shape, self.dtype)))
        return self.params[-1]

    def some(self, count):
        return tuple(axis for axis in range(count) if self.rng.random() < 0.5)

    def small(self, x):
        if x.dtype.is_complex:
            x = build.elementwise(Op.REAL, x) + 2 * build.elementwise(Op.IMAG, x)
        x = build.cast(x, dtypes.int32)
        real = build.cast((x & 7) - 3, self.dtype)
        return real + build.cast(x & 1, self.dtype) * 1j if self.dtype.is_complex else real

    def whole(self, shape):
        """Integers near zero, for indices and decisions."""
        return build.cast(self.like(shape), dtypes.int32)

    def combiner(self, *options):
        """Complex numbers have no order."""
        return Op.ADD if self.dtype.is_complex else self.rng.choice(options)

    def data(self, numbers, type):
        real, imaginary = numbers.integers(-3, 4, (2, *type.shape))
        return np.asarray(real + 1j * imaginary if type.dtype.is_complex else real).astype(type.dtype.storage)

    def starts(self, shape, extent):
        return self.whole(shape) * max(extent // 3, 1) + self.rng.randrange(extent + 1)

    def elementwise(self, x):
        y, op = self.like(x.shape), self.rng.choice([Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.WHERE])
        if self.dtype.is_complex:
            return self.small(x.apply(self.rng.choice([Op.ADD, Op.SUB, Op.MUL]), y))
        if self.dtype.is_unsigned:
            return x.apply(Op.XOR if op is Op.WHERE else op, y)
        return build.where(x < y, x, -y) if op is Op.WHERE else build.clamp(x.apply(op, y), -4, 4)

    def reshape(self, x):
        shape, left = [], x.size
        while left > 1 and len(shape) < 3:
            shape.append(self.rng.choice([n for n in range(1, min(left, 200) + 1) if not left % n]))
            left //= shape[-1]
        return build.reshape(x, (*shape, left))

    def permute(self, x):
        return build.permute(x, tuple(self.rng.sample(range(x.ndim), x.ndim)))

    def expand(self, x):
        axis = self.rng.randint(0, x.ndim)
        return build.unreduce(x, (*x.shape[:axis], self.rng.choice(EXTENTS), *x.shape[axis:]), (axis,))

    def shrink(self, x):
        def part(n):
            start, step = self.rng.randrange(n + 1) // 2, self.rng.choice([1, 1, 1, 2, 3, 5])
            return Slice(start, len(range(start, n - self.rng.randrange(2), step)), step)

        return build.shrink(x, [part(n) if self.rng.random() < 0.5 else Slice(0, n) for n in x.shape])

    def flip(self, x):
        return build.flip(x, self.some(x.ndim))

    def window(self, x):
        return build.window(x, self.rng.randrange(x.ndim), *(self.rng.choice([1, 1, 2, 3]) for _ in range(3)))

    def pad(self, x):
        amounts = [
            [self.rng.choice(each) for each in ([0, 0, 1, 3], [0, 0, 2], [0, 0, 0, 1, 2])] for _ in x.shape
        ]
        return build.pad(x, self.like(()), amounts)

    def concat(self, x):
        axis = self.rng.randrange(x.ndim)
        sizes = [self.rng.choice([x.shape[axis], 1, 3]) for _ in range(self.rng.randint(1, 2))]
        return build.concat(
            [x, *(self.like((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in sizes)], axis
        )

    def reduce(self, x):
        axes = self.some(x.ndim)
        total = self.small(
            build.reduce(x, self.combiner(Op.ADD, Op.ADD, Op.MAX, Op.MIN) if x.size else Op.ADD, axes)
        )
        return total if self.rng.random() < 0.5 else self.small(x - build.unreduce(total, x.shape, axes))

    def cumulate(self, x):
        combiner = self.combiner(Op.ADD, Op.MIN, Op.MAX)
        return self.small(build.cumulate(x, combiner, self.rng.randrange(x.ndim), self.rng.random() < 0.5))

    def sort(self, x):
        return build.cast(build.sort(self.whole(x.shape), self.rng.randrange(x.ndim)), self.dtype)

    def fold(self, x):
        """Products and bitwise folds, in an integer or boolean type."""
        rng, dtype = (
            self.rng,
            self.rng.choice([dtypes.bool_, *dtypes.SIGNED.values(), *dtypes.UNSIGNED.values()]),
        )
        combiner = rng.choice([Op.AND, Op.OR, Op.XOR] + [Op.MUL, Op.ADD, Op.MAX] * dtype.is_integer)
        bits = build.cast(self.whole(x.shape), dtype)
        if rng.random() < 0.5:
            folded = build.reduce(bits, combiner, self.some(x.ndim))
        else:
            folded = build.cumulate(bits, combiner, rng.randrange(x.ndim), rng.random() < 0.5)
        return self.small(build.cast(build.cast(folded, dtypes.int8), self.dtype))

    def contract(self, x):
        rng, lhs = self.rng, tuple(range(x.ndim))
        kinds = [rng.choice(["row", "row", "sum", "sum", "batch"]) for _ in lhs]
        new = {x.ndim + k: rng.choice(EXTENTS) for k in range(rng.choice([0, 1, 1, 1, 2]))}
        extents = dict(enumerate(x.shape)) | new
        rhs = [a for a in lhs if kinds[a] != "row"] + list(new)
        out = [a for a in lhs if kinds[a] != "sum"] + list(new)
        for labels in (rhs, out):
            if rng.random() < 0.5:
                rng.shuffle(labels)
        if math.prod(extents.values()) > 200 * LARGEST:
            return x
        return self.small(build.contract(x, self.like(tuple(extents[a] for a in rhs)), lhs, rhs, out))

    def blocks(self, x):
        axes, shape = (
            self.some(x.ndim) or (0,),
            tuple(self.rng.choice(EXTENTS) for _ in range(self.rng.randrange(3))),
        )
        sizes = [min(n, self.rng.choice([1, 1, 2, n])) if a in axes else n for a, n in enumerate(x.shape)]
        shape = shape if math.prod(shape) * math.prod(sizes) <= LARGEST else ()
        return [self.starts(shape, x.shape[a]) for a in axes], axes, tuple(sizes)

    def gather(self, x):
        return build.gather(x, *self.blocks(x))

    def scatter(self, x):
        starts, axes, sizes = self.blocks(x)
        updates, combiner = self.like(starts[0].shape + sizes), self.combiner(None, Op.ADD, Op.MAX, Op.MIN)
        updated = build.scatter(x, updates, starts, axes, combiner)
        return self.small(updated) if combiner is Op.ADD else updated

    def inner(self, inputs, types):
        """Values of these types, from a graph over `inputs`. Some are the inputs themselves, in any order."""
        graph = type(self)(self.rng, self.dtype, inputs, self.depth + 1).grown(self.rng.randrange(5))
        return [
            graph.like(x.shape) if self.rng.random() < 0.7 else graph.elementwise(graph.like(x.shape))
            for x in types
        ]

    def loop(self, x):
        rng, length = self.rng, self.rng.choice([0, 1, 2, 3, 5])
        carries = [x, *(rng.choice([self.pick(), self.like(x.shape)]) for _ in range(rng.randrange(3)))]
        shared = self.pick()
        if rng.random() < 0.3:

            def step(_, left, *values):
                return [left > 1, left - 1, *self.inner(values, carries)]

            left = self.whole(()) & 3 if rng.random() < 0.5 else const(length, dtypes.int32)
            results = while_loop(step, [left > 0, left, *carries], [shared])[2:]
        else:
            body = Body.of(lambda *xs: self.inner(xs, [*carries, x, shared]), [*carries, x, shared])
            roles = (Role.CARRY,) * len(carries) + (Role.SLICE, Role.WHOLE)
            arg = Scan((body,), roles, roles, length, rng.random() < 0.5)
            *results, total = multi_result(arg, [*carries, self.like((length, *x.shape)), shared])
            results.append(self.small(total))
        self.values += results[1:]
        return results[0]

    def branch(self, x):
        operands = [x, self.pick()]
        index = build.clamp(self.whole(()), 0, 2)
        bodies = [Body.of(lambda _, *xs: self.inner(xs, operands), [index, *operands]) for _ in range(3)]
        first, second = multi_result(Cond.of(*bodies), [index, *operands])
        self.values.append(second)
        return first

    def calls(self, x):
        """One function, applied several times. It may update an operand, return one, or be given one twice."""
        rng, operands = self.rng, [x, self.rng.choice([x, self.pick()])]

        def function(*xs):
            first, second = self.inner(xs, operands)
            if x.ndim and rng.random() < 0.4:
                first = type(self)(rng, self.dtype, [*xs, first], self.depth + 1).scatter(xs[0])
            return [first, rng.choice([second, second, xs[1]])]

        arg = Function.of(Body.of(function, operands))
        for _ in range(rng.randint(2, 3)):
            results = multi_result(arg, operands)
            self.values += results[::-1]
            operands = [new if rng.random() < 0.7 else old for old, new in zip(operands, results)]
        return results[0]

    def steps(self, x):
        anywhere = [self.elementwise] * 4 + [self.reshape, self.permute, self.expand]
        anywhere += [self.reduce, self.contract] * 2 + [self.loop, self.branch, self.calls] * (self.depth < 2)
        along = [self.shrink, self.flip, self.window, self.pad, self.concat]
        along += [self.cumulate, self.gather, self.scatter]
        return anywhere + (along + along + [self.sort, self.fold]) * bool(x.ndim)

    def grown(self, steps):
        for _ in range(steps):
            x = self.pick()
            made = self.rng.choice(self.steps(x))(x)
            if made.size <= LARGEST and made.ndim <= 6 and (made.size or self.rng.random() < 0.2):
                self.values.append(made)
        return self

    def body(self, steps):
        self.values.append(self.like(self.shape()))
        self.grown(steps)
        return Body(self.params, [self.values[-1], *self.rng.choices(self.values, k=self.rng.randrange(3))])


class Views(Graph):
    """Long chains of movement, which rewrite rules merge and which become index arithmetic."""

    def shape(self):
        return tuple(self.rng.choice([1, 4, 9, 20]) for _ in range(self.rng.randint(1, 3)))

    def pick(self):
        return self.values[-1]

    def steps(self, x):
        along = [self.shrink] * 6 + [self.flip, self.window, self.pad, self.pad, self.concat, self.gather]
        return [self.reshape, self.permute, self.permute, self.expand, self.reduce] + along * bool(x.ndim)


class Rows(Graph):
    """Many rows, and operations that mostly keep them apart, so that a small cache has them run in blocks."""

    def shape(self):
        rest = [self.rng.choice([1, 2, 3, 5, 6, 8, 17]) for _ in range(self.rng.choice([1, 1, 2]))]
        rest.insert(self.rng.choice([0, 0, 0, 1]), self.rng.choice([12, 30, 60, 128, 240, 384]))
        return tuple(rest)

    def pick(self):
        return self.rng.choice([x for x in self.values if x.size > 20][-2:] or self.values)

    def some(self, count):
        return tuple(axis for axis in range(count) if self.rng.random() < (0.6 if axis else 0.25))

    def normalise(self, x):
        axes = self.some(x.ndim)
        total = build.reduce(x, self.combiner(Op.ADD, Op.MAX) if x.size else Op.ADD, axes)
        return self.small(x - build.unreduce(total, x.shape, axes))

    def project(self, x):
        labels, weights = tuple(range(x.ndim + 1)), self.like((x.shape[-1], self.rng.choice([1, 3, 8])))
        return self.small(build.contract(x, weights, labels[:-1], labels[-2:], labels[:-2] + labels[-1:]))

    def steps(self, x):
        own = (
            [self.normalise] * 6
            + [self.project, self.reduce] * 3
            + [self.pad, self.permute, self.reshape] * 2
        )
        return super().steps(x) + own * 2 * bool(x.ndim)

    def body(self, steps):
        """Its results include a sum across the rows."""
        body = super().body(steps + 2)
        x = self.pick()
        total = build.reduce(
            x, self.combiner(Op.ADD, Op.MAX, Op.MIN) if x.size else Op.ADD, range(min(x.ndim, 2))
        )
        return Body(body.params, [*body.results, total])


class Smooth(Graph):
    """Real data of moderate size, with derivatives almost everywhere. The odd constants keep ties away."""

    def small(self, x):
        return (x * 0.4 + 0.1).apply(Op.TANH)

    def whole(self, shape):
        return build.cast(self.like(shape) * 2.137 + 0.371, dtypes.int32)

    def data(self, numbers, type):
        return np.asarray(numbers.uniform(-1.5, 1.5, type.shape), type.dtype.storage)

    def elementwise(self, x):
        return self.rng.choice(SMOOTH_RULES)(x, self.like(x.shape))

    def reduce(self, x):
        if self.rng.random() < 0.8:
            return super().reduce(x)
        return self.small(build.reduce(1 + self.small(x) / max(x.size, 1), Op.MUL, self.some(x.ndim)))

    def cumulate(self, x):
        if self.rng.random() < 0.7:
            return super().cumulate(x)
        return build.cumulate(self.small(x), Op.MUL, self.rng.randrange(x.ndim), self.rng.random() < 0.5)

    def scatter(self, x):
        if self.rng.random() < 0.8:
            return super().scatter(x)
        starts, axes, sizes = self.blocks(x)
        return build.scatter(x, self.small(self.like(starts[0].shape + sizes)), starts, axes, Op.MUL)


def _unary(op, inside=lambda x: x):
    return lambda x, y: inside(x).apply(op)


def _positive(x):
    return x.apply(Op.SIN) + 1.6


def _through_complex(op, part):
    def rule(x, y):
        z = build.elementwise(Op.COMPLEX, _positive(x), y.apply(Op.SIN)) * 0.4
        return build.elementwise(part, z.apply(op, z + 1) if op in (Op.MUL, Op.DIV, Op.POW) else z.apply(op))

    return rule


_ANALYTIC = Op.SQRT, Op.RSQRT, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.SIN, Op.COS, Op.TANH, Op.LOGISTIC
SMOOTH_RULES = [
    *[_unary(op, _positive) for op in _ANALYTIC],
    *[_unary(op) for op in (Op.NEG, Op.ABS, Op.SIN, Op.COS, Op.TANH, Op.LOGISTIC)],
    *[_unary(op, lambda x: x * 1.137 + 0.371) for op in (Op.FLOOR, Op.CEIL, Op.ROUND)],
    *[lambda x, y, op=op: x.apply(op, y) for op in (Op.ADD, Op.SUB, Op.MAX, Op.MIN) * 2],
    *[lambda x, y: x * y.apply(Op.SIN)] * 3,
    *[lambda x, y, op=op: (x + 0.0137).apply(op, _positive(y)) for op in (Op.DIV, Op.REM, Op.ATAN2)],
    *[
        _through_complex(op, (Op.REAL, Op.IMAG, Op.ABS)[k % 3])
        for k, op in enumerate([*_ANALYTIC, Op.TAN, Op.MUL, Op.DIV, Op.POW])
    ],
    _unary(Op.TAN, lambda x: x.apply(Op.SIN)),
    lambda x, y: _positive(x).apply(Op.POW, y.apply(Op.SIN)),
    lambda x, y: x.apply(Op.SIN).apply(Op.POW, 2),
    lambda x, y: build.where(x < y + 0.0137, x, -y),
]
