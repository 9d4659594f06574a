"""Exponential and trigonometric integrals, and the dilogarithm.

Each is a power series near 0, and a continued fraction or an asymptotic series further out. The numbers
of terms are what the worst argument needs, where the two meet.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, is_double, like, rounded_once
from tinyfn.numerics.polynomials import polynomial
from tinyfn.numpy.operands import widened
from tinyfn.scipy.special.gammas import bernoulli_numbers, gammasgn
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.jit.jit import jit


def _expn_fraction(n: Array | int, z: Array) -> Array:
    """E_n(z) for |z| >= 1, by Abramowitz and Stegun's continued fraction 5.1.22, from the inside out."""
    depth = 120 if is_double(z) else 30

    def step(i: Array, rest: Array) -> Array:
        k = (depth - i).astype(z.dtype)
        return k * (n + k - 1) / (z + n + 2 * k - rest)

    return fnp.exp(-z) / (z + n - lax.fori_loop(0, depth, step, fnp.zeros_like(z)))


def _expn_series(n: Array, x: Array) -> Array:
    """E_n(x) for x <= 1 and n > 0, by DLMF 8.19.8 and 8.19.10."""
    logarithmic = lax.digamma(n) - fnp.log(x)

    def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (total, power), k = state, i.astype(x.dtype)
        return total + power * fnp.where(k == n - 1, logarithmic, 1 / (n - 1 - k)), power * -x / (k + 1)

    # An order that is not whole has the term gamma(1 - n) x^(n - 1) in place of the logarithmic one.
    size = fnp.exp(lax.lgamma(1 - n) + (n - 1) * fnp.log(x))
    first = fnp.where(n == fnp.floor(n), 0, gammasgn(1 - n) * size)
    return lax.fori_loop(0, 20 if is_double(x) else 12, step, (first, fnp.ones_like(x)))[0]


@custom_jvp
@jit
def _expn(n: Array, x: Array) -> Array:
    value = fnp.where((x > 1) | (n == 0), _expn_fraction(n, x), _expn_series(n, x))
    value = fnp.where(x == 0, 1 / fnp.maximum(n - 1, 0), value)
    return fnp.where(x < 0, math.nan, value)


@_expn.defjvp
def _expn_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    n, x = primals
    value = _expn(n, x)
    # The slope is minus the function of order n - 1. A negative order is reached by the recurrence.
    lower = fnp.where(n < 1, (fnp.exp(-x) + (1 - n) * value) / x, _expn(fnp.maximum(n - 1, 0), x))
    return value, -lower * tangents[1]


@rounded_once
def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """The exponential integral of order `n >= 0`: that of `exp(-x * t) / t**n` over `t >= 1`."""
    n, x = fnp.broadcast_arrays(*floating("expn", n, x))
    return like(fnp.where(n < 0, math.nan, _expn(n, x)), x)


def exp1(x: ArrayLike) -> Array:
    """The exponential integral E1: that of `exp(-t) / t` over `t >= x`. It is NaN for negative `x`."""
    return expn(1, *floating("exp1", x))


@custom_jvp
@jit
def _expi(x: Array) -> Array:
    # The asymptotic series is at its best with about x terms, and then its error is about exp(-x).
    far, terms = (40, 110) if is_double(x) else (20, 55)
    series = fnp.ones_like(x)
    for k in range(terms, 1, -1):
        series = 1 + series * x * ((k - 1) / k**2)
    near = np.euler_gamma + fnp.log(x) + x * series
    half = fnp.exp(x / 2)
    asymptotic = half / x * polynomial(far / x, [math.factorial(k) / far**k for k in range(far)]) * half
    positive = fnp.where(x < far, near, fnp.where(x == math.inf, x, asymptotic))
    return fnp.where(x < 0, -exp1(-x), positive)


@_expi.defjvp
def _expi_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    half = fnp.exp(x / 2)
    return _expi(x), dx * fnp.where(x == math.inf, x, half / x * half)


def expi(x: ArrayLike) -> Array:
    """The exponential integral Ei: the principal value of that of `exp(t) / t` over `t <= x`."""
    (x,) = floating("expi", x)
    return like(_expi(widened(x)), x)


@custom_jvp
@jit
def _sici(x: Array) -> tuple[Array, Array]:
    size = fnp.abs(x)
    series = [(-1) ** (k // 2) / (k * math.factorial(k)) for k in range(1, 27 if is_double(x) else 17)]
    near_sine = size * polynomial(x * x, series[::2])
    near_cosine = np.euler_gamma + fnp.log(size) + x * x * polynomial(x * x, series[1::2])
    far = fnp.where(size == math.inf, 0, _expn_fraction(1, lax.complex(fnp.zeros_like(x), size)))
    sine = fnp.where(size < 2.5, near_sine, math.pi / 2 + fnp.imag(far))
    cosine = fnp.where(size < 2.5, near_cosine, -fnp.real(far))
    return fnp.copysign(sine, x), fnp.where(x == -math.inf, math.nan, cosine)


@_sici.defjvp
def _sici_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[tuple[Array, Array], ...]:
    (x,), (dx,) = primals, tangents
    # `sinc` has the right derivatives at 0, but rounding x / pi would move a large angle.
    near, angle = fnp.abs(x) < 1, fnp.where(fnp.isinf(x), 0, x)
    sine = fnp.where(near, fnp.sinc(angle / math.pi), fnp.sin(angle) / fnp.where(near, 1, x))
    return _sici(x), (dx * sine, dx * (fnp.cos(angle) / x))


def sici(x: ArrayLike) -> tuple[Array, Array]:
    """The sine and cosine integrals, whose derivatives are sin(x) / x and cos(x) / x."""
    (x,) = floating("sici", x)
    sine, cosine = _sici(widened(x))
    return like(sine, x), like(cosine, x)


@custom_jvp
def _spence(x: Array) -> Array:
    # Inversion and then reflection bring x into [1/2, 2], where a series in its logarithm converges fast.
    large = x > 2
    y = fnp.where(large, 1 / x, x)
    small = y < 0.5
    log_y, log_rest = fnp.log(y), fnp.log1p(-fnp.where(small, y, 0))
    u = -fnp.where(small, log_rest, log_y)
    numbers = bernoulli_numbers(16 if is_double(x) else 8)
    value = (
        u * polynomial(u * u, [float(b / math.factorial(k + 1)) for k, b in enumerate(numbers)][::2])
        - u * u / 4
    )
    value = fnp.where(small, math.pi**2 / 6 - fnp.where(y == 0, 0, log_y) * log_rest - value, value)
    return fnp.where(large, -value - log_y * log_y / 2, value)


@_spence.defjvp
def _spence_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    near = fnp.abs(1 - x) < 0.01  # There log(x) / (1 - x) is close to 0 / 0, and a series takes over.
    series, far = polynomial(fnp.where(near, 1 - x, 0), [-1 / k for k in range(1, 10)]), fnp.where(near, 2, x)
    return _spence(x), dx * fnp.where(near, series, fnp.where(x == math.inf, 0, fnp.log(far) / (1 - far)))


def spence(x: ArrayLike) -> Array:
    """The dilogarithm of 1 - x: the integral of log(t) / (1 - t) from 1 to `x`."""
    (x,) = floating("spence", x)
    return like(_spence(widened(x)), x)
