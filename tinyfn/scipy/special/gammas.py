"""The gamma and beta functions, and their relatives."""

from __future__ import annotations

import functools
import math
import operator
from fractions import Fraction

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir.sizes import as_size
from tinyfn.lax.gamma import zeta_series
from tinyfn.numerics.arguments import floating, inexact, is_double, like, rounded_once
from tinyfn.numerics.polynomials import polynomial

_LOG_2PI = math.log(2 * math.pi)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_STIRLING_FROM = 8  # From here on, those terms reach double precision.


def _stirling_series(x: Array) -> Array:
    r = 1 / x
    return r * polynomial(r * r, _STIRLING)


def _stirling_formula(x: Array) -> Array:
    return (x - 0.5) * fnp.log(x) - x + _LOG_2PI / 2


def log_gamma_ratio(x: Array, step: Array) -> Array:
    """log|gamma(x + step) / gamma(x)|. For large `x`, the leading terms are cancelled by hand."""
    large = (x >= _STIRLING_FROM) & (x + step >= _STIRLING_FROM)
    y, d = fnp.where(large, x, _STIRLING_FROM), fnp.where(large, step, 0)
    leading = fnp.where(y == math.inf, d, (y - 0.5) * fnp.log1p(d / y)) + d * (fnp.log(y + d) - 1)
    series = leading + (_stirling_series(y + d) - _stirling_series(y))
    direct = lax.lgamma(fnp.where(large, 1, x + step)) - lax.lgamma(fnp.where(large, 1, x))
    return fnp.where(large, series, direct)


def is_pole(x: Array) -> Array:
    return (x <= 0) & (x == fnp.floor(x))


def minus_one_to(n: Array) -> Array:
    return 1 - 2 * (lax.stop_gradient(n) % 2)


def _corrected(value: Array, is_exact: Array, exact: Array) -> Array:
    """`exact` in place of `value` where `is_exact`, with the derivative of `value`."""
    fixed = lax.stop_gradient(value)
    return fnp.where(is_exact & fnp.isfinite(fixed), lax.stop_gradient(exact) + (value - fixed), value)


def _real_gamma(x: Array) -> Array:
    """Factorials come from a table, since the exponential of their logarithm is not a whole number."""
    count = 171 if is_double(x) else 35  # The next one overflows.
    table = fnp.asarray([float(math.factorial(n)) for n in range(count)], x.dtype)
    is_listed = (x >= 1) & (x <= count) & (x == fnp.floor(x))
    listed = fnp.take(table, fnp.where(is_listed, x - 1, 0).astype("int32"), mode="clip")
    return like(_corrected(gammasgn(x) * fnp.exp(lax.lgamma(x)), is_listed, listed), x)


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of `abs(gamma(x))`, for real `x`. It stays in range long after `gamma` overflows.

    For a count `n`, `gammaln(n + 1)` is the logarithm of its factorial. `gammasgn` gives the sign.

    Examples:
        >>> from tinyfn.scipy import special
        >>> print(special.gammaln(fnp.array([3.0, 101.0])).round(2))
        [  0.69 363.74]
    """
    return lax.lgamma(*floating("gammaln", x))


def gammasgn(x: ArrayLike) -> Array:
    """The sign of gamma(x), which is NaN at negative integers."""
    (x,) = floating("gammasgn", x)
    negative = fnp.signbit(x) & ((x == 0) | (fnp.floor(x) % 2 != 0))
    return like(
        fnp.where(fnp.isnan(x) | (is_pole(x) & (x != 0)), math.nan, fnp.where(negative, -1.0, 1.0)), x
    )


@functools.cache
def _log_gamma_taylor(terms: int) -> list[float]:
    """The Taylor coefficients of log(gamma(2 + u)) / u (DLMF 5.7.3)."""

    def zeta_less_one(k: int, n: int = 1000) -> float:
        rest = n ** (1 - k) / (k - 1) + n**-k / 2 + k * n ** (-k - 1) / 12
        return math.fsum([rest, *(m**-k for m in range(2, n))])

    return [1 - np.euler_gamma, *((-1) ** k * zeta_less_one(k) / k for k in range(2, terms + 1))]


def _near_zeros(z: Array, elsewhere: Array) -> Array:
    """log(gamma(z)) around its zeros at 1 and 2, where the terms of Stirling's series cancel."""
    near_one, near_two = fnp.abs(z - 1) < 0.5, fnp.abs(z - 2) < 0.5
    u = fnp.where(near_one, z - 1, fnp.where(near_two, z - 2, 0))
    series = u * polynomial(u, _log_gamma_taylor(26 if is_double(z) else 12))
    return fnp.where(near_one, series - fnp.log1p(u), fnp.where(near_two, series, elsewhere))


def _complex_log_gamma(z: Array) -> Array:
    """Stirling's series, after reflecting the left half-plane and stepping away from the origin."""
    left = fnp.real(z) < 0
    w = fnp.where(left, 1 - z, z)
    far = w + _STIRLING_FROM
    right = (
        _stirling_formula(far) + _stirling_series(far) - sum(fnp.log(w + n) for n in range(_STIRLING_FROM))
    )
    right = _near_zeros(w, right)
    # log(pi / sin(pi z)), in a form that has no branch cut and no overflow in the half-plane of z.
    i_pi = fnp.where(fnp.signbit(fnp.imag(z)), -1j * math.pi, 1j * math.pi)
    offset = fnp.where(left, z - fnp.round(fnp.real(z)), 0.5)
    reflection = _LOG_2PI + i_pi * (z - 0.5) - fnp.log(-fnp.expm1(2 * i_pi * offset))
    pole = is_pole(fnp.real(z)) & (fnp.imag(z) == 0)
    return fnp.where(pole, complex(math.nan, math.nan), fnp.where(left, reflection - right, right))


def loggamma(x: ArrayLike) -> Array:
    """The branch of log(gamma(x)) that is analytic off the negative real axis. A negative real gives NaN."""
    (x,) = inexact("loggamma", x)
    return _complex_log_gamma(x) if x._aval.dtype.is_complex else fnp.where(x < 0, math.nan, lax.lgamma(x))


@rounded_once
def gamma(x: ArrayLike) -> Array:
    """The gamma function of a real or complex `x`, which is `(x - 1)!` at positive integers."""
    (x,) = inexact("gamma", x)
    if x._aval.dtype.is_complex:
        return fnp.exp(_complex_log_gamma(x))
    return _real_gamma(x)


@rounded_once
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`n!` as a float, which is `gamma(n + 1)`, and 0 for negative `n`. `exact=True` is not supported."""
    if exact:
        raise NotImplementedError("factorial: exact=True is not supported. Use math.factorial.")
    (n,) = floating("factorial", n)
    return fnp.where(n < 0, 0, _real_gamma(fnp.where(n < 0, 0, n) + 1))


@rounded_once
def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` of `N` things, as a float. With `repetition`, a thing may be chosen again."""
    n, k = floating("comb", N, k)
    if repetition:
        return fnp.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))
    none = (k < 0) | (k > n)
    n, k = fnp.where(none, 0, n), fnp.where(none, 0, k)
    ways = fnp.exp(-betaln(n - k + 1, k + 1) - fnp.log1p(n))
    return fnp.where(none, 0, _corrected(ways, (n == fnp.floor(n)) & (k == fnp.floor(k)), fnp.round(ways)))


@rounded_once
def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial gamma(z + m) / gamma(z)."""
    z, m = floating("poch", z, m)
    # Where both gammas have a pole, reflection turns the ratio into one of ordinary factorials.
    both = is_pole(z) & is_pole(z + m)
    x = fnp.where(both, 1 - z - m, z)
    sign = fnp.where(both, minus_one_to(m), gammasgn(x + m) * gammasgn(x))
    # 1 / gamma(x) crosses zero at a pole, with the slope (-1)^x gamma(1 - x).
    vanishes = is_pole(x)
    pole = lax.stop_gradient(fnp.where(vanishes, x, 0))
    top = fnp.where(vanishes, x + m, 1)
    slope = minus_one_to(pole) * gammasgn(top) * fnp.exp(lax.lgamma(top) + lax.lgamma(1 - pole))
    crossing = fnp.where(vanishes, x - pole, 0) * fnp.where(fnp.isinf(slope), 0, slope)
    x, m = fnp.where(vanishes, 1, x), fnp.where(vanishes, 0, m)
    ratio = fnp.where(vanishes, 1, sign) * fnp.exp(log_gamma_ratio(x, m))
    return fnp.where(vanishes, crossing, fnp.where(is_pole(x + m), math.inf, ratio))


@rounded_once
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the gamma function of dimension `d`, which normalizes the Wishart density."""
    (a,), d = floating("multigammaln", a), as_size(d)
    terms = lax.lgamma(a[..., None] - fnp.arange(d, dtype=a.dtype) / 2)
    return fnp.sum(terms, axis=-1) + d * (d - 1) / 4 * math.log(math.pi)


def _beta_arguments(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The smaller and the larger argument of a beta function of the same magnitude, and the sign between them.

    Where the poles of gamma(a) and gamma(a + b) cancel, beta(a, b) is (-1)^b beta(1 - a - b, b).
    """
    low, high = fnp.where(a < b, a, b), fnp.where(a < b, b, a)
    cancels = is_pole(low) & is_pole(-high) & (low + high <= 0) & (high > 0)
    low, sign = fnp.where(cancels, 1 - low - high, low), fnp.where(cancels, minus_one_to(high), 1)
    return fnp.where(low < high, low, high), fnp.where(low < high, high, low), sign


def _log_beta(small: Array, large: Array) -> Array:
    # With two large arguments, this form has no terms that are larger than the result.
    both = small >= _STIRLING_FROM
    a, b = fnp.where(both, small, _STIRLING_FROM), fnp.where(both, large, _STIRLING_FROM)
    leading = (
        (a - 0.5) * (fnp.log(a / b) - fnp.log1p(a / b)) - b * fnp.log1p(a / b) + (_LOG_2PI - fnp.log(b)) / 2
    )
    series = leading + (_stirling_series(a) + _stirling_series(b) - _stirling_series(a + b))
    a, b = fnp.where(both, 1, small), fnp.where(both, 1, large)
    value = fnp.where(both, series, lax.lgamma(a) - log_gamma_ratio(b, a))
    value = fnp.where((large == math.inf) & (small > 0), -math.inf, value)
    return fnp.where((is_pole(small) | is_pole(large)) & ~fnp.isnan(small + large), math.inf, value)


@rounded_once
def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of `abs(beta(a, b))`, accurate also where one argument is much larger than the other."""
    small, large, _ = _beta_arguments(*floating("betaln", a, b))
    return _log_beta(small, large)


@rounded_once
def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    a, b, sign = _beta_arguments(*floating("beta", a, b))
    sign = sign * gammasgn(a) * gammasgn(b) * fnp.where(is_pole(a + b), 1, gammasgn(a + b))
    return fnp.where(is_pole(a) | is_pole(b), 1, sign) * fnp.exp(_log_beta(a, b))


@rounded_once
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularized incomplete beta function: the probability below `x` of a beta variable with `a` and `b`."""
    return lax.betainc(*fnp.broadcast_arrays(*floating("betainc", a, b, x)))


@rounded_once
def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularized lower incomplete gamma function: the probability below `x` of a gamma variable of shape `a`."""
    return lax.igamma(*fnp.broadcast_arrays(*floating("gammainc", a, x)))


@rounded_once
def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularized upper incomplete gamma function, `1 - gammainc(a, x)`, accurate also for large `x`."""
    return lax.igammac(*fnp.broadcast_arrays(*floating("gammaincc", a, x)))


def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`. At 0 it is infinite, as in SciPy, where JAX gives NaN."""
    return lax.digamma(*floating("digamma", x))


@rounded_once
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`-th derivative of `digamma`, for integer `n`."""
    if not (order := as_array(n, "polygamma")._aval).dtype.is_integer:
        raise ValueError(f"polygamma needs an integer order, but n is {order}.")
    return lax.polygamma(*fnp.broadcast_arrays(*floating("polygamma", n, x)))


def _riemann_zeta(x: Array) -> Array:
    """Left of 0 the series cancels, and the functional equation gives the value from that at 1 - x."""
    left, is_limit = x < -0.25, (x == 1) | (x == math.inf)
    s = fnp.where(left, 1 - x, fnp.where(is_limit, 2, x))
    series = zeta_series(s)
    t = fnp.where(left, s, 2)
    half = fnp.where(left, x, -1) / 2
    turns = fnp.round(half)
    sine = minus_one_to(turns) * fnp.sin(math.pi * (half - turns))
    size = fnp.exp(lax.lgamma(t) - t * _LOG_2PI)
    reflected = 2 * sine * fnp.where((sine == 0) & fnp.isinf(size), 0, size) * series
    return fnp.where(left, reflected, fnp.where(is_limit, fnp.where(x == 1, math.inf, 1), series))


@rounded_once
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The zeta function: the sum of `(q + n)**-x` over `n >= 0`, for `x > 1`.

    Without `q` it is Riemann's function, for any real `x`, as in SciPy.
    """
    if q is None:
        return _riemann_zeta(*floating("zeta", x))
    return lax.zeta(*fnp.broadcast_arrays(*floating("zeta", x, q)))


def bernoulli_numbers(last: int) -> list[Fraction]:
    numbers = [Fraction(1)]
    for n in range(1, last + 1):
        numbers.append(-sum((math.comb(n + 1, k) * b for k, b in enumerate(numbers)), Fraction()) / (n + 1))
    return numbers


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers B_0 to B_n, with B_1 = -1/2."""
    if operator.index(n) < 0:
        raise ValueError(f"bernoulli needs n >= 0, but got {n}.")
    overflowed = [math.inf if k % 4 == 2 else -math.inf if k % 4 == 0 else 0.0 for k in range(260, n + 1)]
    return fnp.array([*map(float, bernoulli_numbers(min(operator.index(n), 259))), *overflowed])
