"""The Pareto distribution, with density b / x^(b + 1) on x >= 1."""

import math

import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import (
    confined,
    located,
    positive,
    restricted,
    standardized,
)


def _decay(z: Array, b: Array) -> Array:
    """b log(z), which is minus the logarithm of the probability above `z`."""
    infinite = (z == math.inf) & (b > 0)
    return fnp.where(infinite, math.inf, positive(b) * fnp.log(fnp.where(infinite, 1, confined(z, 1))))


@rounded_once
def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the Pareto distribution at `x`. See `pdf` for the parameters."""
    z, scale, b = standardized("stats.pareto.logpdf", x, loc, scale, b)
    return restricted(fnp.log(b) - fnp.log(scale) - _decay(z, b + 1), z, z >= 1, b > 0)


@rounded_once
def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the Pareto distribution at `x`.

    It is `b / x**(b + 1)` from 1 on, so a larger `b` gives a thinner tail. `loc` shifts the distribution, and
    `scale` stretches it. The result is NaN if `b` or `scale` is not positive.
    """
    return fnp.exp(logpdf(x, b, loc, scale))


@rounded_once
def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the Pareto distribution. See `pdf` for the parameters."""
    z, _, b = standardized("stats.pareto.cdf", x, loc, scale, b)
    return -fnp.expm1(-_decay(z, b))


@rounded_once
def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    z, _, b = standardized("stats.pareto.logcdf", x, loc, scale, b)
    return nn.log1mexp(_decay(z, b))


@rounded_once
def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the Pareto distribution. See `pdf` for the parameters."""
    return fnp.exp(logsf(x, b, loc, scale))


@rounded_once
def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    z, _, b = standardized("stats.pareto.logsf", x, loc, scale, b)
    return -_decay(z, b)


@rounded_once
def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `q`. See `pdf` for the parameters."""
    q, loc, scale, b = located("stats.pareto.ppf", q, loc, scale, b)
    return fnp.where((q < 0) | (q > 1), math.nan, loc + scale * fnp.exp(-fnp.log1p(-q) / positive(b)))
