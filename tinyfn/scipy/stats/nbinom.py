"""The distribution of the number of failures before success number `n`, in trials of probability `p`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, p, loc = floating("stats.nbinom.logpmf", k, n, p, loc)
    k = k - loc
    log_ways = -fnp.log(n + k) - special.betaln(k + 1, n)
    return fnp.where(k < 0, -math.inf, log_ways + special.xlogy(n, p) + special.xlog1py(k, -p))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return fnp.exp(logpmf(k, n, p, loc))
