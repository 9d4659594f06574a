"""The Laplace distribution, with density exp(-|x|) / 2."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import (
    standardized,
)


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the Laplace distribution at `x`. See `pdf` for the parameters."""
    z, scale = standardized("stats.laplace.logpdf", x, loc, scale)
    return -fnp.abs(z) - (fnp.log(scale) + math.log(2))


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the Laplace distribution at `x`.

    It is `exp(-abs(x - loc) / scale) / (2 * scale)`. The result is NaN if `scale` is not positive.
    """
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the Laplace distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.laplace.cdf", x, loc, scale)
    tail = 0.5 * fnp.exp(fnp.where(z <= 0, z, -z))
    return fnp.where(z <= 0, tail, 1 - tail)
