"""Elementary functions: roots, exponentials, logarithms and trigonometry. Integers become floats."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.ir import build, dtypes
from tinyfn.ir.build import each_part
from tinyfn.ir.math import complex_math
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import widened
from tinyfn.lax.operands import FLOAT
from tinyfn.lax.smooth import smooth, with_slopes
from tinyfn.numpy import operands
from tinyfn.numpy.arithmetic import aligned, imag, real
from tinyfn.numpy.operands import floating, inexact, inexact_pair, unary
from tinyfn.numpy.ufuncs import binary_ufunc


def sqrt(x: ArrayLike, /) -> Array:
    """The square root; NaN for a negative real.

    Its slope at 0 is infinite. For a length whose gradient is 0 there, use `linalg.norm`.

    Examples:
        >>> fnp.sqrt(fnp.array([4, 9]))
        Array([2., 3.], dtype=float32)
    """
    return unary(Op.SQRT, inexact("sqrt", x))


def cbrt(x: ArrayLike, /) -> Array:
    """The real cube root."""
    return lax.cbrt(floating("cbrt", x))


def exp(x: ArrayLike, /) -> Array:
    """The exponential `e ** x` of each element.

    Examples:
        >>> fnp.exp(fnp.array([0.0, -fnp.inf]))
        Array([1., 0.], dtype=float32)
    """
    return unary(Op.EXP, inexact("exp", x))


def exp2(x: ArrayLike, /) -> Array:
    """`2 ** x`."""
    return lax.exp2(inexact("exp2", x))


def expm1(x: ArrayLike, /) -> Array:
    """`exp(x) - 1`, accurate near 0."""
    return unary(Op.EXPM1, inexact("expm1", x))


def log(x: ArrayLike, /) -> Array:
    """The natural logarithm: -inf at 0, and NaN for a negative real.

    For an argument near 1, `log1p` of its distance from 1 is more accurate.

    Examples:
        >>> fnp.log(fnp.array([1.0, 0.0, -1.0]))
        Array([  0., -inf,  nan], dtype=float32)
    """
    return unary(Op.LOG, inexact("log", x))


def log1p(x: ArrayLike, /) -> Array:
    """`log(1 + x)`, accurate near 0.

    Examples:
        >>> print(f"{fnp.log1p(1e-10):.1e}", fnp.log(1 + 1e-10))
        1.0e-10 0.0
    """
    return unary(Op.LOG1P, inexact("log1p", x))


# The logarithm of 2 to each base, in two parts. The first is so short that its product with an exponent is exact.
_LOG_OF_TWO = {2: (1.0, 0.0), 10: (0.301025390625, 4.605038981195213738894724493e-06)}


def _logarithm(x: UOp, base: int) -> UOp:
    """Splits off the power of two nearest to `x`. The logarithm of what remains is small, and so its error is
    too small to move the result away from a whole number."""
    if x.dtype.is_narrow_float:
        return widened(lambda wide: _logarithm(wide, base), x)
    if x.dtype.is_complex:
        return each_part(lambda part: part / math.log(base), x.apply(Op.LOG))
    info, integer = np.finfo(x.dtype.storage), dtypes.SIGNED[x.dtype.itemsize]
    size, least, one = (build.bitcast(each, integer) for each in (abs(x), x.like(math.sqrt(0.5)), x.like(1)))
    exponent = build.clamp(size - least >> info.nmant, info.minexp, -info.minexp)
    rest = (x * build.bitcast(one - (exponent << info.nmant), x.dtype)).apply(Op.LOG) / math.log(base)
    twos, (high, low) = build.cast(build.cast(exponent, dtypes.int32), x.dtype), _LOG_OF_TWO[base]
    return twos * high + (twos * low + rest)


def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2. That of a power of two is exact, so it can be rounded up or down."""
    return apply(_logarithm, inexact("log2", x), 2)


def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10. That of a power of ten is exact, so it can be rounded up or down."""
    return apply(_logarithm, inexact("log10", x), 10)


def _log_of_sum(x: UOp, y: UOp, log_base: float) -> UOp:
    """Selecting the larger operand, where MAX would blend them, keeps every derivative right at a tie."""
    x, y = aligned("logaddexp", x, y)
    if x.dtype.is_narrow_float:
        return widened(lambda a, b: _log_of_sum(a, b, log_base), x, y)
    a, b = (build.elementwise(Op.REAL, z) if z.dtype.is_complex else z for z in (x, y))
    first = (a >= b) | a.ne(a)
    larger = build.where(first, x, y)
    gap = build.where(first, y, x) - larger
    gap = build.where(gap.eq(gap), gap, 0)  # Equal infinities.
    if log_base == 1:
        return _principal(larger + gap.apply(Op.EXP).apply(Op.LOG1P), math.pi)
    rest = each_part(lambda part: part * log_base, gap).apply(Op.EXP).apply(Op.LOG1P)
    return _principal(larger + each_part(lambda part: part / log_base, rest), math.pi / log_base)


def _principal(z: UOp, half_turn: float) -> UOp:
    """A logarithm with its imaginary part brought within half a turn of zero."""
    if not z.dtype.is_complex:
        return z
    phase = build.elementwise(Op.IMAG, z)
    phase -= (phase / (2 * half_turn)).apply(Op.ROUND) * (2 * half_turn)
    return build.elementwise(Op.COMPLEX, build.elementwise(Op.REAL, z), phase)


@binary_ufunc(-math.inf, associative=True)
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow.

    It adds probabilities that are held as logarithms.

    Examples:
        >>> print(f"{fnp.logaddexp(1000.0, 1000.0):.2f}")
        1000.69
    """
    x1, x2, _, weak = inexact_pair("logaddexp", x1, x2)
    return apply(_log_of_sum, x1, x2, 1.0, weak=weak)


@binary_ufunc(-math.inf, associative=True)
def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2 ** x1 + 2 ** x2)`, without overflow."""
    x1, x2, _, weak = inexact_pair("logaddexp2", x1, x2)
    return apply(_log_of_sum, x1, x2, math.log(2), weak=weak)


def sin(x: ArrayLike, /) -> Array:
    """The sine of an angle in radians.

    Examples:
        >>> fnp.sin(fnp.array([0, fnp.pi / 2])).round(3)
        Array([0., 1.], dtype=float32)
    """
    return unary(Op.SIN, inexact("sin", x))


def cos(x: ArrayLike, /) -> Array:
    """The cosine of an angle in radians.

    Examples:
        >>> fnp.cos(fnp.array([0, fnp.pi])).round(3)
        Array([ 1., -1.], dtype=float32)
    """
    return unary(Op.COS, inexact("cos", x))


def tan(x: ArrayLike, /) -> Array:
    """The tangent of an angle in radians."""
    return unary(Op.TAN, inexact("tan", x))


def arcsin(x: ArrayLike, /) -> Array:
    """The inverse sine, in [-pi/2, pi/2]; NaN for a real outside [-1, 1]."""
    return lax.asin(inexact("arcsin", x))


def arccos(x: ArrayLike, /) -> Array:
    """The inverse cosine, in [0, pi]; NaN for a real outside [-1, 1]."""
    return lax.acos(inexact("arccos", x))


def arctan(x: ArrayLike, /) -> Array:
    """The inverse tangent, in [-pi/2, pi/2]."""
    return lax.atan(inexact("arctan", x))


def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle of the point with y = `x1` and x = `x2`, in [-pi, pi]."""
    x1, x2, _, weak = inexact_pair("arctan2", x1, x2)
    return apply(build.elementwise, Op.ATAN2, x1, x2, weak=weak)


def sinh(x: ArrayLike, /) -> Array:
    """The hyperbolic sine."""
    return lax.sinh(inexact("sinh", x))


def cosh(x: ArrayLike, /) -> Array:
    """The hyperbolic cosine."""
    return lax.cosh(inexact("cosh", x))


def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent, which rises from -1 to 1.

    Examples:
        >>> fnp.tanh(fnp.array([-50.0, 0.0, 50.0]))
        Array([-1.,  0.,  1.], dtype=float32)
    """
    return unary(Op.TANH, inexact("tanh", x))


def arcsinh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic sine."""
    return lax.asinh(inexact("arcsinh", x))


def arccosh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic cosine; NaN for a real below 1."""
    return lax.acosh(inexact("arccosh", x))


def arctanh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic tangent; NaN for a real outside [-1, 1]."""
    return lax.atanh(inexact("arctanh", x))


asin = arcsin
acos = arccos
atan = arctan
atan2 = arctan2
asinh = arcsinh
acosh = arccosh
atanh = arctanh


def _direction(x: UOp, y: UOp) -> UOp:
    """The first coordinate of the unit vector towards `(x, y)`."""
    return complex_math.direction(*aligned("hypot", x, y))[0]


_hypot = smooth(
    "hypot",
    FLOAT,
    complex_math.hypot,
    lambda out, x, y: apply(_direction, x, y),
    lambda out, x, y: apply(_direction, y, x),
)


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow or underflow on the way."""
    x1, x2, dtype, weak = inexact_pair("hypot", x1, x2)
    if dtype.is_complex:
        raise ValueError(f"hypot does not accept dtype {dtype}. Take absolute values first.")
    return _hypot(convert(x1, dtype, weak), convert(x2, dtype, weak))


_SINC_SERIES_BELOW = 0.5  # Nearer to zero, the derivatives of sin(t) / t cancel badly.
_SINC_TERMS = 8  # Enough for float64 within that range.


def _sinc(x: UOp) -> UOp:
    """Whole turns are taken off `x` before it meets the rounded pi, so the zeros are exact at any size."""
    near = abs(x) < _SINC_SERIES_BELOW / math.pi
    small, large = build.where(near, x, 0) * math.pi, build.where(near, 1, x)
    series = x.like(1)
    for k in range(_SINC_TERMS - 1, 0, -1):
        series = 1 - series * (small * small) * (1 / (2 * k * (2 * k + 1)))
    whole = (build.elementwise(Op.REAL, large) if x.dtype.is_complex else large).apply(Op.ROUND)
    is_odd = (whole * 0.5).apply(Op.FLOOR).ne(whole * 0.5)
    sine = each_part(lambda part: part * math.pi, large - build.cast(whole, x.dtype)).apply(Op.SIN)
    return build.where(
        near, series, each_part(lambda part: part / math.pi, build.where(is_odd, -sine, sine)) / large
    )


def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi x) / (pi x)`, which is 1 at 0 and smooth there."""
    x = inexact("sinc", x)
    return apply(widened, _sinc, x, weak=x._aval.weak)


def _unscaled(bessel: Callable[[Array], Array], x: Array) -> Array:
    """`exp(|x|) * bessel(x)`. The exponential comes in two factors, as it overflows before the product does."""
    x = lax.clamp(-_I0_OVERFLOWS, x, _I0_OVERFLOWS)
    root = exp(abs(x) * 0.5)
    return root * bessel(x) * root


_I0_OVERFLOWS = 720.0  # Even in float64.


def _i0_value(x: Array) -> Array:
    return convert(_unscaled(lax.bessel_i0e, operands.widened(x)), *x._aval[1:])


# The two factors each have a kink at zero, and their product has none.
_i0 = with_slopes("i0", FLOAT, _i0_value, lambda out, x: _unscaled(lax.bessel_i1e, x))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return _i0(floating("i0", x))


def _scaled(x: UOp, factor: float) -> UOp:
    return widened(lambda wide: each_part(lambda part: part * factor, wide), x)


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    x = inexact("deg2rad", x)
    return apply(_scaled, x, math.pi / 180, weak=x._aval.weak)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    x = inexact("rad2deg", x)
    return apply(_scaled, x, 180 / math.pi, weak=x._aval.weak)


radians = deg2rad
degrees = rad2deg


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number, in radians or with `deg` in degrees."""
    radians = arctan2(imag(z), real(z))
    return rad2deg(radians) if deg else radians
