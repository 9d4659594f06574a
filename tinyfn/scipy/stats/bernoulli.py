"""The distribution of a coin that shows 1 with probability `p`, and otherwise 0."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating, rounded_once
from tinyfn.scipy.stats.arguments import (
    is_probability,
    restricted,
)


@rounded_once
def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, p, loc = floating("stats.bernoulli.logpmf", k, p, loc)
    k = k - loc
    one, zero = k == 1, k == 0
    value = fnp.where(one, fnp.log(fnp.where(one, p, 1)), fnp.log1p(-fnp.where(zero, p, 0)))
    return restricted(value, k, one | zero, is_probability(p))


@rounded_once
def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    k, p, loc = floating("stats.bernoulli.pmf", k, p, loc)
    k = k - loc
    return fnp.where(
        is_probability(p) & ~fnp.isnan(k), fnp.where(k == 1, p, fnp.where(k == 0, 1 - p, 0)), math.nan
    )


@rounded_once
def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value up to `k`."""
    k, p = floating("stats.bernoulli.cdf", k, p)
    valid = (p >= 0) & (p <= 1) & ~fnp.isnan(k)
    return fnp.where(valid, fnp.where(k < 0, 0, fnp.where(k < 1, 1 - p, 1)), math.nan)


@rounded_once
def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The smallest value at which `cdf` reaches `q`."""
    q, p = floating("stats.bernoulli.ppf", q, p)
    valid = (p >= 0) & (p <= 1) & (q >= 0) & (q <= 1)
    return fnp.where(valid, (q > 1 - p).astype(q.dtype), math.nan)
