"""The batching rules: how each op that is not elementwise takes on one more axis, for the members of a MAP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Across, Axes, NamedAxis, Shard, Slice, Type
from tinyfn.ir.flags import Flags
from tinyfn.ir.nested import multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const

T = TypeVar("T")


class Axis(NamedTuple):
    """The batch axis. It is the first axis of every mapped value, or the `last` when each member is tiny."""

    size: int
    last: bool
    named: NamedAxis | None = None

    def insert(self, entries: Sequence[T], entry: T) -> tuple[T, ...]:
        """Adds `entry`, for the batch axis, to `entries`, which has one for each axis of a member."""
        return (*entries, entry) if self.last else (entry, *entries)

    def shifted(self, axis: int) -> int:
        """Where an axis of a member is in a mapped value."""
        return axis if self.last else axis + 1

    def all_shifted(self, axes: Axes) -> Axes:
        return tuple(map(self.shifted, axes))

    def position(self, mapped: UOp) -> int:
        return mapped.ndim - 1 if self.last else 0

    def type(self, member: UOp) -> Type:
        return Type(self.insert(member.shape, self.size), member.dtype)

    def repeat(self, shared: UOp) -> UOp:
        return build.expand(shared, self.type(shared).shape, self.all_shifted(tuple(range(shared.ndim))))

    def move_to(self, mapped: UOp, position: int) -> UOp:
        return build.moveaxis(mapped, self.position(mapped), position)

    def take_from(self, x: UOp, position: int) -> UOp:
        return build.moveaxis(x, position, self.position(x))

    def spread(self, scalars: UOp, model: UOp) -> UOp:
        """One scalar per member, repeated over the shape of a mapped value."""
        return build.expand(scalars, model.shape, (self.position(model),))

    def select(self, members: UOp, a: UOp, b: UOp) -> UOp:
        return build.where(self.spread(members, a), a, b)

    def all_mapped(self, src: Sequence[UOp], mapped: Flags) -> list[UOp]:
        return [x if flag else self.repeat(x) for x, flag in zip(src, mapped)]


Sources = tuple[UOp, ...]


def _permute(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    return build.permute(src[0], axis.insert(axis.all_shifted(node.arg), axis.position(src[0])))


def _expand(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    axes = axis.insert(axis.all_shifted(node.arg.axes), node.ndim if axis.last else 0)
    return build.expand(src[0], axis.type(node).shape, axes)


def _pad(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    x, value = axis.all_mapped(src, mapped)[0], src[1]
    paddings = axis.insert(node.arg, (0, 0, 0))
    if not mapped[1]:
        return build.pad(x, value, paddings)
    inside = build.pad(const(True, dtypes.bool_, x.shape), False, paddings)
    return build.where(inside, build.pad(x, 0, paddings), axis.spread(value, inside))


def _contract(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    lhs, rhs = (axis.insert(labels, -1) if flag else labels for labels, flag in zip(node.arg, mapped))
    return build.contract(src[0], src[1], lhs, rhs, axis.insert(node.arg.out, -1), node.arg.coarse)


def _gather(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    x, *starts = src
    axes, sizes = node.arg
    if not any(mapped[1:]):
        blocks = build.gather(x, starts, axis.all_shifted(axes), axis.insert(sizes, axis.size))
        return blocks if axis.last else axis.take_from(blocks, starts[0].ndim)
    starts = axis.all_mapped(starts, mapped[1:])
    if mapped[0]:
        starts.append(build.iota(dtypes.int32, starts[0].shape, axis.position(starts[0])))
        axes, sizes = (*axis.all_shifted(axes), axis.position(x)), axis.insert(sizes, int(axis.size != 0))
    blocks = build.gather(x, starts, axes, sizes)
    return axis.take_from(build.reshape(blocks, starts[0].shape + node.arg.sizes), axis.position(starts[0]))


def _scatter(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    x, updates = axis.all_mapped(src[:2], mapped)
    axes, combiner, unique = node.arg
    rank = node.src[2].ndim
    if not any(mapped[2:]):
        updates = updates if axis.last else axis.move_to(updates, rank)
        return build.scatter(x, updates, src[2:], axis.all_shifted(axes), combiner, unique)
    starts = axis.all_mapped(src[2:], mapped[2:])
    starts.append(build.iota(dtypes.int32, starts[0].shape, axis.position(starts[0])))
    sizes = axis.insert(node.src[1].shape[rank:], int(axis.size != 0))
    updates = build.reshape(axis.move_to(updates, axis.position(starts[0])), starts[0].shape + sizes)
    return build.scatter(x, updates, starts, (*axis.all_shifted(axes), axis.position(x)), combiner, unique)


def _along_axis(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    return UOp(node.op, node.dtype, src, node.arg._replace(axis=axis.shifted(node.arg.axis)))


def _collective(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    """A collective over another MAP. An axis that has a row for each of that MAP's members stays in front."""
    kind, x = node.arg.kind, axis.all_mapped(src[:1], mapped)[0]
    if not axis.last and kind in (Across.SCATTER, Across.ALL_TO_ALL):
        x = axis.move_to(x, 1)
    result = UOp(node.op, x.dtype, (x, *src[1:]), node.arg)
    if not axis.last and kind in (Across.GATHER, Across.ALL_TO_ALL):
        return axis.take_from(result, 1)
    return result


def _shard(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> UOp:
    return UOp(Op.SHARD, node.dtype, src, Shard(node.arg.mesh, axis.insert(node.arg.layout, None)))


def pushed_routine(axis: Axis, node: UOp, src: Sources, mapped: Flags) -> list[UOp]:
    """The members join the stack. But those that share a triangular matrix are more right-hand sides of one solve."""
    routine = node.arg
    if routine.name == "trsm" and not mapped[1]:
        apart = axis.move_to(src[0], src[0].ndim - 2)
        sides = build.reshape(apart, (*apart.shape[:-2], axis.size * routine.m))
        (solved,) = multi_result(routine._replace(m=sides.shape[-1], results=(sides.type,)), [sides, src[1]])
        return [axis.take_from(build.reshape(solved, apart.shape), apart.ndim - 2)]
    stacks = tuple([Type((axis.size, *each.shape), each.dtype) for each in routine.results])
    operands = [axis.move_to(x, 0) for x in axis.all_mapped(src, mapped)]
    return [axis.take_from(x, 0) for x in multi_result(routine._replace(results=stacks), operands)]


# Each takes the axis, the node, its new sources, and which of them are mapped: at least one is.
RULES: dict[Op, Callable[[Axis, UOp, Sources, Flags], UOp]] = {
    Op.RESHAPE: lambda axis, node, src, _: build.reshape(src[0], axis.type(node).shape),
    Op.PERMUTE: _permute,
    Op.EXPAND: _expand,
    Op.SHRINK: lambda axis, node, src, _: build.shrink(src[0], axis.insert(node.arg, Slice(0, axis.size))),
    Op.FLIP: lambda axis, node, src, _: build.flip(src[0], axis.all_shifted(node.arg)),
    Op.WINDOW: _along_axis,
    Op.PAD: _pad,
    Op.CONCAT: lambda axis, node, src, mapped: build.concat(
        axis.all_mapped(src, mapped), axis.shifted(node.arg)
    ),
    Op.REDUCE: lambda axis, node, src, _: build.reduce(
        src[0], node.arg.combiner, axis.all_shifted(node.arg.axes)
    ),
    Op.CUMULATE: _along_axis,
    Op.LEAST: _along_axis,
    Op.FFT: _along_axis,
    Op.CONTRACT: _contract,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.SORT: lambda axis, node, src, _: build.sort(src[0], axis.shifted(node.arg)),
    Op.COLLECTIVE: _collective,
    Op.SHARD: _shard,
    Op.BARRIER: lambda axis, node, src, mapped: build.barrier(src[0], src[1:]),
}
