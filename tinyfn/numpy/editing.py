"""Functions that shorten or lengthen an axis: differences, deletion, insertion and trimming."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.core.counted_sizes import size_from
from tinyfn.core.trace import known
from tinyfn.ir.sizes import is_dynamic, maximum
from tinyfn.lax.spans import span_of
from tinyfn.numpy.conversion import array, asarray
from tinyfn.numpy.creation import arange, ones
from tinyfn.numpy.index_plan import index_array
from tinyfn.numpy.indexing import read
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.manipulation import broadcast_to, moveaxis, ndim, ravel
from tinyfn.numpy.masks import flat_positions
from tinyfn.numpy.operands import ArrayOrList, Axis, along, required, to_axes, truth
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
    """Each element minus the one before it along `axis`, `n` times over. Booleans give `!=`.

    Each round makes the axis one shorter. `prepend` and `append` are joined to its ends first; a scalar counts
    as one slice.

    Examples:
        >>> fnp.diff(fnp.array([1, 4, 9, 16]))
        Array([3, 5, 7], dtype=int32)
    """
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


def _is_unknown(obj: Any) -> bool:
    """Whether an index holds a dynamic size or a value that is not known while tracing."""
    if isinstance(obj, slice):
        return is_dynamic(obj.start, obj.stop)
    if isinstance(obj, list | tuple):
        return any(map(_is_unknown, obj))
    return (isinstance(obj, Array) or hasattr(obj, "__jax_array__")) and known(as_array(obj)) is None


def _delete_unknown(arr: Array, obj: Any, axis: int) -> Array:
    """`delete`, where the axis has a dynamic size or `obj` is traced. Traced positions out of bounds are ignored."""
    n, removed = arr.shape[axis], None
    if isinstance(obj, slice):
        removed = span_of(obj, n)[0].size
    elif (positions := known(obj := index_array(obj))) is not None and positions._aval.dtype.is_integer:
        distinct = np.unique(positions).tolist()
        reach = max([i + 1 if i >= 0 else -i for i in distinct], default=0)
        arr = required(arr, reach, n, IndexError, f"delete: {distinct} is out of bounds for size {n}.")
        # Positions from both ends may be the same element.
        removed = len(distinct) if len({i < 0 for i in distinct}) < 2 else None
    elif obj._aval.dtype.is_inexact:
        raise ValueError(f"delete: obj must be a slice, integers or a mask, got {obj._aval}.")
    elif obj._aval.dtype.is_bool:
        if obj.shape != (n,):
            raise ValueError(f"delete: a mask for an axis of size {n} cannot have shape {obj.shape}.")
        return arr[_on(axis, ~obj)]
    kept = ones(n, bool).at[obj].set(False)
    return arr[_on(axis, kept if removed is None else flat_positions(kept, maximum(n - removed, 0)))]


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """`arr` without the slices along `axis` that `obj` indexes. Without an axis, `arr` is flattened.

    `obj` is an integer, a slice, integers or a boolean mask. Traced positions give a size that is counted at
    run time, unless `assume_unique_indices` promises that they differ.
    """
    arr, axis = along("delete", arr, axis)
    n = arr.shape[axis]
    if isinstance(obj, int | np.integer) and not is_dynamic(n):
        i = normalize_axis(obj, n, "delete")
        return concatenate([arr[_on(axis, slice(i))], arr[_on(axis, slice(i + 1, None))]], axis)
    is_unique = assume_unique_indices or is_dynamic(obj)
    if is_unique and not isinstance(obj, slice) and asarray(obj)._aval.dtype.is_integer:
        removed = lax.sort(_wrapped("delete", asarray(obj), n).clip(0, n))
        kept = arange(n - removed.size)
        skipped = searchsorted(removed - arange(removed.size), kept, "right")
        return arr[_on(axis, kept + skipped)]
    if is_dynamic(n) or _is_unknown(obj):
        return _delete_unknown(arr, obj, axis)
    if isinstance(obj, Array) or hasattr(obj, "__jax_array__"):
        obj = np.asarray(known(as_array(obj)))
    if not isinstance(obj, slice) and np.size(obj) and np.asarray(obj).dtype.kind not in "biu":
        raise ValueError(f"delete: obj must be a slice, integers or a mask, got {obj!r}.")
    return arr[_on(axis, np.delete(np.arange(n), obj))]


def insert(arr: ArrayLike, obj: Any, values: ArrayOrList, axis: int | None = None) -> Array:
    """`arr` with `values` inserted along `axis`, before the positions `obj`. Without an axis, `arr` is flattened.

    `obj` is an integer, a slice or a vector of integers, and counts in the original array. A position out of
    bounds is moved to the nearer end. `values` are converted to the dtype of `arr`.
    """
    arr, axis = along("insert", arr, axis)
    n = arr.shape[axis]
    if isinstance(obj, slice):
        obj = arange(n)[obj] if is_dynamic(n) or _is_unknown(obj) else arange(*obj.indices(n))
    given = asarray(obj)
    if given.ndim > 1:
        raise ValueError(f"insert: obj must be a slice, an integer or a vector, got shape {given.shape}.")
    values, before = array(values, arr.dtype, None, ndmin=arr.ndim), _wrapped("insert", given, n).clip(0, n)
    if not given.ndim:
        values = moveaxis(values, 0, axis)
    if before.size == 1:
        before = broadcast_to(before, values.shape[axis])
    count = before.size
    _, order = lax.sort_key_val(before, arange(count))
    places = before.at[order].add(arange(count))
    old = ones(n + count, bool).at[places].set(False)
    spread = read(arr, _on(axis, old.cumsum() - 1), if_empty=0)
    return spread.at[_on(axis, places)].set(values, unique_indices=True)


def _without_ends(x: Array, used: Array, ends: str, axis: int) -> Array:
    """`trim_zeros` along one axis, in a size that is counted at run time."""
    n = x.shape[axis]
    positions = arange(n)
    first = positions.min(initial=n, where=used) if "f" in ends else 0
    last = positions.max(initial=-1, where=used) + 1 if "b" in ends else n
    return x[_on(axis, first + arange(size_from(as_array(last - first).clip(0), n)))] if n else x


def trim_zeros(filt: ArrayOrList, trim: str = "fb", axis: Axis = None) -> Array:
    """Removes the all-zero slices at the front ("f") and back ("b") of each axis.

    `trim` is "f", "b" or "fb", and `axis` limits it to some axes. Under `jit`, the result has a size that is
    counted at run time.
    """
    x, ends = asarray(filt), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', got {trim!r}.")
    nonzero, index = truth("trim_zeros", x), [slice(None)] * x.ndim
    for each in to_axes("trim_zeros", axis, x.ndim):
        used = nonzero.any([other for other in range(x.ndim) if other != each])
        if (flags := known(used)) is None:
            x = _without_ends(x, used, ends, each)
            continue
        found = np.flatnonzero(np.asarray(flags))
        first, last = (found[0], found[-1] + 1) if found.size else (x.shape[each], 0)
        index[each] = slice(first if "f" in ends else None, last if "b" in ends else None)
    return x[tuple(index)]
