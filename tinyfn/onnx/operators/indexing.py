"""Gathers and scatters.

An index that is out of range raises if it is known while tracing. A traced one reads as NaN, or the most negative
integer, and a write to it is dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.core.trace import ensure_compile_time_eval
from tinyfn.ir.sizes import is_at_most
from tinyfn.onnx.formats import is_float, widened
from tinyfn.onnx.rules import Data, Flag, rule
from tinyfn.onnx.values import (
    on_host,
)

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def _is_inside(index: int, size: int) -> bool | None:
    """None if the size is counted at run time."""
    return is_at_most(index + 1 if index >= 0 else -index, size)


def in_range(indices: Array, size: int) -> Array:
    """`indices`, which are checked if they are known."""
    contents = on_host(indices)
    if contents is not None and contents.size:
        for index in (int(contents.min()), int(contents.max())):
            if _is_inside(index, size) is False:
                raise IndexError(f"the index {index} is out of range for an axis of {size}.")
    return indices


def _places(shape: Sequence[int], axis: int) -> Array:
    """The positions along one axis, in a form that broadcasts to `shape`."""
    return lax.broadcasted_iota(np.int32, [n if k == axis else 1 for k, n in enumerate(shape)], axis)


def _elements(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that replaces each element's own position along `axis`."""
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim or any(
        n > m for k, (n, m) in enumerate(zip(indices.shape, x.shape)) if k != axis
    ):
        raise ValueError(f"indices of the shape {indices.shape} do not fit data of the shape {x.shape}.")
    return tuple(
        in_range(indices, x.shape[k]) if k == axis else _places(indices.shape, k) for k in range(x.ndim)
    )


def _coordinates(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """The index whose coordinates lie along the last axis of `indices`."""
    if not indices.ndim or batch_dims + indices.shape[-1] > x.ndim:
        raise ValueError(f"indices of the shape {indices.shape} do not fit data of the shape {x.shape}.")
    if not indices.shape[-1]:
        raise NotImplementedError("tinyfn does not support indices with no coordinates.")
    with ensure_compile_time_eval():  # So that known indices can still be checked.
        columns = [in_range(indices[..., k], x.shape[batch_dims + k]) for k in range(indices.shape[-1])]
    return (*[_places(indices.shape[:-1], k) for k in range(batch_dims)], *columns)


def _updated(x: Array, index: tuple[Any, ...], updates: Array, reduction: Reduction = "none") -> Array:
    if reduction == "mean":
        return _averaged(x, index, updates)
    method = {"none": "set", "mul": "multiply"}.get(reduction, reduction)
    return getattr(x.at[index], method)(updates, mode="drop")


def _averaged(x: Array, index: tuple[Any, ...], updates: Array) -> Array:
    """The mean of each element and its updates. Integers round down, and are divided first so as not to overflow."""
    counts = _updated(fnp.ones(x.shape, np.int32), index, fnp.ones(updates.shape, np.int32), "add")
    if is_float(x.dtype):
        return (_updated(widened(x), index, widened(updates), "add") / counts).astype(x.dtype)
    counts = counts.astype(np.uint64 if x.dtype == np.uint64 else np.int64)
    parts = zip(divmod(x, counts), divmod(updates, counts[index]))
    quotients, remainders = (_updated(own, index, added, "add") for own, added in parts)
    return (quotients + remainders // counts).astype(x.dtype)


@rule("Gather")
def gather(x: Data, indices: Array, *, axis: int) -> Array:
    axis = normalize_axis(axis, x.ndim)
    position = None if indices.ndim else on_host(indices)
    if position is not None and _is_inside(int(position), x.shape[axis]):
        return x[(slice(None),) * axis + (int(position),)]  # A slice, which costs less than a lookup.
    return fnp.take(x, in_range(indices, x.shape[axis]), axis)


@rule("GatherElements")
def gather_elements(x: Data, indices: Array, *, axis: int) -> Array:
    return x.at[_elements(x, indices, axis)].get(mode="fill")


@rule("GatherND")
def gather_nd(x: Data, indices: Array, *, batch_dims: int = 0) -> Array:
    return x.at[_coordinates(x, indices, batch_dims)].get(mode="fill")


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: Reduction = "none"
) -> Array:
    return _updated(x, _elements(x, indices, axis), updates, reduction)


@rule("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: Reduction = "none") -> Array:
    return _updated(x, _coordinates(x, indices), updates, reduction)


@rule("TensorScatter")
def write_to_cache(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Array:
    cache, update = fnp.moveaxis(cache, axis, 1), fnp.moveaxis(update, axis, 1)
    places = fnp.arange(update.shape[1]) + (0 if starts is None else starts[:, None])
    places = places % cache.shape[1] if mode == "circular" else in_range(places, cache.shape[1])
    return fnp.moveaxis(_updated(cache, (fnp.arange(cache.shape[0])[:, None], places), update), 1, axis)


@rule("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: Flag, time_axis: Flag) -> Array:
    times = _places(x.shape, time_axis)
    lengths = lengths.reshape([n if axis == batch_axis else 1 for axis, n in enumerate(x.shape)])
    sources = fnp.where(times < lengths, lengths - 1 - times, times)
    return fnp.take_along_axis(x, in_range(sources, x.shape[time_axis]), time_axis)
