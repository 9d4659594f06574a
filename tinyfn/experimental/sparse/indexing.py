"""Selects parts of a sparse array, with NumPy's rules for indices."""

from __future__ import annotations

from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.experimental.sparse import movement
from tinyfn.experimental.sparse.entries import Entries, counter, holding, listed, positions, unravel
from tinyfn.experimental.sparse.products import contract


def window(e: Entries, axis: int, start: int | Array, size: int, step: int = 1) -> Entries:
    """`size` elements along `axis`, all within range. On a sparse axis, the other entries become padding."""
    shape = (*e.shape[:axis], size, *e.shape[axis + 1 :])
    if e.n_batch <= axis < e.first_dense:
        coords = list(e.coords)
        number, rest = divmod(coords[axis - e.n_batch] - start, step)
        coords[axis - e.n_batch] = number
        return e.moved(e.values, coords, e.stored & (rest == 0) & (number >= 0) & (number < size), shape)
    return _take(e, axis, start + step * fnp.arange(size))


def _take(e: Entries, axis: int, index: Array) -> Entries:
    """The elements at `index` along a batch axis or a dense axis."""
    shape = (*e.shape[:axis], *index.shape, *e.shape[axis + 1 :])
    if axis >= e.n_batch:
        return e.moved(
            e.values[(slice(None),) * movement.value_axis(e, axis) + (index,)], e.coords, e.stored, shape
        )
    values, stored, *coords = [x[(slice(None),) * axis + (index,)] for x in (e.values, e.stored, *e.coords)]
    return e.moved(values, coords, stored, shape)


def _look_up(e: Entries, indices: dict[int, Array], place: int) -> Entries:
    """Indexes several axes by arrays, whose own axes go to `place` among the remaining ones.

    It is a product with a sparse array of ones, which has an entry for each element of the indices.
    """
    arrays = fnp.broadcast_arrays(*indices.values())
    batch, rows = arrays[0].shape, (arrays[0].size,)
    coords = [*unravel(positions(rows), batch), *[x.ravel() for x in arrays]]
    shape = batch + tuple([e.shape[axis] for axis in indices])
    ones = listed(fnp.ones(rows, e.dtype), coords, fnp.ones(rows, bool), shape, e.index_dtype, is_unique=True)
    new, rest = list(range(-len(batch), 0)), [axis for axis in range(e.ndim) if axis not in indices]
    found = contract(e, range(e.ndim), ones, [*new, *indices], rest[:place] + new + rest[place:])
    assert isinstance(found, Entries)
    return found


def _in_range(index: Any, extent: int) -> Array:
    """As for dense arrays, an array of indices is clipped."""
    if (isinstance(index, int) and not -extent <= index < extent) or (not extent and fnp.size(index)):
        raise IndexError(f"the index {index} is out of range for a sparse array's axis of size {extent}.")
    return clipped(index, extent, extent - 1)


def clipped(index: Any, extent: int, highest: int) -> Array:
    """An index that may count from the end, as one from 0 to `highest`."""
    index = fnp.asarray(index)
    if not fnp.issubdtype(index.dtype, fnp.integer):
        raise TypeError(f"an index into a sparse array must be an integer, but is {index.dtype}.")
    if fnp.issubdtype(index.dtype, fnp.signedinteger):
        index = index.astype(holding(index.dtype, extent))
        index = fnp.where(index < 0, index + extent, index)
    return index.astype(holding(index.dtype, extent)).clip(0, max(highest, 0)).astype(counter(extent))


def _as_part(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, list | tuple | range | np.ndarray | Array):
        x = fnp.asarray(part) if np.shape(part) != (0,) else fnp.zeros(0, int)
        if fnp.issubdtype(x.dtype, fnp.integer) or (x.dtype == bool and x.ndim):
            return x
    raise IndexError(f"a sparse array's index holds integers, slices, masks, None and ..., but got {part!r}.")


def _is_mask(part: Any) -> bool:
    return isinstance(part, Array) and part.dtype == bool


def _expanded(parts: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """None, or else a slice or integers for each axis in turn."""
    used = sum(x.ndim if _is_mask(x) else x is not None and x is not Ellipsis for x in parts)
    ellipses = sum(x is Ellipsis for x in parts)
    if used > len(shape) or ellipses > 1:
        raise IndexError(f"too many indices for a sparse array of shape {shape}.")
    result: list[Any] = []
    if not ellipses:
        parts = [*parts, Ellipsis]
    for part in parts:
        if _is_mask(part):
            axis = sum(x is not None for x in result)
            if part.shape != shape[axis : axis + part.ndim]:
                raise IndexError(
                    f"a mask of shape {part.shape} does not fit the shape {shape} at axis {axis}."
                )
            result += fnp.nonzero(part)
        else:
            result += [slice(None)] * (len(shape) - used) if part is Ellipsis else [part]
    return result


def read(e: Entries, index: Any) -> Entries:
    """`e[index]`."""
    parts = [_as_part(part) for part in (index if isinstance(index, tuple) else (index,))]
    advanced = [k for k, part in enumerate(parts) if isinstance(part, int | Array)]
    are_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    indices: dict[int, Array] = {}
    for axis, part in enumerate(_expanded(parts, e.shape)):
        if part is None:
            e = movement.expand_dims(e, axis)
        elif not isinstance(part, slice):
            indices[axis] = _in_range(part, e.shape[axis])
        elif (chosen := range(e.shape[axis])[part]) != range(e.shape[axis]):
            e = window(e, axis, chosen.start, len(chosen), chosen.step)
    place = min(indices, default=0) if are_adjacent else 0

    scalars = [axis for axis, x in indices.items() if not x.ndim]
    for axis in scalars:
        e = window(e, axis, indices.pop(axis), 1)
    e = movement.squeeze(e, scalars)
    indices = {axis - sum(k < axis for k in scalars): x for axis, x in indices.items()}
    if list(indices) == [place] and not e.n_batch <= place < e.first_dense:
        return _take(e, place, indices[place])
    return _look_up(e, indices, place) if indices else e
