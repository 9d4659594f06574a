"""Describes a view as an offset and strides into the array that it shows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.args import Shape, Strided
from tinyfn.ir.body import Body
from tinyfn.ir.kernel.index import row_major
from tinyfn.ir.ops import VIEWS, Op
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
        start = sum(s.start * stride for s, stride in zip(arg, strides))
        return start, [s.step * stride for s, stride in zip(arg, strides)]
    if node.op is Op.FLIP:
        start = sum((x.shape[axis] - 1) * strides[axis] for axis in arg)
        return start, [-stride if axis in arg else stride for axis, stride in enumerate(strides)]
    along = strides[arg.axis]
    return 0, [*strides[: arg.axis], along * arg.stride, along * arg.dilation, *strides[arg.axis + 1 :]]


class View(NamedTuple):
    """Element `(i, j, ...)` is the one at `offset + i * strides[0] + j * strides[1] + ...` in `base`."""

    base: UOp
    offset: int
    strides: Sequence[int]


def dense(x: UOp) -> View:
    return View(x, 0, row_major(x.shape))


def _reshaped(old: Shape, strides: Sequence[int], new: Shape) -> list[int] | None:
    """The strides of a reshaped view, unless it needs a copy."""
    runs: list[list[int]] = []  # The extent and the stride of each run of axes that steps like a single axis.
    for extent, stride in zip(old, strides):
        if runs and runs[-1][1] == extent * stride:
            runs[-1] = [runs[-1][0] * extent, stride]
        elif extent > 1:
            runs.append([extent, stride])
    found = []
    for extent in new:
        if extent == 1:
            found.append(0)
            continue
        if runs[0][0] % extent:
            return None
        runs[0][0] //= extent
        found.append(runs[0][0] * runs[0][1])
        if runs[0][0] == 1:
            runs.pop(0)
    return found


def viewed(x: UOp) -> View:
    """`x` as strides over the nearest value below it that has to be stored."""
    chain = []
    while x.op in VIEWS:
        chain.append(x)
        x = x.src[0]
    view = dense(x)
    for node in reversed(chain):
        if node.op is not Op.RESHAPE:
            offset, strides = view_strides(node, view.strides)
            view = View(view.base, view.offset + offset, strides)
        elif (found := _reshaped(node.src[0].shape, view.strides, node.shape)) is not None:
            view = view._replace(strides=found)
        else:
            view = dense(node)
    return view


def is_widening(x: UOp) -> bool:
    """Whether `x` is a narrow number made float32. Like a view, that is cheaper to redo than to store."""
    return x.op is Op.CAST and x.dtype is dtypes.float32 and x.src[0].dtype.itemsize < 4


def before_widening(x: UOp) -> UOp:
    """The same views of the narrow array, if `x` shows a widened one. Otherwise `x` itself."""
    chain = [x]
    while chain[-1].op in VIEWS:
        chain.append(chain[-1].src[0])
    if not is_widening(chain[-1]):
        return x
    x = chain.pop().src[0]
    for view in reversed(chain):
        x = UOp(view.op, x.dtype, (x,), view.arg)
    return x


def long_axes(x: UOp) -> list[int]:
    return [axis for axis, extent in enumerate(x.shape) if extent > 1]


def stored_as(x: UOp) -> UOp:
    """The value whose buffer `x` shares."""
    while x.op is Op.RESHAPE or x.op is Op.BARRIER:
        x = x.src[0]
    return x


def last_step(shape: Shape, strides: Sequence[int]) -> tuple[int, int]:
    """The extent and the stride of the last axis that is longer than 1."""
    return next(((n, stride) for n, stride in zip(shape[::-1], strides[::-1]) if n > 1), (1, 1))


def transposed_side(node: UOp, lanes: int) -> int:
    """The side of the squares in which a transpose is best copied, or 0 if its axes are too short for that."""
    if node.op is not Op.PERMUTE or node.dtype.itemsize not in (4, 8) or not node.size:
        return 0
    loops = _copying_loops(node)
    if not loops or loops[-1].lhs in (0, 1):
        return 0
    shorter = min(loops[-1].extent, max([each.extent for each in loops if each.lhs == 1], default=0))
    sides = (lanes, lanes // 2) if node.dtype.itemsize == 4 else (lanes // 2,)
    return next((side for side in sides if 4 <= side <= shorter), 0)


def _copying_loops(node: UOp) -> list[Strided]:
    steps = zip(node.shape, viewed(node).strides, row_major(node.shape))
    return merged([Strided(n, read, 0, written) for n, read, written in steps if n > 1])


def reduced_runs(node: UOp) -> tuple[tuple[int, bool], ...]:
    """A REDUCE's operand as alternating runs of axes: the size of each, and whether it is reduced."""
    long = [(n, axis in node.arg.axes) for axis, n in enumerate(node.src[0].shape) if n > 1]
    return tuple([(math.prod(n for n, _ in run), flag) for flag, run in groupby(long, lambda each: each[1])])


def is_plain_copy(body: Body) -> bool:
    """Whether the result is a strided view of a parameter."""
    return (
        all(x.op in VIEWS or x.op is Op.PARAM for x in body.nodes)
        and stored_as(viewed(body.results[0]).base).op is Op.PARAM
    )


def transposed_loops(node: UOp) -> tuple[list[Strided], Strided, Strided]:
    """A transpose's outer loops, the loop that is contiguous in what it reads, and the one in what it writes."""
    loops = _copying_loops(node)
    along = loops.pop()
    across = loops.pop(max(range(len(loops)), key=lambda k: (loops[k].lhs == 1, loops[k].extent)))
    return loops, across, along


def merged(loops: list[Strided]) -> list[Strided]:
    """Joins the loops that step through every array as a single one would."""
    joined: list[Strided] = []
    for loop in loops:
        if joined and all(outer == inner * loop.extent for outer, inner in zip(joined[-1][1:], loop[1:])):
            joined[-1] = loop._replace(extent=joined[-1].extent * loop.extent)
        else:
            joined.append(loop)
    return joined


def size(loops: Sequence[Strided]) -> int:
    return math.prod(each.extent for each in loops)
