"""The positions at which a boolean array is true."""

from __future__ import annotations

import math

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.promotion import default_dtype
from tinyfn.ir import build
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp, const


def _flat_positions(mask: UOp, size: int, fill: int, dtype: DType) -> UOp:
    flat, positions = build.reshape(mask, (mask.size,)), const(fill, dtype, (size,))
    if not size or not mask.size:
        return positions
    slots = build.where(flat, build.cumulate(build.cast(flat, dtype), Op.ADD, 0) - 1, -1)
    return build.scatter(positions, build.iota(dtype, (mask.size, 1), 0), [slots], (0,), None, unique=True)


def flat_positions(mask: Array, size: int, fill: int = 0) -> Array:
    """The first `size` of them in the flattened mask. If there are fewer, the rest are `fill`."""
    return apply(_flat_positions, mask, size, fill, default_dtype(int))


def _coordinate(flat: UOp, shape: Shape, axis: int) -> UOp:
    stride = math.prod(shape[axis + 1 :])
    divisor = flat.like(stride).apply(Op.MAX, 1) if is_dynamic(stride) else stride
    rows = flat / divisor if shape[axis + 1 :] else flat
    return rows.apply(Op.REM, shape[axis]) if axis else rows


def coordinates(flat: Array, shape: Shape) -> list[Array]:
    """Positions in a flattened array of `shape`, as an index for each of its axes."""
    return [apply(_coordinate, flat, shape, axis) for axis in range(len(shape))]
