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
    """The logarithm of the density at `x`."""
    z, scale = standardized("stats.norm.logpdf", x, loc, scale)
    return -0.5 * z * z - (fnp.log(scale) + math.log(2 * math.pi) / 2)


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, loc, scale))


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    z, _ = standardized("stats.norm.cdf", x, loc, scale)
    return special.ndtr(z)


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _ = standardized("stats.norm.logcdf", x, loc, scale)
    return special.log_ndtr(z)


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _ = standardized("stats.norm.sf", x, loc, scale)
    return special.ndtr(-z)


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _ = standardized("stats.norm.logsf", x, loc, scale)
    return special.log_ndtr(-z)


@rounded_once
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, loc, scale = located("stats.norm.ppf", q, loc, scale)
    return loc + scale * special.ndtri(q)


@rounded_once
def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    q, loc, scale = located("stats.norm.isf", q, loc, scale)
    return loc - scale * special.ndtri(q)
