"""Medians, quantiles and percentiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.numpy.operands import Axis, as_inexact, widened
from tinyfn.numpy.sorting import argsort, sort

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


def _quantile(
    caller: str,
    a: ArrayLike,
    q: Any,
    axis: Axis,
    out: None,
    overwrite_input: bool,
    method: str,
    keepdims: bool,
    weights: ArrayLike | None = None,
) -> Array:
    """The name of the `caller` says whether NaN is skipped, and whether `q` is in percent."""
    (a,), (q,) = as_inexact(caller, a), as_inexact(caller, q)
    if out is not None or overwrite_input:
        raise ValueError(f"{caller} does not support out or overwrite_input: arrays are immutable.")
    if method not in _METHODS:
        raise ValueError(f"{caller}: method must be one of {_METHODS}, but got {method!r}.")
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"{caller}: weights need method='inverted_cdf', but got {method!r}.")
    if fnp.iscomplexobj(a) or q.ndim > 1:
        raise ValueError(
            f"{caller} needs real data and a scalar or vector q, but got {a._aval} and {q._aval}."
        )
    given = range(a.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = [normalize_axis(each, a.ndim, caller) for each in given]
    kept = tuple([n for each, n in enumerate(a.shape) if each not in axes])
    count = math.prod(a.shape[each] for each in axes)

    def as_rows(x: Array) -> Array:
        return fnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, count)

    rows = as_rows(a)
    fractions = widened(q).ravel()
    fractions = fractions / 100 if caller.endswith("percentile") else fractions
    missing = fnp.isnan(rows)
    present = count - missing.sum(-1, keepdims=True)
    if not count:
        result = fnp.full((*kept, q.size), math.nan)
    elif method == "inverted_cdf":
        result = _by_weight(
            rows, fnp.where(missing, 0, as_rows(_spread(caller, weights, a, axes))), fractions
        )
    else:
        result = _by_rank(sort(rows), present - 1, fractions, method)
    result = fnp.where(present < (1 if caller.startswith("nan") else count), math.nan, result)
    shape = tuple([1 if each in axes else n for each, n in enumerate(a.shape)]) if keepdims else kept
    return fnp.moveaxis(result, -1, 0).reshape(q.shape + shape).astype(a.dtype)


def _spread(caller: str, weights: ArrayLike | None, a: Array, axes: list[int]) -> Array:
    """A weight for each element of `a`."""
    weights = fnp.ones(a.shape) if weights is None else as_array(weights, caller)
    if weights.shape == a.shape:
        return weights
    if weights.shape != tuple([a.shape[axis] for axis in axes]):
        raise ValueError(
            f"{caller}: weights of shape {weights.shape} fit neither {a.shape} nor its axes {axes}."
        )
    aligned = fnp.moveaxis(
        weights.reshape(weights.shape + (1,) * (a.ndim - len(axes))), range(len(axes)), axes
    )
    return fnp.broadcast_to(aligned, a.shape)


def _by_rank(ordered: Array, last: Array, fractions: Array, method: str) -> Array:
    rank = fractions * last
    past = rank - fnp.floor(rank)
    low, high = (
        fnp.take_along_axis(ordered, fnp.maximum(fnp.minimum(whole.astype(int), last), 0), -1)
        for whole in (fnp.floor(rank), fnp.ceil(rank))
    )
    if method == "linear":
        return low * (1 - past) + high * past
    if method == "nearest":
        return fnp.where(past <= 0.5, low, high)
    return low if method == "lower" else high if method == "higher" else (low + high) * 0.5


def _by_weight(rows: Array, weights: Array, fractions: Array) -> Array:
    order = argsort(rows)
    reached = fnp.cumsum(fnp.take_along_axis(weights, order, -1), -1)[..., None, :]
    short = (reached < fractions[:, None] * reached[..., -1:]) | (reached == 0)
    ranks = fnp.minimum(short.sum(-1), rows.shape[-1] - 1)
    return fnp.take_along_axis(rows, fnp.take_along_axis(order, ranks, -1), -1)


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """The values below which the fractions `q` of the data lie. `method` picks between neighbours."""
    return _quantile("quantile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile("percentile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`percentile` of the elements that are not NaN."""
    return _quantile("nanpercentile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def median(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle value, or the mean of the two middle ones."""
    return _quantile("median", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def nanmedian(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """`median` of the elements that are not NaN."""
    return _quantile("nanmedian", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)
