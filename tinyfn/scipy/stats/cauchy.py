"""The Cauchy distribution, with density 1 / (pi (1 + x^2))."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import (
    located,
    log1p_square,
    standardized,
)


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.cauchy.logpdf", x, loc, scale)
    return -log1p_square(z) - (fnp.log(scale) + math.log(math.pi))


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


def _log_above(z: Array) -> Array:
    """From the smaller tail, since the larger is too close to 1."""
    left = z < 0
    smaller = fnp.arctan2(1, fnp.where(left, -z, z)) / math.pi
    return fnp.where(left, fnp.log1p(-smaller), fnp.log(fnp.where(left, 1, smaller)))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _ = standardized("stats.cauchy.cdf", x, loc, scale)
    return fnp.arctan2(1, -z) / math.pi


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _ = standardized("stats.cauchy.logcdf", x, loc, scale)
    return _log_above(-z)


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _ = standardized("stats.cauchy.sf", x, loc, scale)
    return fnp.arctan2(1, z) / math.pi


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _ = standardized("stats.cauchy.logsf", x, loc, scale)
    return _log_above(z)


def _quantile(q: Array) -> Array:
    """tan(pi (q - 1/2)). In the tails, that difference would round the information away."""
    tail = fnp.minimum(q, 1 - q)
    central = tail > 0.25
    slope = fnp.tan(math.pi * fnp.where(central, q - 0.5, tail))
    outer = fnp.where(q < 0.5, -1, 1) / fnp.where(central, 1, slope)
    return fnp.where(tail < 0, math.nan, fnp.where(central, slope, outer))


@rounded_once
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, loc, scale = located("stats.cauchy.ppf", q, loc, scale)
    return loc + scale * _quantile(q)


@rounded_once
def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    q, loc, scale = located("stats.cauchy.isf", q, loc, scale)
    return loc - scale * _quantile(q)
