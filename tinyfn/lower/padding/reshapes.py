"""RESHAPE on padded arrays. Merging a dynamic axis into the one before it would leave padding between the rows."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lower.padding.extents import Extents, fitted_along, taken


def _groups(old: Shape, new: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Cuts two shapes into as many runs of axes as possible, such that the runs hold the same elements."""
    old, new = (tuple([n for n in shape if n != 1]) for shape in (old, new))
    ends = {size: j for j, size in enumerate(itertools.accumulate(new[:-1], operator.mul), 1)}
    first = second = 0
    for i, size in enumerate(itertools.accumulate(old[:-1], operator.mul), 1):
        if size in ends:
            yield old[first:i], new[second : ends[size]]
            first, second = i, ends[size]
    yield old[first:] or (1,), new[second:] or (1,)


def _rows(run: Shape) -> tuple[Shape, int]:
    """The axes up to the last dynamic one, and the size of the dense row that the others make."""
    count = max([axis for axis, n in enumerate(run) if is_dynamic(n)], default=0) + 1
    return run[:count], math.prod(run[count:])


def _true_positions(sizes: Extents, shape: Shape, dtype: DType) -> UOp:
    """For each element of a padded array, its place in the row-major order of the true shape."""
    padded = sizes.shape(shape)
    position = build.iota(dtype, padded, 0)
    for axis in range(1, len(shape)):
        position = position * sizes.like(position, shape[axis]) + build.iota(dtype, padded, axis)
    return position


def _padded_positions(sizes: Extents, shape: Shape) -> UOp:
    """The inverse: for each element in the true order, its place in the padded array."""
    padded = sizes.shape(shape)
    rest = position = sizes.positions(math.prod(shape), math.prod(padded))
    for axis in reversed(range(1, len(shape))):  # Each finished run of this axis skips its padding.
        rest = rest / sizes.like(rest, shape[axis])
        if is_dynamic(shape[axis]):
            gap = (padded[axis] - shape[axis]) * math.prod(padded[axis + 1 :])
            position += rest * sizes.like(rest, gap)
    return position


def _regrouped(sizes: Extents, x: UOp, axis: int, old: Shape, new: Shape) -> UOp:
    """`axis` of `x` is the flattened padded run `old`. In the result it is the flattened padded run `new`."""

    def rows_at(x: UOp, row: int, positions: UOp) -> UOp:
        before, after, count = x.shape[:axis], x.shape[axis + 1 :], -(-x.shape[axis] // row)
        rows = build.reshape(fitted_along(x, axis, count * row), (*before, count, row, *after))
        picked = taken(rows, axis, build.reshape(positions, (positions.size,)))
        return build.reshape(picked, (*before, positions.size * row, *after))

    (merged, old_row), (split, new_row) = _rows(old), _rows(new)
    if len(merged) > 1:
        x = rows_at(x, old_row, _padded_positions(sizes, merged))
    if len(split) > 1:
        dtype = dtypes.counting(math.prod(sizes.shape(split)))
        x = rows_at(x, new_row, _true_positions(sizes, split, dtype))
    return fitted_along(x, axis, math.prod(sizes.shape(new)))


def reshaped(sizes: Extents, node: UOp, x: UOp) -> UOp:
    if node.src[0].op is Op.IOTA and node.ndim:  # As the counters of random numbers are.
        return _true_positions(sizes, node.shape, node.dtype)
    groups = list(_groups(node.src[0].shape, node.shape))
    x = build.reshape(x, tuple([math.prod(sizes.shape(old)) for old, _ in groups]))
    for axis, (old, new) in enumerate(groups):
        x = x if old == new else _regrouped(sizes, x, axis, old, new)
    return build.reshape(x, sizes.shape(node.shape))
