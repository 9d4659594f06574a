"""Uniform bits, floats and integers, which every other sampler starts from."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, convert, on_current_device
from tinyfn.core.placement import placing
from tinyfn.core.promotion import canonical, default_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.formulas import bits_of, broadcast_together
from tinyfn.random.arguments import (
    float_parameters,
    integer_dtype,
    sample_shape,
    to_shape,
    working_dtype,
)
from tinyfn.random.keys import blocks, random_bits, single_key, subkey

RARE = 2.0**-14  # Below this, the step of a uniform float32 is over a thousandth of a probability.


@placing
def bits(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Unsigned integers whose bits are all random. The default dtype is uint32, or uint64 under `enable_x64`."""
    result = canonical(dtypes.uint64) if dtype is None else to_dtype(dtype)
    if not result.is_unsigned:
        raise ValueError(f"random.bits draws unsigned integers, but got dtype={result}.")
    return apply(random_bits, single_key(key, "random.bits"), to_shape(shape, "random.bits"), result)


def _mantissa(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype.storage).nmant)


def _leading_bits(key: UOp, shape: Shape, dtype: DType) -> UOp:
    """Random words as wide as the working dtype. JAX's uniform numbers in `dtype` are their leading bits."""
    words = random_bits(key, shape, dtypes.UNSIGNED[working_dtype(dtype).itemsize])
    if not dtype.is_narrow_float:
        return words
    used = 8 if _mantissa(dtype) < 8 else 16  # JAX takes this many from the low end.
    return words << 32 - used | words >> used


def _unit(key: UOp, shape: Shape, dtype: DType) -> UOp:
    wide = working_dtype(dtype)
    words, one = _leading_bits(key, shape, dtype), int(wide.storage.type(1).view(f"u{wide.itemsize}"))
    return build.bitcast(words >> wide.bits - _mantissa(wide) | one, wide) - 1


def unit(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """Uniform on [0, 1), in the working dtype of a sampler of `dtype`. It is `uniform` with more digits."""
    return apply(_unit, single_key(key, "random"), shape, dtype)


def _positive_unit(key: UOp, shape: Shape, dtype: DType) -> UOp:
    u = _unit(key, shape, dtype)
    return u.apply(Op.MAX, 2.0 ** -(_mantissa(u.dtype) + 1))


def positive_unit(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """`unit`, where the middle of the first step stands in for 0, whose logarithm is infinite."""
    return apply(_positive_unit, single_key(key, "random"), shape, dtype)


def _spare_digits(key: UOp, shape: Shape, dtype: DType) -> UOp:
    if dtype is dtypes.float64:
        return const(0, dtype, shape)
    return build.cast(build.cast(blocks(key, shape) >> 40, dtypes.int32), dtypes.float32) * 2.0**-47


def spare_digits(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """Further digits of `unit` for the same arguments, for events that are rarer than its step of 2^-23.

    They are half of the 64-bit block that `unit` folds into 32 bits, so they cost no further draw. A float64
    has enough digits, and gets zeros.
    """
    return apply(_spare_digits, single_key(key, "random"), shape, dtype)


def is_below(key: UOp, p: UOp, shape: Shape) -> UOp:
    """Whether `unit` is below `p`. Its further digits count where either outcome is rare."""
    is_rare = build.broadcast(p.apply(Op.MIN, 1 - p) < RARE, shape)
    fine = build.where(is_rare, _spare_digits(key, shape, p.dtype), 0)
    return fine < build.broadcast(p, shape) - _unit(key, shape, p.dtype)


def fixed_point_unit(key: UOp, shape: Shape, dtype: DType) -> UOp:
    """`unit` with all its further digits, times 2^64, as uint64."""
    words = build.cast(_leading_bits(key, shape, dtype), dtypes.uint64)
    return words if dtype is dtypes.float64 else words << 32 | blocks(key, shape) >> 32


def high_product(a: UOp, b: UOp) -> UOp:
    """`a * b // 2**64` for uint64, from products of their halves."""
    mask = 2**32 - 1
    middle = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (((a & mask) * (b >> 32) + (middle & mask)) >> 32)


def _exact_unit(key: UOp, shape: Shape, dtype: DType) -> UOp:
    """`_unit`, rounded down to the digits that `dtype` has all the way up to 1."""
    u = _unit(key, shape, dtype)
    steps = 2.0 ** _mantissa(dtype)
    return build.cast((u * steps).apply(Op.FLOOR) / steps, dtype) if dtype.is_narrow_float else u


def _previous(x: UOp) -> UOp:
    """The next float below `x`. Below 0 that is taken to be a normal number, which no backend flushes."""
    word = bits_of(x)
    stepped = build.bitcast(build.where(x > 0, word - 1, word + 1), x.dtype)
    return build.where(x.eq(0), -float(ml_dtypes.finfo(x.dtype.storage).tiny), stepped)


def _between(key: UOp, shape: Shape, low: UOp, high: UOp, dtype: DType) -> UOp:
    low, high = broadcast_together(low, high)
    scale = build.where(abs(high - low).eq(math.inf), low.like(2), 1)  # The width may overflow.
    last = _previous(build.cast(high, dtype))
    width, start = (build.broadcast(x, shape) for x in (high / scale - low / scale, low / scale))
    u = build.cast(_exact_unit(key, shape, dtype), low.dtype)
    x = build.cast((u * width + start) * build.broadcast(scale, shape), dtype)
    # Rounding can reach `high`. Stepping back from it leaves the derivative alone.
    low, last, fixed = build.cast(low, dtype), build.broadcast(last, shape), x.apply(Op.STOP_GRADIENT)
    x = build.where((x > last) & (x < math.inf), last + (x - fixed), x)
    low = build.broadcast(low, shape)
    return build.where(x < low, low, x)


@placing
def uniform(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Floats spread evenly from `minval` up to, but not including, `maxval`.

    The bounds may be arrays that broadcast to `shape`. Unlike in JAX, rounding never takes a sample up to `maxval`.

    Examples:
        >>> random.uniform(random.key(0), (3,), minval=10, maxval=20).round(1)
        Array([19.5, 19.8, 13.3], dtype=float32)
    """
    key = single_key(key, "random.uniform")
    shape, dtype, (low, high) = float_parameters("random.uniform", shape, dtype, minval, maxval)
    if type(low) is Literal and type(high) is Literal and (low._value, high._value) == (0, 1):
        return apply(_exact_unit, key, shape, dtype)
    return apply(_between, key, shape, low, high, dtype)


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
    is_long = span > 1 << word.bits - 5
    low, span, carry = (build.broadcast(x, shape) for x in (low, span, carry))
    first, second = (random_bits(subkey(key, n), shape, word) for n in (0, 1))
    upper, lower = first.apply(Op.REM, span), second.apply(Op.REM, span)
    offset = (upper * carry + lower).apply(Op.REM, span)
    # For a span of over half the word's bits, `carry` wraps to 0 and only the second word counts, as in JAX.
    # Its last, incomplete run of `span` values favours the small offsets. Where that is by more than a part
    # in 32, a word in that run is replaced by a 64-bit draw.
    is_unfair = build.broadcast(is_long, shape) & (second - lower > ~span + 1)
    fair = high_product(blocks(subkey(key, 0), shape), build.cast(span, dtypes.uint64))
    return build.cast(low + build.cast(build.where(is_unfair, build.cast(fair, word), offset), wide), dtype)


def _bound(x: Any) -> Array:
    """A bound beyond 32 bits keeps its 64 whatever the settings, so that it does not wrap."""
    if isinstance(x, np.ndarray | np.integer) and x.dtype.kind in "iu" and np.any(x != x.astype(np.int32)):
        wide = dtypes.int64 if x.dtype.kind == "i" else dtypes.uint64
        return on_current_device(np.array(x, wide.storage, order="C"), wide)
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
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Integers spread evenly from `minval` up to, but not including, `maxval`. An empty range gives `minval`.

    The bounds may be traced, and may be arrays that broadcast to `shape`. Over more than `2**27` values JAX's draws
    are biased, so some of these differ from them.

    Examples:
        >>> random.randint(random.key(0), (5,), 1, 7)
        Array([2, 1, 3, 2, 6], dtype=int32)
    """
    key, low, high = single_key(key, "random.randint"), _bound(minval), _bound(maxval)
    shape = sample_shape("random.randint", shape, low.shape, high.shape)
    return apply(_integers, key, shape, low, high, integer_dtype(dtype, "random.randint"))
