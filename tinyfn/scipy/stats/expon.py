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
    """The logarithm of the density of the exponential distribution at `x`. See `pdf` for the parameters."""
    z, scale = standardized("stats.expon.logpdf", x, loc, scale)
    return fnp.where(z < 0, -math.inf, -z - fnp.log(scale))


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the exponential distribution at `x`.

    It starts at `loc`, and decays at the rate `1 / scale`. The result is NaN if `scale` is not positive.
    """
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the exponential distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.expon.cdf", x, loc, scale)
    return -fnp.expm1(fnp.where(z < 0, 0, -z))


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.expon.logcdf", x, loc, scale)
    return nn.log1mexp(confined(z, 0))


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the exponential distribution. See `pdf` for the parameters."""
    return fnp.exp(logsf(x, loc, scale))


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.expon.logsf", x, loc, scale)
    return fnp.where(z < 0, 0, -z)


@rounded_once
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `q`. See `pdf` for the parameters."""
    q, loc, scale = located("stats.expon.ppf", q, loc, scale)
    return fnp.where(q < 0, math.nan, loc - scale * fnp.log1p(-q))
