"""Medians, quantiles and percentiles."""

from __future__ import annotations

import math
from typing import Any

from ml_dtypes import finfo

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.args import Axes
from tinyfn.ir.sizes import is_dynamic
from tinyfn.numpy import arithmetic
from tinyfn.numpy.arithmetic import floor, maximum, minimum
from tinyfn.numpy.creation import full
from tinyfn.numpy.datatypes import iscomplexobj
from tinyfn.numpy.indexing import read
from tinyfn.numpy.logic import isfinite, isnan
from tinyfn.numpy.manipulation import broadcast_to, moveaxis
from tinyfn.numpy.operands import Axis, as_inexact, as_wide, to_axes, widened
from tinyfn.numpy.reductions import cumsum
from tinyfn.numpy.selection import take_along_axis, where
from tinyfn.numpy.signals import between
from tinyfn.numpy.sorting import argsort, sort

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")
_PARTS = 10_000  # A short decimal is so many parts of 1. Its square fits int32.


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
    if iscomplexobj(a) or q.ndim > 1:
        raise ValueError(
            f"{caller} needs real data and a scalar or vector q, but got {a._aval} and {q._aval}."
        )
    axes = to_axes(caller, axis, a.ndim)
    kept = tuple([n for each, n in enumerate(a.shape) if each not in axes])
    count = math.prod(a.shape[each] for each in axes)

    def as_rows(x: Array) -> Array:
        return moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, count)

    rows, levels = as_rows(a), widened(q).ravel()
    whole = 100 if caller.endswith("percentile") else 1
    missing = isnan(rows)
    present = count - missing.sum(-1, keepdims=True)
    if not count:
        result = full((*kept, q.size), math.nan)
    elif weights is not None:
        amounts = where(missing, 0, as_rows(_spread(caller, weights, a, axes)))
        result = _by_weight(rows, amounts, levels / whole)
    else:
        result = _by_rank(widened(sort(rows)), present, levels, whole, method)
    needed = 1 if caller.startswith("nan") else maximum(count, 1) if is_dynamic(count) else count
    result = where(present < needed, math.nan, result)
    shape = tuple([1 if each in axes else n for each, n in enumerate(a.shape)]) if keepdims else kept
    return moveaxis(result, -1, 0).reshape(q.shape + shape).astype(a.dtype)


def _spread(caller: str, weights: ArrayLike, a: Array, axes: Axes) -> Array:
    """A weight for each element of `a`."""
    (weights,), _ = as_wide(caller, weights)
    if weights.shape == a.shape:
        return weights
    if weights.shape != tuple([a.shape[axis] for axis in axes]):
        raise ValueError(
            f"{caller}: weights of shape {weights.shape} fit neither {a.shape} nor its axes {axes}."
        )
    aligned = moveaxis(weights.reshape(weights.shape + (1,) * (a.ndim - len(axes))), range(len(axes)), axes)
    return broadcast_to(aligned, a.shape)


def _rank(levels: Array, whole: int, count: Array) -> tuple[Array, Array]:
    """`levels / whole * count`, as an integer and a fraction.

    Most methods jump where the fraction is 0 or 1/2, so a rounding error there would pick the wrong element.
    A level that is the float nearest to a short decimal is taken to mean that decimal, and is multiplied in
    integers. For other levels, a product that is within rounding of a jump is taken to be on it.
    """
    levels = where(levels < 0, 0, where(levels > whole, whole, levels))
    rank = levels / whole * count
    known, halves = lax.stop_gradient(rank), arithmetic.round(2 * rank) / 2
    rounded = where(abs(known - halves) <= 2 * float(finfo(rank.dtype).eps) * known, halves, known)
    parts = arithmetic.round(levels * (_PARTS // whole))
    is_decimal = parts / (_PARTS // whole) == levels
    parts = parts.astype(count.dtype)
    carried, rest = divmod(parts * (count % _PARTS), _PARTS)
    below = where(is_decimal, parts * (count // _PARTS) + carried, rounded.astype(count.dtype))
    past = where(is_decimal, rest.astype(rank.dtype) / _PARTS, rounded - floor(rounded))
    return below, past + (rank - known)


def _by_rank(ordered: Array, count: Array, levels: Array, whole: int, method: str) -> Array:
    """`count` says how many elements of each row of `ordered` are not NaN."""

    def at(position: Array) -> Array:
        return take_along_axis(ordered, maximum(minimum(position, count - 1), 0), -1)

    below, past = _rank(levels, whole, count if method == "inverted_cdf" else count - 1)
    above = below + (past > 0)
    if method == "linear":
        return between(at(below), at(below + 1), past)
    if method == "midpoint":
        low, high = at(below), at(above)
        return where(isfinite(low + high), (low + high) * 0.5, low * 0.5 + high * 0.5)
    if method == "nearest":
        return at(below + (past > 0.5))
    return at(below if method == "lower" else above if method == "higher" else above - 1)


def _by_weight(rows: Array, weights: Array, fractions: Array) -> Array:
    order = argsort(rows)
    reached = cumsum(take_along_axis(weights, order, -1), -1)[..., None, :]
    short = (reached / read(reached, (..., -1, None), if_empty=1) < fractions[:, None]) | (reached == 0)
    ranks = minimum(short.sum(-1), rows.shape[-1] - 1)
    return take_along_axis(rows, take_along_axis(order, ranks, -1), -1)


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
    """The values below which the fractions `q` of the data lie, along `axis` or in the whole array.

    Data with a NaN gives NaN. A level such as 0.29 means that decimal, and not the float nearest to it. Unlike
    in JAX, a level that falls on an element gives that element even if its neighbour is infinite.

    Args:
        q: A level from 0 to 1, or a vector of them, which becomes the result's first axis.
        overwrite_input: Must be False, as arrays are immutable.
        method: What a level between two elements gives: "linear" interpolates, and "lower", "higher", "nearest"
            and "midpoint" are as they say. "inverted_cdf" gives the first element at which the share `q` is
            reached.
        weights: How much each element counts, in the shape of `a` or of its axes `axis`. It needs
            "inverted_cdf".

    Examples:
        >>> fnp.quantile(fnp.array([0.0, 10.0, 20.0]), fnp.array([0.25, 1.0]))
        Array([ 5., 20.], dtype=float32)
    """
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
    """`quantile`, with `q` from 0 to 100.

    Examples:
        >>> fnp.percentile(fnp.array([0.0, 10.0, 20.0]), 75)
        Array(15., dtype=float32)
    """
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
    """The middle value along `axis`, or the mean of the two middle ones. Data with a NaN gives NaN.

    Examples:
        >>> fnp.median(fnp.array([9, 1, 2, 4]))
        Array(3., dtype=float32)
    """
    return _quantile("median", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def nanmedian(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """`median` of the elements that are not NaN."""
    return _quantile("nanmedian", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)
