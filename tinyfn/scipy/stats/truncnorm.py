"""The Gaussian distribution cut to [a, b], where `a` and `b` count standard deviations from `loc`."""

import math

import tinyfn.numpy as tnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import standardized


def _log_mass(a: Array, b: Array) -> Array:
    """log(ndtr(b) - ndtr(a)), from the left tail by symmetry, where `log_ndtr` keeps its digits."""
    low, high = tnp.where(a > 0, -b, a), tnp.where(a > 0, -a, b)
    # An infinite bound is replaced before it is used, or its derivative would be NaN.
    below, above = low == -math.inf, high == math.inf
    log_low = tnp.where(below, -math.inf, special.log_ndtr(tnp.where(below, 0, low)))
    log_high = tnp.where(above, 0, special.log_ndtr(tnp.where(above, 0, high)))
    return log_high + nn.log1mexp(log_high - log_low)


def _log_share(z: Array, a: Array, b: Array) -> Array:
    inside = tnp.minimum(_log_mass(a, z) - _log_mass(a, b), 0)
    return tnp.where(a >= b, math.nan, tnp.where(z <= a, -math.inf, tnp.where(z >= b, 0, inside)))


def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale, a, b = standardized("stats.truncnorm.logpdf", x, loc, scale, a, b)
    inside = -0.5 * z * z - tnp.log(math.sqrt(2 * math.pi) * scale) - _log_mass(a, b)
    return tnp.where(a >= b, math.nan, tnp.where((z < a) | (z > b), -math.inf, inside))


def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return tnp.exp(logpdf(x, a, b, loc, scale))


def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return tnp.exp(logcdf(x, a, b, loc, scale))


def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, a, b = standardized("stats.truncnorm.logcdf", x, loc, scale, a, b)
    return _log_share(z, a, b)


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return tnp.exp(logsf(x, a, b, loc, scale))


def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, a, b = standardized("stats.truncnorm.logsf", x, loc, scale, a, b)
    return _log_share(-z, -b, -a)
