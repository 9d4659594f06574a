"""The distribution of the number of successes in `n` trials of probability `p`."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.saddle_point import log_beta_density
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import is_count, is_probability, restricted, rising


@rounded_once
def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k` under the binomial distribution. See `pmf` for the parameters."""
    k, n, p, loc = floating("stats.binom.logpmf", k, n, p, loc)
    given, valid = k - loc, (n >= 0) & is_probability(p)
    inside = is_count(given) & (given <= n) & ((p > 0) | (given == 0)) & ((p < 1) | (given == n))
    k, p = fnp.where(inside, given, 0), fnp.where(inside, p, 0.5)
    is_end = (k == 0) | (k == n)
    between = log_beta_density(k + 1, n - k + 1, fnp.where(is_end, 0.5, p)) - fnp.log1p(n)
    value = fnp.where(is_end, special.xlogy(k, p) + special.xlog1py(n - k, -p), between)
    return restricted(value, given, inside, valid)


@rounded_once
def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` under the binomial distribution.

    `k` counts the successes in `n` trials, each of probability `p`. `loc` shifts the distribution. Between whole
    numbers, `k` gets the formula's value and not 0. The result is NaN if `n` is negative or `p` is outside [0, 1].
    """
    k, n, p, loc = floating("stats.binom.pmf", k, n, p, loc)
    first, last = (k - loc == 1) & (p == 0), (k - loc == n - 1) & (p == 1)
    return rising(logpmf(k, n, p, loc), (first | last) & (n >= 1), n * fnp.where(first, p, 1 - p))
