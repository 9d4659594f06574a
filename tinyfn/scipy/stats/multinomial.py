"""The distribution of how `n` trials fall on categories with probabilities `p`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the counts along the last axis of `x`."""
    if not fnp.issubdtype(fnp.result_type(x, n), fnp.integer):
        raise ValueError(
            f"stats.multinomial.logpmf counts in integers, but x and n are {fnp.result_type(x, n)}."
        )
    x, n, p = floating("stats.multinomial.logpmf", x, n, p)
    inside = special.gammaln(n + 1) + fnp.sum(special.xlogy(x, p) - special.gammaln(x + 1), axis=-1)
    return fnp.where(fnp.sum(x, axis=-1) == n, inside, -math.inf)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability of `x`."""
    return fnp.exp(logpmf(x, n, p))
