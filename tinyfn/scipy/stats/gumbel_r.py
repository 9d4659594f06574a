"""The Gumbel distribution of maxima, with distribution function exp(-exp(-x))."""

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating
from tinyfn.scipy.stats.arguments import standardized


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.gumbel_r.logpdf", x, loc, scale)
    return -z - fnp.exp(-z) - fnp.log(scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return fnp.exp(logcdf(x, loc, scale))


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _ = standardized("stats.gumbel_r.logcdf", x, loc, scale)
    return -fnp.exp(-z)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _ = standardized("stats.gumbel_r.sf", x, loc, scale)
    return -fnp.expm1(-fnp.exp(-z))


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _ = standardized("stats.gumbel_r.logsf", x, loc, scale)
    return nn.log1mexp(fnp.exp(-z))


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    p, loc, scale = floating("stats.gumbel_r.ppf", p, loc, scale)
    return loc - scale * fnp.log(-fnp.log(p))
