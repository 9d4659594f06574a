"""One device's block of a value, and the collectives that take it from one layout to another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tinyfn.ir import build
from tinyfn.ir.args import Across, Layout, NamedAxis, Shape
from tinyfn.ir.collectives import across, index
from tinyfn.ir.uop import UOp

MeshAxes = tuple[NamedAxis, ...]


class Block(NamedTuple):
    local: UOp
    layout: Layout
    partial: MeshAxes = ()  # The true block is the sum of `local` over these.


def whole(ndim: int) -> Layout:
    return ((),) * ndim


def ways(axes: Iterable[NamedAxis]) -> int:
    return math.prod(axis.size for axis in axes)


def block_shape(shape: Shape, layout: Layout) -> Shape:
    return tuple([extent // ways(axes) for extent, axes in zip(shape, layout, strict=True)])


def axes_in(layout: Layout) -> MeshAxes:
    return tuple([axis for axes in layout for axis in axes])


def without(layout: Layout, dropped: Sequence[NamedAxis]) -> Layout:
    """Also without the axes that split a dropped one's parts further."""
    return tuple([axes[: next((k for k, a in enumerate(axes) if a in dropped), None)] for axes in layout])


def rows_of(x: UOp, dimension: int, count: int, outer: int = 1) -> UOp:
    """`x` cut along a dimension into `count` parts, which are stacked. Each of `outer` runs is cut alike."""
    before, extent, after = x.shape[:dimension], x.shape[dimension], x.shape[dimension + 1 :]
    cut = build.reshape(x, (*before, outer, count, extent // count // outer, *after))
    return build.reshape(build.moveaxis(cut, dimension + 1, 0), (count, *before, extent // count, *after))


def joined(rows: UOp, dimension: int, outer: int = 1) -> UOp:
    """The inverse of `rows_of`."""
    count, *shape = rows.shape
    before, extent, after = shape[:dimension], shape[dimension], shape[dimension + 1 :]
    cut = build.reshape(rows, (count, *before, outer, extent // outer, *after))
    return build.reshape(build.moveaxis(cut, 0, dimension + 1), (*before, extent * count, *after))


def _own_part(x: UOp, dimension: int, axis: NamedAxis) -> UOp:
    if axis.size == 1:
        return x
    sizes = tuple([n // axis.size if d == dimension else n for d, n in enumerate(x.shape)])
    return build.gather(x, [index(axis) * sizes[dimension]], (dimension,), sizes)


def relaid(block: Block, layout: Layout, partial: MeshAxes = ()) -> Block:
    """The same value with another layout. Sums are finished first, while the block is at its smallest."""
    x, current = block.local, list(block.layout)

    def next_for(axis: NamedAxis) -> int | None:
        """The dimension that `axis` can now split on its way to the layout."""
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
    lost = [
        axis
        for axes, aim in zip(block.layout, layout)
        for k, axis in enumerate(axes)
        if axes[: k + 1] != aim[: k + 1]
    ]
    sums = sum(1 if axis in wanted else 2 for axis in block.partial)
    return block.local.size * (sums + ways(lost) * bool(lost))


def reshaped_layout(old: Shape, layout: Layout, new: Shape) -> tuple[Layout, Layout]:
    """The most of `layout` under which a reshape moves nothing between devices, and the result's layout.

    A mesh axis picks one digit of an element's row-major position. It is kept if that digit leads a new axis.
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
