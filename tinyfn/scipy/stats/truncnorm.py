"""The Gaussian distribution cut to [a, b], where `a` and `b` count standard deviations from `loc`."""

import math

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import standardized


def _log_mass(a: Array, b: Array) -> Array:
    """log(ndtr(b) - ndtr(a)), from the left tail by symmetry, where `log_ndtr` keeps its digits."""
    low, high = fnp.where(a > 0, -b, a), fnp.where(a > 0, -a, b)
    # An infinite bound is replaced before it is used, or its derivative would be NaN.
    below, above = low == -math.inf, high == math.inf
    log_low = fnp.where(below, -math.inf, special.log_ndtr(fnp.where(below, 0, low)))
    log_high = fnp.where(above, 0, special.log_ndtr(fnp.where(above, 0, high)))
    return log_high + nn.log1mexp(log_high - log_low)


def _log_share(z: Array, a: Array, b: Array) -> Array:
    inside = fnp.minimum(_log_mass(a, z) - _log_mass(a, b), 0)
    return fnp.where(a >= b, math.nan, fnp.where(z <= a, -math.inf, fnp.where(z >= b, 0, inside)))


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale, a, b = standardized("stats.truncnorm.logpdf", x, loc, scale, a, b)
    inside = -0.5 * z * z - fnp.log(math.sqrt(2 * math.pi) * scale) - _log_mass(a, b)
    return fnp.where(a >= b, math.nan, fnp.where((z < a) | (z > b), -math.inf, inside))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, a, b, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return fnp.exp(logcdf(x, a, b, loc, scale))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, a, b = standardized("stats.truncnorm.logcdf", x, loc, scale, a, b)
    return _log_share(z, a, b)


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return fnp.exp(logsf(x, a, b, loc, scale))


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, a, b = standardized("stats.truncnorm.logsf", x, loc, scale, a, b)
    return _log_share(-z, -b, -a)
