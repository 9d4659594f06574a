"""The Gaussian distribution."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import (
    located,
    standardized,
)


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the Gaussian distribution at `x`. See `pdf` for the parameters.

    Examples:
        >>> from tinyfn.scipy import stats
        >>> print(stats.norm.logpdf(fnp.array([1.0, 3.0]), loc=1.0, scale=2.0).round(2))
        [-1.61 -2.11]
    """
    z, scale = standardized("stats.norm.logpdf", x, loc, scale)
    return -0.5 * z * z - (fnp.log(scale) + math.log(2 * math.pi) / 2)


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the Gaussian distribution at `x`.

    `loc` is the mean, and `scale` the standard deviation. The result is NaN if `scale` is not positive.

    Examples:
        >>> from tinyfn.scipy import stats
        >>> print(stats.norm.pdf(fnp.array([-1.0, 0.0, 1.0])).round(3))
        [0.242 0.399 0.242]
    """
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the Gaussian distribution. See `pdf` for the parameters.

    Examples:
        >>> from tinyfn.scipy import stats
        >>> print(stats.norm.cdf(fnp.array([-1.96, 0.0, 1.96])).round(3))
        [0.025 0.5   0.975]
    """
    z, _ = standardized("stats.norm.cdf", x, loc, scale)
    return special.ndtr(z)


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.norm.logcdf", x, loc, scale)
    return special.log_ndtr(z)


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the Gaussian distribution. See `pdf` for the parameters."""
    z, _ = standardized("stats.norm.sf", x, loc, scale)
    return special.ndtr(-z)


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.norm.logsf", x, loc, scale)
    return special.log_ndtr(-z)


@rounded_once
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `q`. See `pdf` for the parameters.

    Examples:
        >>> from tinyfn.scipy import stats
        >>> print(stats.norm.ppf(fnp.array([0.5, 0.975])).round(2))
        [0.   1.96]
    """
    q, loc, scale = located("stats.norm.ppf", q, loc, scale)
    return loc + scale * special.ndtri(q)


@rounded_once
def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The value that is exceeded with the probability `q`: the inverse of `sf`. See `pdf` for the parameters."""
    q, loc, scale = located("stats.norm.isf", q, loc, scale)
    return loc - scale * special.ndtri(q)
