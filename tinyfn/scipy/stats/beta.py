"""The beta distribution, with density proportional to x^(a - 1) (1 - x)^(b - 1) on [0, 1]."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.incomplete import beta_probability
from tinyfn.lax.saddle_point import log_beta_density
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy.stats.arguments import positive, restricted, rising, standardized


@rounded_once
def logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of the beta distribution at `x`. See `pdf` for the parameters."""
    z, scale, a, b = standardized("stats.beta.logpdf", x, loc, scale, a, b)
    inside = ((z > 0) | (z == 0) & (a <= 1)) & ((z < 1) | (z == 1) & (b <= 1))
    value = log_beta_density(a, b, fnp.where(inside, z, 0.5)) - fnp.log(scale)
    return restricted(value, z, inside, (a > 0) & (b > 0))


@rounded_once
def pdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of the beta distribution at `x`.

    On [0, 1] it is proportional to `x**(a - 1) * (1 - x)**(b - 1)`. `loc` and `scale` move that interval to
    `[loc, loc + scale]`. The result is NaN if `a`, `b` or `scale` is not positive.
    """
    z, width, p, q = standardized("stats.beta.pdf", x, loc, scale, a, b)
    left, right = (z == 0) & (p == 2), (z == 1) & (q == 2)
    distance, other = (
        fnp.where(left, z, fnp.where(right, 1 - z, 0)),
        fnp.where(left, q, fnp.where(right, p, 0)),
    )
    return rising(logpdf(x, a, b, loc, scale), left | right, distance * other * (other + 1) / width)


def _tail(
    x: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    *,
    upper: bool,
    logarithm: bool,
) -> Array:
    z, _, a, b = standardized("stats.beta", x, loc, scale, a, b)
    # Where the density at an end is infinite, the derivative is that from outside the support.
    z = fnp.where((z < 0) | (z == 0) & (a < 1), 0, fnp.where((z > 1) | (z == 1) & (b < 1), 1, z))
    return beta_probability(upper=upper, logarithm=logarithm)(positive(a), positive(b), z)


@rounded_once
def cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x` under the beta distribution. See `pdf` for the parameters."""
    return _tail(x, a, b, loc, scale, upper=False, logarithm=False)


@rounded_once
def logcdf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, the probability of a value up to `x`. See `pdf` for the parameters."""
    return _tail(x, a, b, loc, scale, upper=False, logarithm=True)


@rounded_once
def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x` under the beta distribution. See `pdf` for the parameters."""
    return _tail(x, a, b, loc, scale, upper=True, logarithm=False)


@rounded_once
def logsf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`, the probability of a value above `x`. See `pdf` for the parameters."""
    return _tail(x, a, b, loc, scale, upper=True, logarithm=True)
