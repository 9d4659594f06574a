"""Functions that shorten or lengthen an axis: differences, deletion, insertion and trimming."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.numpy.conversion import array, asarray
from tinyfn.numpy.creation import arange, ones, zeros
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.manipulation import broadcast_to, moveaxis, ndim, ravel
from tinyfn.numpy.operands import Axis, along, to_axes, truth
from tinyfn.numpy.searching import searchsorted
from tinyfn.numpy.selection import where


def _on(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Each element minus the one before it along `axis`, `n` times over. Booleans give `!=`."""
    a = as_array(a, "diff")
    if n < 0:
        raise ValueError(f"diff: n must not be negative, got {n}.")
    if not n:
        return a
    axis = normalize_axis(axis, a.ndim, "diff")
    edge = a.shape[:axis] + (1,) + a.shape[axis + 1 :]
    a = concatenate(
        [x if ndim(x) else broadcast_to(x, edge) for x in (prepend, a, append) if x is not None], axis
    )
    for _ in range(n):
        later, earlier = a[_on(axis, slice(1, None))], a[_on(axis, slice(-1))]
        a = later != earlier if a._aval.dtype.is_bool else later - earlier
    return a


def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """The differences of `ravel(ary)`, between `to_begin` and `to_end`."""
    steps = diff(ravel(ary))
    return concatenate([ravel(x) for x in (to_begin, steps, to_end) if x is not None], dtype=steps.dtype)


def _wrapped(caller: str, positions: Array, n: int) -> Array:
    if not positions._aval.dtype.is_integer and positions.size:
        raise ValueError(f"{caller}: positions must be integers, got {positions._aval}.")
    positions = ravel(positions).astype(int)
    return where(positions < 0, positions + n, positions)


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """`arr` without the slices that `obj` indexes. Traced positions need `assume_unique_indices`."""
    arr, axis = along("delete", arr, axis)
    n = arr.shape[axis]
    if isinstance(obj, int | np.integer):
        i = normalize_axis(obj, n, "delete")
        return concatenate([arr[_on(axis, slice(i))], arr[_on(axis, slice(i + 1, None))]], axis)
    if assume_unique_indices and not isinstance(obj, slice) and asarray(obj)._aval.dtype.is_integer:
        removed = lax.sort(_wrapped("delete", asarray(obj), n).clip(0, n))
        kept = arange(n - len(removed))
        skipped = searchsorted(removed - arange(len(removed)), kept, "right")
        return arr[_on(axis, kept + skipped)]
    if isinstance(obj, Array) or hasattr(obj, "__jax_array__"):
        obj = as_array(obj)._read(ConcretizationTypeError, "by delete without assume_unique_indices=True")
    if not isinstance(obj, slice) and np.size(obj) and np.asarray(obj).dtype.kind not in "biu":
        raise ValueError(f"delete: obj must be a slice, integers or a mask, got {obj!r}.")
    return arr[_on(axis, np.delete(np.arange(n), obj))]


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` with `values` inserted before the positions `obj`."""
    arr, axis = along("insert", arr, axis)
    n = arr.shape[axis]
    given = arange(*obj.indices(n)) if isinstance(obj, slice) else asarray(obj)
    if given.ndim > 1:
        raise ValueError(f"insert: obj must be a slice, an integer or a vector, got shape {given.shape}.")
    values, before = array(values, arr.dtype, None, ndmin=arr.ndim), _wrapped("insert", given, n).clip(0, n)
    if not given.ndim:
        values = moveaxis(values, 0, axis)
    if len(before) == 1:
        before = broadcast_to(before, values.shape[axis])
    count = len(before)
    _, order = lax.sort_key_val(before, arange(count))
    places = before.at[order].add(arange(count))
    old = ones(n + count, bool).at[places].set(False)
    spread = (
        arr[_on(axis, old.cumsum() - 1)]
        if n
        else zeros(arr.shape[:axis] + (count,) + arr.shape[axis + 1 :], arr.dtype)
    )
    return spread.at[_on(axis, places)].set(values, unique_indices=True)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axis = None) -> Array:
    """Removes the all-zero slices at the front ("f") and back ("b") of each axis. It needs values."""
    x, ends = asarray(filt), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', got {trim!r}.")
    nonzero, index = truth("trim_zeros", x), [slice(None)] * x.ndim
    for each in to_axes("trim_zeros", axis, x.ndim):
        used = nonzero.any([other for other in range(x.ndim) if other != each])
        found = np.flatnonzero(used._read(ConcretizationTypeError, "by trim_zeros"))
        first, last = (found[0], found[-1] + 1) if found.size else (x.shape[each], 0)
        index[each] = slice(first if "f" in ends else None, last if "b" in ends else None)
    return x[tuple(index)]
