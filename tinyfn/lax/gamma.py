"""The logarithm of the gamma function, its derivatives, and the Hurwitz zeta function."""

from __future__ import annotations

import math

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax import coefficients as fit
from tinyfn.lax.creation import full_like
from tinyfn.lax.formulas import exp, log, log1p, polynomial, widened
from tinyfn.lax.operands import FLOAT
from tinyfn.lax.smooth import smooth
from tinyfn.transforms.autodiff.derivatives import jvp

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_DIGAMMA_ROOT = (1.461632144968362341, 9.549995429965697e-17)  # As a float64, and what that leaves.
ASYMPTOTIC_FROM = 8  # The fitted polynomials end here.


def _bernoulli(x: UOp) -> list[tuple[int, float]]:
    """Each even n and its Bernoulli number, for as many as an asymptotic series in `x` needs."""
    return [
        (2 * k, number) for k, number in enumerate(_BERNOULLI[: 3 if x.dtype is dtypes.float32 else 8], 1)
    ]


def _off_whole(x: UOp) -> UOp:
    """pi times the distance to the nearest whole number, where `pi * x` would lose it."""
    return (x - x.apply(Op.ROUND)) * math.pi


def _is_pole(x: UOp) -> UOp:
    return (x <= 0) & x.eq(x.apply(Op.FLOOR))


def stirling_remainder(x: UOp) -> UOp:
    """`lgamma(x) - ((x - 1/2) log(x) - x + log(2 pi) / 2)`, for x of 8 or more."""
    return polynomial(1 / (x * x), [number / (n * (n - 1)) for n, number in _bernoulli(x)]) / x


def digamma_remainder(x: UOp) -> UOp:
    """`digamma(x) - (log(x) - 1 / (2 x))`, for x of 8 or more."""
    inverse_square = 1 / x / x
    return -inverse_square * polynomial(inverse_square, [number / n for n, number in _bernoulli(x)])


def lgamma_step(x: UOp, step: UOp) -> UOp:
    """`lgamma(x + step) - lgamma(x)` for x > 0 and a step from 0 to 1, with an error proportional to the step."""
    growth = x.like(0)  # The product of 1 + step / (x + n), less 1.
    for n in range(1, ASYMPTOTIC_FROM):
        growth = growth + step / (x + n) * (1 + growth)
    y = x + ASYMPTOTIC_FROM
    # Stirling's series is a polynomial in 1 / y. Horner's rule gives its divided difference.
    before, after = 1 / y, 1 / (y + step)
    value = difference = x.like(0)
    for n, number in reversed(_bernoulli(x)):
        for coefficient in number / (n * (n - 1)), 0:
            value, difference = value * before + coefficient, difference * after + value
    leading = (y - 0.5) * log1p(step / y) + step * (log(y + step) - 1)
    return leading - step * before * after * difference - log1p(growth) - log1p(step / x)


def lgamma_from_half(x: UOp) -> UOp:
    """`lgamma(x)` for x of 1/2 or more."""
    log_x = log(x)
    fitted = fit.LGAMMA_32 if x.dtype is dtypes.float32 else fit.LGAMMA_64
    small = (x - 1) * (x - 2) * polynomial(log_x - 0.75, fitted)
    large = (x - 0.5) * (log_x - 1) + (stirling_remainder(x) + (math.log(2 * math.pi) - 1) / 2)
    return build.where(x < ASYMPTOTIC_FROM, small + 0, large)  # Adding 0 makes lgamma(1) a positive zero.


def lgamma_formula(x: UOp) -> UOp:
    mirrored = x < 0.5
    value = lgamma_from_half(build.where(mirrored, 1 - x, x))
    reflected = math.log(math.pi) - log(abs(_off_whole(x).apply(Op.SIN))) - value
    return build.where(mirrored, build.where(x.eq(-math.inf), math.inf, reflected), value)


def digamma_formula(x: UOp) -> UOp:
    mirrored = x < 0.5
    y = build.where(mirrored, 1 - x, x)
    log_y = log(y)
    root = x.dtype.round(_DIGAMMA_ROOT[0]).real
    from_root = y - root - (_DIGAMMA_ROOT[0] - root + _DIGAMMA_ROOT[1])
    fitted = fit.DIGAMMA_32 if x.dtype is dtypes.float32 else fit.DIGAMMA_64
    small = from_root / y * polynomial(log_y - 0.75, fitted)
    large = log_y - 0.5 / y + digamma_remainder(y)
    value = build.where(y < ASYMPTOTIC_FROM, small, large)
    at_pole = build.where(x.eq(0), -1 / x, math.nan)  # The sign of a zero says which side is meant.
    reflected = value - math.pi / _off_whole(x).apply(Op.TAN)
    return build.where(mirrored, build.where(_is_pole(x), at_pole, reflected), value)


def _zeta_sum(s: UOp, q: UOp, unit: UOp | None = None) -> UOp:
    """The first terms one by one, and the rest by the Euler-Maclaurin formula.

    Each base is divided by `unit`, which multiplies the sum by `unit**s` before it can underflow.
    """
    count = 7 if s.dtype is dtypes.float32 else 16
    shape, last, unit = (count, *s.shape), q + count, unit or s.like(1)
    bases = (build.broadcast(q, shape) + build.iota(s.dtype, shape, 0)) / build.broadcast(unit, shape)
    terms = bases.apply(Op.POW, -build.broadcast(s, shape))
    correction = s.like(0)
    for n, number in reversed(_bernoulli(s)):
        correction = number / math.factorial(n) + correction * ((s + (n - 1)) * (s + n) / (last * last))
    power = (last / unit).apply(Op.POW, -s)
    rest = (last / unit).apply(Op.POW, 1 - s) * unit / (s - 1) + build.where(
        power.eq(0), 0, power * (0.5 + correction * s / last)
    )
    return build.reduce(terms, Op.ADD, (0,)) + rest


def _is_even(x: UOp) -> UOp:
    return x.apply(Op.REM, 2).eq(0)


def _zeta_formula(s: UOp, q: UOp, unit: UOp | None = None) -> UOp:
    # For q < 0, the terms with a negative base are a difference of two more sums, read backwards.
    negative, fraction = q < 0, q - q.apply(Op.FLOOR)
    backwards = _zeta_sum(s, q.apply(Op.CEIL) - q, unit)
    sign = build.where(_is_even(s), s.like(1), -1)
    value = _zeta_sum(s, build.where(negative, fraction, q), unit)
    value = build.where(negative, value + sign * backwards - sign * _zeta_sum(s, 1 - q, unit), value)
    value = build.where(_is_pole(q), build.where(_is_even(s) | q.eq(0), s.like(math.inf), math.nan), value)
    undefined = ~(s >= 1) | negative & s.ne(s.apply(Op.FLOOR))
    return build.where(s.eq(1), math.inf, build.where(undefined, math.nan, value))


def _polygamma_formula(m: UOp, x: UOp) -> UOp:
    """m! zeta(m + 1, x), up to its sign. A large factorial goes into the sum, as either alone may overflow."""
    log_factorial, is_large = lgamma_formula(m + 1), m > 8
    unit = build.where(is_large, exp(log_factorial / (m + 1)), 1)
    value = build.where(is_large, 1, exp(log_factorial)) * _zeta_formula(m + 1, x, unit)
    value = build.where(m.eq(0), digamma_formula(x), build.where(_is_even(m), -value, value))
    return build.where((m < 0) | m.ne(m.apply(Op.FLOOR)), math.nan, value)


def _trigamma_formula(x: UOp) -> UOp:
    """`polygamma(1, x)` without powers, since second derivatives of `lgamma` are common."""
    y = build.where(x < 0, 1 - x, x)
    count = 6 if x.dtype is dtypes.float32 else 11
    shape, last = (count, *x.shape), y + count
    shifted = build.broadcast(y, shape) + build.iota(x.dtype, shape, 0)
    series = polynomial(1 / (last * last), [number for _, number in _bernoulli(x)])
    value = build.reduce(1 / (shifted * shifted), Op.ADD, (0,)) + (1 + (0.5 + series / last) / last) / last
    cosecant = math.pi / _off_whole(x).apply(Op.SIN)
    return build.where(x < 0, cosecant * cosecant - value, value)


_trigamma = smooth("trigamma", FLOAT, _trigamma_formula, lambda out, x: polygamma(2.0, x))
_lgamma = smooth("lgamma", FLOAT, lgamma_formula, lambda out, x: digamma(x))
_digamma = smooth("digamma", FLOAT, digamma_formula, lambda out, x: _trigamma(x))
_polygamma = smooth("polygamma", FLOAT, _polygamma_formula, None, lambda out, m, x: polygamma(m + 1, x))
_zeta = smooth(
    "zeta", FLOAT, _zeta_formula, lambda out, s, q: _zeta_slope(s, q), lambda out, s, q: -s * zeta(s + 1, q)
)


def _zeta_slope(s: Array, q: Array) -> Array:
    """In `s` there is no closed form, so the series itself is differentiated."""
    return jvp(lambda s: apply(widened, _zeta_sum, s, q, weak=s.weak_type), (s,), (full_like(s, 1),))[1]


def zeta_series(s: Array) -> Array:
    """Riemann's zeta function by its corrected series, which holds down to a little below 0."""
    return apply(widened, _zeta_sum, s, full_like(s, 1), weak=s.weak_type)


def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return _lgamma(x)


def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`. At 0 it is infinite, as in SciPy, and at a negative whole number NaN."""
    return _digamma(x)


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """Derivative number `m` of `digamma`. `m` is a whole number with the dtype of `x`."""
    return _polygamma(m, x)


def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The Hurwitz zeta function: the sum of `(q + n) ** -x` over n = 0, 1, 2, ..."""
    return _zeta(x, q)
