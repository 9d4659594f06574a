"""Elementwise arithmetic: the operators, powers, signs and rounding."""

from __future__ import annotations

import builtins
import math
import operator
from typing import Any

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.ir import build, dtypes
from tinyfn.ir.math import complex_math
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax import formulas
from tinyfn.numpy.operands import (
    floating,
    inexact,
    inexact_pair,
    number,
    numeric,
    numeric_pair,
    pair,
    reject_out,
    unary,
    wrong_dtype,
)
from tinyfn.numpy.ufuncs import binary_ufunc, unary_ufunc


def _combine(caller: str, op: Op, on_booleans: Op | None, x: Any, y: Any) -> Array:
    x, y, dtype, weak = pair(caller, x, y)
    if not (dtype.is_inexact or dtype.is_integer):
        if on_booleans is None or not dtype.is_bool:
            raise wrong_dtype(caller, dtype)
        op = on_booleans
    return apply(build.elementwise, op, x, y, weak=weak)


def aligned(caller: str, x: UOp, y: UOp) -> tuple[UOp, UOp]:
    """Both nodes, broadcast to one shape."""
    shape = build.broadcast_shapes(caller, x.shape, y.shape)
    return build.broadcast(x, shape), build.broadcast(y, shape)


@binary_ufunc(0, Op.ADD)
def add(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x + y`, elementwise. For booleans, `x | y`.

    The operands broadcast, and are promoted to one dtype. It is a `ufunc`, so it also has `reduce`, `outer` and
    more.

    Examples:
        >>> fnp.add(fnp.arange(3), 10)
        Array([10, 11, 12], dtype=int32)
    """
    return _combine("add", Op.ADD, Op.OR, x, y)


@binary_ufunc()
def subtract(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x - y`, elementwise. Booleans are refused: use `logical_xor`."""
    return _combine("subtract", Op.SUB, None, x, y)


@binary_ufunc(1, Op.MUL)
def multiply(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * y`, elementwise. For booleans, `x & y`."""
    return _combine("multiply", Op.MUL, Op.AND, x, y)


@binary_ufunc(None, Op.MAX)
def maximum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The larger of each pair, or NaN if either is. A tie shares the gradient.

    For the largest element of one array, use `max`.

    Examples:
        >>> fnp.maximum(fnp.array([-2, 0, 3]), 1)
        Array([1, 1, 3], dtype=int32)
    """
    return _combine("maximum", Op.MAX, Op.OR, x, y)


@binary_ufunc(None, Op.MIN)
def minimum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient.

    For the smallest element of one array, use `min`.

    Examples:
        >>> fnp.minimum(fnp.array([-2, 0, 3]), 1)
        Array([-2,  0,  1], dtype=int32)
    """
    return _combine("minimum", Op.MIN, Op.AND, x, y)


def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limits each element to `[min, max]`. Either bound may be None; if they cross, `max` wins.

    Examples:
        >>> fnp.clip(fnp.arange(5), 1, 3)
        Array([1, 1, 2, 3, 3], dtype=int32)
        >>> fnp.clip(fnp.arange(5), max=2)
        Array([0, 1, 2, 2, 2], dtype=int32)
    """
    result = as_array(arr, "clip")
    if any(as_array(x, "clip")._aval.dtype.is_complex for x in (result, min, max) if x is not None):
        raise ValueError("clip: complex numbers have no order. Clip the real and imaginary parts.")
    result = result if min is None else maximum(min, result)
    return result if max is None else minimum(max, result)


def true_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 / x2`. Integers become floats."""
    x1, x2, _, weak = inexact_pair("divide", x1, x2)
    return apply(build.elementwise, Op.DIV, x1, x2, weak=weak)


divide = true_divide


def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`."""
    return true_divide(1, inexact("reciprocal", x))


def _power_of_two(y: UOp) -> bool:
    return y.op is Op.CONST and y.dtype.is_integer and y.arg.value > 0 and y.arg.value.bit_count() == 1


def _overshoots(rest: UOp, y: UOp) -> UOp:
    """Where division that rounds toward zero, and leaves `rest`, gave more than the floor."""
    if y.op is Op.CONST and y.arg.value > 0:
        return rest < 0
    return ((rest < 0) & (y >= 0)) | ((rest > 0) & (y <= 0))


def _floor_divide(x: UOp, y: UOp) -> UOp:
    x, y = aligned("floor_divide", x, y)
    if x.dtype.is_narrow_float:
        return formulas.widened(_floor_divide, x, y)
    if _power_of_two(y):
        return x >> y.arg.value.bit_length() - 1
    if x.dtype.is_unsigned:
        return x / y
    rest = x.apply(Op.REM, y)
    if x.dtype.is_integer:
        quotient = x / y
    else:  # The remainder of a division by zero is NaN, but its quotient is infinite.
        quotient = (build.where(y.eq(0), x, x - rest) / y).apply(Op.ROUND)
    return build.where(_overshoots(rest, y), quotient - 1, quotient)


def _fmod(x: UOp, y: UOp) -> UOp:
    x, y = aligned("fmod", x, y)
    if y.dtype.is_integer and not (y.op is Op.CONST and y.arg.value):
        y = build.where(y.eq(0), 1, y)
    return x.apply(Op.REM, y)


def _remainder(x: UOp, y: UOp) -> UOp:
    x, y = aligned("remainder", x, y)
    if _power_of_two(y):
        return x & y.arg.value - 1
    rest = _fmod(x, y)
    return rest if x.dtype.is_unsigned else build.where(_overshoots(rest, y), rest + y, rest)


def _divided(caller: str, builder: Any, x: Any, y: Any) -> Array:
    x, y, dtype, weak = numeric_pair(caller, x, y)
    if dtype.is_complex:
        raise wrong_dtype(caller, dtype, "Complex numbers have no floor.")
    return apply(builder, x, y, weak=weak)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`, rounded down as in Python.

    An integer divided by zero does not raise.
    """
    return _divided("floor_divide", _floor_divide, x1, x2)


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 % x2`, with the sign of `x2` as in Python. An integer modulo 0 is 0.

    Examples:
        >>> fnp.remainder(fnp.array([7, -7]), 3)
        Array([1, 2], dtype=int32)
    """
    return _divided("remainder", _remainder, x1, x2)


mod = remainder


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder with the sign of `x1`, as in C."""
    return _divided("fmod", _fmod, x1, x2)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`(x1 // x2, x1 % x2)`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def _integer_power(x: UOp, y: UOp) -> UOp:
    """Squares and multiplies, one bit of the exponent at a time."""
    x, y = aligned("power", x, y)
    if x.op is Op.CONST and x.arg.value == 2:
        return x.like(1) << y
    result = x.like(1)
    for bit in range(x.dtype.bits):
        result = build.where((y & 1 << bit).ne(0), result * x, result)
        x *= x
    return result


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. An exponent that is a Python integer becomes multiplications.

    So `x ** 2` is as fast and as accurate as `x * x`. A negative real to a fractional power is NaN.

    Examples:
        >>> fnp.power(fnp.arange(4), 3)
        Array([ 0,  1,  8, 27], dtype=int32)
    """
    if isinstance(x2, int | np.integer):
        return lax.integer_pow(numeric("power", x1), int(x2))
    base, exponent, dtype, weak = numeric_pair("power", x1, x2)
    if dtype.is_integer:
        return apply(_integer_power, base, exponent, weak=weak)
    if not isinstance(x2, float) and as_array(x2, "power")._aval.dtype.is_integer:
        return convert(lax.pow(base, x2), dtype, weak)
    return _raised(base, exponent, weak)


def _raised(x: Array, y: Array, weak: bool) -> Array:
    return apply(build.elementwise, Op.POW, x, y, weak=weak)


pow = power


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ** y`, computed in floating point."""
    x, y, _, weak = inexact_pair("float_power", x, y)
    return _raised(x, y, weak)


def square(x: ArrayLike, /) -> Array:
    """`x * x`, elementwise. Booleans become integers.

    Examples:
        >>> fnp.square(fnp.array([-3, 4]))
        Array([ 9, 16], dtype=int32)
    """
    return lax.integer_pow(numeric("square", x), 2)


@unary_ufunc
def negative(x: ArrayLike, /) -> Array:
    """`-x`. Unsigned integers wrap."""
    x = number("negative", x)
    if x._aval.dtype.is_bool:
        raise wrong_dtype("negative", dtypes.bool_, "To negate booleans, use ~.")
    return Literal(-x._value, *x._aval[1:]) if type(x) is Literal else unary(Op.NEG, x)


def positive(x: ArrayLike, /) -> Array:
    """`+x`."""
    return number("positive", x)


def absolute(x: ArrayLike, /) -> Array:
    """The magnitude `|x|` of each element. That of a complex number is real.

    Examples:
        >>> fnp.abs(fnp.array([-1.5, 2.0]))
        Array([1.5, 2. ], dtype=float32)
    """
    x = number("absolute", x)
    dtype = x._aval.dtype
    return lax.abs(x) if dtype.is_complex else x if dtype.is_bool or dtype.is_unsigned else unary(Op.ABS, x)


abs = absolute


def fabs(x: ArrayLike, /) -> Array:
    """`|x|` as a float. Unlike `abs`, it converts integers, and refuses complex numbers."""
    return unary(Op.ABS, floating("fabs", x))


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1, and NaN for NaN. For a complex number, `x / |x|`.

    Unlike in JAX, the derivative at a complex number is that of this quotient.

    Examples:
        >>> fnp.sign(fnp.array([-4, 0, 9]))
        Array([-1,  0,  1], dtype=int32)
    """
    return lax.sign(number("sign", x))


def _rounded(caller: str, op: Op, x: ArrayLike) -> Array:
    x = number(caller, x)
    return unary(op, floating(caller, x)) if x._aval.dtype.is_inexact else x


def floor(x: ArrayLike, /) -> Array:
    """Rounds down. Integers keep their dtype.

    Examples:
        >>> fnp.floor(fnp.array([-1.5, 1.5]))
        Array([-2.,  1.], dtype=float32)
    """
    return _rounded("floor", Op.FLOOR, x)


def ceil(x: ArrayLike, /) -> Array:
    """Rounds up. Integers keep their dtype."""
    return _rounded("ceil", Op.CEIL, x)


def _truncated(x: UOp) -> UOp:
    return build.where(x < 0, x.apply(Op.CEIL), x.apply(Op.FLOOR))


def trunc(x: ArrayLike) -> Array:
    """Rounds toward zero. Integers keep their dtype."""
    x = number("trunc", x)
    return apply(_truncated, floating("trunc", x), weak=x._aval.weak) if x._aval.dtype.is_inexact else x


def rint(x: ArrayLike, /) -> Array:
    """Rounds to the nearest whole float; ties go to the even one."""
    x = number("rint", x)
    return round(x) if x._aval.dtype.is_inexact else x.astype(float)


def _to_decimals(x: UOp, decimals: int) -> UOp:
    if x.dtype.is_complex:
        return build.each_part(lambda part: _to_decimals(part, decimals), x)
    if not decimals:
        return x.apply(Op.ROUND)
    if x.dtype.is_narrow_float:
        return formulas.widened(lambda wide: _to_decimals(wide, decimals), x)
    x, info = x.apply(Op.STOP_GRADIENT), np.finfo(x.dtype.storage)
    if builtins.abs(decimals) > math.log10(info.max):  # Every digit is kept, or none is.
        return x if decimals > 0 else build.where(builtins.abs(x) < math.inf, x * 0, x)
    scale = float(10 ** builtins.abs(decimals))
    scaled = x * scale if decimals > 0 else x / scale
    whole = scaled.apply(Op.ROUND)
    has_digits_to_drop = builtins.abs(scaled) < 2 / float(info.eps)
    return build.where(has_digits_to_drop, whole / scale if decimals > 0 else whole * scale, x)


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Rounds to `decimals` places; ties go to the even neighbour.

    A negative `decimals` rounds to tens, hundreds and so on, and needs floats. Integers are otherwise
    unchanged.

    Examples:
        >>> fnp.round(fnp.array([0.5, 1.5, 2.6]))
        Array([0., 2., 3.], dtype=float32)
    """
    reject_out("round", out)
    a, decimals = number("round", a), operator.index(decimals)
    if a._aval.dtype.is_inexact:
        return apply(_to_decimals, a, decimals, weak=a._aval.weak)
    if decimals < 0:
        raise NotImplementedError(f"round: decimals={decimals} is not supported for {a.dtype}. Round floats.")
    return a


around = round


def _fraction(x: UOp) -> UOp:
    size = complex_math.signed(x, x)
    return complex_math.signed(build.where(size.eq(math.inf), 0, size - size.apply(Op.FLOOR)), x)


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the whole part, both with the sign of `x`.

    An infinity has a fractional part of zero.
    """
    reject_out("modf", out)
    x = floating("modf", x)
    return apply(_fraction, x, weak=x._aval.weak), trunc(x)


def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of each pair of integers. It is never negative, and that of two zeros is 0."""
    x1, x2, dtype, weak = pair("gcd", x1, x2)
    if not dtype.is_integer:
        raise ValueError(f"gcd and lcm need integers, got {dtype}.")

    def euclid(state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = state
        return apply(build.where, b != 0, b, a), fmod(a, b)

    shape = build.broadcast_shapes("gcd", x1.shape, x2.shape)
    start = tuple([apply(build.broadcast, convert(x, dtype), shape) for x in (x1, x2)])
    divisor, _ = lax.while_loop(lambda state: (state[1] != 0).any(), euclid, start)
    return convert(absolute(divisor), dtype, weak)


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of each pair of integers, or 0 if either is 0."""
    divisor = gcd(x1, x2)
    return multiply(absolute(x1), floor_divide(absolute(x2), divisor + (divisor == 0)))


def real(val: ArrayLike, /) -> Array:
    """The real part."""
    val = number("real", val)
    return unary(Op.REAL, val) if val._aval.dtype.is_complex else val


def imag(val: ArrayLike, /) -> Array:
    """The imaginary part; zeros for a real array."""
    val = number("imag", val)
    _, dtype, weak = val._aval
    return unary(Op.IMAG, val) if dtype.is_complex else apply(build.zeros, val, weak=weak)


def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate."""
    x = number("conjugate", x)
    return apply(build.conjugate, x, weak=x._aval.weak) if x._aval.dtype.is_complex else x


conj = conjugate
