"""The distribution of the number of failures before success number `n`, in trials of probability `p`."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.saddle_point import log_beta_density
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy.stats.arguments import is_count, restricted, rising


@rounded_once
def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k` under the negative binomial distribution.

    See `pmf` for the parameters.
    """
    k, n, p, loc = floating("stats.nbinom.logpmf", k, n, p, loc)
    given, valid = k - loc, (n > 0) & (p > 0) & (p <= 1)
    inside = is_count(given) & ((p < 1) | (given == 0))
    k = fnp.where(inside, given, 0)
    some = log_beta_density(n, k + 1, fnp.where(k == 0, 0.5, p)) + (fnp.log(p) - fnp.log(n + k))
    return restricted(fnp.where(k == 0, n * fnp.log(p), some), given, inside, valid)


@rounded_once
def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` under the negative binomial distribution.

    `k` counts the failures before success number `n`, in trials of probability `p`. `loc` shifts the distribution.
    Between whole numbers, `k` gets the formula's value and not 0. The result is NaN if `n` is not positive or `p`
    is outside (0, 1].
    """
    k, n, p, loc = floating("stats.nbinom.pmf", k, n, p, loc)
    return rising(logpmf(k, n, p, loc), (k - loc == 1) & (p == 1), n * (1 - p))
