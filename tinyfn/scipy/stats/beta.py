"""The beta distribution, with density proportional to x^(a - 1) (1 - x)^(b - 1) on [0, 1]."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import confined, standardized


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale, a, b = standardized("stats.beta.logpdf", x, loc, scale, a, b)
    outside = (z < 0) | (z > 1)
    z = fnp.where(outside, 0.5, z)  # Keeps NaN out of the parameters' derivatives.
    inside = special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b) - fnp.log(scale)
    return fnp.where((a <= 0) | (b <= 0) | (scale <= 0), math.nan, fnp.where(outside, -math.inf, inside))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, a, b, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _, a, b = standardized("stats.beta.cdf", x, loc, scale, a, b)
    return special.betainc(a, b, confined(z, 0, 1))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return fnp.log(cdf(x, a, b, loc, scale))


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _, a, b = standardized("stats.beta.sf", x, loc, scale, a, b)
    return special.betainc(b, a, 1 - confined(z, 0, 1))


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return fnp.log(sf(x, a, b, loc, scale))
