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
    """The logarithm of the density of the Cauchy distribution at `x`. See `pdf` for the parameters."""
    z, scale = standardized("stats.cauchy.logpdf", x, loc, scale)
    return -log1p_square(z) - (fnp.log(scale) + math.log(math.pi))


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the Cauchy distribution at `x`.

    The peak is at `loc`, and the density is half as high at a distance of `scale`. The result is NaN if `scale` is
    not positive.
    """
    return fnp.exp(logpdf(x, loc, scale))


def _log_above(z: Array) -> Array:
    """From the smaller tail, since the larger is too close to 1."""
    left = z < 0
    smaller = fnp.arctan2(1, fnp.where(left, -z, z)) / math.pi
    return fnp.where(left, fnp.log1p(-smaller), fnp.log(fnp.where(left, 1, smaller)))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the Cauchy distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.cauchy.cdf", x, loc, scale)
    return fnp.arctan2(1, -z) / math.pi


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.cauchy.logcdf", x, loc, scale)
    return _log_above(-z)


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the Cauchy distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.cauchy.sf", x, loc, scale)
    return fnp.arctan2(1, z) / math.pi


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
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
    """The quantile: the value at which `cdf` reaches the probability `q`. See `pdf` for the parameters."""
    q, loc, scale = located("stats.cauchy.ppf", q, loc, scale)
    return loc + scale * _quantile(q)


@rounded_once
def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value that is exceeded with the probability `q`: the inverse of `sf`. See `pdf` for the parameters."""
    q, loc, scale = located("stats.cauchy.isf", q, loc, scale)
    return loc - scale * _quantile(q)
