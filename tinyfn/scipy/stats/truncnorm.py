"""The Gaussian distribution cut to [a, b], where `a` and `b` count standard deviations from `loc`."""

import math

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.numerics.gaussian_tail import mills_ratio
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import (
    restricted,
    standardized,
)

_SQRT_HALF = math.sqrt(0.5)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def _log_mass(a: Array, b: Array) -> tuple[Array, Array]:
    """The point c of [a, b] that is closest to 0, and the logarithm of the interval's mass over the density at c.

    Far out, the mass and the density are both tiny, and only their ratio keeps its digits.
    """
    left = b < 0
    low, high = fnp.where(left, -b, a), fnp.where(left, -a, b)
    in_tail = low >= 0
    near = fnp.where(in_tail, low, 0)
    # Each formula sees harmless bounds where it is not used, so that no derivative is NaN.
    around = special.erf(fnp.where(in_tail, 1, high) * _SQRT_HALF) - special.erf(
        fnp.where(in_tail, 0, low) * _SQRT_HALF
    )
    drop = (high - near) * (high + near) / 2
    is_narrow, is_open = in_tail & (drop < 0.5), ~in_tail | (drop > 800)
    width = fnp.where(is_open, 0, high - near)
    beyond = fnp.where(is_open, 0, mills_ratio(near + width) * fnp.exp(-width * (near + width / 2)))
    # For a narrow interval that difference cancels, and Gauss-Legendre quadrature is exact to rounding.
    steps = width[..., None] * fnp.asarray((_NODES + 1) / 2, a.dtype)
    heights = fnp.exp(-steps * (near[..., None] + steps / 2))
    narrow = width * fnp.sum(heights * fnp.asarray(_WEIGHTS / 2, a.dtype), axis=-1)
    tail = fnp.where(is_narrow, narrow, mills_ratio(near) - beyond)
    return fnp.where(left, -near, near), fnp.log(fnp.where(in_tail, tail, math.sqrt(math.pi / 2) * around))


def _log_density_ratio(z: Array, c: Array) -> Array:
    return (c - z) * (c + z) / 2


def _log_below(z: Array, a: Array, b: Array) -> Array:
    inside = (z > a) & (z < b)
    c, whole = _log_mass(a, b)

    def log_share(low: Array, high: Array) -> Array:
        point, part = _log_mass(fnp.where(inside, low, a), fnp.where(inside, high, b))
        return part - whole + _log_density_ratio(point, c)

    below, above = log_share(a, z), log_share(z, b)
    is_most = inside & (above < below)  # A share close to 1 is found from the other.
    value = fnp.where(is_most, fnp.log1p(-fnp.exp(fnp.where(is_most, above, -1))), below)
    value = fnp.where(inside, value, fnp.where(z <= a, -math.inf, 0))
    return fnp.where((a < b) & ~fnp.isnan(z), value, math.nan)


@rounded_once
def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the truncated Gaussian distribution at `x`. See `pdf` for the parameters."""
    z, scale, a, b = standardized("stats.truncnorm.logpdf", x, loc, scale, a, b)
    c, log_mass = _log_mass(a, b)
    inside = (z >= a) & (z <= b) & fnp.isfinite(z)
    value = _log_density_ratio(fnp.where(inside, z, c), c) - log_mass - fnp.log(scale)
    return restricted(value, z, inside, a < b)


@rounded_once
def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the truncated Gaussian distribution at `x`.

    A Gaussian with mean `loc` and standard deviation `scale` is cut to the range from `loc + a * scale` to
    `loc + b * scale`. So `a` and `b` count standard deviations. Either may be infinite. The result is NaN if
    `a >= b` or `scale` is not positive.
    """
    return fnp.exp(logpdf(x, a, b, loc, scale))


@rounded_once
def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the truncated Gaussian distribution. See `pdf` for the parameters."""
    return fnp.exp(logcdf(x, a, b, loc, scale))


@rounded_once
def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    z, _, a, b = standardized("stats.truncnorm.logcdf", x, loc, scale, a, b)
    return _log_below(z, a, b)


@rounded_once
def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the truncated Gaussian distribution. See `pdf` for the parameters."""
    return fnp.exp(logsf(x, a, b, loc, scale))


@rounded_once
def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    z, _, a, b = standardized("stats.truncnorm.logsf", x, loc, scale, a, b)
    return _log_below(-z, -b, -a)
