"""The gamma distribution, with density proportional to x^(a - 1) exp(-x) on x >= 0."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import confined, standardized


def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale, a = standardized("stats.gamma.logpdf", x, loc, scale, a)
    outside = z < 0
    z = fnp.where(outside, 1, z)  # Keeps NaN out of the parameters' derivatives.
    return fnp.where(outside, -math.inf, special.xlogy(a - 1, z) - z - special.gammaln(a) - fnp.log(scale))


def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, a, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _, a = standardized("stats.gamma.cdf", x, loc, scale, a)
    return special.gammainc(a, confined(z, 0))


def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return fnp.log(cdf(x, a, loc, scale))


def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _, a = standardized("stats.gamma.sf", x, loc, scale, a)
    return special.gammaincc(a, confined(z, 0))


def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return fnp.log(sf(x, a, loc, scale))
