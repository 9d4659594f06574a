"""Works out which blocks of a SCATTER collide, at a cost that follows the updates and not the array.

A *cell* is the part of a block at one position along the indexed axes. Blocks may overlap in part, but two cells
either coincide or are apart. Cells are numbered in the order in which they are written.
"""

from __future__ import annotations

import functools
import math

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import bits_for, is_dynamic, minimum, typical
from tinyfn.ir.uop import UOp, const


def block_sizes(node: UOp) -> Shape:
    return node.src[1].shape[node.src[2].ndim :]


def last_start(start: UOp, room: int) -> int:
    """`room`, the last start at which a block fits, or the highest value of the dtype of `start` if that is less."""
    if is_dynamic(room) and start.dtype.bits >= 32:
        return room
    return minimum(room, int(start.dtype.highest.real))


def blocks_that_fit(node: UOp) -> UOp:
    """For each block, whether it is written and not dropped."""
    rooms = [node.shape[axis] - block_sizes(node)[axis] for axis in node.arg.axes]
    fits = [(start >= 0) & (start <= last_start(start, room)) for start, room in zip(node.src[2:], rooms)]
    return functools.reduce(UOp.__and__, fits)


def at_blocks(node: UOp, values: UOp) -> UOp:
    """The blocks of `values` that the scatter would write over. They are laid out as its updates are."""
    return build.gather(values, node.src[2:], node.arg.axes, block_sizes(node))


def _cell_axes(node: UOp) -> Axes:
    """The axes of the updates that run over cells."""
    rank = node.src[2].ndim
    return (*range(rank), *(rank + axis for axis in sorted(node.arg.axes)))


def _cell_shape(node: UOp) -> Shape:
    return tuple([node.src[1].shape[axis] for axis in _cell_axes(node)])


def _places(node: UOp) -> tuple[UOp, int]:
    """Where each cell lands, as one number, and how many places there are. A dropped cell is past them all."""
    shape, rank = _cell_shape(node), node.src[2].ndim
    count = math.prod(node.shape[axis] for axis in node.arg.axes)
    dtype, leading = dtypes.counting(count), tuple(range(rank))
    starts = dict(zip(node.arg.axes, node.src[2:]))
    place = const(0, dtype, shape)
    for k, axis in enumerate(sorted(starts)):
        start = build.expand(build.cast(starts[axis], dtype), shape, leading)
        place = place * node.shape[axis] + (start + build.iota(dtype, shape, rank + k))
    place = build.where(build.expand(blocks_that_fit(node), shape, leading), place, count)
    return build.reshape(place, (place.size,)), count


def _picked(values: UOp, positions: UOp) -> UOp:
    return build.reshape(build.gather(values, [positions], (0,), (1,)), positions.shape)


def _last_by_table(places: UOp, numbers: UOp, count: int) -> UOp:
    column = build.reshape(numbers, (numbers.size, 1))
    return _picked(build.scatter(const(-1, numbers.dtype, (count,)), column, [places], (0,), Op.MAX), places)


def _last_by_pairs(places: UOp, numbers: UOp, count: int) -> UOp:
    pairs = (places.size, places.size)
    collide = build.expand(places, pairs, (0,)).eq(build.expand(places, pairs, (1,)))
    return build.reduce(build.where(collide, build.expand(numbers, pairs, (1,)), -1), Op.MAX, [1])


def _last_by_sorting(places: UOp, numbers: UOp, count: int) -> UOp:
    bits = bits_for(numbers.size)
    keys = build.sort(build.cast(places, dtypes.int64) << bits | build.cast(numbers, dtypes.int64), 0)
    in_order, owners = keys >> bits, build.cast(keys & (1 << bits) - 1, numbers.dtype)
    ends_run = in_order.ne(build.pad_axis(in_order, -1, 0, -1, 1))
    run_end = build.cumulate(build.where(ends_run, numbers, numbers.size), Op.MIN, 0, reverse=True)
    last = build.reshape(_picked(owners, run_end), (numbers.size, 1))
    return build.scatter(build.zeros(numbers), last, [owners], (0,), None, unique=True)


def _last_writers(node: UOp) -> UOp:
    """For each cell, the number of the last one that lands in the same place. It is -1 for a dropped cell."""
    places, count = _places(node)
    cells = typical(places.size)
    costs = {  # Three ways to find them, each with the number of elements that it touches.
        _last_by_table: typical(count) + cells,
        _last_by_pairs: math.inf if is_dynamic(places.size) else cells * cells,
        _last_by_sorting: 4 * cells * cells.bit_length() ** 2,
    }
    numbers = build.iota(dtypes.counting(cells), places.shape, 0)
    return build.where(places < count, min(costs, key=costs.__getitem__)(places, numbers, count), -1)


def cells_that_remain(node: UOp) -> UOp:
    """For a scatter that replaces: whether each cell is written, and no later one is written over it."""
    last = _last_writers(node)
    return build.reshape(last.eq(build.iota(last.dtype, last.shape, 0)), _cell_shape(node))


def over_updates(node: UOp, flags: UOp) -> UOp:
    """Repeats `flags`, which has one element for each cell, to the shape of the scatter's updates."""
    return build.expand(flags, node.src[1].shape, _cell_axes(node))


def _combined_with_collisions(node: UOp, old: UOp) -> UOp:
    """The final value of each block, from a scatter into a small array in which cells that collide share a row."""
    updates, leading, last = node.src[1], _cell_axes(node), _last_writers(node)
    order = (*leading, *(axis for axis in range(updates.ndim) if axis not in leading))
    old, updates, width = build.permute(old, order), build.permute(updates, order), old.size // last.size
    rows, updates = build.reshape(old, (last.size, width)), build.reshape(updates, (last.size, 1, width))
    rows = build.scatter(rows, updates, [last], (0,), node.arg.combiner)
    new = build.reshape(build.gather(rows, [last], (0,), (1, width)), old.shape)
    return build.permute(new, tuple(map(order.index, range(new.ndim))))


def as_replacement(node: UOp) -> UOp:
    """A scatter that combines, as one that reads its blocks, combines those alone, and writes them back."""
    x, updates, *starts = node.src
    axes, combiner, unique = node.arg
    old = at_blocks(node, x)
    new = old.apply(combiner, updates) if unique else _combined_with_collisions(node, old)
    return build.scatter(x, new, starts, axes, None, unique)


def idle_updates(node: UOp, x: UOp) -> UOp:
    """Updates with which the scatter would leave `x` as it is."""
    combiner, updates = node.arg.combiner, node.src[1]
    if combiner is None:
        return at_blocks(node, x)
    if combiner is Op.ADD and node.dtype.is_inexact:
        return -updates.like(0)  # Adding 0.0 would turn -0.0 into 0.0.
    return updates.like(build.identity(combiner, node.dtype))


def separate_runs(node: UOp) -> int:
    """Into how many equal runs a SCATTER's blocks fall, such that no two runs write to one element.

    That is known if one index counts along the first axis of the blocks, as it does under `vmap`.
    """
    sizes = block_sizes(node)
    for axis, start in zip(node.arg.axes, node.src[2:]):
        is_counter = start.op is Op.EXPAND and start.arg.axes == (0,) and start.src[0].op is Op.IOTA
        if is_counter and sizes[axis] == 1:
            return start.shape[0]
    return 1
