"""The distribution of the number of independent events, of which `mu` are expected."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, mu, loc = floating("stats.poisson.logpmf", k, mu, loc)
    k = k - loc
    return fnp.where(
        (k < 0) | (k != fnp.round(k)), -math.inf, special.xlogy(k, mu) - special.gammaln(k + 1) - mu
    )


def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return fnp.exp(logpmf(k, mu, loc))


def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value up to `k`."""
    k, mu, loc = floating("stats.poisson.cdf", k, mu, loc)
    k = k - loc
    return fnp.where(k < 0, 0, special.gammaincc(fnp.floor(k) + 1, mu))
