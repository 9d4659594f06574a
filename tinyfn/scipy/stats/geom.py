"""The distribution of the number of trials up to the first success, of probability `p`."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import is_count, restricted, rising


@rounded_once
def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k` under the geometric distribution. See `pmf` for the parameters."""
    k, p, loc = floating("stats.geom.logpmf", k, p, loc)
    failures = k - loc - 1
    inside = is_count(k - loc) & (k > loc) & ((p < 1) | (failures == 0))
    value = special.xlog1py(fnp.where(inside, failures, 0), -p) + fnp.log(p)
    return restricted(value, failures, inside, (p > 0) & (p <= 1))


@rounded_once
def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` under the geometric distribution.

    `k` counts the trials up to and including the first success, so it starts at 1. Each has the probability `p`.
    `loc` shifts the distribution. Between whole numbers, `k` gets the formula's value and not 0. The result is NaN
    if `p` is outside (0, 1].
    """
    k, p, loc = floating("stats.geom.pmf", k, p, loc)
    return rising(logpmf(k, p, loc), (k - loc == 2) & (p == 1), p * (1 - p))
