"""The error function, its relatives, and the Gaussian distribution function."""

from __future__ import annotations

import math
from collections.abc import Sequence

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, inexact, is_double, like, rounded_once
from tinyfn.numerics.gaussian_tail import scaled_tail
from tinyfn.numerics.polynomials import polynomial
from tinyfn.numpy.operands import widened
from tinyfn.transforms.custom.functions import custom_jvp

_SQRT_HALF = math.sqrt(0.5)


def erf(x: ArrayLike) -> Array:
    """The error function: 2 / sqrt(pi) times the integral of exp(-t^2) from 0 to `x`."""
    return lax.erf(*floating("erf", x))


def erfc(x: ArrayLike) -> Array:
    """1 - erf(x), accurate for large `x`."""
    return lax.erfc(*floating("erfc", x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return lax.erf_inv(*floating("erfinv", x))


def _scaled_erfc(z: Array) -> Array:
    left = fnp.real(z) < 0
    tail = scaled_tail(fnp.where(left, -z, z))
    bell = fnp.exp(fnp.square(fnp.where(left, z, 0)))
    return fnp.where(left, bell + bell - tail, tail)  # A complex product would turn an infinity into NaN.


def erfcx(x: ArrayLike) -> Array:
    """exp(x^2) erfc(x), which does not underflow for large `x`."""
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
    """log(ndtr(x)), accurate in both tails.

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
    """The inverse of `ndtr`."""
    (p,) = floating("ndtri", p)
    return like(_quantile(widened(p)), p)
