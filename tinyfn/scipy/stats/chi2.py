"""The chi-squared distribution: that of the sum of `df` squared Gaussians."""

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy.stats import gamma


@rounded_once
def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the chi-squared distribution at `x`. See `pdf` for the parameters."""
    x, df, loc, scale = floating("stats.chi2.logpdf", x, df, loc, scale)
    return gamma.logpdf(x, df / 2, loc, 2 * scale)


@rounded_once
def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the chi-squared distribution at `x`.

    It is that of the sum of `df` squared standard Gaussians. `loc` shifts the distribution, and `scale` stretches
    it. The result is NaN if `df` or `scale` is not positive.
    """
    x, df, loc, scale = floating("stats.chi2.pdf", x, df, loc, scale)
    return gamma.pdf(x, df / 2, loc, 2 * scale)


@rounded_once
def cdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the chi-squared distribution. See `pdf` for the parameters."""
    x, df, loc, scale = floating("stats.chi2.cdf", x, df, loc, scale)
    return gamma.cdf(x, df / 2, loc, 2 * scale)


@rounded_once
def logcdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    x, df, loc, scale = floating("stats.chi2.logcdf", x, df, loc, scale)
    return gamma.logcdf(x, df / 2, loc, 2 * scale)


@rounded_once
def sf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the chi-squared distribution. See `pdf` for the parameters."""
    x, df, loc, scale = floating("stats.chi2.sf", x, df, loc, scale)
    return gamma.sf(x, df / 2, loc, 2 * scale)


@rounded_once
def logsf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    x, df, loc, scale = floating("stats.chi2.logsf", x, df, loc, scale)
    return gamma.logsf(x, df / 2, loc, 2 * scale)
