"""Slices of a fixed size whose start may be traced, as in `x[ds(i, 2)]`."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir.args import Shape
from tinyfn.ir.sizes import as_size, is_valid_shape, maximum
from tinyfn.numpy.operands import required


@dataclass(frozen=True, eq=False)
class Slice:
    """What `ds` returns."""

    start: Any
    size: int
    stride: int = 1


def ds(start: ArrayLike | None, size: int | None = None, stride: int | None = None) -> slice | Slice:
    """An index for `size` elements, `stride` apart, from a `start` that may be traced. `ds(n)` is the first n.

    If they would pass the end of the axis, a read moves them back inside it, and an update is dropped.
    """
    if start is None and size is None and stride is None:
        return slice(None)
    start, count = (0, start) if size is None else (start, size)
    size, stride = as_size(count), 1 if stride is None else operator.index(stride)
    if not is_valid_shape([size]) or stride < 1:
        raise ValueError(f"ds needs a size from 0 up and a stride from 1 up, but got {size} and {stride}.")
    return Slice(start, size, stride)


class Window(NamedTuple):
    """The part of an axis that a `Slice` spans."""

    axis: int
    start: Array  # Inside the axis.
    length: int
    fits: Array  # Whether the slice was inside the axis as it was given.
    inner: tuple[Any, ...]  # The index into the window that selects the same elements.

    def of(self, x: Array) -> Array:
        return lax.dynamic_slice_in_dim(x, self.start, self.length, self.axis)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    plain = np.asarray(item) if isinstance(item, bool | list) else item
    return plain.ndim if getattr(plain, "dtype", None) == np.bool_ else 1


def first_window(shape: Shape, index: Any, wrap: bool) -> Window | None:
    """The window of the first `Slice` in an index, if it has one."""
    items = index if isinstance(index, tuple) else (index,)
    if Slice not in (types := [*map(type, items)]):
        return None
    place = types.index(Slice)
    item, before, after = items[place], items[:place], items[place + 1 :]
    axis = sum(map(_axes_used, before))
    if type(Ellipsis) in types[:place]:
        axis = len(shape) - 1 - sum(map(_axes_used, after))
    length = maximum((item.size - 1) * item.stride + 1, 0)
    message = f"a ds that spans {length} elements does not fit axis {axis} of an array of shape {shape}."
    if not 0 <= axis < len(shape):
        raise IndexError(message)
    start = required(as_array(item.start, "ds"), length, shape[axis], IndexError, message)
    if start.ndim or not start._aval.dtype.is_integer:
        raise TypeError(f"ds needs one integer as its start, but got {start._aval}.")
    start = start.astype(int) if start.itemsize < 4 else start
    if wrap:
        start = lax.select(start < 0, start + shape[axis], start)
    inside = start.clip(0, shape[axis] - length)
    return Window(axis, inside, length, inside == start, (*before, slice(None, None, item.stride), *after))
