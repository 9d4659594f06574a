"""The logistic distribution, whose distribution function is the sigmoid."""

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import located, standardized


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the logistic distribution at `x`. See `pdf` for the parameters."""
    z, scale = standardized("stats.logistic.logpdf", x, loc, scale)
    return nn.log_sigmoid(z) + nn.log_sigmoid(-z) - fnp.log(scale)


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the logistic distribution at `x`.

    It is the slope of `sigmoid((x - loc) / scale)`. The result is NaN if `scale` is not positive.
    """
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the logistic distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.logistic.cdf", x, loc, scale)
    return special.expit(z)


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the logistic distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.logistic.sf", x, loc, scale)
    return special.expit(-z)


@rounded_once
def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `x`. See `pdf` for the parameters."""
    x, loc, scale = located("stats.logistic.ppf", x, loc, scale)
    return loc + scale * special.logit(x)


@rounded_once
def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value that is exceeded with the probability `x`: the inverse of `sf`. See `pdf` for the parameters."""
    x, loc, scale = located("stats.logistic.isf", x, loc, scale)
    return loc - scale * special.logit(x)
