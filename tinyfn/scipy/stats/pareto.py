"""The Pareto distribution, with density b / x^(b + 1) on x >= 1."""

import math

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating
from tinyfn.scipy.stats.arguments import confined, standardized


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale, b = standardized("stats.pareto.logpdf", x, loc, scale, b)
    return fnp.where(z < 1, -math.inf, fnp.log(b / scale) - (b + 1) * fnp.log(confined(z, 1)))


def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, b, loc, scale))


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _, b = standardized("stats.pareto.cdf", x, loc, scale, b)
    return -fnp.expm1(-b * fnp.log(confined(z, 1)))


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, b = standardized("stats.pareto.logcdf", x, loc, scale, b)
    return nn.log1mexp(b * fnp.log(confined(z, 1)))


def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return fnp.exp(logsf(x, b, loc, scale))


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, b = standardized("stats.pareto.logsf", x, loc, scale, b)
    return -b * fnp.log(confined(z, 1))


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, b, loc, scale = floating("stats.pareto.ppf", q, b, loc, scale)
    return fnp.where((q < 0) | (q > 1), math.nan, loc + scale * fnp.exp(-fnp.log1p(-q) / b))
