"""Poisson, binomial and multinomial counts.

With a small mean, events are counted one by one. Otherwise the samplers use Hoermann's transformed
rejection (1993), whose constants these are. It draws the distance from a whole number near the mean,
which keeps its digits however large the mean is.
"""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.placement import placing
from tinyfn.core.promotion import default_dtype
from tinyfn.ir.dtypes import DType
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.saddle_point import log_poisson
from tinyfn.random.arguments import float_dtype, float_parameters, integer_dtype, sample_shape
from tinyfn.random.continuous import waiting_time
from tinyfn.random.keys import single_key, split
from tinyfn.random.rejection import count_arrivals, first_accepted
from tinyfn.random.uniforms import uniform
from tinyfn.transforms.jit.jit import jit

_LARGE_MEAN = 10  # From here on, the rejection methods' envelopes hold.


def _under_envelope(first: Array, second: Array, a: Array, b: Array, centre: Array) -> tuple[Array, Array]:
    """A candidate distance, and a uniform height below the envelope there."""
    u = uniform(first, a.shape, a.dtype) - 0.5
    margin = 0.5 - fnp.abs(u)
    height = uniform(second, a.shape, a.dtype) / (a / (margin * margin) + b)
    return fnp.floor((2 * a / margin + b) * u + centre), height


@jit
def _poisson(key: Array, lam: Array) -> tuple[Array, Array]:
    """Two whole numbers whose sum is the count."""
    large = (lam >= _LARGE_MEAN) & (lam < math.inf)
    mean = fnp.where(large, lam, _LARGE_MEAN)
    base, b = fnp.floor(mean), 0.931 + 2.53 * fnp.sqrt(mean)
    fraction = mean - base

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        offset, height = _under_envelope(first, second, 0.02483 * b - 0.059, b, fraction + 0.43)
        log_mass = log_poisson(base + offset, mean, fraction - offset)
        return offset, (offset < -base) | (fnp.log(height * (1.1239 + 1.1328 / (b - 3.4))) >= log_mass)

    small_key, large_key = split(key)
    duration = fnp.where((lam > 0) & (lam < _LARGE_MEAN), lam, -1)
    few = count_arrivals(small_key, duration, lambda k: waiting_time(k, lam.shape, lam._aval.dtype))
    count = fnp.where(lam == math.inf, lam, fnp.where(lam >= 0, few, -1))
    return fnp.where(large, base, count), fnp.where(large, first_accepted(large_key, lam, propose), 0)


def _integer_sum(base: Array, offset: Array, dtype: DType) -> Array:
    """`base + offset` in `dtype`, saturated. It is exact also where a float could not hold it."""
    start, step = convert(base, dtype), convert(fnp.abs(offset), dtype)
    fits = fnp.maximum(base, base + offset) < float(dtype.highest.real)
    return fnp.where(fits, fnp.where(offset < 0, start - step, start + step), convert(base + offset, dtype))


@placing
def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Counts of independent events whose expected number is `lam`, as integers.

    A negative or NaN `lam` gives -1, and a count that `dtype` cannot hold becomes its largest value. The parameters
    must broadcast to `shape`, which by default is theirs. The distribution is JAX's, but a key gives other values.

    Examples:
        >>> round(float(random.poisson(random.key(0), 4.0, (10_000,)).mean()))
        4
    """
    shape, _, (lam,) = float_parameters("random.poisson", shape, None, lam)
    base, offset = _poisson(
        single_key(key, "random.poisson"), fnp.broadcast_to(lax.stop_gradient(lam), shape)
    )
    return _integer_sum(base, offset, integer_dtype(dtype, "random.poisson"))


def _many_successes(key: Array, n: Array, p: Array) -> Array:
    deviation = fnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation

    mean = n * p
    base = fnp.floor(mean)
    fraction = mean - base

    def log_weight(offset: Array) -> Array:
        """A binomial count is one of two Poisson counts, given their sum."""
        successes = log_poisson(base + offset, mean, fraction - offset)
        return successes + log_poisson(n - base - offset, n - mean, offset - fraction)

    peak = log_weight(fnp.floor(fraction + p))

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        offset, height = _under_envelope(first, second, 0.0248 * b + 0.01 * p - 0.0873, b, fraction + 0.5)
        too_high = fnp.log(height * (2.83 + 5.1 / b) * deviation) >= log_weight(offset) - peak
        return offset, (offset < -base) | (offset > n - base) | too_high

    return base + first_accepted(key, n, propose)


@jit
def _binomial(key: Array, n: Array, p: Array) -> Array:
    n, rare = fnp.floor(n), fnp.minimum(p, 1 - p)  # Counts the rarer of successes and failures.
    small = n * rare < _LARGE_MEAN
    large = ~small & (n * rare < math.inf)

    def gap(key: Array) -> Array:
        return fnp.floor(waiting_time(key, n.shape, n._aval.dtype) / -fnp.log1p(-rare)) + 1

    small_key, large_key = split(key)
    few = count_arrivals(small_key, fnp.where(small & (rare > 0), n, -1), gap)
    many = _many_successes(large_key, fnp.where(large, n, 2 * _LARGE_MEAN), fnp.where(large, rare, 0.5))
    count = fnp.where(large, many, few)
    count = fnp.where(n * p == math.inf, n, fnp.where(p > 0.5, n - count, count))
    return fnp.where((n >= 0) & (rare >= 0), count, math.nan)


def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Array:
    """The number of successes in `n` trials of probability `p`, as floats. Invalid parameters give NaN.

    The parameters must broadcast to `shape`, which by default is theirs. The distribution is JAX's, but a key gives
    other values.
    """
    shape, _, parameters = float_parameters("random.binomial", shape, None, n, p)
    n, p = (fnp.broadcast_to(lax.stop_gradient(x), shape) for x in parameters)
    return convert(_binomial(single_key(key, "random.binomial"), n, p), float_dtype(dtype, "random.binomial"))


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> Array:
    """How `n` trials fall on the categories whose probabilities lie along the last axis of `p`, as floats.

    `shape` includes that axis, and by default is what `n` and `p` broadcast to. `unroll` changes nothing. The
    distribution is JAX's, but a key gives other values.
    """
    caller = "random.multinomial"
    n, p = (convert(as_array(x, caller), default_dtype(float)) for x in (n, p))
    if not p.ndim:
        raise ValueError(f"{caller} needs a probability for each category, but p is a scalar.")
    shape = sample_shape(caller, shape, (*n.shape, 1), p.shape)
    p = fnp.moveaxis(fnp.broadcast_to(p, shape), -1, 0)
    rest = lax.cumsum(p, 0, reverse=True)
    # Each step draws the rarer of this category and all later ones, since a share close to 1 loses the other.
    later = fnp.concatenate([rest[1:], fnp.zeros_like(rest[:1])])
    shares = fnp.minimum(p, later) / fnp.where(rest == 0, 1, rest)

    def take_share(left: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        key, share, is_rarer = row
        count = binomial(key, left, share)
        return fnp.where(is_rarer, left - count, count), fnp.where(is_rarer, count, fnp.floor(left) - count)

    rows = split(single_key(key, caller), p.shape[0]), shares, p <= later
    _, counts = lax.scan(take_share, fnp.broadcast_to(n, shape[:-1]), rows, unroll=unroll)
    return convert(fnp.moveaxis(counts, 0, -1), float_dtype(dtype, caller))
