"""Bessel functions of the first kind, and the modified ones."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.numerics.polynomials import polynomial
from tinyfn.numpy.operands import strong, widened
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.jit.jit import jit

# From this argument on, so many terms of Hankel's expansion reach double precision.
_HANKEL_FROM = 25
_HANKEL_TERMS = 20


def i0e(x: ArrayLike) -> Array:
    """The scaled Bessel function `exp(-abs(x)) * i0(x)`, which does not overflow."""
    return lax.bessel_i0e(*floating("i0e", x))


def i1e(x: ArrayLike) -> Array:
    """The scaled Bessel function `exp(-abs(x)) * i1(x)`, which does not overflow."""
    return lax.bessel_i1e(*floating("i1e", x))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 0."""
    return fnp.i0(*floating("i0", x))


@rounded_once
def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 1."""
    (x,) = floating("i1", x)
    # The two factors have corners at 0, which spoil higher derivatives there. The power series has none.
    near = fnp.abs(x) < 1
    small, far = fnp.where(near, x, 0) / 2, fnp.where(near, 1, x)
    half = fnp.exp(fnp.abs(far) / 2)  # exp(|x|) overflows before the result does.
    series = small * polynomial(
        small * small, [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(9)]
    )
    return fnp.where(near, series, fnp.where(fnp.isinf(x), x, half * lax.bessel_i1e(far) * half))


def _hankel(x: Array) -> tuple[Array, Array]:
    """J_0 and J_1 for large x > 0, by DLMF 10.17.3."""

    def series(order: int) -> tuple[Array, Array]:
        terms = [1.0]
        for k in range(1, _HANKEL_TERMS):
            terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
        square = -fnp.square(1 / x)
        return polynomial(square, terms[::2]), polynomial(square, terms[1::2]) / x

    # These are the cosine and sine of x - pi / 4, times sqrt(2). Subtracting from x would round the phase.
    angle = fnp.where(fnp.isinf(x), 0, x)
    cosine, sine = fnp.cos(angle) + fnp.sin(angle), fnp.sin(angle) - fnp.cos(angle)
    (p0, q0), (p1, q1), size = series(0), series(1), lax.rsqrt(x) / math.sqrt(math.pi)
    return size * (p0 * cosine - q0 * sine), size * (p1 * sine + q1 * cosine)


def _upward(x: Array, v: int) -> Array:
    """J_0 to J_v by the recurrence in the order, which is stable while that is below x."""

    def step(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * k / x * pair[1] - pair[0]), pair[0]

    return lax.scan(step, _hankel(x), fnp.arange(1, v + 2, dtype=x.dtype))[1]


def _downward(x: Array, v: int, largest: int) -> Array:
    """J_0 to J_v for x up to `largest`, by Miller's method in the ratios J_k / J_(k-1), which do not overflow.

    The scale comes from J_0 + 2 J_2 + 2 J_4 + ... = 1.
    """
    rounding = float(fnp.finfo(x.dtype).eps)

    def step(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        ratio, total = state
        denominator = 2 * k - x * ratio
        ratio = x / fnp.where(denominator == 0, k * rounding, denominator)
        return (ratio, ratio * (total + 2 * (1 - k % 2))), ratio

    # Past k = x, J_k falls like Airy's function of (k - x) / x^(1/3), and is below 1e-17 at this order.
    orders = fnp.arange(1, largest + round(12 * largest ** (1 / 3)) + 5, dtype=x.dtype)
    (_, total), ratios = lax.scan(step, (fnp.zeros_like(x),) * 2, orders, reverse=True)
    first = 1 / (1 + total)
    rest = lax.scan(lambda value, ratio: (value * ratio,) * 2, first, ratios[:v])[1]
    return fnp.concatenate([first[None], rest])


@functools.partial(custom_jvp, nondiff_argnums=(0,))
@functools.partial(jit, static_argnums=0)
def _all_orders(v: int, z: Array) -> Array:
    x, switch = fnp.abs(z), max(v, _HANKEL_FROM)
    values = fnp.where(x > switch, _upward(x, v), _downward(x, v, switch))
    is_odd = (fnp.arange(v + 1) % 2 == 1).reshape(v + 1, *[1] * z.ndim)
    return fnp.where(is_odd & (z < 0), -values, values)


@_all_orders.defjvp
def _all_orders_jvp(v: int, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    values = _all_orders(v + 1, *primals)
    below = fnp.concatenate([-values[1:2], values[:v]])
    return values[:-1], (below - values[1:]) / 2 * tangents[0]


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions J_0(z) to J_v(z) of real `z`, along a new first axis.

    The recurrence is always as long as full accuracy needs, so `n_iter` has no effect.
    """
    if (v := operator.index(v)) < 0:
        raise ValueError(f"bessel_jn needs v >= 0, but got {v}. J_-v is (-1)^v J_v.")
    (z,) = floating("bessel_jn", z)
    return _all_orders(v, strong(widened(z))).astype(z.dtype)
