"""Spherical harmonics."""

from __future__ import annotations

import functools
import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating
from tinyfn.numpy.operands import strong, widened
from tinyfn.scipy.special.partials import Orders, from_partials, partial_derivative

# sin(theta)^m can underflow although the harmonic does not, so powers of 2^_BITS are counted apart.
_BITS = 20

_State = tuple[Array, Array, Array, Array]


def _legendre(n: Array, m: Array, theta: Array) -> Array:
    """The harmonic at phi = 0, for 0 <= m <= n. The degree rises to m along with the order, and then alone.

    The usual recurrence in cos(theta) loses digits near the poles. This is Reinsch's form of it, in the
    distance of the cosine from 1 and the `change` of the value from its growth at the pole.
    """
    is_south, sine = fnp.cos(theta) < 0, fnp.sin(theta)
    sine = fnp.where(sine < 0, -sine, sine)
    distance = 2 * fnp.square(fnp.where(is_south, fnp.cos(theta / 2), fnp.sin(theta / 2)))

    def raise_degree(state: _State) -> _State:
        k, value, change, exponent = state
        growth = fnp.sqrt((2 * k + 3) / (2 * k + 1) * (k + m + 1) / fnp.maximum(k - m + 1, 1))
        change = fnp.where(
            k < m, 0, growth * ((k - m) * change - (2 * k + 1) * distance * value) / (k + m + 1)
        )
        new = fnp.where(k < m, -fnp.sqrt((2 * k + 3) / (2 * k + 2)) * sine * value, growth * value + change)
        size = fnp.abs(new) + fnp.abs(change)
        is_small, is_large = (size > 0) & (size < 2.0**-_BITS), (size > 2) & (exponent < 0)
        scale = fnp.where(is_small, 2.0**_BITS, fnp.where(is_large, 2.0**-_BITS, 1))
        shift = fnp.where(is_small, -_BITS, fnp.where(is_large, _BITS, 0))
        return (
            k + 1,
            fnp.where(k < n, new * scale, value),
            change * scale,
            exponent + fnp.where(k < n, shift, 0),
        )

    zero = fnp.zeros_like(theta)
    start = (fnp.zeros((), theta.dtype), zero + 1 / math.sqrt(4 * math.pi), zero, zero)
    _, value, _, exponent = lax.while_loop(lambda state: fnp.any(state[0] < n), raise_degree, start)
    return fnp.where(is_south & ((n - m) % 2 == 1), -value, value) * fnp.exp2(exponent)


@from_partials
def _polar_part(orders: Orders, n: Array, m: Array, theta: Array) -> Array:
    return partial_derivative(functools.partial(_legendre, n, m), orders[2:])(theta)


def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at the polar angle `theta` and the azimuth `phi`.

    It is complex and orthonormal, has the Condon-Shortley phase, and is 0 where `abs(m) > n`. `n` and `m` are
    integers, and the arguments broadcast. The time grows with the largest `n`, which unlike in JAX need not be
    known in advance, so `n_max` has no effect. `diff_n` is not supported: use `jacfwd`.
    """
    if diff_n:
        raise NotImplementedError(f"sph_harm_y: diff_n={diff_n} is not supported. Use jacfwd or jvp.")
    n, m = fnp.asarray(n), fnp.asarray(m)
    if not all(fnp.issubdtype(x.dtype, fnp.integer) for x in (n, m)):
        raise TypeError(f"sph_harm_y needs integers n and m, but got {n.dtype} and {m.dtype}.")
    theta, phi = (strong(widened(x)) for x in floating("sph_harm_y", theta, phi))
    n, m, theta = fnp.broadcast_arrays(n.astype(theta.dtype), m.astype(theta.dtype), theta)
    if fnp.finfo(theta.dtype).bits == 32:
        # Beyond 2^24, adding 1 to a float32 changes nothing, and the recurrence would never end.
        n = fnp.where(n < 2**24, n, math.nan)
    size = _polar_part(n, fnp.abs(m), theta) * fnp.where(fnp.isnan(n + theta), math.nan, 1)
    size = fnp.where(fnp.abs(m) > n, 0, fnp.where((m < 0) & (m % 2 == 1), -size, size))
    return lax.complex(size * fnp.cos(m * phi), size * fnp.sin(m * phi))
