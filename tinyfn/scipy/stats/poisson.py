"""The distribution of the number of independent events, of which `mu` are expected."""

import functools
import math
from fractions import Fraction

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.saddle_point import log_poisson
from tinyfn.numerics.arguments import floating, is_double, like, rounded_once
from tinyfn.numerics.polynomials import polynomial
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import is_count, restricted, rising


@rounded_once
def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k` under the Poisson distribution. See `pmf` for the parameters."""
    k, mu, loc = floating("stats.poisson.logpmf", k, mu, loc)
    k = k - loc
    inside = is_count(k) & (k == fnp.floor(k)) & ((mu > 0) | (k == 0))
    return restricted(log_poisson(fnp.where(inside, k, 0), mu), k, inside, mu >= 0)


@rounded_once
def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k` under the Poisson distribution.

    `k` counts independent events, of which `mu` are expected. `loc` shifts the distribution. The result is NaN if
    `mu` is negative.
    """
    k, mu, loc = floating("stats.poisson.pmf", k, mu, loc)
    return rising(logpmf(k, mu, loc), (k - loc == 1) & (mu == 0), mu)


@rounded_once
def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value up to `k` under the Poisson distribution. See `pmf` for the parameters."""
    k, mu, loc = floating("stats.poisson.cdf", k, mu, loc)
    k = k - loc
    below = special.gammaincc(fnp.floor(fnp.where(k < 0, 0, k)) + 1, mu)
    return fnp.where((k < 0) & (mu >= 0), 0, below)


@functools.cache
def _entropy_series(terms: int) -> list[float]:
    """The entropy less a Gaussian's, in powers of 1 / mu. Term k is -(k - 1)! |G_(k+1)|, in Gregory's numbers G."""
    sizes: list[Fraction] = []
    for n in range(1, terms + 2):
        sizes.append(Fraction(1, n + 1) - sum(g / (n - k) for k, g in enumerate(sizes)))
    return [0.0, *(-float(g * math.factorial(k)) for k, g in enumerate(sizes[1:]))]


@rounded_once
def entropy(mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The entropy in nats. `loc` affects only the shape of the result."""
    mu, _ = fnp.broadcast_arrays(*floating("stats.poisson.entropy", mu, loc))
    # From the mean `far` on, the asymptotic series is exact to rounding. Below, larger counts do not matter.
    far, terms, counts = (40, 20, 112) if is_double(mu) else (12, 10, 44)
    small, large = fnp.where((mu > 0) & (mu < far), mu, 1), fnp.where(mu < far, far, mu)
    log_p = logpmf(fnp.arange(counts, dtype=mu.dtype), small[..., None])
    summed = -fnp.sum(fnp.exp(log_p) * log_p, axis=-1)
    series = (fnp.log(large) + math.log(2 * math.pi * math.e)) / 2 + polynomial(
        1 / large, _entropy_series(terms)
    )
    return like(
        fnp.where(mu > 0, fnp.where(mu < far, summed, series), fnp.where(mu == 0, 0, math.nan)), summed
    )
