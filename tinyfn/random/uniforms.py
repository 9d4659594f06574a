"""Uniform bits, floats and integers, which every other sampler starts from."""

from __future__ import annotations

from typing import Any

import ml_dtypes

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.placement import placing
from tinyfn.core.promotion import canonical, default_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.random.arguments import ShapeLike, float_parameters, integer_dtype, sample_shape, to_shape
from tinyfn.random.keys import random_bits, single_key, subkey


@placing
def bits(key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Unsigned integers whose bits are all random."""
    result = canonical(dtypes.uint64) if dtype is None else to_dtype(dtype)
    if not result.is_unsigned:
        raise ValueError(f"random.bits draws unsigned integers, but got dtype={result}.")
    return apply(random_bits, single_key(key, "random.bits"), to_shape(shape, "random.bits"), result)


def _unit(key: UOp, shape: Shape, dtype: DType) -> UOp:
    """A random mantissa under the exponent of 1.0 is uniform on [1, 2)."""
    mantissa, word = ml_dtypes.finfo(dtype.storage).nmant, dtypes.UNSIGNED[dtype.itemsize]
    drawn = dtypes.uint8 if mantissa < 8 else word
    fraction = build.cast(random_bits(key, shape, drawn), word) >> drawn.bits - mantissa
    one = int(dtype.storage.type(1).view(word.storage))
    return build.bitcast(fraction | one, dtype) - 1


def _between(key: UOp, shape: Shape, low: UOp, high: UOp) -> UOp:
    width = build.broadcast(build.elementwise(Op.SUB, high, low), shape)
    low = build.broadcast(low, shape)
    return low.apply(Op.MAX, _unit(key, shape, low.dtype) * width + low)


@placing
def uniform(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: Any = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats spread evenly from `minval` up to, but not including, `maxval`."""
    key = single_key(key, "random.uniform")
    shape, dtype, (low, high) = float_parameters("random.uniform", shape, dtype, minval, maxval)
    if type(low) is Literal and type(high) is Literal and (low._value, high._value) == (0, 1):
        return apply(_unit, key, shape, dtype)
    return apply(_between, key, shape, low, high)


def _saturated(x: UOp, low: int, high: int, dtype: DType) -> UOp:
    if low > x.dtype.lowest.real:
        x = x.apply(Op.MAX, low)
    if high < x.dtype.highest.real:
        x = x.apply(Op.MIN, high)
    return build.cast(x, dtype)


def _integers(key: UOp, shape: Shape, minval: UOp, maxval: UOp, dtype: DType) -> UOp:
    """Takes a number of twice the width modulo the span, so that the bias is small."""
    lowest, highest = int(dtype.lowest.real), int(dtype.highest.real)
    wide = dtype if dtype.bits >= 32 else dtypes.int32
    word = dtypes.UNSIGNED[wide.itemsize]
    bounds = build.broadcast_shapes("random.randint", minval.shape, maxval.shape)
    minval, maxval = build.broadcast(minval, bounds), build.broadcast(maxval, bounds)
    low = _saturated(minval, lowest, highest, wide)
    high = _saturated(maxval, lowest, highest + (wide is not dtype), wide)
    span = build.cast(high - low, word)
    if wide is dtype and maxval.dtype.highest.real > highest:
        # The dtype's largest value is wanted too. A span that wraps to 0 is right, as x % 0 is x.
        span += build.cast(maxval > highest, word)
    span = build.where(high <= low, 1, span)
    half = span.like(1 << word.bits // 2).apply(Op.REM, span)
    carry = (half * half).apply(Op.REM, span)
    low, span, carry = (build.broadcast(x, shape) for x in (low, span, carry))
    upper, lower = (random_bits(subkey(key, n), shape, word).apply(Op.REM, span) for n in (0, 1))
    return build.cast(low + build.cast((upper * carry + lower).apply(Op.REM, span), wide), dtype)


def _bound(x: Any) -> Array:
    if isinstance(x, int) and not -(2**31) <= x < 2**31:
        return Literal(x, dtypes.int64 if x < 2**63 else dtypes.uint64, False)
    x = as_array(x, "random.randint")
    return x if x._aval.dtype.is_integer else convert(x, default_dtype(int))


@placing
def randint(
    key: ArrayLike,
    shape: ShapeLike,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Integers from `minval` up to, but not including, `maxval`. An empty range gives `minval`."""
    key, low, high = single_key(key, "random.randint"), _bound(minval), _bound(maxval)
    shape = sample_shape("random.randint", shape, low.shape, high.shape)
    return apply(_integers, key, shape, low, high, integer_dtype(dtype, "random.randint"))
