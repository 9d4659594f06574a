"""The Gumbel distribution of minima, with survival function exp(-exp(x))."""

import math

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import (
    located,
    standardized,
)


def _capped_exp(z: Array) -> Array:
    """exp(z), held constant once exp(-exp(z)) is 0 in any dtype, so that no derivative is 0 * inf."""
    return fnp.exp(fnp.where(z > 7, 7, z))


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the Gumbel distribution of minima at `x`. See `pdf` for the parameters."""
    z, scale = standardized("stats.gumbel_l.logpdf", x, loc, scale)
    return fnp.where(z == math.inf, -math.inf, z - fnp.exp(z)) - fnp.log(scale)


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the Gumbel distribution of minima at `x`.

    It is `exp(z - exp(z)) / scale`, with `z = (x - loc) / scale`. The result is NaN if `scale` is not positive.
    """
    z, scale = standardized("stats.gumbel_l.pdf", x, loc, scale)
    rate = _capped_exp(z)
    return rate * fnp.exp(-rate) / scale


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the Gumbel distribution of minima. See `pdf` for the parameters."""
    z, _ = standardized("stats.gumbel_l.cdf", x, loc, scale)
    return -fnp.expm1(-_capped_exp(z))


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.gumbel_l.logcdf", x, loc, scale)
    far = z < -40  # There the probability is exp(z), which may underflow.
    return fnp.where(far, z, nn.log1mexp(_capped_exp(fnp.where(far, 0, z))))


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the Gumbel distribution of minima. See `pdf` for the parameters."""
    z, _ = standardized("stats.gumbel_l.sf", x, loc, scale)
    return fnp.exp(-_capped_exp(z))


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    z, _ = standardized("stats.gumbel_l.logsf", x, loc, scale)
    return -fnp.exp(z)


@rounded_once
def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `p`. See `pdf` for the parameters."""
    p, loc, scale = located("stats.gumbel_l.ppf", p, loc, scale)
    return loc + scale * fnp.log(-fnp.log1p(-p))
