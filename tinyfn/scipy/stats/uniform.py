"""The uniform distribution from `loc` to `loc + scale`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating
from tinyfn.scipy.stats.arguments import confined, standardized


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.uniform.logpdf", x, loc, scale)
    return fnp.where((z < 0) | (z > 1), -math.inf, -fnp.log(scale))


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _ = standardized("stats.uniform.cdf", x, loc, scale)
    return confined(z, 0, 1)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, loc, scale = floating("stats.uniform.ppf", q, loc, scale)
    return fnp.where((q < 0) | (q > 1), math.nan, loc + scale * q)
