"""The far tail of the Gaussian distribution, scaled so that it does not underflow."""

from __future__ import annotations

import functools
import math

import numpy as np

from tinyfn.core.array import Array
from tinyfn.numerics.arguments import is_double
from tinyfn.numerics.polynomials import polynomial

_SQRT_HALF = math.sqrt(0.5)


@functools.cache
def _weideman(terms: int) -> tuple[float, list[float]]:
    """The scale and the coefficients of Weideman's rational series for the Faddeeva function (1994)."""
    scale = math.sqrt(terms * _SQRT_HALF)
    angles = np.arange(1 - 2 * terms, 2 * terms) * (math.pi / (2 * terms))
    t = scale * np.tan(angles / 2)
    samples = np.exp(-t * t) * (scale**2 + t * t)
    return scale, [math.fsum(samples * np.cos(n * angles)) / (2 * terms) for n in range(1, terms + 1)]


def scaled_tail(z: Array) -> Array:
    """exp(z^2) erfc(z), for a real or complex `z` whose real part is not negative."""
    scale, coefficients = _weideman(40 if is_double(z) else 18)
    r = 1 / (scale + z)
    return r * (r * polynomial(2 * scale * r - 1, coefficients) + 1 / math.sqrt(math.pi))


def mills_ratio(x: Array) -> Array:
    """The Gaussian probability above x >= 0, over the density at `x`. It does not underflow."""
    return math.sqrt(math.pi / 2) * scaled_tail(x * _SQRT_HALF)
