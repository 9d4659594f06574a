"""The Gumbel distribution of maxima, with distribution function exp(-exp(-x)). It mirrors `gumbel_l`."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy.stats import gumbel_l
from tinyfn.scipy.stats.arguments import located


@rounded_once
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the Gumbel distribution of maxima at `x`. See `pdf` for the parameters."""
    x, loc, scale = floating("stats.gumbel_r.logpdf", x, loc, scale)
    return gumbel_l.logpdf(-x, -loc, scale)


@rounded_once
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the Gumbel distribution of maxima at `x`.

    It is `exp(-z - exp(-z)) / scale`, with `z = (x - loc) / scale`. The result is NaN if `scale` is not positive.
    """
    x, loc, scale = floating("stats.gumbel_r.pdf", x, loc, scale)
    return gumbel_l.pdf(-x, -loc, scale)


@rounded_once
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the Gumbel distribution of maxima. See `pdf` for the parameters."""
    x, loc, scale = floating("stats.gumbel_r.cdf", x, loc, scale)
    return gumbel_l.sf(-x, -loc, scale)


@rounded_once
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    x, loc, scale = floating("stats.gumbel_r.logcdf", x, loc, scale)
    return gumbel_l.logsf(-x, -loc, scale)


@rounded_once
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the Gumbel distribution of maxima. See `pdf` for the parameters."""
    x, loc, scale = floating("stats.gumbel_r.sf", x, loc, scale)
    return gumbel_l.cdf(-x, -loc, scale)


@rounded_once
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    x, loc, scale = floating("stats.gumbel_r.logsf", x, loc, scale)
    return gumbel_l.logcdf(-x, -loc, scale)


@rounded_once
def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `p`. See `pdf` for the parameters."""
    p, loc, scale = located("stats.gumbel_r.ppf", p, loc, scale)
    return loc - scale * fnp.log(-fnp.log(p))
