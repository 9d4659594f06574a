"""The gamma distribution, with density proportional to x^(a - 1) exp(-x) on x >= 0."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.incomplete import gamma_probability
from tinyfn.lax.saddle_point import log_gamma_density
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import positive, restricted, rising, standardized


@rounded_once
def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the gamma distribution at `x`. See `pdf` for the parameters."""
    z, scale, a = standardized("stats.gamma.logpdf", x, loc, scale, a)
    inside = (z > 0) | (z == 0) & (a <= 1)
    value = log_gamma_density(a, fnp.where(inside, z, 1)) - fnp.log(scale)
    return restricted(value, z, inside, a > 0)


@rounded_once
def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the gamma distribution at `x`.

    From 0 on it is proportional to `x**(a - 1) * exp(-x / scale)`, so for a rate, pass `scale=1 / rate`. `loc`
    shifts the distribution. The result is NaN if `a` or `scale` is not positive.
    """
    z, width, shape = standardized("stats.gamma.pdf", x, loc, scale, a)
    at_root = (z == 0) & (shape == 2)
    return rising(logpdf(x, a, loc, scale), at_root, fnp.where(at_root, z, 0) / width)


def _tail(
    x: ArrayLike, a: ArrayLike, loc: ArrayLike, scale: ArrayLike, *, upper: bool, logarithm: bool
) -> Array:
    z, _, a = standardized("stats.gamma", x, loc, scale, a)
    # Where the density at 0 is infinite, the derivative is that from outside the support.
    outside = (z < 0) | (z == 0) & (a < 1)
    return gamma_probability(upper=upper, logarithm=logarithm)(positive(a), fnp.where(outside, 0, z))


@rounded_once
def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the gamma distribution. See `pdf` for the parameters."""
    return _tail(x, a, loc, scale, upper=False, logarithm=False)


@rounded_once
def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    return _tail(x, a, loc, scale, upper=False, logarithm=True)


@rounded_once
def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the gamma distribution. See `pdf` for the parameters."""
    return _tail(x, a, loc, scale, upper=True, logarithm=False)


@rounded_once
def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    return _tail(x, a, loc, scale, upper=True, logarithm=True)
