"""Statistics of a sample: its mode, its ranks and the standard error of its mean."""

from __future__ import annotations

import math
from typing import NamedTuple

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.trace import Tracer
from tinyfn.ir.sizes import is_at_most, is_dynamic
from tinyfn.numpy.operands import ArrayOrList, along, as_inexact, widened

_RANKINGS = ("average", "min", "max", "dense", "ordinal")


class ModeResult(NamedTuple):
    """The commonest value, and how often it occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _sample(caller: str, a: ArrayOrList, nan_policy: str) -> Array:
    a = fnp.asarray(a)
    if nan_policy not in ("propagate", "omit", "raise"):
        raise ValueError(f"{caller}: nan_policy must be 'propagate', 'omit' or 'raise', not {nan_policy!r}.")
    if nan_policy == "raise":
        if isinstance(a, Tracer):
            raise NotImplementedError(
                f"{caller}: nan_policy='raise' needs the values, which a traced array lacks. "
                "Use 'propagate' or 'omit'."
            )
        if fnp.any(fnp.isnan(a)):
            raise ValueError(f"{caller}: the sample holds NaN, and nan_policy is 'raise'.")
    return a


def _runs(ordered: Array) -> tuple[Array, Array, Array]:
    """Along a sorted last axis: whether an element starts a run of equal ones, and where its run starts and stops.

    NaNs are equal here.
    """
    size, last = ordered.shape[-1], ordered.ndim - 1
    index, before = fnp.arange(size), fnp.roll(ordered, 1, axis=-1)
    is_first = (index == 0) | ((ordered != before) & ~fnp.isnan(before))
    start = lax.cummax(fnp.where(is_first, index, 0), last)
    stop = lax.cummin(fnp.where(fnp.roll(is_first, -1, axis=-1), index + 1, size), last, reverse=True)
    return is_first, start, stop


def mode(
    a: ArrayOrList, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The commonest value along `axis`, the smallest one if several tie, and how often it occurs.

    `axis=None` takes all elements. With `nan_policy="propagate"` NaN counts as a value, and "omit" leaves it out.
    "raise" refuses it, which is possible only outside `jit`. The mode of nothing is NaN, with a count of 0.
    """
    a = fnp.atleast_1d(_sample("stats.mode", a, nan_policy))
    x, position = along("stats.mode", a, axis)
    x = fnp.sort(fnp.moveaxis(x, position, -1))
    if not is_at_most(x.shape[-1], 0):
        _, start, stop = _runs(x)
        counts = fnp.where(fnp.isnan(x), 0, stop - start) if nan_policy == "omit" else stop - start
        if is_dynamic(x.shape[-1]) and x._aval.dtype.is_inexact:  # What is chosen if there is nothing else.
            last = [(0, 0, 0)] * (x.ndim - 1) + [(0, 1, 0)]
            x, counts = lax.pad(x, math.nan, last), lax.pad(counts, 0, last)
        best = fnp.argmax(counts, axis=-1, keepdims=True)
        value, count = (fnp.take_along_axis(each, best, axis=-1)[..., 0] for each in (x, counts))
    else:
        value, count = (
            fnp.full(x.shape[:-1], math.nan, fnp.result_type(x, float)),
            fnp.zeros(x.shape[:-1], int),
        )
    kept = () if not keepdims else tuple(range(a.ndim)) if axis is None else position
    return ModeResult(fnp.expand_dims(value, kept), fnp.expand_dims(count, kept))


def rankdata(
    a: ArrayOrList, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """The rank of each element, as a float from 1 up. Without an `axis`, `a` is flattened.

    Equal elements get the "average", "min" or "max" of their ranks, or "ordinal" ones in order of position.
    "dense" ranks count distinct values. A NaN makes every rank along the axis NaN, or with
    `nan_policy="omit"` only its own.
    """
    if method not in _RANKINGS:
        raise ValueError(f"stats.rankdata: method must be one of {_RANKINGS}, but got {method!r}.")
    x, axis = along("stats.rankdata", _sample("stats.rankdata", a, nan_policy), axis)
    if not x.size:
        return fnp.zeros(x.shape, float)
    x = fnp.moveaxis(x, axis, -1)
    order = fnp.argsort(x, stable=True)
    is_first, start, stop = _runs(fnp.take_along_axis(x, order, axis=-1))
    if method == "dense":
        ranks = fnp.cumsum(is_first, axis=-1)
    elif method == "ordinal":
        ranks = fnp.broadcast_to(fnp.arange(1, x.shape[-1] + 1), x.shape)
    else:
        ranks = start + 1 if method == "min" else stop if method == "max" else start + (stop - start + 1) / 2
    ranks = fnp.put_along_axis(fnp.zeros(x.shape, float), order, ranks.astype(float), -1, inplace=False)
    unranked = fnp.isnan(x) if nan_policy == "omit" else fnp.any(fnp.isnan(x), axis=-1, keepdims=True)
    return fnp.moveaxis(fnp.where(unranked, math.nan, ranks), -1, axis)


def sem(
    a: ArrayOrList,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean: the standard deviation over the square root of the count.

    The variance divides by the count less `ddof`. `axis=None` takes all elements. A NaN gives NaN, unless
    `nan_policy` is "omit", or outside `jit`, "raise".
    """
    a = fnp.atleast_1d(_sample("stats.sem", a, nan_policy))
    dtype = as_inexact("stats.sem", a)[0].real.dtype
    present = ~fnp.isnan(a) if nan_policy == "omit" else None
    x = widened(a if present is None else fnp.where(present, a, 0))
    spread = fnp.std(x, axis, ddof=ddof, keepdims=keepdims, where=present)
    count = fnp.sum(fnp.ones(a.shape, bool) if present is None else present, axis, keepdims=keepdims)
    return (spread / fnp.sqrt(count.astype(spread.dtype))).astype(dtype)
