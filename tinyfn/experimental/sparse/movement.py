"""Moves entries without changing their values: layouts, transposes, reshapes, broadcasts and concatenation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.experimental.sparse.entries import Entries, counter, empty, positions, taken, total, unravel
from tinyfn.experimental.sparse.ordering import compact
from tinyfn.ir.args import Shape


def _fuse(x: Array, first: int, last: int) -> Array:
    """Makes one axis of those from `first` to `last`."""
    return x.reshape((*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


def _repeated(x: Array, axis: int, count: int) -> Array:
    """`x` with a new axis."""
    return fnp.broadcast_to(fnp.expand_dims(x, axis), (*x.shape[:axis], count, *x.shape[axis:]))


def loosened(e: Entries, n_batch: int, n_dense: int) -> Entries:
    """`e` with at most that many batch and dense axes. The others become sparse, and no value is copied."""
    while e.n_dense > n_dense:
        k, extent = e.n_batch, e.shape[e.first_dense]
        stored, *coords = [_repeated(x, k + 1, extent) for x in (e.stored, *e.coords)]
        coords = [_fuse(c, k, k + 1) for c in (*coords, positions(stored.shape))]
        e = e.moved(_fuse(e.values, k, k + 1), coords, _fuse(stored, k, k + 1), e.shape)
    if (k := e.n_batch) > n_batch:
        coords = [positions(e.stored.shape, axis) for axis in range(n_batch, k)] + list(e.coords)
        values, stored, *coords = [_fuse(x, n_batch, k) for x in (e.values, e.stored, *coords)]
        e = e.moved(values, coords, stored, e.shape)
    return e


def with_layout(e: Entries, n_batch: int, n_dense: int) -> Entries:
    """`e` with just that many batch and dense axes. Each that is added multiplies the storage by its extent."""
    e = loosened(e, n_batch, n_dense)
    while (k := e.n_batch) < n_batch:
        values, stored, first, *coords = [
            _repeated(x, k, e.shape[k]) for x in (e.values, e.stored, *e.coords)
        ]
        e = e.moved(values, coords, stored & (first == positions(stored.shape, k)), e.shape)
    while e.n_dense < n_dense:
        extent = e.sparse_shape[-1]
        is_here = e.coords[-1][..., None] == fnp.arange(extent)
        is_here = is_here.reshape(is_here.shape + (1,) * e.n_dense)
        values = fnp.where(is_here, fnp.expand_dims(e.values, n_batch + 1), fnp.zeros((), e.dtype))
        e = compact(e.moved(values, e.coords[:-1], e.stored, e.shape, is_unique=False))
    return e


def transpose(e: Entries, axes: Sequence[int]) -> Entries:
    """Batch and dense axes that change places with another kind become sparse."""
    n_batch = max(k for k in range(e.n_batch + 1) if set(axes[:k]) == set(range(k)))
    end = min(k for k in range(e.first_dense, e.ndim + 1) if set(axes[:k]) == set(range(k)))
    if list(axes) == list(range(e.ndim)):
        return e
    e = loosened(e, n_batch, e.ndim - end)
    rows = (*axes[:n_batch], n_batch)
    values = e.values.transpose((*rows, *[axis - end + n_batch + 1 for axis in axes[end:]]))
    coords = [e.coords[axis - n_batch].transpose(rows) for axis in axes[n_batch:end]]
    return e.moved(values, coords, e.stored.transpose(rows), tuple([e.shape[axis] for axis in axes]))


def _common_prefix(old: Shape, new: Shape, most: int) -> tuple[int, int]:
    """The most leading axes of `old`, up to `most`, that are a reshape of leading axes of `new`; and how many."""
    splits = [
        (k, m)
        for k in range(most + 1)
        for m in range(len(new) + 1)
        if math.prod(old[:k]) == math.prod(new[:m])
    ]
    return max(splits, key=lambda split: (split[0], -abs(split[0] - split[1])))


def _regrouped(coords: Sequence[Array], old: Shape, new: Shape, like: Array) -> list[Array]:
    """Coordinates after a reshape. Only axes that mix share a flat position, which could otherwise overflow."""
    result: list[Array] = []
    flat, size = fnp.zeros(like.shape, fnp.int32), 1
    for c, extent in zip(coords, old):
        size *= extent
        flat = flat.astype(counter(size)) * extent + c
        rest = new[len(result) :]
        if ends := [m for m in range(len(rest) + 1) if math.prod(rest[:m]) == size]:
            result += unravel(flat, rest[: ends[0]])
            flat, size = fnp.zeros(like.shape, fnp.int32), 1
    return result + [flat] * (len(new) - len(result))


def reshape(e: Entries, shape: Shape) -> Entries:
    """Batch and dense axes that mix with another kind become sparse."""
    if not math.prod(shape):
        return empty(shape, e.dtype, e.index_dtype)
    had_batch, n_batch = _common_prefix(e.shape, shape, e.n_batch)
    had_dense, n_dense = _common_prefix(e.shape[had_batch:][::-1], shape[n_batch:][::-1], e.n_dense)
    e, end = loosened(e, had_batch, had_dense), len(shape) - n_dense
    rows = (*shape[:n_batch], e.nse)
    coords = [c.reshape(rows) for c in _regrouped(e.coords, e.sparse_shape, shape[n_batch:end], e.stored)]
    return e.moved(e.values.reshape(rows + shape[end:]), coords, e.stored.reshape(rows), shape)


def value_axis(e: Entries, axis: int) -> int:
    """The axis of `e.values` that stands for a dense axis."""
    return axis - len(e.coords) + 1


def expand_dims(e: Entries, axis: int) -> Entries:
    shape = (*e.shape[:axis], 1, *e.shape[axis:])
    if axis <= e.n_batch:
        values, stored, *coords = [fnp.expand_dims(x, axis) for x in (e.values, e.stored, *e.coords)]
        return e.moved(values, coords, stored, shape)
    if axis > e.first_dense:
        return e.moved(fnp.expand_dims(e.values, value_axis(e, axis)), e.coords, e.stored, shape)
    coords = list(e.coords)
    coords.insert(axis - e.n_batch, fnp.zeros(e.stored.shape, fnp.int32))
    return e.moved(e.values, coords, e.stored, shape)


def broadcast_to(e: Entries, shape: Shape) -> Entries:
    """New leading axes are batch axes. Along a sparse axis, the entries are repeated."""
    if e.shape == shape:
        return e
    while e.ndim < len(shape):
        e = expand_dims(e, 0)
    k = e.n_batch
    rows = (*shape[:k], e.nse)
    values = fnp.broadcast_to(e.values, rows + shape[e.first_dense :])
    stored, *coords = [fnp.broadcast_to(x, rows) for x in (e.stored, *e.coords)]
    for number, (old, new) in enumerate(zip(e.sparse_shape, shape[k:])):
        if old != new:
            values, stored, *coords = [_repeated(x, k + 1, new) for x in (values, stored, *coords)]
            coords[number] = positions(stored.shape)
            values, stored, *coords = [_fuse(x, k, k + 1) for x in (values, stored, *coords)]
    return e.moved(values, coords, stored, shape)


def broadcast_in_dim(e: Entries, shape: Shape, axes: Sequence[int]) -> Entries:
    """Axis `k` of `e` becomes axis `axes[k]` of the result."""
    e = transpose(e, sorted(range(e.ndim), key=axes.__getitem__))
    for axis in range(len(shape)):
        e = e if axis in axes else expand_dims(e, axis)
    return broadcast_to(e, shape)


def reduce_sum(e: Entries, axes: Sequence[int], is_unique: bool = False) -> Entries:
    """Sums over `axes`. Entries that now share their coordinates stay, as duplicates."""
    if not axes:
        return e
    shape = tuple([n for axis, n in enumerate(e.shape) if axis not in axes])
    values = total(e.values, [value_axis(e, axis) for axis in axes if axis >= e.first_dense])
    coords = [c for axis, c in enumerate(e.coords, e.n_batch) if axis not in axes]
    kept = [axis for axis in range(e.n_batch) if axis not in axes]
    values, stored, *coords = [
        _fuse(fnp.moveaxis(x, kept, range(len(kept))), len(kept), e.n_batch)
        for x in (values, e.stored, *coords)
    ]
    return e.moved(values, coords, stored, shape, is_unique)


def squeeze(e: Entries, axes: Sequence[int]) -> Entries:
    return reduce_sum(e, axes, is_unique=True)


def alike(operands: Sequence[Entries], most_dense: int) -> list[Entries]:
    """The operands, which have equally many axes, in one layout."""
    n_batch, n_dense = min(e.n_batch for e in operands), min(e.n_dense for e in operands)
    return [loosened(e, n_batch, min(n_dense, most_dense)) for e in operands]


def chained(operands: Sequence[Entries], along: int, shape: Shape, is_unique: bool) -> Entries:
    """The operands' lists, joined along a batch axis or the axis of entries."""
    parts = zip(*[(e.values, e.stored, *e.coords) for e in operands])
    values, stored, *coords = [fnp.concatenate(part, along) for part in parts]
    return operands[0].moved(values, coords, stored, shape, is_unique and all(e.is_unique for e in operands))


def concatenate(operands: Sequence[Entries], axis: int) -> Entries:
    operands = alike(operands, operands[0].ndim - axis - 1)
    first, extent = operands[0], sum(e.shape[axis] for e in operands)
    shape = (*first.shape[:axis], extent, *first.shape[axis + 1 :])
    if axis < first.n_batch:
        nse = max(e.nse for e in operands)
        return chained(
            [taken(e, positions((*e.stored.shape[:-1], nse))) for e in operands], axis, shape, True
        )
    shifted, offset = [], 0
    for e in operands:
        coords = list(e.coords)
        coords[axis - e.n_batch] = coords[axis - e.n_batch].astype(counter(extent)) + offset
        shifted.append(e.moved(e.values, coords, e.stored, shape))
        offset += e.shape[axis]
    return chained(shifted, first.n_batch, shape, True)
