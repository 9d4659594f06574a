"""Differences of integers, taken before they become floats.

Timestamps and identifiers agree in their leading digits, which are all that a float32 would keep of them.
"""

from __future__ import annotations

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import convert
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import broadcast_together


def has_long_integers(x: Array) -> bool:
    return x._aval.dtype.is_integer and x._aval.dtype.bits >= 32


def integer_distance(a: UOp, b: UOp) -> UOp:
    """`|a - b|`, which always fits the unsigned dtype."""
    a, b = broadcast_together(a, b)
    return build.bitcast(a.apply(Op.MAX, b) - a.apply(Op.MIN, b), dtypes.UNSIGNED[a.dtype.itemsize])


def _integer_difference(a: UOp, b: UOp, dtype: DType) -> UOp:
    a, b = broadcast_together(a, b)
    size = build.cast(integer_distance(a, b), dtype)
    return build.where(a < b, -size, size)


def difference(a: Array, b: Array, dtype: DType) -> Array:
    """`a - b` in the inexact `dtype`. Integers of one dtype are subtracted exactly, and never wrap."""
    if has_long_integers(a) and a._aval.dtype is b._aval.dtype:
        return apply(_integer_difference, a, b, dtype)
    return convert(a, dtype) - convert(b, dtype)


def _above_least(x: UOp, where: UOp | None, axes: Axes, dtype: DType) -> UOp:
    counted = x if where is None else build.where(build.broadcast(where, x.shape), x, x.dtype.highest)
    return _integer_difference(x, build.unreduce(build.reduce(counted, Op.MIN, axes), x.shape, axes), dtype)


def shifted_floats(x: Array, axes: Axes, dtype: DType, where: Array | None = None) -> Array:
    """`x` in the inexact `dtype`, for a statistic that ignores a shift. Integers are counted from their least."""
    if has_long_integers(x):
        return apply(_above_least, x, where, tuple(sorted(axes)), dtype)
    return convert(x, dtype)
