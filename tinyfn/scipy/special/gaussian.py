"""The error function, its relatives, and the Gaussian distribution function."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, inexact, is_double, like, rounded_once
from tinyfn.numerics.gaussian_tail import scaled_tail
from tinyfn.numerics.polynomials import polynomial
from tinyfn.numpy.operands import strong, widened
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.jit.jit import jit

_SQRT_HALF = math.sqrt(0.5)


def erf(x: ArrayLike) -> Array:
    """The error function: `2 / sqrt(pi)` times the integral of `exp(-t**2)` from 0 to a real `x`.

    Examples:
        >>> from tinyfn.scipy import special
        >>> print(special.erf(fnp.array([-1.0, 0.5, fnp.inf])).round(3))
        [-0.843  0.52   1.   ]
    """
    return lax.erf(*floating("erf", x))


def erfc(x: ArrayLike) -> Array:
    """The complementary error function, `1 - erf(x)`, accurate also for large `x`."""
    return lax.erfc(*floating("erfc", x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond them."""
    return lax.erf_inv(*floating("erfinv", x))


def _scaled_erfc(z: Array) -> Array:
    left = fnp.real(z) < 0
    tail = scaled_tail(fnp.where(left, -z, z))
    bell = fnp.exp(fnp.square(fnp.where(left, z, 0)))
    return fnp.where(left, bell + bell - tail, tail)  # A complex product would turn an infinity into NaN.


def erfcx(x: ArrayLike) -> Array:
    """The scaled complementary error function, `exp(x**2) * erfc(x)`, which does not underflow for large `x`."""
    (x,) = inexact("erfcx", x)
    return like(_scaled_erfc(widened(x)), x)


def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function exp(-z^2) erfc(-iz)."""
    z = widened(*inexact("wofz", z))
    x, y = fnp.real(z), fnp.imag(z)
    value = _scaled_erfc(lax.complex(y, -x))
    # Far along the real axis the real part, which is the Voigt profile, is lost beside the imaginary one.
    # Laplace's continued fraction (DLMF 7.9.3) keeps it, except for the Gaussian that is left on the axis.
    start, terms = (6, 20) if is_double(z) else (4, 9)
    in_wing = (fnp.abs(x) > start) & (fnp.abs(x) < 1e15) & (fnp.abs(y) < 0.5)
    w = fnp.where(in_wing, lax.complex(x, y), start)
    fraction = w
    for k in range(terms, 0, -1):
        fraction = w - (k / 2) / fraction
    return fnp.where(in_wing, 1j / math.sqrt(math.pi) / fraction + fnp.exp(-w * w), value)


def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: exp(-x^2) times the integral of exp(t^2) from 0 to `x`."""
    (x,) = floating("dawsn", x)
    y = widened(x)
    tail = scaled_tail(lax.complex(fnp.zeros_like(y), -fnp.where(fnp.isinf(y), 0, y)))
    return like(math.sqrt(math.pi) / 2 * fnp.imag(tail), x)


@rounded_once
def ndtr(x: ArrayLike) -> Array:
    """The probability that a standard Gaussian is below `x`."""
    (x,) = floating("ndtr", x)
    return 0.5 * lax.erfc(x * -_SQRT_HALF)


@custom_jvp
def _log_cdf(x: Array) -> Array:
    scaled, exponent = 0.5 * scaled_tail(fnp.where(x < 0, -x, x) * _SQRT_HALF), -0.5 * x * x
    return fnp.where(x < 0, fnp.log(scaled) + exponent, fnp.log1p(-scaled * fnp.exp(exponent)))


@_log_cdf.defjvp
def _log_cdf_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """The density over the probability. On the left both underflow, so their common factor is cancelled."""
    (x,), (dx,) = primals, tangents
    left = x < 0
    scaled, bell = 0.5 * scaled_tail(fnp.where(left, -x, x) * _SQRT_HALF), fnp.exp(-0.5 * x * x)
    ratio = fnp.where(left, 1, bell) / fnp.where(left, scaled, 1 - scaled * bell)
    return _log_cdf(x), dx * (ratio / math.sqrt(2 * math.pi))


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """The logarithm of the probability that a standard Gaussian is below `x`, accurate in both tails.

    `series_order` asks for at least the accuracy of an asymptotic series of that order, which always holds.
    """
    if not isinstance(series_order, int) or not 0 <= series_order <= 30:
        raise ValueError(f"log_ndtr: series_order={series_order!r} must be an integer from 0 to 30.")
    (x,) = floating("log_ndtr", x)
    return like(_log_cdf(widened(x)), x)


def _tail_quantile(p: Array) -> Array:
    """The x > 0 with probability `p` above it: Abramowitz and Stegun's 26.2.23, then Halley's method."""
    log_p = fnp.log(p)
    t = fnp.sqrt(-2 * log_p)
    x = t - polynomial(t, [2.515517, 0.802853, 0.010328]) / polynomial(t, [1, 1.432788, 0.189269, 0.001308])
    for _ in range(2 if is_double(p) else 1):
        scaled = 0.5 * scaled_tail(x * _SQRT_HALF)
        error, hazard = fnp.log(scaled) - 0.5 * x * x - log_p, 1 / (math.sqrt(2 * math.pi) * scaled)
        x = x + error / (hazard + 0.5 * error * (hazard - x))
    return fnp.where(p == 0, math.inf, x)


@custom_jvp
def _quantile(p: Array) -> Array:
    # In the tails, 2p - 1 would round the information away.
    tail = fnp.minimum(p, 1 - p)
    outer = _tail_quantile(tail)
    return fnp.where(tail > 0.125, math.sqrt(2) * lax.erf_inv(2 * p - 1), fnp.where(p < 0.5, -outer, outer))


@_quantile.defjvp
def _quantile_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    x = _quantile(*primals)
    return x, tangents[0] * (math.sqrt(2 * math.pi) * fnp.exp(0.5 * x * x))


def ndtri(p: ArrayLike) -> Array:
    """The value below which a standard Gaussian lies with probability `p`: the inverse of `ndtr`."""
    (p,) = floating("ndtri", p)
    return like(_quantile(widened(p)), p)


def _half_square_turn(x: Array) -> Array:
    """exp(i pi x^2 / 2). Whole turns are dropped exactly, since rounding a large square would move the phase."""
    # With x = n + f and n even, n^2 / 2 is even too, and n f has no more digits than x.
    n = 2 * fnp.round(x / 2)
    f = x - n
    cross = lax.stop_gradient(2 * fnp.round(n * f / 2))
    angle = math.pi * ((n * f - cross) + f * f / 2)
    return lax.complex(fnp.cos(angle), fnp.sin(angle))


@custom_jvp
@jit
def _fresnel(x: Array) -> tuple[Array, Array]:
    series = [(-1) ** (k // 2) * (math.pi / 2) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(24)]
    size, fourth = fnp.abs(x), fnp.square(x * x)
    near = size**3 * polynomial(fourth, series[1::2]), size * polynomial(fourth, series[::2])
    # C + iS is an error function along the diagonal (DLMF 7.5.8). From 1e18 on, only its limit is left.
    far = fnp.minimum(size, 1e18)
    tail = scaled_tail(math.sqrt(math.pi) / 2 * lax.complex(far, -far))
    both = (0.5 + 0.5j) * (1 - _half_square_turn(far) * tail)
    sine, cosine = fnp.where(size < 1, near[0], both.imag), fnp.where(size < 1, near[1], both.real)
    return fnp.copysign(sine, x), fnp.copysign(cosine, x)


@_fresnel.defjvp
def _fresnel_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[tuple[Array, Array], ...]:
    (x,), (dx,) = primals, tangents
    turn = _half_square_turn(x)
    return _fresnel(x), (dx * turn.imag, dx * turn.real)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """The integrals S and C of sin(pi t^2 / 2) and cos(pi t^2 / 2) from 0 to a real `x`."""
    (x,) = floating("fresnel", x)
    sine, cosine = _fresnel(widened(x))
    return sine.astype(x.dtype), cosine.astype(x.dtype)


def _owen_integral(h: Array, a: Array) -> Array:
    """For h >= 0 and 0 <= a <= 1, by Gauss-Legendre quadrature as far as the integrand is above rounding."""
    count, deviations = (20, 8.6) if is_double(h) else (10, 6.0)
    # The integrand is even, so half of a symmetric rule does.
    nodes, weights = (fnp.asarray(x[count:], h.dtype) for x in np.polynomial.legendre.leggauss(2 * count))
    end = fnp.minimum(a, deviations / h)
    t = end[..., None] * nodes
    total = fnp.sum(weights * fnp.exp(-0.5 * fnp.square(h[..., None] * t)) / (1 + t * t), axis=-1)
    return fnp.where(h == math.inf, 0, fnp.exp(-0.5 * h * h) * (total * end / (2 * math.pi)))


def _times(h: Array, a: Array) -> Array:
    """h a, where zero times infinity is 0."""
    return fnp.where((a == 0) & fnp.isinf(h), 0, h) * fnp.where((h == 0) & fnp.isinf(a), 0, a)


@custom_jvp
@jit
def _owens_t(h: Array, a: Array) -> Array:
    h, slope = fnp.abs(h), fnp.abs(a)
    is_steep, ah = slope > 1, _times(h, slope)
    integral = _owen_integral(fnp.where(is_steep, ah, h), fnp.where(is_steep, 1 / slope, slope))
    # Owen's reflection gives T(h, a) from T(a h, 1 / a).
    p, q = ndtr(-h), ndtr(-ah)
    value = fnp.where(is_steep, (p + q) / 2 - p * q - integral, integral)
    return fnp.where(fnp.isnan(a), a, fnp.copysign(value, a))


@_owens_t.defjvp
def _owens_t_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (h, a), (dh, da) = primals, tangents
    bell, ah = fnp.exp(-0.5 * h * h), _times(h, a)
    in_h = bell * lax.erf(ah * _SQRT_HALF) / -math.sqrt(8 * math.pi)
    in_a = bell * fnp.exp(-0.5 * ah * ah) / (2 * math.pi * (1 + a * a))
    return _owens_t(h, a), in_h * dh + in_a * da


@rounded_once
def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T: the integral of exp(-h^2 (1 + t^2) / 2) / (2 pi (1 + t^2)) over t from 0 to `a`."""
    return _owens_t(*map(strong, fnp.broadcast_arrays(*floating("owens_t", h, a))))
