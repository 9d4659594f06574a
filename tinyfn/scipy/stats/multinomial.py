"""The distribution of how `n` trials fall on categories with probabilities `p`."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.lax.saddle_point import log_poisson
from tinyfn.numerics.arguments import floating, like
from tinyfn.numpy.operands import widened
from tinyfn.scipy.stats.arguments import excess_over_one, restricted


def _wide_logpmf(caller: str, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> tuple[Array, Array]:
    """The result in at least 32 bits, and an array of the dtype to round it to."""
    if not fnp.issubdtype(fnp.result_type(x, n), fnp.integer):
        raise ValueError(f"{caller} counts in integers, but x and n are {fnp.result_type(x, n)}.")
    x, n = as_array(x, caller), as_array(n, caller)
    given = floating(caller, x, n, p)[2]
    p = widened(given)
    inside = (fnp.sum(x, axis=-1) == n) & fnp.all((x == 0) | (x > 0) & (p > 0), axis=-1)
    x, n = fnp.where(inside[..., None], x, 0).astype(p.dtype), n.astype(p.dtype)
    # The counts are independent Poisson ones, given their sum.
    value = fnp.sum(log_poisson(x, n[..., None] * p), axis=-1) - log_poisson(n, n)
    value = value + n * excess_over_one(fnp.broadcast_to(given, x.shape))
    return restricted(value, n, inside, (n >= 0) & fnp.all(p >= 0, axis=-1)), given


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the counts `x`. See `pmf` for the parameters."""
    return like(*_wide_logpmf("stats.multinomial.logpmf", x, n, p))


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability that `n` trials fall on the categories as the counts `x` say.

    `x` and the probabilities `p` have a category at each position of their last axis. `x` and `n` must be integers.
    Counts that do not sum to `n` have the probability 0.
    """
    value, given = _wide_logpmf("stats.multinomial.pmf", x, n, p)
    return like(fnp.exp(value), given)
