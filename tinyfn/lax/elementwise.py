"""Elementwise arithmetic, comparison and selection. Operands share a dtype, and their shapes broadcast."""

from __future__ import annotations

import builtins
import enum
import functools
import math
import operator

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.build import conjugate
from tinyfn.ir.math import complex_math
from tinyfn.ir.ops import COMPARISONS, Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import broadcast_together, copysign, real_and_imag, widened
from tinyfn.lax.operands import (
    ANY,
    BITS,
    COMPLEX,
    FLOAT,
    INEXACT,
    NUMBER,
    NUMBER_OR_BOOL,
    REAL,
    Kinds,
    checked,
    matched,
    unsupported,
)
from tinyfn.transforms.custom.functions import custom_jvp


def unary(name: str, op: Op, kinds: Kinds, x: ArrayLike, accuracy: None = None) -> Array:
    if accuracy is not None:
        unsupported(name, accuracy=accuracy)
    x = checked(name, kinds, x)
    return apply(build.elementwise, op, x, weak=x._aval.weak)


def binary(name: str, op: Op, kinds: Kinds, x: ArrayLike, y: ArrayLike) -> Array:
    a, b = matched(name, kinds, x, y)
    if a._aval.dtype.is_complex and op in (Op.LT, Op.LE, Op.MAX, Op.MIN):
        return apply(_lexicographic, op, a, b, weak=a._aval.weak and op not in COMPARISONS)
    return apply(build.elementwise, op, a, b, weak=a._aval.weak and op not in COMPARISONS)


def _lexicographic(op: Op, x: UOp, y: UOp) -> UOp:
    """Complex numbers are ordered by their real parts, then by their imaginary parts."""
    x, y = broadcast_together(x, y)
    if op in COMPARISONS:
        (a, b), (c, d) = real_and_imag(x), real_and_imag(y)
        return build.where(a.eq(c), b.compare(op, d), a.compare(op, c))
    is_before = _lexicographic(Op.LT, x, y)
    return build.where(x.ne(x) | y.eq(y) & (is_before if op is Op.MIN else ~is_before), x, y)


# Arithmetic


def neg(x: ArrayLike) -> Array:
    """`-x`."""
    return unary("neg", Op.NEG, NUMBER, x)


def abs(x: ArrayLike) -> Array:
    """The magnitude of `x`, which is real for a complex `x`."""
    return unary("abs", Op.ABS, NUMBER, x)


def add(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + y`."""
    return binary("add", Op.ADD, NUMBER, x, y)


def sub(x: ArrayLike, y: ArrayLike) -> Array:
    """`x - y`."""
    return binary("sub", Op.SUB, NUMBER, x, y)


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike | None = None) -> Array:
    """`x * y`, computed in `out_dtype` if that is given."""
    if out_dtype is not None:
        x, y = (convert(as_array(each, "mul"), to_dtype(out_dtype)) for each in (x, y))
    return binary("mul", Op.MUL, NUMBER, x, y)


def div(x: ArrayLike, y: ArrayLike) -> Array:
    """`x / y`. Integers round toward zero."""
    return binary("div", Op.DIV, NUMBER, x, y)


def rem(x: ArrayLike, y: ArrayLike) -> Array:
    """The remainder of `div`, which has the sign of `x`."""
    return binary("rem", Op.REM, REAL, x, y)


def max(x: ArrayLike, y: ArrayLike) -> Array:
    """The larger of `x` and `y`, or NaN if either is."""
    return binary("max", Op.MAX, NUMBER_OR_BOOL, x, y)


def min(x: ArrayLike, y: ArrayLike) -> Array:
    """The smaller of `x` and `y`, or NaN if either is."""
    return binary("min", Op.MIN, NUMBER_OR_BOOL, x, y)


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y` for a floating or complex `x`. The exponent may be an integer."""
    x = checked("pow", INEXACT, x)
    if not isinstance(y, float) and (exponent := as_array(y, "pow"))._aval.dtype.is_integer:
        return apply(_whole_power, x, exponent, weak=x._aval.weak and exponent._aval.weak)
    return binary("pow", Op.POW, INEXACT, x, y)


def _whole_power(x: UOp, n: UOp) -> UOp:
    """`x ** n` for an array of integers, whose parity a conversion to the dtype of `x` could lose."""
    if x.dtype.is_narrow_float:
        return build.cast(_whole_power(build.cast(x, dtypes.float32), n), x.dtype)
    x, n = broadcast_together(x, n)
    exponent = build.cast(n, x.dtype)
    result = x.apply(Op.POW, exponent)
    if x.dtype.is_complex or n.dtype.bits < 32:
        return result
    rounded_to_even = (n & 1).ne(0) & (builtins.abs(exponent) >= 2 / float(np.finfo(x.dtype.storage).eps))
    return build.where(rounded_to_even & (x < 0), -result, result)


# The error of repeated squaring grows in proportion to the exponent, and that of POW does not.
_LARGEST_SQUARED_EXPONENT = 64


def _squared(x: UOp) -> UOp:
    return complex_math.of_parts(complex_math.square, x) if x.dtype.is_complex else x * x


def _integer_pow(x: UOp, exponent: int) -> UOp:
    if x.dtype.is_narrow_float and not -1 <= exponent <= 2:
        return widened(lambda wide: _integer_pow(wide, exponent), x)
    if x.dtype.is_float and builtins.abs(exponent) > _LARGEST_SQUARED_EXPONENT:
        if not exponent % 2:
            return x.apply(Op.POW, exponent)
        # An odd exponent may have no float of its own.
        return x.apply(Op.POW, exponent - 1) * x if exponent > 0 else x.apply(Op.POW, exponent + 1) / x
    if exponent < 0:  # A complex power that overflows has no reciprocal, as one of its parts may be NaN.
        return _integer_pow(1 / x, -exponent) if x.dtype.is_complex else 1 / _integer_pow(x, -exponent)
    result = None
    while True:
        if exponent & 1:
            result = x if result is None else result * x
        exponent >>= 1
        if not exponent:
            return x.like(1) if result is None else result
        x = _squared(x)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _inverse_power(x: Array, exponent: int) -> Array:
    """Where the positive power overflows, differentiating its reciprocal would give 0 times infinity."""
    return apply(_integer_pow, x, exponent, weak=x._aval.weak)


@_inverse_power.defjvp
def _inverse_power_jvp(exponent: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return _inverse_power(x, exponent), dx * (exponent * _inverse_power(x, exponent - 1))


def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` for a Python integer `y`. Small powers are repeated multiplications."""
    x, y = checked("integer_pow", NUMBER, x), operator.index(y)
    if y < 0 and x._aval.dtype.is_integer:
        raise TypeError(f"integer_pow: {x.dtype} cannot be raised to the negative power {y}. Use a float.")
    if y >= -1:
        return apply(_integer_pow, x, y, weak=x._aval.weak)
    _, dtype, weak = x._aval
    return convert(_inverse_power(convert(x, dtypes.float32) if dtype.is_narrow_float else x, y), dtype, weak)


def square(x: ArrayLike) -> Array:
    """`x * x`."""
    return integer_pow(checked("square", NUMBER, x), 2)


def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`."""
    return integer_pow(checked("reciprocal", INEXACT, x), -1)


def _sign(x: UOp) -> UOp:
    if x.dtype.is_integer:
        return build.clamp(x, -1, 1) if x.dtype.is_signed else x.apply(Op.MIN, 1)
    if x.dtype.is_complex:
        return complex_math.of_parts(complex_math.direction, x)
    x = x.apply(Op.STOP_GRADIENT)
    return build.where(x > 0, 1, build.where(x < 0, -1, x))


def sign(x: ArrayLike) -> Array:
    """`x / abs(x)`. Zeros and NaN are returned as they are.

    For a complex `x`, the derivative is that of the quotient, unlike in JAX.
    """
    x = checked("sign", NUMBER, x)
    return apply(_sign, x, weak=x._aval.weak)


# Rounding


def floor(x: ArrayLike) -> Array:
    """The nearest whole number at or below `x`."""
    return unary("floor", Op.FLOOR, FLOAT, x)


def ceil(x: ArrayLike) -> Array:
    """The nearest whole number at or above `x`."""
    return unary("ceil", Op.CEIL, FLOAT, x)


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a value that is halfway between two whole numbers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def _round_away(x: UOp) -> UOp:
    whole = builtins.abs(x).apply(Op.FLOOR)
    return copysign(build.where(builtins.abs(x) - whole >= 0.5, whole + 1, whole), x)


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The whole number nearest to `x`. By default a tie goes away from zero, unlike in `tinyfn.numpy.round`."""
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return unary("round", Op.ROUND, FLOAT, x)
    x = checked("round", FLOAT, x)
    return apply(_round_away, x, weak=x._aval.weak)


# Transcendental functions that are one node each


def sqrt(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The square root, which is NaN for a negative real `x`. JAX's `accuracy` option must be None."""
    return unary("sqrt", Op.SQRT, INEXACT, x, accuracy)


def rsqrt(x: ArrayLike, *, accuracy: None = None) -> Array:
    """`1 / sqrt(x)`. JAX's `accuracy` option must be None."""
    return unary("rsqrt", Op.RSQRT, INEXACT, x, accuracy)


def exp(x: ArrayLike, *, accuracy: None = None) -> Array:
    """e to the power `x`. JAX's `accuracy` option must be None."""
    return unary("exp", Op.EXP, INEXACT, x, accuracy)


def expm1(x: ArrayLike, *, accuracy: None = None) -> Array:
    """`exp(x) - 1`, accurate near zero. JAX's `accuracy` option must be None."""
    return unary("expm1", Op.EXPM1, INEXACT, x, accuracy)


def log(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The natural logarithm. JAX's `accuracy` option must be None."""
    return unary("log", Op.LOG, INEXACT, x, accuracy)


def log1p(x: ArrayLike, *, accuracy: None = None) -> Array:
    """`log(1 + x)`, accurate near zero. JAX's `accuracy` option must be None."""
    return unary("log1p", Op.LOG1P, INEXACT, x, accuracy)


def sin(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The sine of an angle in radians. JAX's `accuracy` option must be None."""
    return unary("sin", Op.SIN, INEXACT, x, accuracy)


def cos(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The cosine of an angle in radians. JAX's `accuracy` option must be None."""
    return unary("cos", Op.COS, INEXACT, x, accuracy)


def tan(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The tangent of an angle in radians. JAX's `accuracy` option must be None."""
    return unary("tan", Op.TAN, INEXACT, x, accuracy)


def tanh(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The hyperbolic tangent. JAX's `accuracy` option must be None."""
    return unary("tanh", Op.TANH, INEXACT, x, accuracy)


def logistic(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The sigmoid, `1 / (1 + exp(-x))`. JAX's `accuracy` option must be None."""
    return unary("logistic", Op.LOGISTIC, INEXACT, x, accuracy)


def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The angle, from -pi to pi, of the point whose vertical coordinate is `x` and whose horizontal one is `y`."""
    return binary("atan2", Op.ATAN2, INEXACT, x, y)


# Complex numbers


def real(x: ArrayLike) -> Array:
    """The real part of a complex array."""
    return unary("real", Op.REAL, COMPLEX, x)


def imag(x: ArrayLike) -> Array:
    """The imaginary part of a complex array."""
    return unary("imag", Op.IMAG, COMPLEX, x)


_PARTS = Kinds("float32 or float64", frozenset(dtypes.COMPLEX_OF))


def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """The complex number whose real part is `x` and whose imaginary part is `y`. Both are float32 or float64."""
    return binary("complex", Op.COMPLEX, _PARTS, x, y)


def _conj(x: UOp) -> UOp:
    if not x.dtype.is_complex:
        return build.cast(x, dtypes.COMPLEX_OF.get(x.dtype, dtypes.complex64))
    return conjugate(x)


def conj(x: ArrayLike) -> Array:
    """The complex conjugate. The result is complex even if `x` is real."""
    x = checked("conj", INEXACT, x)
    return apply(_conj, x, weak=x._aval.weak)


# Comparison and selection


def eq(x: ArrayLike, y: ArrayLike) -> Array:
    """`x == y`."""
    return binary("eq", Op.EQ, ANY, x, y)


def ne(x: ArrayLike, y: ArrayLike) -> Array:
    """`x != y`."""
    return binary("ne", Op.NE, ANY, x, y)


def lt(x: ArrayLike, y: ArrayLike) -> Array:
    """`x < y`."""
    return binary("lt", Op.LT, NUMBER_OR_BOOL, x, y)


def le(x: ArrayLike, y: ArrayLike) -> Array:
    """`x <= y`."""
    return binary("le", Op.LE, NUMBER_OR_BOOL, x, y)


def gt(x: ArrayLike, y: ArrayLike) -> Array:
    """`x > y`."""
    return binary("gt", Op.LT, NUMBER_OR_BOOL, y, x)


def ge(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >= y`."""
    return binary("ge", Op.LE, NUMBER_OR_BOOL, y, x)


def _is_finite(x: UOp) -> UOp:
    return builtins.abs(x) < math.inf if x.dtype.highest == math.inf else x.eq(x)


def is_finite(x: ArrayLike) -> Array:
    """True where `x` is neither infinite nor NaN."""
    return apply(_is_finite, checked("is_finite", FLOAT, x))


def _select_n(which: UOp, cases: list[UOp], first: int = 0) -> UOp:
    if which.dtype.is_bool or len(cases) == 1:
        return build.where(which, cases[1], cases[0]) if len(cases) == 2 else cases[0]
    half = len(cases) // 2
    low, high = _select_n(which, cases[:half], first), _select_n(which, cases[half:], first + half)
    return build.where(which < first + half, low, high)


def _choose(name: str, which: Array, *choices: ArrayLike) -> Array:
    cases = matched(name, ANY, *choices)
    shapes = [case.shape for case in cases]
    if len(set(shapes)) > 1 or which.shape not in ((), shapes[0]):
        raise TypeError(
            f"{name} needs cases of one shape, and a selector of that shape or a scalar, but got "
            f"cases {shapes} and selector {which.shape}. tinyfn.numpy.where broadcasts."
        )
    return apply(_select_n, which, cases, weak=cases[0]._aval.weak)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred` holds, and `on_false` elsewhere.

    The two have one shape and dtype, and `pred` has that shape or is a scalar. `tinyfn.numpy.where` broadcasts and
    promotes instead. Both operands are computed, so use `cond` to skip work.

    Examples:
        >>> x = fnp.array([-2, 0, 3])
        >>> lax.select(x > 0, 10 * x, -x)
        Array([ 2,  0, 30], dtype=int32)
    """
    return _choose("select", checked("select", BITS, pred), on_false, on_true)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """`cases[which]`, element by element.

    The cases have one shape and dtype. `which` holds integers, or booleans for two cases, and has that shape or is
    a scalar. A number out of range picks the first or the last case.
    """
    which = checked("select_n", BITS, which)
    if not cases:
        raise ValueError("select_n needs at least one case.")
    if which._aval.dtype.is_bool and len(cases) > 2:
        raise TypeError(f"select_n: a boolean cannot choose among {len(cases)} cases. Use an integer.")
    return _choose("select_n", which, *cases)


def _clamp(low: UOp, x: UOp, high: UOp) -> UOp:
    """At a bound the derivative is that of neither operand, which MAX and MIN would share between them."""
    value = build.elementwise(Op.MIN, build.elementwise(Op.MAX, x, low), high)
    if not x.dtype.is_float:
        return value
    low, x, high = (build.broadcast(each, value.shape) for each in (low, x, high))
    at_bounds = build.where(
        high < x, high, build.where((x < low) & (low < high), low, value.apply(Op.STOP_GRADIENT))
    )
    return build.where((low < x) & (x < high), x, build.where(value.eq(value), at_bounds, math.nan))


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x`, raised to `min` where it is below and lowered to `max` where it is above. Note that `x` comes second.

    Exactly at a bound, the derivative is zero.

    Examples:
        >>> lax.clamp(0, fnp.array([-4, 2, 9]), 5)
        Array([0, 2, 5], dtype=int32)
    """
    low, x, high = matched("clamp", REAL, min, x, max)
    return apply(_clamp, low, x, high, weak=x._aval.weak)
