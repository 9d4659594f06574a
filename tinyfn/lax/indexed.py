"""Gather and scatter: many blocks of an array at once, described by JAX's dimension numbers."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, scalar
from tinyfn.core.promotion import default_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.ops import Op
from tinyfn.ir.requirements import requiring
from tinyfn.ir.sizes import is_at_most, is_dynamic, minimum
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.conversion import convert_element_type
from tinyfn.lax.elementwise import neg, rem
from tinyfn.lax.movement import stack
from tinyfn.lax.operands import (
    ANY,
    INTEGER,
    NUMBER,
    NUMBER_OR_BOOL,
    ORDERED,
    Kinds,
    as_sizes,
    checked,
    distinct_axes,
    integers,
    matched,
    provided,
)
from tinyfn.lax.positions import as_positions, at_least_32_bits


class GatherDimensionNumbers(NamedTuple):
    """How `gather` reads its indices, whose last axis holds one block's start, and lays out its result.

    Attributes:
        offset_dims: The axes of the result that run inside a block.
        collapsed_slice_dims: Axes of the operand along which a block has size 1, and which the result leaves out.
        start_index_map: The operand's axis for each component of a start.
        operand_batching_dims: Axes of the operand along which each position has starts of its own.
        start_indices_batching_dims: The axes of the indices that run in step with those.
    """

    offset_dims: tuple[int, ...]
    collapsed_slice_dims: tuple[int, ...]
    start_index_map: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()


class ScatterDimensionNumbers(NamedTuple):
    """The fields of `GatherDimensionNumbers` in the same order, with the updates in the result's place."""

    update_window_dims: tuple[int, ...]
    inserted_window_dims: tuple[int, ...]
    scatter_dims_to_operand_dims: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()


class GatherScatterMode(enum.Enum):
    """What becomes of a block that does not fit inside the operand.

    Attributes:
        CLIP: It is moved until it fits.
        FILL_OR_DROP: A gather returns a fill value, and a scatter skips it.
        PROMISE_IN_BOUNDS: The caller says there is none. A gather clips, and a scatter skips.
    """

    CLIP = 1
    FILL_OR_DROP = 2
    PROMISE_IN_BOUNDS = 3

    @staticmethod
    def from_any(s: str | GatherScatterMode | None) -> GatherScatterMode:
        """The mode that a name stands for. None means FILL_OR_DROP."""
        if isinstance(s, GatherScatterMode):
            return s
        values = {"clip": 1, "fill": 2, "drop": 2, None: 2, "promise_in_bounds": 3}
        if s not in values:
            raise ValueError(f"unknown mode {s!r}. Use 'clip', 'fill', 'drop' or 'promise_in_bounds'.")
        return GatherScatterMode(values[s])


Mode = str | GatherScatterMode | None
_Layout = GatherDimensionNumbers


def _layout(name: str, numbers: Sequence[Sequence[int]], x: Array, indices: Array) -> _Layout:
    """Either kind of dimension numbers, checked against the operand and the indices."""
    layout = _Layout(*map(integers, numbers))
    inner, collapsed, started, batch, index_batch = layout
    if indices.shape[-1:] != (len(started),):
        raise TypeError(f"{name}: indices of shape {indices.shape} need a last axis of size {len(started)}.")
    distinct_axes(name, collapsed + batch, x.ndim, TypeError)
    distinct_axes(name, started + batch, x.ndim, TypeError)
    distinct_axes(name, index_batch, indices.ndim - 1, TypeError)
    distinct_axes(name, inner, indices.ndim - 1 + len(inner), TypeError)
    if len(inner + collapsed + batch) != x.ndim or inner != tuple(sorted(inner)):
        raise TypeError(
            f"{name}: {numbers} must account for each axis of shape {x.shape} once, in rising order."
        )
    if [x.shape[axis] for axis in batch] != [indices.shape[axis] for axis in index_batch]:
        raise TypeError(
            f"{name}: the batching axes in {numbers} differ between {x.shape} and {indices.shape}."
        )
    return layout


def _kept_axes(layout: _Layout, ndim: int) -> Axes:
    squeezed = layout.collapsed_slice_dims + layout.operand_batching_dims
    return tuple([axis for axis in range(ndim) if axis not in squeezed])


def _blocks_last(layout: _Layout, ndim: int) -> Axes:
    """The permutation of the result or the updates that moves the axes inside a block to the end."""
    return tuple([axis for axis in range(ndim) if axis not in layout.offset_dims]) + layout.offset_dims


def _starts(shape: Shape, indices: UOp, layout: _Layout, sizes: Shape) -> dict[int, UOp]:
    """The starts of the blocks by axis, in rising order. There is at least one."""
    grid = indices.shape[:-1]
    indices = build.cast(indices, dtypes.int32) if indices.dtype.bits < 32 else indices
    starts = {axis: const(0, dtypes.int32, grid) for axis in range(len(shape)) if sizes[axis] != shape[axis]}
    for component, axis in enumerate(layout.start_index_map):
        starts[axis] = build.reshape(build.shrink_axis(indices, len(grid), component, 1), grid)
    for axis, index_axis in zip(layout.operand_batching_dims, layout.start_indices_batching_dims):
        starts[axis] = build.iota(dtypes.int32, grid, index_axis)
    return dict(sorted(starts.items())) or {0: const(0, dtypes.int32, grid)}


def _gather(x: UOp, indices: UOp, fill: UOp, layout: _Layout, sizes: Shape, fills: bool) -> UOp:
    grid = indices.shape[:-1]
    shape = grid + tuple([sizes[axis] for axis in _kept_axes(layout, x.ndim)])
    if not x.ndim or not x.size:
        blocks = build.broadcast(x if x.size else fill, shape)
    else:
        starts = _starts(x.shape, indices, layout, sizes)
        blocks = build.reshape(build.gather(x, list(starts.values()), tuple(starts), sizes), shape)
        for axis in layout.start_index_map if fills else ():
            fits = (starts[axis] >= 0) & (starts[axis] <= x.shape[axis] - sizes[axis])
            blocks = build.where(build.expand(fits, shape, tuple(range(len(grid)))), blocks, fill)
    order = _blocks_last(layout, len(shape))
    return build.permute(blocks, tuple([order.index(axis) for axis in range(len(shape))]))


def default_fill(dtype: DType) -> Scalar:
    """What a read out of bounds gives: as unlike real data as the dtype allows."""
    if dtype.is_inexact:
        return math.nan
    return dtype.lowest if dtype.is_signed else dtype.highest


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Mode = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """Reads one block of `slice_sizes` from `operand` for each start in `start_indices`.

    This is the general operation behind indexing, and `x[indices]` or `tinyfn.numpy.take` is usually clearer.

    Args:
        start_indices: Integers. The last axis holds one block's start, and the others arrange the blocks.
        dimension_numbers: Which axes of `operand` a start refers to, and where a block's axes go in the result.
        slice_sizes: A block's size along every axis of `operand`.
        unique_indices: A hint that changes nothing.
        indices_are_sorted: A hint that changes nothing.
        mode: What becomes of a block that does not fit. By default it is moved until it does, and with `"fill"` it
            is replaced by `fill_value`.
        fill_value: By default NaN for floats, the lowest value for signed integers, and the highest for other
            dtypes.

    Examples:
        >>> numbers = lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
        >>> lax.gather(fnp.arange(10, 16), fnp.array([[3], [0]]), numbers, (2,))
        Array([[13, 14],
               [10, 11]], dtype=int32)
    """
    x, indices = as_array(operand, "gather"), as_positions("gather", start_indices)
    layout, sizes = _layout("gather", dimension_numbers, x, indices), as_sizes(slice_sizes)
    kept, dtype = _kept_axes(layout, x.ndim), x._aval.dtype

    def problem() -> str:
        return f"gather: slice_sizes {sizes} must fit in shape {x.shape}, and be 1 on collapsed and batching axes."

    if len(sizes) != x.ndim or not all(
        axis in kept or size == 1 or size == extent == 0
        for axis, (size, extent) in enumerate(zip(sizes, x.shape))
    ):
        raise TypeError(problem())
    x = provided(x, zip((0,) * x.ndim + sizes, sizes + x.shape), TypeError, problem)
    fills = mode is not None and GatherScatterMode.from_any(mode) is GatherScatterMode.FILL_OR_DROP
    fill = (
        scalar(default_fill(dtype), dtype) if fill_value is None else convert_element_type(fill_value, dtype)
    )
    return apply(_gather, x, indices, fill, layout, sizes, fills, weak=x._aval.weak)


def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """For vectors `idxs` of one length, the slices of `src` at `idxs[k][i]` along each `axes[k]`, stacked."""
    x = as_array(src, "index_take")
    axes = distinct_axes("index_take", axes, x.ndim)
    wrapped = []
    for index, axis in zip(idxs, axes, strict=True):
        remainder = rem(at_least_32_bits(checked("index_take", INTEGER, index)), x.shape[axis])
        wrapped.append(convert(rem(remainder + x.shape[axis], x.shape[axis]), default_dtype(int)))
    numbers = GatherDimensionNumbers(tuple(range(1, x.ndim - len(axes) + 1)), axes, axes)
    return gather(x, stack(wrapped, 1), numbers, [1 if axis in axes else n for axis, n in enumerate(x.shape)])


def _scatter(
    x: UOp, indices: UOp, updates: UOp, layout: _Layout, combiner: Op | None, clips: bool, unique: bool
) -> UOp:
    if not x.size or not updates.size:
        return x
    grid, updates = indices.shape[:-1], build.permute(updates, _blocks_last(layout, updates.ndim))
    inner = dict(zip(_kept_axes(layout, x.ndim), updates.shape[len(grid) :]))
    shape = x.shape or (1,)
    sizes = tuple([inner.get(axis, 1) for axis in range(len(shape))])
    for size, extent in zip(sizes, shape):
        if is_dynamic(size, extent) and size not in (1, extent):
            # An empty operand takes blocks of any size, and so does a scatter of nothing.
            if is_at_most(x.size * updates.size, 0):
                return x
            needed = size * minimum(1, x.size * updates.size)
            x = requiring(
                x, needed, extent, TypeError, f"scatter: blocks of shape {sizes} do not fit shape {shape}."
            )
    starts = _starts(shape, indices, layout, sizes)
    for axis in layout.start_index_map if clips else ():
        starts[axis] = build.clamp(starts[axis], 0, shape[axis] - sizes[axis])
    if combiner is Op.MUL and is_dynamic(x.size):
        # A factor's derivative reads the element nearest to its index, and an empty operand has none.
        updates = build.where(const(x.size, dtypes.int32) > 0, updates, 1)
    blocks, places = build.reshape(updates, grid + sizes), list(starts.values())
    written = build.scatter(
        build.reshape(x, shape), blocks, places, tuple(starts), combiner, unique and not clips
    )
    return build.reshape(written, x.shape)


ON_BOOLEANS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND}
_KINDS: dict[Op | None, Kinds] = {None: ANY, Op.MAX: ORDERED, Op.MIN: ORDERED}


def _combine(
    name: str,
    combiner: Op | None,
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    numbers: ScatterDimensionNumbers,
    unique: bool,
    mode: Mode,
) -> Array:
    x, blocks = matched(name, _KINDS.get(combiner, NUMBER_OR_BOOL), operand, updates)
    indices = as_positions(name, scatter_indices)
    layout = _layout(name, numbers, x, indices)
    grid = tuple([size for axis, size in enumerate(blocks.shape) if axis not in layout.offset_dims])
    if grid != indices.shape[:-1] or blocks.ndim != len(grid + layout.offset_dims):
        raise TypeError(
            f"{name}: apart from axes {layout.offset_dims}, updates of shape {blocks.shape} must have one "
            f"element for each start, which is the shape {indices.shape[:-1]}."
        )
    if x._aval.dtype.is_bool and combiner is not None:
        combiner = ON_BOOLEANS[combiner]
    clips = GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP
    return apply(_scatter, x, indices, blocks, layout, combiner, clips, bool(unique), weak=x._aval.weak)


def scatter(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """A copy of `operand`, with one block of `updates` written at each start in `scatter_indices`.

    This is the general operation behind `x.at[indices].set(values)`, which is usually clearer. Where blocks
    overlap, do not rely on which one is kept.

    Args:
        scatter_indices: Integers. The last axis holds one block's start, and the others arrange the blocks.
        updates: The blocks, in the dtype of `operand`.
        dimension_numbers: Which axes of `operand` a start refers to, and which axes of `updates` run inside a
            block.
        indices_are_sorted: A hint that changes nothing.
        unique_indices: A promise that no two blocks overlap.
        mode: What becomes of a block that does not fit. By default it is dropped, and with `"clip"` it is moved
            until it fits.

    Examples:
        >>> numbers = lax.ScatterDimensionNumbers((), inserted_window_dims=(0,), scatter_dims_to_operand_dims=(0,))
        >>> lax.scatter(fnp.zeros(4, int), fnp.array([[2], [0], [9]]), fnp.array([5, 6, 7]), numbers)
        Array([6, 0, 5, 0], dtype=int32)
    """
    return _combine(
        "scatter", None, operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )


def scatter_add(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """`scatter` that adds each block to what is there. Blocks that overlap all count."""
    return _combine(
        "scatter_add", Op.ADD, operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )


def scatter_sub(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """`scatter` that subtracts each block from what is there."""
    updates = neg(checked("scatter_sub", NUMBER, updates))
    return _combine(
        "scatter_sub", Op.ADD, operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )


def scatter_mul(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """`scatter` that multiplies what is there by each block."""
    return _combine(
        "scatter_mul", Op.MUL, operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )


def scatter_min(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """`scatter` that keeps the smaller of each update and what is there."""
    return _combine(
        "scatter_min", Op.MIN, operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )


def scatter_max(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """`scatter` that keeps the larger of each update and what is there."""
    return _combine(
        "scatter_max", Op.MAX, operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )
