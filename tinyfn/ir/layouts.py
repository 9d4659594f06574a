"""Layouts of an array over the axes of a mesh, and the cutting of an array into blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tinyfn.ir import build
from tinyfn.ir.args import Layout, NamedAxis, Shape
from tinyfn.ir.uop import UOp

MeshAxes = tuple[NamedAxis, ...]


def whole(ndim: int) -> Layout:
    return ((),) * ndim


def ways(axes: Iterable[NamedAxis]) -> int:
    """The number of parts into which these mesh axes split a dimension."""
    return math.prod(axis.size for axis in axes)


def block_shape(shape: Shape, layout: Layout) -> Shape:
    return tuple([extent // ways(axes) for extent, axes in zip(shape, layout, strict=True)])


def axes_in(layout: Layout) -> MeshAxes:
    return tuple([axis for axes in layout for axis in axes])


def without(layout: Layout, dropped: Sequence[NamedAxis]) -> Layout:
    """`layout` without the `dropped` mesh axes, nor the later axes of a dimension, which subdivide their parts."""
    return tuple([axes[: next((k for k, a in enumerate(axes) if a in dropped), None)] for axes in layout])


def rows_of(x: UOp, dimension: int, count: int, outer: int = 1) -> UOp:
    """Splits a dimension into `count` parts and stacks them. With `outer`, each part takes from that many runs."""
    before, extent, after = x.shape[:dimension], x.shape[dimension], x.shape[dimension + 1 :]
    cut = build.reshape(x, (*before, outer, count, extent // count // outer, *after))
    return build.reshape(build.moveaxis(cut, dimension + 1, 0), (count, *before, extent // count, *after))


def joined(rows: UOp, dimension: int, outer: int = 1) -> UOp:
    """The inverse of `rows_of`."""
    count, *shape = rows.shape
    before, extent, after = shape[:dimension], shape[dimension], shape[dimension + 1 :]
    cut = build.reshape(rows, (count, *before, outer, extent // outer, *after))
    return build.reshape(build.moveaxis(cut, 0, dimension + 1), (*before, extent * count, *after))
