"""The Laplace distribution, with density exp(-|x|) / 2."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.stats.arguments import standardized


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.laplace.logpdf", x, loc, scale)
    return -fnp.abs(z) - fnp.log(2 * scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _ = standardized("stats.laplace.cdf", x, loc, scale)
    tail = 0.5 * fnp.exp(fnp.where(z <= 0, z, -z))
    return fnp.where(z <= 0, tail, 1 - tail)
