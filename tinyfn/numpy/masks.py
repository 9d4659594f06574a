"""The positions at which a boolean array is true."""

from __future__ import annotations

import math

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.promotion import default_dtype
from tinyfn.ir import build
from tinyfn.ir.args import Padding, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp, const


def _partitioned(mask: UOp, dtype: DType) -> UOp:
    """The positions of the true elements, rising, and then of the others. No write is out of bounds, or repeated."""
    flat, places = build.reshape(mask, (mask.size,)), build.iota(dtype, (mask.size,), 0)
    so_far = build.cumulate(build.cast(flat, dtype), Op.ADD, 0)
    slots = build.where(flat, so_far - 1, so_far - places + (mask.size - 1))
    column = build.reshape(places, (mask.size, 1))
    return build.scatter(build.zeros(places), column, [slots], (0,), None, unique=True)


def _flat_positions(mask: UOp, size: int, fill: int | None, dtype: DType) -> UOp:
    if not size or not mask.size:
        return const(fill or 0, dtype, (size,))
    positions = _partitioned(mask, dtype)
    if fill is None:
        return build.shrink_axis(positions, 0, 0, size)
    count = build.reduce(build.cast(mask, dtype), Op.ADD, range(mask.ndim))
    positions = build.shrink_axis(build.extend(positions, [Padding(0, size)]), 0, 0, size)
    return build.where(build.iota(dtype, (size,), 0) < build.broadcast(count, (size,)), positions, fill)


def flat_positions(mask: Array, size: int, fill: int | None = None) -> Array:
    """The first `size` of them in the flattened mask. There must be so many, unless a `fill` stands for the rest."""
    return apply(_flat_positions, mask, size, fill, default_dtype(int))


def _coordinate(flat: UOp, shape: Shape, axis: int) -> UOp:
    stride = math.prod(shape[axis + 1 :])
    divisor = flat.like(stride).apply(Op.MAX, 1) if is_dynamic(stride) else stride
    rows = flat / divisor if shape[axis + 1 :] else flat
    return rows.apply(Op.REM, shape[axis]) if axis else rows


def coordinates(flat: Array, shape: Shape) -> list[Array]:
    """Positions in a flattened array of `shape`, as an index for each of its axes."""
    return [apply(_coordinate, flat, shape, axis) for axis in range(len(shape))]
