"""Poisson, binomial and multinomial counts.

With a small mean, events are counted one by one. Otherwise the samplers use Hoermann's transformed
rejection (1993), whose constants these are.
"""

from __future__ import annotations

import math
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.placement import placing
from tinyfn.core.promotion import default_dtype
from tinyfn.random.arguments import ShapeLike, float_dtype, float_parameters, integer_dtype, sample_shape
from tinyfn.random.continuous import exponential
from tinyfn.random.keys import single_key, split
from tinyfn.random.rejection import count_arrivals, first_accepted
from tinyfn.random.uniforms import uniform
from tinyfn.scipy.special.gammas import stirling_error
from tinyfn.transforms import jit

_LARGE_MEAN = 10  # From here on, the rejection methods' envelopes hold.


def _log_poisson(k: Array, mean: Array) -> Array:
    """The logarithm of a Poisson probability, arranged so that large terms do not cancel."""
    excess = k + 1 - mean
    return excess - k * fnp.log1p(excess / mean) - fnp.log(2 * math.pi * (k + 1)) / 2 - stirling_error(k + 1)


def _under_envelope(first: Array, second: Array, a: Array, b: Array, centre: Array) -> tuple[Array, Array]:
    """A candidate count, and a uniform height below the envelope there."""
    u = uniform(first, a.shape, a.dtype) - 0.5
    margin = 0.5 - fnp.abs(u)
    height = uniform(second, a.shape, a.dtype) / (a / (margin * margin) + b)
    return fnp.floor((2 * a / margin + b) * u + centre), height


@jit
def _poisson(key: Array, lam: Array) -> Array:
    small = lam < _LARGE_MEAN
    mean = fnp.where(small, _LARGE_MEAN, lam)
    b = 0.931 + 2.53 * fnp.sqrt(mean)

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        k, height = _under_envelope(first, second, 0.02483 * b - 0.059, b, mean + 0.43)
        return k, (k < 0) | (fnp.log(height * (1.1239 + 1.1328 / (b - 3.4))) > _log_poisson(k, mean))

    small_key, large_key = split(key)
    few = count_arrivals(
        small_key, fnp.where(small & (lam > 0), lam, -1), lambda k: exponential(k, lam.shape)
    )
    many = fnp.where(lam == math.inf, lam, first_accepted(large_key, lam, propose))
    return fnp.where(lam >= 0, fnp.where(small, few, many), -1)


@placing
def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of independent events whose expected number is `lam`. A negative or NaN `lam` gives -1."""
    shape, _, (lam,) = float_parameters("random.poisson", shape, None, lam)
    counts = _poisson(single_key(key, "random.poisson"), fnp.broadcast_to(lax.stop_gradient(lam), shape))
    return convert(counts, integer_dtype(dtype, "random.poisson"))


def _many_successes(key: Array, n: Array, p: Array) -> Array:
    deviation = fnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation

    def log_weight(k: Array) -> Array:
        """A binomial count is one of two Poisson counts, given their sum."""
        return _log_poisson(k, n * p) + _log_poisson(n - k, n * (1 - p))

    peak = log_weight(fnp.floor((n + 1) * p))

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        k, height = _under_envelope(first, second, 0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5)
        return k, (k < 0) | (k > n) | (fnp.log(height * (2.83 + 5.1 / b) * deviation) > log_weight(k) - peak)

    return first_accepted(key, n, propose)


@jit
def _binomial(key: Array, n: Array, p: Array) -> Array:
    n, rare = fnp.floor(n), fnp.minimum(p, 1 - p)  # Counts the rarer of successes and failures.
    large = n * rare >= _LARGE_MEAN

    def gap(key: Array) -> Array:
        return fnp.floor(exponential(key, n.shape) / -fnp.log1p(-rare)) + 1

    small_key, large_key = split(key)
    few = count_arrivals(small_key, fnp.where(~large & (rare > 0), n, -1), gap)
    many = _many_successes(large_key, fnp.where(large, n, 2 * _LARGE_MEAN), fnp.where(large, rare, 0.5))
    count = fnp.where(large, many, few)
    count = fnp.where(n * p == math.inf, n, fnp.where(p > 0.5, n - count, count))
    return fnp.where((n >= 0) & (rare >= 0), count, math.nan)


def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Successes in `n` trials of probability `p`, as floats. Invalid parameters give NaN."""
    shape, _, parameters = float_parameters("random.binomial", shape, None, n, p)
    n, p = (fnp.broadcast_to(lax.stop_gradient(x), shape) for x in parameters)
    return convert(_binomial(single_key(key, "random.binomial"), n, p), float_dtype(dtype, "random.binomial"))


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    unroll: int | bool = 1,
) -> Array:
    """How `n` trials fall on the categories along the last axis of `p`, as floats. `shape` includes it."""
    caller = "random.multinomial"
    n, p = (convert(as_array(x, caller), default_dtype(float)) for x in (n, p))
    if not p.ndim:
        raise ValueError(f"{caller} needs a probability for each category, but p is a scalar.")
    shape = sample_shape(caller, shape, (*n.shape, 1), p.shape)
    p = fnp.moveaxis(fnp.broadcast_to(p, shape), -1, 0)
    rest = lax.cumsum(p, 0, reverse=True)
    shares = fnp.minimum(p / fnp.where(rest == 0, 1, rest), 1)

    def take_share(left: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        count = binomial(row[0], left, row[1])
        return left - count, count

    rows = split(single_key(key, caller), len(p)), shares
    _, counts = lax.scan(take_share, fnp.broadcast_to(n, shape[:-1]), rows, unroll=unroll)
    return convert(fnp.moveaxis(counts, 0, -1), float_dtype(dtype, caller))
