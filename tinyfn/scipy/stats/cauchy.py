"""The Cauchy distribution, with density 1 / (pi (1 + x^2))."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating
from tinyfn.scipy.stats.arguments import standardized


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.cauchy.logpdf", x, loc, scale)
    return -fnp.log1p(z * z) - fnp.log(math.pi * scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _ = standardized("stats.cauchy.cdf", x, loc, scale)
    return fnp.arctan2(1, -z) / math.pi


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return fnp.log(cdf(x, loc, scale))


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _ = standardized("stats.cauchy.sf", x, loc, scale)
    return fnp.arctan2(1, z) / math.pi


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return fnp.log(sf(x, loc, scale))


def _quantile(q: Array) -> Array:
    """tan(pi (q - 1/2)). In the tails, that difference would round the information away."""
    tail = fnp.minimum(q, 1 - q)
    central = tail > 0.25
    slope = fnp.tan(math.pi * fnp.where(central, q - 0.5, tail))
    outer = fnp.where(q < 0.5, -1, 1) / fnp.where(central, 1, slope)
    return fnp.where(tail < 0, math.nan, fnp.where(central, slope, outer))


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, loc, scale = floating("stats.cauchy.ppf", q, loc, scale)
    return loc + scale * _quantile(q)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    q, loc, scale = floating("stats.cauchy.isf", q, loc, scale)
    return loc - scale * _quantile(q)
