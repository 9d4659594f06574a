"""The exponential distribution, with density exp(-x) on x >= 0."""

import math

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import (
    confined,
    located,
    standardized,
)


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.expon.logpdf", x, loc, scale)
    return fnp.where(z < 0, -math.inf, -z - fnp.log(scale))


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _ = standardized("stats.expon.cdf", x, loc, scale)
    return -fnp.expm1(fnp.where(z < 0, 0, -z))


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _ = standardized("stats.expon.logcdf", x, loc, scale)
    return nn.log1mexp(confined(z, 0))


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return fnp.exp(logsf(x, loc, scale))


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _ = standardized("stats.expon.logsf", x, loc, scale)
    return fnp.where(z < 0, 0, -z)


@rounded_once
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, loc, scale = located("stats.expon.ppf", q, loc, scale)
    return fnp.where(q < 0, math.nan, loc - scale * fnp.log1p(-q))
