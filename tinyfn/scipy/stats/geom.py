"""The distribution of the number of trials up to the first success, of probability `p`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, p, loc = floating("stats.geom.logpmf", k, p, loc)
    k = k - loc
    return fnp.where(k <= 0, -math.inf, special.xlog1py(k - 1, -p) + fnp.log(p))


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return fnp.exp(logpmf(k, p, loc))
