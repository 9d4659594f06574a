"""Coins, shuffles and draws from a finite set."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis
from tinyfn.core.placement import placing
from tinyfn.core.promotion import default_dtype, inexact_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.sizes import Dim, is_at_most, is_dynamic, minimum, surely_less
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.operands import provided
from tinyfn.random.arguments import (
    integer_dtype,
    sample_shape,
    static_size,
    to_shape,
    working_dtype,
)
from tinyfn.random.continuous import gumbel_for, is_precise
from tinyfn.random.keys import random_bits, single_key, subkey
from tinyfn.random.uniforms import is_below, positive_unit, randint, unit
from tinyfn.random.weighted import weighted_positions


def _working(x: Array) -> Array:
    """Probabilities or logits in the dtype of the noise that they meet, which has at least 32 bits."""
    return convert(x, working_dtype(inexact_dtype(x._aval.dtype)))


@placing
def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: ShapeLike | None = None,
    mode: str = "low",
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Booleans that are true with probability `p`.

    The parameters must broadcast to `shape`, which by default is theirs. `mode`, `"low"` or `"high"`, only picks
    which of JAX's two streams is drawn: unlike in JAX, a `p` of 1e-7 or below has its true rate in both.

    Examples:
        >>> random.bernoulli(random.key(0), 0.5, (4,))
        Array([False, False,  True,  True], dtype=bool)
    """
    p = as_array(p, "random.bernoulli")
    if not p._aval.dtype.is_float:
        raise TypeError(f"random.bernoulli needs a floating-point probability, but p is {p._aval}.")
    shape = sample_shape("random.bernoulli", shape, p.shape)
    key, p = single_key(key, "random.bernoulli"), _working(p)
    dtype = p._aval.dtype
    if not is_precise(mode, "random.bernoulli"):
        return apply(is_below, key, p, shape)
    coarse, fine = unit(key, (2, *shape), dtype)
    return fine * float(ml_dtypes.finfo(dtype.storage).eps) < p - coarse


@placing
def rademacher(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """-1 or 1, with equal probability, by default as integers."""
    result = default_dtype(int) if dtype is None else to_dtype(dtype)
    return 2 * convert(bernoulli(key, 0.5, shape), result) - 1


@placing
def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The number of trials up to and including the first success, if each succeeds with probability `p`.

    The parameters must broadcast to `shape`, which by default is theirs.
    """
    p = _working(as_array(p, "random.geometric"))
    u = positive_unit(key, sample_shape("random.geometric", shape, p.shape), p._aval.dtype)
    trials = fnp.floor(fnp.log(u) / fnp.where(p == 0, -0.0, fnp.log1p(-p))) + 1
    return convert(trials, integer_dtype(dtype, "random.geometric"))


def _shuffled(key: UOp, x: UOp, axis: int) -> UOp:
    """Sorts by random words, repeatedly until size^3 is below the number of outcomes, so ties are rare."""
    positions = build.iota(dtypes.uint64, x.shape, axis)
    for done in range(3 if is_dynamic(x.size) else 6):  # That many suffice for the largest array.
        most = int((2**32 - 1) ** (done / 3))
        is_done = is_at_most(x.size, most) if done else surely_less(x.size, 2)
        if is_done:
            break
        words = build.cast(random_bits(subkey(key, 1), x.shape, dtypes.uint32), dtypes.uint64)
        if is_done is None:  # Equal words keep the order.
            words = build.where(const(x.size, dtypes.int32) > most, words, 0)
        order = build.cast(build.sort(words << 32 | positions, axis), dtypes.int32)
        key, x = subkey(key, 0), build.take_along(x, order, axis)
    return x


def _count(x: Any, caller: str) -> int:
    """A scalar that stands for the range up to it. It is not made an array, which a trace would hide."""
    if not isinstance(x, int | Dim) and not as_array(x, caller)._aval.dtype.is_integer:
        raise TypeError(f"{caller} needs an integer or an array with at least one axis, but got {x!r}.")
    return static_size(x, "the number of items", caller)


def _is_scalar(x: Any) -> bool:
    return isinstance(x, int | float | Dim) or getattr(x, "ndim", None) == 0


@placing
def permutation(
    key: ArrayLike,
    x: ArrayLike,
    axis: int = 0,
    independent: bool = False,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """A copy of `x`, shuffled along `axis`. An integer `x` stands for `arange(x)`, and cannot be traced.

    Whole slices move together, such as the rows of a matrix. With `independent`, each line along `axis` is shuffled
    by itself.

    Examples:
        >>> random.permutation(random.key(0), 5)
        Array([0, 1, 4, 3, 2], dtype=int32)
    """
    caller = "random.permutation"
    key = single_key(key, caller)
    x = fnp.arange(_count(x, caller)) if _is_scalar(x) else as_array(x, caller)
    axis = normalize_axis(axis, x.ndim, caller)
    if independent or x.ndim == 1:
        return apply(_shuffled, key, x, axis, weak=x.weak_type)
    return fnp.take(x, permutation(key, x.shape[axis]), axis, mode="clip")


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeLike = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draws items from `a`.

    Args:
        a: An array whose slices along `axis` are the items, or an integer that stands for `arange(a)`.
        shape: How the draws are arranged. In the result, these axes take the place of `axis`.
        replace: Whether an item may be drawn more than once.
        p: A weight for each item, by default equal. They need not sum to 1.
        mode: As for `categorical`. It matters only with `p`, and without `replace`.

    Examples:
        >>> random.choice(random.key(0), fnp.array([10, 20, 30]), (6,), p=fnp.array([1.0, 0.0, 3.0]))
        Array([10, 10, 30, 30, 30, 30], dtype=int32)
    """
    caller = "random.choice"
    shape = to_shape(shape, caller)
    pool = None if _is_scalar(a) else as_array(a, caller)
    size = _count(a, caller) if pool is None else pool.shape[normalize_axis(axis, pool.ndim, caller)]
    draws = math.prod(shape)
    is_precise(mode, caller)
    key = single_key(key, caller)
    if draws not in (0, size):
        key = provided(
            key, [(minimum(1, draws), size)], ValueError, lambda: f"{caller} cannot draw from {size} items."
        )
    if not replace:
        key = provided(
            key,
            [(draws, size)],
            ValueError,
            lambda: f"{caller} cannot draw {draws} of {size} items with replace=False.",
        )
    if p is None or not draws:
        chosen = (
            randint(key, shape, 0, size)
            if replace
            else lax.slice(permutation(key, size), [0], [draws]).reshape(shape)
        )
    else:
        chosen = _weighted(key, as_array(p, caller), size, shape, replace, mode)
    return convert(chosen, default_dtype(int)) if pool is None else fnp.take(pool, chosen, axis, mode="clip")


def _weighted(
    key: ArrayLike, p: Array, size: int, shape: tuple[int, ...], replace: bool, mode: str | None
) -> Array:
    if p.shape != (size,):
        raise ValueError(
            f"random.choice needs one weight for each of {size} items, but p has shape {p.shape}."
        )
    p = _working(p)
    if replace:
        return apply(weighted_positions, single_key(key, "random.choice"), p, shape)
    return categorical(key, fnp.log(p), shape=shape, replace=False, mode=mode)


@placing
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: ShapeLike | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Class numbers, drawn with the probabilities `softmax(logits, axis)`.

    Args:
        logits: The logarithms of the classes' weights, along `axis`. A class with `-inf` is never drawn.
        shape: The shape of the result. It must end in the other axes of `logits`, which are the default. Axes
            before those hold further draws.
        replace: Whether those further draws may repeat a class.
        mode: As for `gumbel`. Unlike in JAX, a probability of 1e-7 or below has its true rate in every mode.

    Examples:
        >>> random.categorical(random.key(0), fnp.array([0.0, -fnp.inf, 1.0]), shape=(6,))
        Array([0, 2, 2, 2, 2, 0], dtype=int32)
    """
    caller = "random.categorical"
    logits = _working(lax.stop_gradient(as_array(logits, caller)))
    axis = normalize_axis(axis, logits.ndim, caller)
    classes, batch = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    shape = sample_shape(caller, shape, batch)
    leading = len(shape) - len(batch)
    # Beside large logits the noise would be rounded away.
    largest = fnp.max(logits, axis, keepdims=True, initial=-math.inf)
    logits = logits - fnp.where(fnp.isfinite(largest), largest, 0)
    # With Gumbel noise added, each logit is the largest with its softmax probability.
    if replace:
        axis += leading
        noise = gumbel_for(logits, key, (*shape[:axis], classes, *shape[axis:]), mode)
        return fnp.argmax(noise + logits, axis)
    draws = math.prod(shape[:leading])
    if is_at_most(draws, classes) is False:
        raise ValueError(f"{caller} cannot draw {draws} of {classes} classes with replace=False.")
    noisy = fnp.moveaxis(logits + gumbel_for(logits, key, logits.shape, mode), axis, -1)
    return fnp.moveaxis(lax.top_k(noisy, draws)[1], -1, 0).reshape(shape)
