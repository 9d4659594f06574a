"""The distribution of a coin that shows 1 with probability `p`, and otherwise 0."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import is_probability, restricted, rising


@rounded_once
def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k` under the Bernoulli distribution. See `pmf` for the parameters."""
    k, p, loc = floating("stats.bernoulli.logpmf", k, p, loc)
    k = k - loc
    inside = ((k > 0) & (p > 0) | (k == 0)) & ((k < 1) & (p < 1) | (k == 1))
    label, chance = fnp.where(inside, k, 0), fnp.where(inside, p, 0)
    value = special.xlogy(label, chance) + special.xlog1py(1 - label, -chance)
    return restricted(value, k, inside, is_probability(p))


@rounded_once
def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` under the Bernoulli distribution.

    `k` is 1 with probability `p`, and otherwise 0. A `k` between them is a soft label, with the mass
    `p**k * (1 - p)**(1 - k)`. `loc` shifts the distribution. The result is NaN if `p` is outside [0, 1].
    """
    k, p, loc = floating("stats.bernoulli.pmf", k, p, loc)
    one, zero = (k - loc == 1) & (p == 0), (k - loc == 0) & (p == 1)
    return rising(logpmf(k, p, loc), one | zero, fnp.where(one, p, 1 - p))


@rounded_once
def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value up to `k` under the Bernoulli distribution. See `pmf` for the parameters."""
    k, p = floating("stats.bernoulli.cdf", k, p)
    valid = (p >= 0) & (p <= 1) & ~fnp.isnan(k)
    return fnp.where(valid, fnp.where(k < 0, 0, fnp.where(k < 1, 1 - p, 1)), math.nan)


@rounded_once
def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The quantile: the value at which `cdf` reaches the probability `q`. See `pmf` for the parameters."""
    q, p = floating("stats.bernoulli.ppf", q, p)
    valid = (p >= 0) & (p <= 1) & (q >= 0) & (q <= 1)
    return fnp.where(valid, (q > 1 - p).astype(q.dtype), math.nan)
