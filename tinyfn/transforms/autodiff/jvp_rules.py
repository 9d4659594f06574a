"""The forward derivative of each first-order operation. A tangent of None is zero."""

from __future__ import annotations

import math
from collections.abc import Callable

from tinyfn.ir import build, dtypes
from tinyfn.ir.body import Body
from tinyfn.ir.build import where
from tinyfn.ir.math import complex_math
from tinyfn.ir.nested import Role, Scan, multi_result
from tinyfn.ir.ops import VIEWS, Op
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp, const
from tinyfn.transforms.rules import Tangents


def _abs(d: UOp, out: UOp, x: UOp) -> UOp:
    if not x.dtype.is_complex:
        return where(x >= 0, d, -d)
    u, v = complex_math.direction(build.elementwise(Op.REAL, x), build.elementwise(Op.IMAG, x))
    return build.elementwise(Op.REAL, d) * u + build.elementwise(Op.IMAG, d) * v


def _share(wins: UOp, a: UOp, b: UOp) -> UOp:
    """How much of a maximum's derivative an operand gets: ties share it."""
    return where(wins, 1, where(a.eq(b), a.like(0.5), 0))


def _power_slope(x: UOp, y: UOp) -> UOp:
    """The derivative of `x ** y` in x. It is zero for y = 0, even where `x ** -1` is infinite."""
    is_flat = y.eq(0) & abs(1 / x).eq(math.inf)
    return y * x.apply(Op.POW, where(is_flat, 0, y - 1))


def _over_squared_length(a: UOp, b: UOp) -> UOp:
    """`a / (a*a + b*b)`. Dividing both by the larger keeps the squares in range, and changes no derivative."""
    size = abs(a).apply(Op.MAX, abs(b)).apply(Op.STOP_GRADIENT)
    unit = build.cast(size, a.dtype)
    p, q = a / unit, b / unit
    return where(size.eq(math.inf), 0, p / (p * p + q * q) / unit)


# One rule for each operand: from its tangent, the result and the operands, to its part of the tangent.
PARTIALS: dict[Op, tuple[Callable[..., UOp], ...]] = {
    Op.ABS: (_abs,),
    Op.SQRT: (lambda d, out, x: d * (0.5 / out),),
    Op.RSQRT: (lambda d, out, x: d * (-0.5 * (out / x)),),
    Op.EXP: (lambda d, out, x: d * out,),
    Op.EXPM1: (lambda d, out, x: d * x.apply(Op.EXP),),
    Op.LOG: (lambda d, out, x: d / x,),
    Op.LOG1P: (lambda d, out, x: d / (x + 1),),
    Op.SIN: (lambda d, out, x: d * x.apply(Op.COS),),
    Op.COS: (lambda d, out, x: d * -x.apply(Op.SIN),),
    Op.TAN: (lambda d, out, x: d * (1 + out * out),),
    Op.TANH: (lambda d, out, x: d * (1 - out * out),),
    Op.LOGISTIC: (lambda d, out, x: d * (out * (1 - out)),),
    Op.SUB: (lambda d, out, x, y: d, lambda d, out, x, y: -d),
    Op.MUL: (lambda d, out, x, y: d * y, lambda d, out, x, y: d * x),
    Op.FMA: (lambda d, out, x, y, z: d * y, lambda d, out, x, y, z: d * x, lambda d, out, x, y, z: d),
    Op.DIV: (lambda d, out, x, y: d / y, lambda d, out, x, y: -(d * out) / y),
    Op.REM: (lambda d, out, x, y: d, lambda d, out, x, y: d * -((x - out) / y).apply(Op.ROUND)),
    Op.POW: (
        lambda d, out, x, y: d * _power_slope(x, y),
        lambda d, out, x, y: d * (out * where(x.eq(0) | out.eq(0), 1, x).apply(Op.LOG)),
    ),
    Op.ATAN2: (
        lambda d, out, y, x: d * _over_squared_length(x, y),
        lambda d, out, y, x: d * -_over_squared_length(y, x),
    ),
    Op.MAX: (lambda d, out, x, y: d * _share(x > y, x, y), lambda d, out, x, y: d * _share(y > x, x, y)),
    Op.MIN: (lambda d, out, x, y: d * _share(x < y, x, y), lambda d, out, x, y: d * _share(y < x, x, y)),
    Op.CONTRACT: (lambda d, out, x, y: out.with_src((d, y)), lambda d, out, x, y: out.with_src((x, d))),
}


def _linear(out: UOp, tangents: Tangents) -> UOp:
    """The operation itself, on the tangents. Conditions and indices stay as they are."""
    src = [d or (build.zeros(x) if x.dtype.is_inexact else x) for x, d in zip(out.src, tangents)]
    return out.with_src(tuple(src))


def _shifted(x: UOp, fill: int, axis: int, by: int, reverse: bool) -> UOp:
    return build.pad_axis(x, fill, axis, *((-by, by) if reverse else (by, -by)))


def _reduce(out: UOp, tangents: Tangents) -> UOp:
    (x,), (d,), (combiner, axes) = out.src, tangents, out.arg
    assert d is not None
    if combiner is Op.ADD or not x.size:
        return build.reduce(d, Op.ADD, axes)
    if combiner is Op.MUL:  # The product of the others, without dividing by a factor that may be zero.
        order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
        shape, last = (*out.shape, math.prod(x.shape[axis] for axis in axes)), out.ndim
        x, d = (build.reshape(build.permute(each, order), shape) for each in (x, d))
        before = build.cumulate(_shifted(x, 1, last, 1, False), Op.MUL, last, False)
        after = build.cumulate(_shifted(x, 1, last, 1, True), Op.MUL, last, True)
        return build.reduce(d * (before * after), Op.ADD, [last])
    winners = build.cast(x.eq(build.unreduce(out, x.shape, axes)), x.dtype)
    return build.reduce(d * winners, Op.ADD, axes) / build.reduce(winners, Op.ADD, axes)


def _running_product_in_turn(x: UOp, d: UOp, out: UOp, axis: int) -> UOp:
    """As `_running_product`, with a step of the product rule for each element."""
    factors = where(build.iota(dtypes.int32, x.shape, axis) > 0, x, 1)  # 0 times an infinite x is no term.
    rows = [build.moveaxis(y, axis, 0) for y in (factors, d * _shifted(out, 1, axis, 1, False))]
    start = const(0, x.dtype, rows[0].shape[1:])
    step = Body.of(lambda total, factor, term: [total * factor + term] * 2, [start] * 3)
    scan = Scan((step,), (Role.CARRY, Role.SLICE, Role.SLICE), (Role.CARRY, Role.SLICE), x.shape[axis])
    return build.moveaxis(multi_result(scan, [start, *rows])[1], 0, axis)


def _running_product(x: UOp, d: UOp, out: UOp, axis: int) -> UOp:
    """The tangent of `out`, the running product of `x`, with no division.

    The product rule joins neighbours in pairs. That problem is half as long, and gives every second result.
    """
    length = x.shape[axis]
    if is_dynamic(length):
        return _running_product_in_turn(x, d, out, axis)
    if length == 1:
        return d
    half = (*x.shape[:axis], -(-length // 2), *x.shape[axis + 1 :])
    halves = [(*half[: axis + 1], n, *half[axis + 1 :]) for n in (1, 2)]

    def pairs(y: UOp, filler: int) -> list[UOp]:
        y = build.reshape(build.pad_axis(y, filler, axis, 0, length % 2), halves[1])
        return [build.reshape(build.shrink_axis(y, axis + 1, k, 1), half) for k in (0, 1)]

    (x0, x1), (d0, d1), (_, out1) = pairs(x, 1), pairs(d, 0), pairs(out, 1)
    second = _running_product(x0 * x1, d0 * x1 + x0 * d1, out1, axis)
    first = _shifted(second, 0, axis, 1, False) * x0 + _shifted(out1, 1, axis, 1, False) * d0
    first = where(build.iota(dtypes.int32, half, axis) > 0, first, d0)  # 0 times an infinite x is no term.
    both = build.concat([build.reshape(y, halves[0]) for y in (first, second)], axis + 1)
    return build.shrink_axis(
        build.reshape(both, (*half[:axis], 2 * half[axis], *half[axis + 1 :])), axis, 0, length
    )


def _cumulate(out: UOp, tangents: Tangents) -> UOp:
    (x,), (d,), (combiner, axis, reverse) = out.src, tangents, out.arg
    assert d is not None
    if combiner is Op.ADD or not x.size:
        return build.cumulate(d, Op.ADD, axis, reverse)
    if combiner is Op.MUL:
        turned = (lambda y: build.flip(y, (axis,))) if reverse else (lambda y: y)
        return turned(_running_product(turned(x), turned(d), turned(out), axis))
    positions = where(x.eq(out), build.iota(dtypes.int32, x.shape, axis), x.shape[axis] - 1 if reverse else 0)
    return build.take_along(d, build.cumulate(positions, Op.MIN if reverse else Op.MAX, axis, reverse), axis)


def _scatter(out: UOp, tangents: Tangents) -> UOp | None:
    x, updates, *starts = out.src
    dx, du = tangents[:2]
    axes, combiner, unique = out.arg
    if combiner is None or combiner is Op.ADD:
        return dx if combiner and du is None else _linear(out, tangents)

    def added(base: UOp, parts: UOp) -> UOp:
        return build.scatter(base, parts, starts, axes, Op.ADD, unique)

    def at_targets(values: UOp) -> UOp:
        return build.gather(values, starts, axes, updates.shape[starts[0].ndim :])

    if combiner is not Op.MUL:
        kept, won = x.eq(out), updates.eq(at_targets(out))
        winners = added(build.cast(kept, x.dtype), build.cast(won, x.dtype))
        shared = added(where(kept, dx or build.zeros(x), 0), where(won, du or build.zeros(updates), 0))
        return shared / where(winners.eq(0), 1, winners)
    if du is not None and not unique:
        # Each update's tangent is multiplied by the other updates of its element. Zeros cannot be divided out.
        is_zero = updates.eq(0)
        factors = where(is_zero, 1, updates)
        zeros = build.cast(is_zero, x.dtype), where(is_zero, updates, 0)
        zero_count, zero_sum = (at_targets(added(build.zeros(x), each)) - each for each in zeros)
        others = at_targets(out.with_src((x.like(1), factors, *starts))) / factors
        du = du * (others * where(zero_count.eq(0), 1, where(zero_count.eq(1), zero_sum, 0)))
    from_base = dx and out.with_src((dx, *out.src[1:]))
    return build.total([from_base, du and added(build.zeros(x), du) * x])


_LINEAR = VIEWS | {Op.NEG, Op.WHERE, Op.CAST, Op.REAL, Op.IMAG, Op.COMPLEX, Op.PAD, Op.CONCAT, Op.GATHER}
# The ops whose rule takes the result and all its sources' tangents at once.
_JOINT: dict[Op, Callable[[UOp, Tangents], UOp | None]] = {
    **dict.fromkeys(_LINEAR, _linear),
    **dict.fromkeys((Op.FLOOR, Op.CEIL, Op.ROUND, Op.BITCAST, Op.STOP_GRADIENT), lambda out, tangents: None),
    Op.BARRIER: lambda out, tangents: tangents[0],
    Op.COLLECTIVE: lambda out, tangents: tangents[0] and out.with_src((tangents[0], *out.src[1:])),
    Op.SHARD: _linear,
    Op.FFT: _linear,
    Op.ADD: lambda out, tangents: _linear(out, tangents) if all(tangents) else build.total(tangents),
    Op.REDUCE: _reduce,
    Op.CUMULATE: _cumulate,
    Op.SCATTER: _scatter,
}
# Their derivatives take several operations, each of which would round.
_MULTI_STEP = {Op.TANH, Op.LOGISTIC, Op.TAN, Op.RSQRT, Op.POW, Op.ATAN2, Op.REM}


def _needs_float32(out: UOp) -> bool:
    """Whether the rule counts ties, or takes steps that would cancel or overflow in a narrow float."""
    if out.op in (Op.REDUCE, Op.CUMULATE, Op.SCATTER):
        return out.arg.combiner not in (None, Op.ADD)
    return out.op in _MULTI_STEP


def tangent_of(out: UOp, tangents: Tangents) -> UOp | None:
    """The tangent of an inexact node, given those of its sources. At least one is not zero."""
    if out.dtype.is_narrow_float and _needs_float32(out):
        wide = UOp(out.op, dtypes.float32, tuple(map(build.widened, out.src)), out.arg)
        tangent = tangent_of(wide, [d and build.widened(d) for d in tangents])
        return tangent and build.cast(tangent, out.dtype)
    if out.op in _JOINT:
        return _JOINT[out.op](out, tangents)
    return build.total([d and rule(d, out, *out.src) for rule, d in zip(PARTIALS[out.op], tangents)])
