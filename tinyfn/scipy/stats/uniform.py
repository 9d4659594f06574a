"""The uniform distribution from `loc` to `loc + scale`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import (
    confined,
    located,
    restricted,
    standardized,
)


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the uniform distribution at `x`. See `pdf` for the parameters."""
    z, scale = standardized("stats.uniform.logpdf", x, loc, scale)
    return restricted(-fnp.log(scale), z, (z >= 0) & (z <= 1), scale > 0)


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the uniform distribution at `x`.

    It is `1 / scale` from `loc` to `loc + scale`: `scale` is the width, and not the upper end. The result is NaN if
    `scale` is not positive.
    """
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the uniform distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.uniform.cdf", x, loc, scale)
    return confined(z, 0, 1)


@rounded_once
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `q`. See `pdf` for the parameters."""
    q, loc, scale = located("stats.uniform.ppf", q, loc, scale)
    return fnp.where((q < 0) | (q > 1), math.nan, loc + scale * q)
