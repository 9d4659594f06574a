"""The Cauchy distribution wrapped around [0, 2 pi], with concentration `c` in (0, 1)."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating


def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The logarithm of the density at `x`."""
    x, c = floating("stats.wrapcauchy.logpdf", x, c)
    inside = fnp.log1p(-c * c) - fnp.log(2 * math.pi * (1 + c * (c - 2 * fnp.cos(x))))
    return fnp.where((c > 0) & (c < 1), fnp.where((x < 0) | (x > 2 * math.pi), -math.inf, inside), math.nan)


def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, c))
