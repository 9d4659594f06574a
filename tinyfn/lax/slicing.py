"""Reads and writes one rectangular block of an array, at a position that is fixed or computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyfn.core import call_sites
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape, Slice
from tinyfn.ir.sizes import as_size, has_negative, is_dynamic
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.movement import expand_dims, squeeze, unstack
from tinyfn.lax.operands import ANY, as_sizes, integers, matched, provided
from tinyfn.lax.positions import as_positions, saturated

Starts = Sequence[ArrayLike] | Array | np.ndarray
_Negative = bool | Sequence[bool]


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """`operand[start:limit:stride]` along every axis, given one start, limit and stride for each.

    The bounds cannot be traced or negative, and must lie inside the array. For a traced start, use `dynamic_slice`.

    Examples:
        >>> lax.slice(fnp.arange(12).reshape(3, 4), (1, 0), (3, 4), (1, 3))
        Array([[ 4,  7],
               [ 8, 11]], dtype=int32)
    """
    x, starts, limits = as_array(operand, "slice"), as_sizes(start_indices), as_sizes(limit_indices)
    steps = (1,) * x.ndim if strides is None else integers(strides)
    bounds = list(zip(starts, limits, steps))

    def problem() -> str:
        return (
            f"slice needs 0 <= start <= limit <= size and stride > 0 for each axis of shape {x.shape}, "
            f"got starts {starts}, limits {limits} and strides {steps}."
        )

    if not len(starts) == len(limits) == len(steps) == x.ndim or min(steps, default=1) < 1:
        raise TypeError(problem())
    x = provided(x, zip((0,) * x.ndim + starts + limits, starts + limits + x.shape), TypeError, problem)
    slices = tuple([Slice(start, (limit - start + step - 1) // step, step) for start, limit, step in bounds])
    return apply(build.shrink, x, slices, weak=x._aval.weak)


def _replaced(values: Sequence[Any], axis: int, value: Any) -> list[Any]:
    return [*values[:axis], value, *values[axis + 1 :]]


def slice_in_dim(
    operand: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """`slice` along one axis. A bound may be None, or negative to count from the end.

    Examples:
        >>> lax.slice_in_dim(fnp.arange(6).reshape(2, 3), -2, None, axis=1)
        Array([[1, 2],
               [4, 5]], dtype=int32)
    """
    x = as_array(operand, "slice_in_dim")
    axis = normalize_axis(axis, x.ndim, "slice_in_dim")
    extent = x.shape[axis]
    bounds = as_sizes(
        [start_index if start_index is not None else 0, extent if limit_index is None else limit_index]
    )
    start, limit = (bound + extent if has_negative([bound]) else bound for bound in bounds)
    starts, strides = _replaced([0] * x.ndim, axis, start), _replaced([1] * x.ndim, axis, stride)
    return slice(x, starts, _replaced(x.shape, axis, limit), strides)


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at `index` along `axis`, which stays with size 1 if `keepdims`. The index cannot be traced."""
    x, index = as_array(operand, "index_in_dim"), as_size(index)
    extent = x.shape[normalize_axis(axis, x.ndim, "index_in_dim")]
    at = index + extent if has_negative([index]) else index
    inside = (0, at), (at + 1, extent)
    x = provided(
        x,
        inside,
        IndexError,
        lambda: f"index_in_dim: index {index} is outside axis {axis} of shape {x.shape}.",
    )
    piece = apply(build.shrink_axis, x, axis % x.ndim, at, 1, weak=x._aval.weak)
    return piece if keepdims else squeeze(piece, (axis,))


def _holding(name: str, x: Array, sizes: Shape) -> Array:
    """`x`, provided that a block of `sizes` fits in it."""

    def problem() -> str:
        return f"{name}: a block of shape {sizes} does not fit in shape {x.shape}."

    if len(sizes) != x.ndim:
        raise TypeError(problem())
    return provided(x, zip((0,) * x.ndim + sizes, sizes + x.shape), TypeError, problem)


def _locate(
    name: str, shape: Shape, sizes: Shape, start_indices: Starts, allow_negative: _Negative
) -> tuple[list[Array], tuple[int | None, ...], tuple[bool, ...]]:
    """The computed starts; each axis's fixed start, or None; and which computed starts count from the end."""
    given = start_indices if isinstance(start_indices, Sequence) else unstack(saturated(start_indices))
    wraps = [allow_negative] * len(shape) if isinstance(allow_negative, bool) else allow_negative
    if not len(given) == len(wraps) == len(shape):
        raise ValueError(f"{name} needs one start for each axis of shape {shape}, got {len(given)}.")
    computed: list[tuple[Array, bool]] = []
    fixed: list[int | None] = []
    for index, wrap, size, extent in zip(given, wraps, sizes, shape):
        start = as_positions(name, index)
        if start.shape:
            raise TypeError(f"{name}: each start must be a scalar, but one has shape {start.shape}.")
        if size == extent or not size:
            fixed.append(0)
        elif type(start) is Literal and not call_sites.needs_lines() and not is_dynamic(size, extent):
            # Checks must see a start as it was written.
            value = int(start)
            fixed.append(min(max(value + extent if wrap and value < 0 else value, 0), extent - size))
        else:
            fixed.append(None)
            computed.append((start, bool(wrap)))
    return [start for start, _ in computed], tuple(fixed), tuple([wrap for _, wrap in computed])


def _from_front(start: UOp, extent: int, wrap: bool) -> UOp:
    start = build.cast(start, dtypes.int32) if start.dtype.bits < 32 else start
    return build.where(start < 0, start + extent, start) if wrap and start.dtype.is_signed else start


def _read(
    x: UOp, sizes: Shape, computed: list[UOp], fixed: tuple[int | None, ...], wraps: tuple[bool, ...]
) -> UOp:
    x = build.shrink(
        x, [Slice(0, n) if at is None else Slice(at, size) for at, size, n in zip(fixed, sizes, x.shape)]
    )
    axes = tuple([axis for axis, at in enumerate(fixed) if at is None])
    starts = [_from_front(start, x.shape[axis], wrap) for start, axis, wrap in zip(computed, axes, wraps)]
    return build.gather(x, starts, axes, sizes) if axes else x


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Starts,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: _Negative = True,
) -> Array:
    """The block of shape `slice_sizes` whose first corner is at `start_indices`, one scalar for each axis.

    The starts may be traced, and the sizes may not. A negative start counts from the end, unless
    `allow_negative_indices` is false, for all axes or for its own. A block that would stick out is then moved until
    it fits.

    Examples:
        >>> lax.dynamic_slice(fnp.arange(6), (fnp.array(1),), (3,))
        Array([1, 2, 3], dtype=int32)
        >>> lax.dynamic_slice(fnp.arange(6), (5,), (3,))
        Array([3, 4, 5], dtype=int32)
    """
    x, sizes = as_array(operand, "dynamic_slice"), as_sizes(slice_sizes)
    x = _holding("dynamic_slice", x, sizes)
    place = _locate("dynamic_slice", x.shape, sizes, start_indices, allow_negative_indices)
    return apply(_read, x, sizes, *place, weak=x._aval.weak)


def _write(
    x: UOp, block: UOp, computed: list[UOp], fixed: tuple[int | None, ...], wraps: tuple[bool, ...]
) -> UOp:
    if not block.size or block.shape == x.shape:
        return block if block.size else x
    axes = tuple([axis for axis in range(x.ndim) if block.shape[axis] != x.shape[axis]])
    remaining, starts = zip(computed, wraps), []
    for axis in axes:
        if (at := fixed[axis]) is None:
            start, wrap = next(remaining)
            starts.append(
                build.clamp(_from_front(start, x.shape[axis], wrap), 0, x.shape[axis] - block.shape[axis])
            )
        else:
            starts.append(const(at, dtypes.int32))
    return build.scatter(x, block, starts, axes, None)


def dynamic_update_slice(
    operand: ArrayLike, update: ArrayLike, start_indices: Starts, *, allow_negative_indices: _Negative = True
) -> Array:
    """A copy of `operand`, with the block `update` written at `start_indices`, one scalar for each axis.

    The starts may be traced, and are treated as in `dynamic_slice`, so a block that would stick out is moved until
    it fits. `update` has the dtype and the number of axes of `operand`.

    Examples:
        >>> lax.dynamic_update_slice(fnp.zeros(5, int), fnp.array([7, 8]), (2,))
        Array([0, 0, 7, 8, 0], dtype=int32)
    """
    x, block = matched("dynamic_update_slice", ANY, operand, update)
    x = _holding("dynamic_update_slice", x, block.shape)
    place = _locate("dynamic_update_slice", x.shape, block.shape, start_indices, allow_negative_indices)
    return apply(_write, x, block, *place, weak=x._aval.weak)


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis: `slice_size` entries from `start_index` on, which may be traced.

    Examples:
        >>> lax.dynamic_slice_in_dim(fnp.arange(8).reshape(2, 4), fnp.array(1), 2, axis=1)
        Array([[1, 2],
               [5, 6]], dtype=int32)
    """
    x = as_array(operand, "dynamic_slice_in_dim")
    axis = normalize_axis(axis, x.ndim, "dynamic_slice_in_dim")
    starts, sizes = _replaced([0] * x.ndim, axis, start_index), _replaced(x.shape, axis, slice_size)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The slice at `index` along `axis`, which stays with size 1 if `keepdims`.

    The index may be traced. It is treated as a start of `dynamic_slice`, so one out of range is clamped.
    """
    piece = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return piece if keepdims else squeeze(piece, (axis,))


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = as_array(operand, "dynamic_update_slice_in_dim")
    starts = _replaced([0] * x.ndim, normalize_axis(axis, x.ndim, "dynamic_update_slice_in_dim"), start_index)
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`operand` with the slice at `index` along `axis` replaced. `update` may lack that axis."""
    x, block = matched("dynamic_update_index_in_dim", ANY, operand, update)
    block = block if block.ndim == x.ndim else expand_dims(block, (axis,))
    return dynamic_update_slice_in_dim(x, block, index, axis, allow_negative_indices=allow_negative_indices)
