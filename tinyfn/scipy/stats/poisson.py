"""The distribution of the number of independent events, of which `mu` are expected."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.saddle_point import log_poisson
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import is_count, restricted, rising


@rounded_once
def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, mu, loc = floating("stats.poisson.logpmf", k, mu, loc)
    k = k - loc
    inside = is_count(k) & (k == fnp.floor(k)) & ((mu > 0) | (k == 0))
    return restricted(log_poisson(fnp.where(inside, k, 0), mu), k, inside, mu >= 0)


@rounded_once
def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    k, mu, loc = floating("stats.poisson.pmf", k, mu, loc)
    return rising(logpmf(k, mu, loc), (k - loc == 1) & (mu == 0), mu)


@rounded_once
def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value up to `k`."""
    k, mu, loc = floating("stats.poisson.cdf", k, mu, loc)
    k = k - loc
    below = special.gammaincc(fnp.floor(fnp.where(k < 0, 0, k)) + 1, mu)
    return fnp.where((k < 0) & (mu >= 0), 0, below)
