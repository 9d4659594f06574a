"""Comparisons, logical and bitwise operations, and tests for special values."""

from __future__ import annotations

import math
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.resizing import trimmed
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import are_equal, is_dynamic, minimum
from tinyfn.ir.uop import UOp, const
from tinyfn.numpy.arithmetic import absolute, imag, real
from tinyfn.numpy.conversion import asarray, astype
from tinyfn.numpy.offsets import integer_distance
from tinyfn.numpy.operands import (
    ArrayOrList,
    inexact,
    number,
    numeric,
    numeric_pair,
    pair,
    reject_out,
    truth,
    unary,
    widened,
    wrong_dtype,
)
from tinyfn.numpy.ufuncs import binary_ufunc


def equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x == y`."""
    x, y, _, _ = pair("equal", x, y)
    return apply(build.elementwise, Op.EQ, x, y)


def not_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x != y`."""
    x, y, _, _ = pair("not_equal", x, y)
    return apply(build.elementwise, Op.NE, x, y)


def _ordered(caller: str, op: Op, x: Any, y: Any) -> Array:
    """Complex numbers are ordered by their real parts, then by their imaginary parts."""
    x, y, dtype, _ = pair(caller, x, y)
    if dtype.is_complex:
        tied = _ordered(caller, op, imag(x), imag(y))
        return (real(x) < real(y)) | ((real(x) == real(y)) & tied)
    if dtype is dtypes.key:
        raise wrong_dtype(caller, dtype, "Keys have no order.")
    return apply(build.elementwise, op, x, y)


def less(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x < y`."""
    return _ordered("less", Op.LT, x, y)


def less_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x <= y`."""
    return _ordered("less_equal", Op.LE, x, y)


def greater(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x > y`."""
    return _ordered("greater", Op.LT, y, x)


def greater_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x >= y`."""
    return _ordered("greater_equal", Op.LE, y, x)


def _logical(caller: str, op: Op, x: Any, y: Any) -> Array:
    return apply(build.elementwise, op, truth(caller, x), truth(caller, y))


@binary_ufunc(True, Op.AND)
def logical_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether both are nonzero, elementwise. Unlike Python's `and`, it works on traced values.

    Examples:
        >>> fnp.logical_and(fnp.array([0, 1, 2]), fnp.array([1, 0, 3]))
        Array([False, False,  True], dtype=bool)
    """
    return _logical("logical_and", Op.AND, x, y)


@binary_ufunc(False, Op.OR)
def logical_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether either is nonzero."""
    return _logical("logical_or", Op.OR, x, y)


@binary_ufunc(False, Op.XOR)
def logical_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether exactly one is nonzero."""
    return _logical("logical_xor", Op.XOR, x, y)


def logical_not(x: ArrayLike, /) -> Array:
    """Whether `x` is zero."""
    return unary(Op.NOT, truth("logical_not", x))


def _bitwise(caller: str, op: Op, x: Any, y: Any) -> Array:
    x, y, dtype, weak = (numeric_pair if op in (Op.SHL, Op.SHR) else pair)(caller, x, y)
    if not (dtype.is_integer or dtype.is_bool):
        raise wrong_dtype(caller, dtype, "It needs integers or booleans.")
    return apply(build.elementwise, op, x, y, weak=weak)


@binary_ufunc(-1, Op.AND)
def bitwise_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x & y`."""
    return _bitwise("bitwise_and", Op.AND, x, y)


@binary_ufunc(0, Op.OR)
def bitwise_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x | y`."""
    return _bitwise("bitwise_or", Op.OR, x, y)


@binary_ufunc(0, Op.XOR)
def bitwise_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ^ y`."""
    return _bitwise("bitwise_xor", Op.XOR, x, y)


def left_shift(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x << y`. From the dtype's width on, every bit is shifted out."""
    return _bitwise("left_shift", Op.SHL, x, y)


def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`. A signed integer keeps its sign."""
    return _bitwise("right_shift", Op.SHR, x1, x2)


def invert(x: ArrayLike, /) -> Array:
    """`~x`."""
    x = number("invert", x)
    if x._aval.dtype.is_inexact:
        raise wrong_dtype("invert", x._aval.dtype, "It needs integers or booleans.")
    return unary(Op.NOT, x)


bitwise_not = invert
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of bits set in `|x|`, as uint8."""
    x = numeric("bitwise_count", x)
    if x._aval.dtype.is_inexact:
        raise wrong_dtype("bitwise_count", x._aval.dtype, "It needs integers.")
    return convert(unary(Op.POPCOUNT, absolute(x)), dtypes.uint8)


def _is_special(x: UOp, kind: str) -> UOp:
    """Whether some part of `x` is "nan" or "inf", or every part is "finite"."""
    if not x.dtype.is_inexact:
        return const(kind == "finite", dtypes.bool_, x.shape)
    found = []
    for part in build.parts_of(x):
        if part.dtype is dtypes.float8_e4m3fn:  # It has no infinity to compare with.
            part = build.cast(part, dtypes.float32)
        found.append(
            part.ne(part) if kind == "nan" else abs(part).compare(Op.EQ if kind == "inf" else Op.LT, math.inf)
        )
    return found[0] if len(found) == 1 else found[0].apply(Op.AND if kind == "finite" else Op.OR, found[1])


def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN, in either part if it is complex.

    Examples:
        >>> fnp.isnan(fnp.array([1.0, fnp.nan, fnp.inf]))
        Array([False,  True, False], dtype=bool)
    """
    return apply(_is_special, number("isnan", x), "nan")


def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite, in either part if it is complex."""
    return apply(_is_special, number("isinf", x), "inf")


def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN.

    Examples:
        >>> fnp.isfinite(fnp.array([1.0, fnp.nan, fnp.inf]))
        Array([ True, False, False], dtype=bool)
    """
    return apply(_is_special, number("isfinite", x), "finite")


def _signed_infinity(caller: str, x: ArrayLike, infinity: float, out: None) -> Array:
    reject_out(caller, out)
    x = number(caller, x)
    if x._aval.dtype.is_complex:
        raise ValueError(f"{caller}: a complex infinity has no sign. Test the real and imaginary parts.")
    return x == infinity


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is positive infinity."""
    return _signed_infinity("isposinf", x, math.inf, out)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is negative infinity."""
    return _signed_infinity("isneginf", x, -math.inf, out)


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has a nonzero imaginary part."""
    return imag(x) != 0


def isreal(x: ArrayLike) -> Array:
    """Whether each element's imaginary part is zero."""
    return imag(x) == 0


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `|a - b| <= atol + rtol * |b|`, elementwise.

    An infinity is close only to itself. NaN is close to nothing, or with `equal_nan` to NaN.

    Examples:
        >>> fnp.isclose(fnp.array([1.0, 1.1]), 1.000001)
        Array([ True, False], dtype=bool)
    """
    if as_array(a, "isclose")._aval.dtype is dtypes.key:
        return equal(a, b)
    a, b, dtype, _ = pair("isclose", a, b)
    a, b = widened(a), widened(b)
    distance = apply(integer_distance, a, b) if dtype.is_integer else absolute(inexact("isclose", a) - b)
    size = absolute(inexact("isclose", b))
    relative, margin = asarray(rtol, size.dtype), asarray(atol, size.dtype)
    close = (a == b) | (isfinite(b) & (astype(distance, size.dtype) <= margin + relative * size))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere, as a boolean array with no axes.

    The default `atol` is below the rounding error of most float32 results, so raise it to compare with zero.

    Examples:
        >>> fnp.allclose(fnp.array([1e-7, 1.0]), fnp.array([0.0, 1.0]), atol=1e-6)
        Array(True, dtype=bool)
    """
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: ArrayOrList, a2: ArrayOrList, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements. With `equal_nan`, NaN equals NaN.

    Examples:
        >>> fnp.array_equal(fnp.arange(2), fnp.array([0.0, 1.0]))
        Array(True, dtype=bool)
    """
    a1, a2 = asarray(a1), asarray(a2)
    if a1.shape != a2.shape:
        differing = [(n, m) for n, m in zip(a1.shape, a2.shape) if n != m]
        if a1.ndim != a2.ndim or not all(is_dynamic(n, m) for n, m in differing):
            return asarray(False)
        # Dynamic sizes may turn out equal, so they are compared as values, and the arrays where they overlap.
        overlap = tuple(map(minimum, a1.shape, a2.shape))
        same = array_equal(trimmed(a1, overlap), trimmed(a2, overlap), equal_nan)
        return same & (asarray([n - m for n, m in differing]) == 0).all()
    return ((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2).all()


def array_equiv(a1: ArrayOrList, a2: ArrayOrList) -> Array:
    """Whether two arrays broadcast together and are then equal."""
    a1, a2 = asarray(a1), asarray(a2)
    first, second = list(a1.shape), list(a2.shape)
    for axis in range(-min(a1.ndim, a2.ndim), 0):
        n, m = first[axis], second[axis]
        if 1 in (n, m):
            continue
        if are_equal(n, m):
            second[axis] = n
        elif are_equal(n, 1) or are_equal(m, 1):
            (first if are_equal(n, 1) else second)[axis] = 1
        else:
            return asarray(False)
    return (trimmed(a1, tuple(first)) == trimmed(a2, tuple(second))).all()
