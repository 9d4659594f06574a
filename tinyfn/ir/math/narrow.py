"""Conversions between float32 and the narrower floats, in integer operations that any target has."""

from __future__ import annotations

import functools

import ml_dtypes

from tinyfn.ir import dtypes
from tinyfn.ir.build import bitcast, cast, where
from tinyfn.ir.dtypes import DType, float32, int32
from tinyfn.ir.math.elementary import Formula
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp

_INFINITY = 0x7F800000


def _layout(dtype: DType) -> tuple[int, int, int, int]:
    """The mantissa's bits, the exponent's bias, the first pattern that is not finite, and a NaN."""
    info = ml_dtypes.finfo(dtype.storage)
    ones = (1 << dtype.bits - 1) - 1
    beyond = ones if dtype is dtypes.float8_e4m3fn else ones >> info.nmant << info.nmant
    return info.nmant, 1 - info.minexp, beyond, beyond | 1 << info.nmant - 1


def widen(x: UOp) -> UOp:
    bits = cast(bitcast(x, dtypes.UNSIGNED[x.dtype.itemsize]), int32)
    if x.dtype is dtypes.bfloat16:
        return bitcast(bits << 16, float32)
    mantissa, bias, beyond, _ = _layout(x.dtype)
    magnitude = bits & (1 << x.dtype.bits - 1) - 1
    aligned = magnitude << 23 - mantissa
    # No step makes a subnormal float32, which Apple's GPUs take for zero.
    subnormal = bitcast(cast(magnitude, float32) * 2.0 ** (1 - bias - mantissa), int32)
    finite = where(magnitude < 1 << mantissa, subnormal, aligned + (127 - bias << 23))
    sign = (bits ^ magnitude) << 32 - x.dtype.bits
    return bitcast(where(magnitude < beyond, finite, aligned | _INFINITY) | sign, float32)


@functools.cache
def narrowing(dtype: DType) -> Formula:
    """The formula that converts float32 to `dtype`. It is one object for each dtype, so it can be a cache's key."""
    return lambda x: _narrow(x, dtype)


def _narrow(x: UOp, dtype: DType) -> UOp:
    """Rounds to nearest, with ties to even."""
    mantissa, bias, beyond, nan = _layout(dtype)
    dropped = 23 - mantissa
    magnitude = bitcast(abs(x), int32)
    # Adding just under half a unit, and the lowest bit that is kept, rounds a tie to even.
    under_half, rebias = (1 << dropped - 1) - 1, 127 - bias << 23
    result = (magnitude + (under_half - rebias) + (magnitude >> dropped & 1)) >> dropped
    if bias != 127:  # Adding this float rounds a subnormal into the lowest bits.
        rounder = x.like(2.0 ** (1 - bias + dropped))
        subnormal = bitcast(abs(x) + rounder, int32) - bitcast(rounder, int32)
        result = where(abs(x) < 2.0 ** (1 - bias), subnormal, result.apply(Op.MIN, beyond))
    sign = bitcast(x, int32) >> 32 - dtype.bits & 1 << dtype.bits - 1
    return bitcast(cast(where(x.ne(x), nan, result) | sign, dtypes.UNSIGNED[dtype.itemsize]), dtype)
