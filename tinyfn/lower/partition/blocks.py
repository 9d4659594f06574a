"""One device's block of a value, and the collectives that take it from one layout to another."""

from __future__ import annotations

import math
from typing import NamedTuple

from tinyfn.ir import build
from tinyfn.ir.args import Across, Layout, NamedAxis, Shape
from tinyfn.ir.collectives import across, index
from tinyfn.ir.layouts import MeshAxes, axes_in, joined, rows_of, ways, whole, without
from tinyfn.ir.uop import UOp


class Block(NamedTuple):
    local: UOp
    layout: Layout
    partial: MeshAxes = ()  # If any, `local` is a partial sum: the block is its sum over these mesh axes.


def _own_part(x: UOp, dimension: int, axis: NamedAxis) -> UOp:
    if axis.size == 1:
        return x
    sizes = tuple([n // axis.size if d == dimension else n for d, n in enumerate(x.shape)])
    return build.gather(x, [index(axis) * sizes[dimension]], (dimension,), sizes)


def relaid(block: Block, layout: Layout, partial: MeshAxes = ()) -> Block:
    """Reshards `block`. Partial sums not in `partial` are completed first, while the block is at its smallest."""
    x, current = block.local, list(block.layout)

    def next_for(axis: NamedAxis) -> int | None:
        """The dimension that `layout` has `axis` split next, if there is one."""
        fitting = (d for d, axes in enumerate(current) if layout[d][: len(axes) + 1] == (*axes, axis))
        return next(fitting, None)

    order = axes_in(layout)
    for axis in sorted(block.partial, key=(*order, *block.partial).index):
        if axis in partial:
            continue
        if (to := next_for(axis)) is None:
            x = across(x, Across.SUM, axis)
        else:
            x = across(rows_of(x, to, axis.size), Across.SCATTER, axis)
            current[to] += (axis,)
    for dimension, wanted in enumerate(layout):
        while current[dimension] != wanted[: len(current[dimension])]:
            axis = current[dimension][-1]
            to, current[dimension] = next_for(axis), current[dimension][:-1]
            if to is None:
                x = joined(across(x, Across.GATHER, axis), dimension)
            else:
                x = joined(across(rows_of(x, to, axis.size), Across.ALL_TO_ALL, axis), dimension)
                current[to] += (axis,)
    for dimension, wanted in enumerate(layout):
        for axis in wanted[len(current[dimension]) :]:
            x = _own_part(x, dimension, axis)
    for axis in partial:
        if axis not in block.partial and x is not build.zeros(x):
            x = build.where(index(axis).eq(0), x, 0)
    return Block(x, layout, partial)


def moved_elements(block: Block, layout: Layout) -> int:
    """Roughly how many elements a device receives in `relaid`."""
    wanted = axes_in(layout)
    pairs = zip(block.layout, layout)
    lost = [axis for axes, aim in pairs for k, axis in enumerate(axes) if axes[: k + 1] != aim[: k + 1]]
    # A reduce-scatter moves the block about once, and an all-reduce twice.
    sums = sum(1 if axis in wanted else 2 for axis in block.partial)
    return block.local.size * (sums + (ways(lost) if lost else 0))


def reshaped_layout(old: Shape, layout: Layout, new: Shape) -> tuple[Layout, Layout]:
    """The part of `layout` that a reshape can keep without moving data between devices, and the result's layout.

    Write an element's row-major position in mixed radix: a mesh axis then selects one digit of it. The mesh axis is
    kept if that digit is a leading one of some dimension of the new shape.
    """
    if not math.prod(old):
        return whole(len(old)), whole(len(new))
    while True:
        found: list[MeshAxes] = [()] * len(new)
        lost = []
        for dimension, axes in enumerate(layout):
            for k, axis in enumerate(axes):
                span = math.prod(old[dimension:]) // ways(axes[:k])
                fitting = [
                    d
                    for d, taken in enumerate(found)
                    if math.prod(new[d:]) == span * ways(taken) and not new[d] % ways((*taken, axis))
                ]
                if fitting:
                    found[fitting[-1]] += (axis,)
                else:
                    lost.append(axis)
        if not lost:
            return layout, tuple(found)
        layout = without(layout, lost)
