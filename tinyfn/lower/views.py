"""Views as strides."""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir.index import row_major
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


def view_strides(node: UOp, strides: Sequence[int] | None = None) -> tuple[int, Sequence[int]]:
    """Where a view other than RESHAPE starts and how it steps, given its operand's strides; by default, dense."""
    x, arg = node.src[0], node.arg
    strides = row_major(x.shape) if strides is None else strides
    if node.op is Op.PERMUTE:
        return 0, [strides[axis] for axis in arg]
    if node.op is Op.EXPAND:
        placed = dict(zip(arg.axes, strides))
        return 0, [placed.get(axis, 0) for axis in range(node.ndim)]
    if node.op is Op.SHRINK:
        return sum(s.start * stride for s, stride in zip(arg, strides)), [s.step * stride for s, stride in zip(arg, strides)]
    if node.op is Op.FLIP:
        start = sum((x.shape[axis] - 1) * strides[axis] for axis in arg)
        return start, [-stride if axis in arg else stride for axis, stride in enumerate(strides)]
    along = strides[arg.axis]
    return 0, [*strides[: arg.axis], along * arg.stride, along * arg.dilation, *strides[arg.axis + 1 :]]


def last_step(node: UOp) -> tuple[int, int]:
    """The extent of a view's last axis that is longer than 1, and its stride in the operand."""
    return next(((n, stride) for n, stride in zip(node.shape[::-1], view_strides(node)[1][::-1]) if n > 1), (1, 1))


def is_tiled_transpose(node: UOp, side: int) -> bool:
    """Whether a PERMUTE swaps two axes long enough to be copied in squares."""
    if node.op is not Op.PERMUTE or node.dtype.itemsize != 4:
        return False
    extent, stride = last_step(node)
    return stride != 1 and min(extent, next(n for n in node.src[0].shape[::-1] if n > 1)) >= side
