"""Works out what a NumPy index means for an array of a given shape."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.convert import from_numpy
from tinyfn.core.counted_sizes import number_true
from tinyfn.core.errors import NonConcreteBooleanIndexError
from tinyfn.core.trace import known
from tinyfn.ir import build
from tinyfn.ir.args import Axes, Shape, Slice
from tinyfn.ir.askers import InconclusiveDimensionOperation
from tinyfn.ir.sizes import MOST_DYNAMIC, Dim, is_at_most, is_dynamic
from tinyfn.lax.positions import saturated
from tinyfn.lax.spans import span_of
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.masks import coordinates, flat_positions


class Plan(NamedTuple):
    """An index, apart from the values of its arrays.

    The selected elements are laid out as `batch`, then one axis per axis of the operand, of size 1 where
    an array indexes it. Moving `batch` behind `position` of those and reshaping gives NumPy's result.
    """

    slices: tuple[Slice, ...]  # One per axis, rising. An axis that an array indexes is whole.
    flipped: Axes  # The axes whose slice runs backward.
    axes: Axes  # The axes that arrays index.
    batch: Shape  # The shape that those arrays broadcast to.
    position: int
    shape: Shape  # Of the result.
    unique: bool  # No element can be selected twice.

    @property
    def sizes(self) -> Shape:
        return tuple([1 if axis in self.axes else part.size for axis, part in enumerate(self.slices)])


def _converted(item: Any) -> Any:
    """An entry that is not an Array as an int, a NumPy mask or an Array."""
    if isinstance(item, bool | np.generic | np.ndarray) and not isinstance(item, np.ma.MaskedArray):
        plain = np.asarray(item)
        if plain.dtype == bool:
            return plain
        if not plain.ndim and plain.dtype.kind in "iu":
            return int(plain)
    if isinstance(item, list | tuple | range | np.ndarray) or hasattr(item, "__jax_array__"):
        return index_array(item)
    if not hasattr(item, "__index__"):
        raise TypeError(f"an index must be made of integers, slices, None, ... and arrays, got {item!r}.")
    return operator.index(item)


def _item(item: Any) -> Any:
    """One entry of an index as None, Ellipsis, a slice, an int, an integer Array, or a mask: NumPy's if it is known."""
    if item is None or item is Ellipsis or type(item) is slice or type(item) is int:
        return item
    if not isinstance(item, Array):
        item = _converted(item)
    if not isinstance(item, Array) or item._aval.dtype.is_integer:
        return item
    if not item._aval.dtype.is_bool:
        raise TypeError(f"an index array must hold integers or booleans, got {item._aval}. Use astype(int).")
    mask = known(item)
    if mask is None and not item.ndim:
        raise NonConcreteBooleanIndexError(
            "a traced boolean scalar cannot be an index. Use where(flag, x, y), or x[None][flag[None]]."
        )
    return item if mask is None else np.asarray(mask)


def _is_mask(item: Any) -> bool:
    return type(item) is np.ndarray or (isinstance(item, Array) and item._aval.dtype.is_bool)


def index_array(indices: Any) -> Array:
    """Like `asarray`, but an index too large for 32 bits stays out of bounds when it is narrowed."""
    array = asarray(saturated(indices))
    is_empty_list = not array.size and isinstance(indices, list | tuple | range)
    return asarray(array, int) if is_empty_list and array._aval.dtype.is_float else array


def _span(item: slice, extent: int) -> tuple[Slice, bool]:
    try:
        return span_of(item, extent)
    except InconclusiveDimensionOperation:
        raise
    except TypeError as error:
        raise IndexError(
            f"the bounds of a slice must be integers known while tracing, got {item}. "
            "For a traced start and a fixed size, use lax.dynamic_slice or lax.dynamic_update_slice."
        ) from error


def _axes_used(item: Any) -> int:
    if type(item) in (int, slice):
        return 1
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def plan_index(shape: Shape, index: Any, wrap: bool = True) -> tuple[Plan, list[Array]]:
    """The plan, and an integer array for each of its `axes`. With `wrap`, -1 is the last element."""
    items = [_item(item) for item in index] if isinstance(index, tuple) else [_item(index)]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"too many indices: {len(shape) - spare} for an array of shape {shape}.")
    ellipses = sum([item is Ellipsis for item in items])
    if ellipses > 1:
        raise IndexError(f"an index may have one ellipsis (...), but this has {ellipses}.")
    if not ellipses:
        items.append(Ellipsis)

    slices: list[Slice] = []
    flipped: list[int] = []
    arrays: dict[int, Array] = {}
    batches: list[Shape] = []
    sizes: list[int] = []  # Of the result, without the batch.
    advanced: list[tuple[int, int, int]] = []  # For each integer or array: its place in items, slices, sizes.
    unique = True
    for place, item in enumerate(items):
        axis = len(slices)
        if item is None:
            sizes.append(1)
        elif item is Ellipsis:
            slices += [Slice(0, n) for n in shape[axis : axis + spare]]
            sizes += shape[axis : axis + spare]
        elif type(item) is slice:
            span, is_backward = _span(item, shape[axis])
            if is_backward:
                flipped.append(axis)
            slices.append(span)
            sizes.append(span.size)
        else:
            advanced.append((place, axis, len(sizes)))
            if type(item) is int and _is_inside(item, shape[axis], wrap):
                slices.append(Slice(item if item >= 0 else item + shape[axis], 1))
                continue
            if _is_mask(item):
                batch, found = _from_mask(item, shape, axis)
            else:
                reach = MOST_DYNAMIC if is_dynamic(shape[axis]) else shape[axis]
                item = asarray(max(-reach - 1, min(item, reach))) if type(item) is int else item
                batch, found = item.shape, [item]
                unique = unique and item.size in (0, 1)
            batches.append(batch)
            arrays.update(enumerate(found, axis))
            slices += [Slice(0, n) for n in shape[axis : axis + len(found)]]

    batch, position = (), 0
    if batches:
        batch = _broadcast(batches)
        # The batch takes the place of the arrays if they stand together, and otherwise comes first.
        together = advanced[-1][0] - advanced[0][0] < len(advanced)
        _, position, at = advanced[0] if together else (0, 0, 0)
        sizes[at:at] = batch
    plan = Plan(tuple(slices), tuple(flipped), tuple(arrays), batch, position, tuple(sizes), unique)
    return plan, [*arrays.values()]


def _is_inside(index: int, extent: int, wrap: bool) -> bool:
    """Of a dynamic axis this takes only the two ends. Any other element would add a guard, and so is looked up."""
    if isinstance(extent, Dim):
        return index in (0, -wrap) and bool(is_at_most(1, extent))
    return -extent * wrap <= index < extent


def _from_mask(mask: Any, shape: Shape, axis: int) -> tuple[Shape, list[Array]]:
    if any(size not in (0, extent) for size, extent in zip(mask.shape, shape[axis:])):
        raise IndexError(f"a mask of shape {mask.shape} does not match shape {shape} from axis {axis} on.")
    if isinstance(mask, Array):
        count = number_true(mask)
        return (count,), coordinates(flat_positions(mask, count), mask.shape)
    return (int(np.count_nonzero(mask)),), [from_numpy(x) for x in mask.nonzero()] if mask.ndim else []


def _broadcast(shapes: list[Shape]) -> Shape:
    try:
        return shapes[0] if len(shapes) == 1 else build.broadcast_shapes("indexing", *shapes)
    except TypeError as error:
        raise ValueError(*error.args) from None
