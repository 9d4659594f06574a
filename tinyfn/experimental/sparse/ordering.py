"""What sorting does for lists of entries: it merges duplicates, and pairs up the entries of two lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.trace import known
from tinyfn.experimental.sparse.entries import (
    Entries,
    in_batch,
    pick,
    positions,
    scatter,
    taken,
    true_positions,
)


def sort_order(keys: Sequence[Array], stored: Array) -> tuple[Array, Array]:
    """The stable order that sorts by some coordinates, with padding last; and where in it a run of equals begins."""
    keys = keys or [~stored]
    *ordered, order = lax.sort([*keys, positions(stored.shape)], num_keys=len(keys))
    begins = positions(stored.shape) == 0
    for key in ordered:
        begins |= key != fnp.roll(key, 1, -1)
    return order, begins


def sort(e: Entries) -> Entries:
    return replace(taken(e, sort_order(e.coords, e.stored)[0]), is_sorted=True)


def merge(e: Entries, nse: int | None) -> Entries:
    """Sorted entries, in which duplicates are summed. The first `nse` are kept, or all of them."""
    order, begins = sort_order(e.coords, e.stored)
    e = taken(e, order)
    firsts = taken(e, true_positions(begins & e.stored, nse, "sum_duplicates"))
    slots = fnp.cumsum(begins, -1) - 1
    sums = scatter(e.values, in_batch(slots, like=slots), firsts.stored.shape, slots.ndim)
    return replace(firsts.with_values(sums), is_unique=True, is_sorted=True)


def distinct(e: Entries) -> Entries:
    """Entries without duplicates, as any function that is not linear needs them."""
    return e if e.is_unique else merge(e, min(e.nse, math.prod(e.sparse_shape)))


def may_wrap(e: Entries) -> bool:
    """Whether duplicates may add up to something else in a wider dtype. In uint8, 5 - 3 is stored as 5 and 253."""
    return e.dtype.kind in "bu" or (e.dtype.kind == "i" and e.dtype.itemsize < 4)


def pooled(e: Entries) -> Array:
    """The values in their own order, where the first of each set of duplicates holds the sum of all."""
    order, begins = sort_order(e.coords, e.stored)
    firsts = pick(order, _run_starts(begins))
    return scatter(pick(e.values, order), in_batch(firsts, like=firsts), order.shape, order.ndim)


def _run_starts(begins: Array) -> Array:
    return lax.cummax(fnp.where(begins, positions(begins.shape), 0), begins.ndim - 1)


def compact(e: Entries) -> Entries:
    """No more entries than the array has places."""
    places = math.prod(e.sparse_shape)
    return e if e.nse <= places else merge(e, places)


def without_zeros(e: Entries) -> Entries:
    is_nonzero = (e.values != 0).any(tuple(range(e.stored.ndim, e.values.ndim)))
    return e.moved(e.values, e.coords, is_nonzero, e.shape)


def first_occurrences(e: Entries) -> Array:
    """For each entry, whether no earlier one has its coordinates."""
    order, begins = sort_order(e.coords, e.stored)
    return fnp.zeros_like(begins).at[in_batch(order, like=order)].set(begins)


def join(a: Entries, a_keys: list[Array], b: Entries, b_keys: list[Array], bound: int) -> tuple[Array, ...]:
    """Every pair of an entry of `a` and one of `b` with equal keys, of which there are at most `bound`.

    Returns the pairs' positions in `a`, their positions in `b`, and which of them are not padding. Both lists are
    sorted together, so in a run of equal keys the entries of `b` come first, and each of `a` pairs with them all.
    """
    stored = fnp.concatenate([b.stored, a.stored], -1)
    order, begins = sort_order([fnp.concatenate(both, -1) for both in zip(b_keys, a_keys)], stored)
    run_start = _run_starts(begins)
    is_b = order < b.nse
    b_before = fnp.cumsum(is_b, -1) - is_b.astype(int)
    partners = fnp.where(~is_b & pick(stored, order), b_before - pick(b_before, run_start), 0)

    # Each entry of `a` owns as many consecutive slots of the result as it has partners.
    slots = positions((*order.shape[:-1], _pair_count(partners, bound)))
    ends = fnp.cumsum(partners, -1)
    owner = owners(ends, slots.shape[-1])
    partner = pick(run_start, owner) + slots - pick(ends - partners, owner)
    return pick(order, owner) - b.nse, pick(order, partner), slots < partners.sum(-1, keepdims=True)


def _pair_count(partners: Array, bound: int) -> int:
    """How many slots to give the pairs. A bound that is no more than the operands' size is not worth tightening."""
    counts = known(partners) if bound > partners.shape[-1] else None
    size = bound if counts is None else int(np.asarray(counts).sum(-1, dtype=np.int64).max(initial=0))
    if size >= 2**31:
        raise ValueError(
            f"a product or lookup of sparse arrays needs room for {size} pairs of entries. Compute it outside "
            "jit and vmap, where only the pairs that meet count, or write (A @ B) @ x as A @ (B @ x)."
        )
    return size


def owners(ends: Array, size: int) -> Array:
    """For each of `size` slots, the number of the run that it lies in, given where the consecutive runs end."""
    marks = scatter(
        fnp.ones(ends.shape, fnp.int32), in_batch(ends, like=ends), (*ends.shape[:-1], size), ends.ndim
    )
    return fnp.cumsum(marks, -1)
