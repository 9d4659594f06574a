"""The distribution of the number of successes in `n` trials of probability `p`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, p, loc = floating("stats.binom.logpmf", k, n, p, loc)
    k = k - loc
    log_ways = -fnp.log1p(n) - special.betaln(k + 1, n - k + 1)
    return fnp.where(
        (k < 0) | (k > n), -math.inf, log_ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)
    )


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return fnp.exp(logpmf(k, n, p, loc))
