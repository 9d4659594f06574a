"""Which axes of an operation can be split, between devices or into blocks, written as the labels of an einsum.

Axes with the same label are split alike. An axis with None stays whole. A label that the result lacks is reduced.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tinyfn.ir import build
from tinyfn.ir.args import Across, Shape, Slice
from tinyfn.ir.body import Body
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.ir.ops import ELEMENTWISE, VIEWS, Op
from tinyfn.ir.uop import UOp

Labelled = Sequence[int | None]


class Labels(NamedTuple):
    operands: Sequence[Labelled]
    result: Labelled
    # The index operands of a gather or scatter that are an iota: each one's position, and the axis it counts along.
    counting: Mapping[int, int] = {}


def _except(ndim: int, kept_whole: Container[int] = ()) -> list[int | None]:
    return [None if axis in kept_whole else axis for axis in range(ndim)]


def _counted_axis(start: UOp, extent: int) -> int | None:
    """The axis of a constant `start` along which it is 0, 1, 2, ... up to `extent`."""
    fitting = [axis for axis, n in enumerate(start.shape) if n == extent > 1]
    if not fitting:
        return None
    (values,) = evaluate(Body((), [start]), [])
    counting = (axis for axis in fitting if (np.moveaxis(values, axis, -1) == np.arange(extent)).all())
    return next(counting, None)


def _indexed(node: UOp, constants: Container[UOp]) -> Labels:
    """A gather or scatter. If index k always reaches row k, as under vmap, rows and indices are split together."""
    x, first = node.src[0], 2 if node.op is Op.SCATTER else 1
    starts, rank = node.src[first:], node.src[first].ndim
    sizes = node.arg.sizes if node.op is Op.GATHER else node.src[1].shape[rank:]
    within = [None if axis in node.arg.axes else rank + axis for axis in range(x.ndim)]
    operand, counting = list(within), dict[int, int]()
    for position, (axis, start) in enumerate(zip(node.arg.axes, starts), first):
        counted = _counted_axis(start, x.shape[axis]) if start in constants and sizes[axis] == 1 else None
        if counted is not None and counted not in operand:
            operand[axis] = counting[position] = counted
    if node.op is Op.GATHER:
        return Labels([operand, *[range(rank)] * len(starts)], [*range(rank), *within], counting)
    adds = node.arg.combiner is Op.ADD and not node.dtype.is_bool
    blocks = [axis if adds or axis in operand else None for axis in range(rank)]
    return Labels([operand, blocks + within, *[blocks] * len(starts)], operand, counting)


def _collective(node: UOp) -> Labels:
    ndim, kind = node.src[0].ndim, node.arg.kind
    own = _except(ndim, [0] if kind in (Across.SCATTER, Across.ALL_TO_ALL) else [])
    result = {Across.GATHER: [None, *own], Across.SCATTER: own[1:]}.get(kind, own)
    return Labels([own, *([None] * x.ndim for x in node.src[1:])], result)


def labels_of(node: UOp, constants: Container[UOp]) -> Labels:
    """The labels of any op that has no body, but RESHAPE. `constants` are the nodes that depend on no argument."""
    op, arg, x = node.op, node.arg, node.src[0]
    if op in ELEMENTWISE:
        return Labels([range(node.ndim)] * len(node.src), range(node.ndim))
    match op:
        case Op.PERMUTE:
            return Labels([range(x.ndim)], arg)
        case Op.EXPAND:
            return Labels([arg.axes], range(node.ndim))
        case Op.REDUCE:
            return Labels([range(x.ndim)], [axis for axis in range(x.ndim) if axis not in arg.axes])
        case Op.CONTRACT:
            can_sum = not node.dtype.is_bool
            return Labels([[k if can_sum or k in arg.out else None for k in x] for x in arg[:2]], arg.out)
        case Op.WINDOW:
            own = _except(x.ndim, [arg.axis])
            return Labels([own], [*own[: arg.axis], None, *own[arg.axis :]])
        case Op.GATHER | Op.SCATTER:
            return _indexed(node, constants)
        case Op.COLLECTIVE:
            return _collective(node)
        case Op.SHRINK:
            changed = [axis for axis, n in enumerate(x.shape) if arg[axis] != Slice(0, n)]
        case Op.PAD:
            changed = [axis for axis, padding in enumerate(arg) if any(padding)]
        case Op.FLIP:
            changed = arg
        case _:
            changed = [arg.axis if op in (Op.CUMULATE, Op.LEAST, Op.FFT) else arg]
    own = _except(x.ndim, changed)
    return Labels([own[: each.ndim] for each in node.src], own)


def on_blocks(node: UOp, labels: Labels, operands: Sequence[UOp], shape: Shape) -> UOp:
    """The operation on blocks of its operands, which gives a block of `shape`."""
    src = list(operands)
    for position, axis in labels.counting.items():
        src[position] = build.iota(src[position].dtype, src[position].shape, axis)
    if node.op is Op.EXPAND:
        return build.expand(src[0], shape, node.arg.axes)
    if node.op is Op.SHRINK:
        return build.shrink(src[0], [kept._replace(size=n) for kept, n in zip(node.arg, shape)])
    if node.op is Op.GATHER:
        return build.gather(src[0], src[1:], node.arg.axes, shape[src[1].ndim :])
    return node.with_src(tuple(src))


def beneath_views(x: UOp, axis: int, change: Callable[[UOp, int], UOp]) -> UOp:
    """`change(x, axis)`, for a change along that axis alone. It is made under the views that leave the axis whole."""
    if x.op not in VIEWS or x.op is Op.RESHAPE:
        return change(x, axis)
    labels = labels_of(x, ())
    label, own = labels.result[axis], list(labels.operands[0])
    if label is None or label not in own:
        return change(x, axis)
    inner = beneath_views(x.src[0], own.index(label), change)
    shape = (*x.shape[:axis], inner.shape[own.index(label)], *x.shape[axis + 1 :])
    return on_blocks(x, labels, [inner], shape)
