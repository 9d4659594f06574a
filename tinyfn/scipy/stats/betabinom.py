"""The binomial distribution whose probability is itself drawn from a beta distribution."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, a, b, loc = floating("stats.betabinom.logpmf", k, n, a, b, loc)
    k = fnp.floor(k) - loc
    log_ways = -fnp.log1p(n) - special.betaln(k + 1, n - k + 1)
    inside = log_ways + special.betaln(k + a, n - k + b) - special.betaln(a, b)
    return fnp.where((n < 0) | (a <= 0) | (b <= 0), math.nan, fnp.where((k < 0) | (k > n), -math.inf, inside))


def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return fnp.exp(logpmf(k, n, a, b, loc))
