"""The binomial distribution whose probability is itself drawn from a beta distribution."""

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.saddle_point import log_beta_density
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy.stats.arguments import is_count, restricted


@rounded_once
def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k` under the beta-binomial distribution. See `pmf` for the parameters."""
    k, n, a, b, loc = floating("stats.betabinom.logpmf", k, n, a, b, loc)
    given, valid = k - loc, (n >= 0) & (a > 0) & (b > 0)
    inside = is_count(given) & (given == fnp.floor(given)) & (given <= n)
    k = fnp.where(inside, given, 0)
    # Successes and failures play the same part. Counting the rarer keeps `p` away from 1, where it has few digits.
    swap = a + k > b + (n - k)
    k, rest, a, b = (fnp.where(swap, y, x) for x, y in [(k, n - k), (n - k, k), (a, b), (b, a)])
    # By Bayes' rule it is likelihood times prior over posterior, at any `p`. At the likeliest, no term is large.
    p = lax.stop_gradient((a + k + 1) / (a + b + n + 2))
    likelihood = log_beta_density(k + 1, rest + 1, p) - fnp.log1p(n)
    value = likelihood + (log_beta_density(a, b, p) - log_beta_density(a + k, b + rest, p))
    return restricted(fnp.where(n == 0, 0, value), given, inside, valid)


@rounded_once
def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` under the beta-binomial distribution.

    `k` counts the successes in `n` trials, whose common probability is drawn from a beta distribution with the
    parameters `a` and `b`. `loc` shifts the distribution. The result is NaN if `n` is negative, or `a` or `b` is
    not positive.
    """
    return fnp.exp(logpmf(k, n, a, b, loc))
