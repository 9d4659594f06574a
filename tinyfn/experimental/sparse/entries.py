"""The list of entries that every sparse operation works on, and the gathers and scatters that go with it.

A sparse array has three kinds of axes, in this order. *Batch* axes hold a separate list of `nse` entries at each
position. An entry has a coordinate for each *sparse* axis, and its value is a block that spans the *dense* axes.
Entries with equal coordinates add up. *Padding* is an entry that is not part of the array, and lets `nse` be static.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.config import settings
from tinyfn.ir.args import Shape
from tinyfn.numpy.operands import widened
from tinyfn.numpy.searching import static_size


@dataclass(frozen=True, eq=False)
class Entries:
    """A sparse array. `stored` is False for padding, whose value is zero and whose coordinates are the extents.

    `stored` and each of `coords` have the shape `(*batch, nse)`, and `values` has `(*batch, nse, *dense)`.
    """

    values: Array
    coords: tuple[Array, ...]
    stored: Array
    shape: Shape
    index_dtype: Any
    is_unique: bool = False
    is_sorted: bool = False

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nse(self) -> int:
        return self.stored.shape[-1]

    @property
    def n_batch(self) -> int:
        return self.stored.ndim - 1

    @property
    def n_dense(self) -> int:
        return self.values.ndim - self.stored.ndim

    @property
    def first_dense(self) -> int:
        """The number of batch and sparse axes."""
        return self.ndim - self.n_dense

    @property
    def sparse_shape(self) -> Shape:
        return self.shape[self.n_batch : self.first_dense]

    def with_values(self, values: Array) -> Entries:
        return replace(self, values=masked(values, self.stored))

    def moved(
        self, values: Array, coords: Sequence[Array], stored: Array, shape: Shape, is_unique: bool = True
    ) -> Entries:
        """Other entries that come from these. `is_unique` says that distinct entries have stayed distinct."""
        return listed(values, coords, stored, shape, self.index_dtype, is_unique and self.is_unique)


def listed(
    values: Array,
    coords: Sequence[Array],
    stored: Array,
    shape: Shape,
    index_dtype: Any,
    is_unique: bool = False,
) -> Entries:
    """Entries from parts in which padding may have any value and any coordinates."""
    extents = shape[stored.ndim - 1 :]
    coords = [fnp.where(stored, c.astype(counter(n)), n) for c, n in zip(coords, extents)]
    return Entries(masked(values, stored), tuple(coords), stored, tuple(shape), index_dtype, is_unique)


def from_indices(values: Array, indices: Sequence[Array], shape: Shape, n_batch: int, dtype: Any) -> Entries:
    """Entries from a user's indices, which count from the end if negative, and mark padding if out of range."""
    stored, coords = fnp.ones(values.shape[: n_batch + 1], bool), []
    for index, extent in zip(indices, shape[n_batch:]):
        is_signed = fnp.issubdtype(index.dtype, fnp.signedinteger)
        if fnp.iinfo(index.dtype).max < extent:
            index = index.astype(counter(extent))
        if is_signed:
            index = fnp.where(index < 0, index + extent, index)
        stored &= (index >= 0) & (index < extent)
        coords.append(index)
    return listed(values, coords, stored, shape, dtype)


def counter(extent: int) -> Any:
    """A dtype for positions along an axis, including the one past its end."""
    if extent < 2**31:
        return fnp.int32
    if not settings.enable_x64:
        raise OverflowError(f"sparse: {extent} positions do not fit an int32 index. Turn on enable_x64.")
    return fnp.int64


def holding(dtype: Any, extent: int) -> Any:
    """`dtype`, or a wider one if it cannot hold `extent`."""
    return dtype if fnp.iinfo(dtype).max >= extent else counter(extent)


def masked(values: Array, stored: Array, fill: int = 0) -> Array:
    """`values` with `fill` in the blocks of padding."""
    mask = stored.reshape(stored.shape + (1,) * (values.ndim - stored.ndim))
    return fnp.where(mask, values, lax.full_like(values, fill, shape=()))


def positions(shape: Shape, axis: int = -1) -> Array:
    return lax.broadcasted_iota(counter(shape[axis]), shape, axis % len(shape))


def in_batch(*indices: Array, like: Array) -> tuple[Array, ...]:
    """`indices`, preceded by each entry's position along the batch axes. `like` has an element for each entry."""
    return (*[positions(like.shape, axis) for axis in range(like.ndim - 1)], *indices)


def gather(x: Array, indices: Sequence[Array], stored: Array, fill: int = 0) -> Array:
    """For each entry, the block of `x` at `indices` along its first axes. Padding gets `fill`, and never a NaN."""
    shape = stored.shape + x.shape[len(indices) :]
    if not x.size:
        return fnp.full(shape, fill, x.dtype)
    return masked(x[tuple(indices)] if indices else fnp.broadcast_to(x, shape), stored, fill)


def scatter(values: Array, indices: Sequence[Array], extents: Shape, rank: int) -> Array:
    """Adds up `values`, whose first `rank` axes number the entries, at `indices`. Those out of range are dropped."""
    wide = widened(values) if fnp.issubdtype(values.dtype, fnp.floating) else values
    if not indices:
        return total(wide, range(rank)).astype(values.dtype)
    zeros = fnp.zeros(extents + values.shape[rank:], wide.dtype)
    return zeros.at[tuple(indices)].add(wide, mode="drop", wrap_negative_indices=False).astype(values.dtype)


def total(x: Array, axes: Sequence[int]) -> Array:
    """A sum that keeps the dtype, so that booleans are combined with `or`."""
    return x.any(tuple(axes)) if x.dtype == bool else x.sum(tuple(axes), dtype=x.dtype)


def pick(x: Array, order: Array) -> Array:
    """From each list of entries in `x`, those at `order`."""
    if not x.size:
        return fnp.zeros(order.shape + x.shape[order.ndim :], x.dtype)
    return x[in_batch(order, like=order)]


def taken(e: Entries, order: Array) -> Entries:
    """The entries at `order`, which names each at most once. A position past the end gives padding."""
    stored = pick(e.stored, order) & (order < e.nse)
    return e.moved(pick(e.values, order), [pick(c, order) for c in e.coords], stored, e.shape)


def true_positions(mask: Array, nse: int | None, caller: str) -> Array:
    """The first `nse` positions where each row of `mask` is true. The row's length stands for none."""
    size = static_size(mask.sum(-1).max(initial=0) if nse is None else nse, caller, "nse")
    slots = fnp.where(mask, fnp.cumsum(mask, -1) - 1, size)
    found = fnp.full((*mask.shape[:-1], size), mask.shape[-1], counter(mask.shape[-1]))
    return found.at[in_batch(slots, like=slots)].set(positions(mask.shape), mode="drop")


def unravel(flat: Array, extents: Shape) -> list[Array]:
    """Coordinates from positions in row-major order."""
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    return [flat // max(stride, 1) % max(n, 1) for stride, n in zip(strides, extents)]


def to_dense(e: Entries) -> Array:
    return scatter(e.values, in_batch(*e.coords, like=e.stored), e.shape[: e.first_dense], e.stored.ndim)


def check_layout(caller: str, shape: Shape, n_batch: int, n_dense: int) -> None:
    if n_batch < 0 or n_dense < 0 or n_batch + n_dense > len(shape):
        raise ValueError(f"{caller}: n_batch={n_batch} and n_dense={n_dense} do not fit the shape {shape}.")


def from_dense(x: Array, nse: int | None, n_batch: int, n_dense: int, index_dtype: Any) -> Entries:
    """The first `nse` blocks of `x` that are not all zero, or all of them."""
    check_layout("fromdense", x.shape, n_batch, n_dense)
    end = x.ndim - n_dense
    extents = x.shape[n_batch:end]
    blocks = x.reshape((*x.shape[:n_batch], math.prod(extents), *x.shape[end:]))
    flat = true_positions((blocks != 0).any(tuple(range(n_batch + 1, blocks.ndim))), nse, "fromdense")
    e = listed(pick(blocks, flat), unravel(flat, extents), flat < math.prod(extents), x.shape, index_dtype)
    return replace(e, is_unique=True, is_sorted=True)


def empty(
    shape: Shape, dtype: Any, index_dtype: Any, n_batch: int = 0, n_dense: int = 0, nse: int = 0
) -> Entries:
    """An array of zeros: `nse` entries of padding."""
    check_layout("empty", shape, n_batch, n_dense)
    rows, end = (*shape[:n_batch], nse), len(shape) - n_dense
    coords = [fnp.zeros(rows, fnp.int32)] * (end - n_batch)
    e = listed(fnp.zeros(rows + shape[end:], dtype), coords, fnp.zeros(rows, bool), shape, index_dtype)
    return replace(e, is_unique=True, is_sorted=True)


def elements_at(e: Entries, x: Array, fill: int = 0) -> Array:
    """The elements of `x` where `e` has entries. `x` broadcasts to `e.shape`, but is never expanded to it."""
    x = x.reshape((1,) * (e.ndim - x.ndim) + x.shape)
    varying = [axis for axis in range(e.first_dense) if x.shape[axis] != 1]
    x = x.reshape(tuple([x.shape[axis] for axis in varying]) + x.shape[e.first_dense :])
    indices = in_batch(*e.coords, like=e.stored)
    return fnp.broadcast_to(gather(x, [indices[axis] for axis in varying], e.stored, fill), e.values.shape)
