"""Operations on the bits of integers and floats."""

from __future__ import annotations

import math

import ml_dtypes

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.elementwise import binary, unary
from tinyfn.lax.formulas import bits_of, broadcast_together
from tinyfn.lax.operands import BITS, FLOAT, INTEGER, checked, integers, matched
from tinyfn.transforms.custom.functions import linear_call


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
    """Rounds values, and their derivatives, to a floating format with fewer bits. The dtype stays.

    `mantissa_bits` does not count the implied leading bit, so `(8, 7)` imitates bfloat16 and `(5, 10)` float16.
    Ties go to even. Where the exponent is narrower, a value too large becomes infinite, and one too small to be
    normal becomes zero.
    """
    x, widths = checked("reduce_precision", FLOAT, operand), integers([exponent_bits, mantissa_bits])
    if widths[0] < 1 or widths[1] < 0:
        raise ValueError(f"reduce_precision needs exponent_bits >= 1 and mantissa_bits >= 0, got {widths}.")

    def rounded(_: tuple[()], x: Array) -> Array:
        return apply(_round_to_format, x, *widths, weak=x._aval.weak)

    return linear_call(rounded, rounded, (), x)
