"""Operations on the bits of integers and floats, and conversions between dtypes."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, from_numpy, scalar
from tinyfn.core.promotion import public_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.elementwise import binary, unary
from tinyfn.lax.formulas import bits_of, broadcast_together
from tinyfn.lax.operands import BITS, FLOAT, INTEGER, checked, integers, matched
from tinyfn.transforms import linear_call


def bitwise_not(x: ArrayLike) -> Array:
    """`~x`."""
    return unary("bitwise_not", Op.NOT, BITS, x)


def bitwise_and(x: ArrayLike, y: ArrayLike) -> Array:
    """`x & y`."""
    return binary("bitwise_and", Op.AND, BITS, x, y)


def bitwise_or(x: ArrayLike, y: ArrayLike) -> Array:
    """`x | y`."""
    return binary("bitwise_or", Op.OR, BITS, x, y)


def bitwise_xor(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ^ y`."""
    return binary("bitwise_xor", Op.XOR, BITS, x, y)


def population_count(x: ArrayLike) -> Array:
    """How many bits are set in each element."""
    return unary("population_count", Op.POPCOUNT, INTEGER, x)


def clz(x: ArrayLike) -> Array:
    """How many zero bits each element starts with."""
    return unary("clz", Op.CLZ, INTEGER, x)


def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """`x << y`. A count outside the width gives 0."""
    return binary("shift_left", Op.SHL, INTEGER, x, y)


def _shift_right(x: UOp, count: UOp, signed: bool) -> UOp:
    view = (dtypes.SIGNED if signed else dtypes.UNSIGNED)[x.dtype.itemsize]
    return build.bitcast(build.elementwise(Op.SHR, build.bitcast(x, view), build.cast(count, view)), x.dtype)


def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filled with copies of the top bit, even if `x` is unsigned."""
    x, y = matched("shift_right_arithmetic", INTEGER, x, y)
    return apply(_shift_right, x, y, True, weak=x._aval.weak)


def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filled with zeros, even if `x` is negative."""
    x, y = matched("shift_right_logical", INTEGER, x, y)
    return apply(_shift_right, x, y, False, weak=x._aval.weak)


def _mulhi(x: UOp, y: UOp) -> UOp:
    x, y = broadcast_together(x, y)
    if x.dtype.bits < 64:
        wide = (dtypes.SIGNED if x.dtype.is_signed else dtypes.UNSIGNED)[2 * x.dtype.itemsize]
        return build.cast(build.cast(x, wide) * build.cast(y, wide) >> x.dtype.bits, x.dtype)
    a, b, mask = bits_of(x), bits_of(y), 2**32 - 1
    inner = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32)
    carried = (a & mask) * (b >> 32) + (inner & mask)
    high = build.bitcast((a >> 32) * (b >> 32) + (inner >> 32) + (carried >> 32), x.dtype)
    return high - (x >> 63 & y) - (y >> 63 & x) if x.dtype.is_signed else high


def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the double-width product of two integers."""
    x, y = matched("mulhi", INTEGER, x, y)
    return apply(_mulhi, x, y, weak=x._aval.weak)


def _nextafter(x: UOp, target: UOp) -> UOp:
    x, target = (each.apply(Op.STOP_GRADIENT) for each in broadcast_together(x, target))
    bits = bits_of(x)
    smallest = bits_of(target) & 1 << x.dtype.bits - 1 | 1
    stepped = build.where(x.eq(0), smallest, build.where((x < target).eq(x > 0), bits + 1, bits - 1))
    moved = build.where(x.eq(target), target, build.bitcast(stepped, x.dtype))
    return build.where(x.eq(x) & target.eq(target), moved, math.nan)


def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1`, on the side of `x2`."""
    x1, x2 = matched("nextafter", FLOAT, x1, x2)
    return apply(_nextafter, x1, x2, weak=x1._aval.weak)


def _round_to_format(x: UOp, exponent_bits: int, mantissa_bits: int) -> UOp:
    info, bits = ml_dtypes.finfo(x.dtype.storage), bits_of(x)
    if (dropped := info.nmant - mantissa_bits) > 0:
        to_even = (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
        bits = bits + to_even & -(1 << dropped)
    if exponent_bits < info.nexp:
        sign, field = bits & 1 << x.dtype.bits - 1, (1 << info.nexp) - 1 << info.nmant
        bias, reach = (1 << info.nexp - 1) - 1, (1 << exponent_bits - 1) - 1
        bits = build.where((bits & field) > (bias + reach << info.nmant), sign | field, bits)
        bits = build.where((bits & field) <= (bias - reach << info.nmant), sign, bits)
    return build.where(x.eq(x), build.bitcast(bits, x.dtype), x)


def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds values, and their derivatives, to a smaller floating format. The dtype stays."""
    x, widths = checked("reduce_precision", FLOAT, operand), integers([exponent_bits, mantissa_bits])
    if widths[0] < 1 or widths[1] < 0:
        raise ValueError(f"reduce_precision needs exponent_bits >= 1 and mantissa_bits >= 0, got {widths}.")

    def rounded(_: tuple[()], x: Array) -> Array:
        return apply(_round_to_format, x, *widths, weak=x._aval.weak)

    return linear_call(rounded, rounded, (), x)


def dtype(x: Any) -> Any:
    """The dtype that `x` has as an array."""
    return public_dtype(aval_of(x, "dtype").dtype)


def convert_element_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """`operand` with another dtype. Floats become integers by truncating, and saturate."""
    target = to_dtype(new_dtype)
    if type(operand) in (int, float) and (target.is_inexact or type(operand) is int):
        return scalar(operand, target)  # Not by way of 32 bits, which could round or overflow.
    if isinstance(operand, np.ndarray) and operand.dtype.kind in "iuf" and target.is_inexact:
        return from_numpy(operand, target)
    array = as_array(operand, "convert_element_type")
    if (array._aval.dtype is dtypes.key) != (target is dtypes.key):
        raise ValueError(f"cannot convert {array.dtype} to {target}. Use random.key_data or wrap_key_data.")
    return convert(array, target)


def _bitcast(x: UOp, dtype: DType) -> UOp:
    """Where sizes differ, the pieces of an element lie along the last axis, lowest bits first."""
    if x.dtype.bits == dtype.bits:
        return build.bitcast(x, dtype)
    source, target = bits_of(x), dtypes.UNSIGNED[dtype.itemsize]
    if x.dtype.bits > dtype.bits:
        shape = (*x.shape, x.dtype.bits // dtype.bits)
        shifts = build.iota(source.dtype, shape, x.ndim) * dtype.bits
        return build.bitcast(build.cast(build.unreduce(source, shape, (x.ndim,)) >> shifts, target), dtype)
    shifts = build.iota(target, x.shape, x.ndim - 1) * x.dtype.bits
    return build.bitcast(build.reduce(build.cast(source, target) << shifts, Op.OR, (x.ndim - 1,)), dtype)


def bitcast_convert_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """The same bits, read as `new_dtype`. A narrower type adds a last axis, and a wider one consumes it."""
    x, target = as_array(operand, "bitcast_convert_type"), to_dtype(new_dtype)
    source = x._aval.dtype
    if source is not target and not all(d.is_integer or d.is_float for d in (source, target)):
        raise TypeError(
            f"bitcast_convert_type works between integers and real floats, not {source} and {target}."
        )
    if source.bits < target.bits and x.shape[-1:] != (target.bits // source.bits,):
        raise ValueError(
            f"bitcast_convert_type: one {target} takes {target.bits // source.bits} of {source}, so that "
            f"must be the size of the last axis, but the shape is {x.shape}."
        )
    return apply(_bitcast, x, target)
