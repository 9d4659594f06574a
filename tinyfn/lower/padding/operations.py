"""Each first-order operation on padded arrays. One that reads across a dynamic axis masks it, or indexes it anew.

Padding is always selected away. Multiplying it by zero would let a NaN through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.linalg import chirp
from tinyfn.ir.ops import ELEMENTWISE, Op
from tinyfn.ir.passes.scatters import block_sizes
from tinyfn.ir.sizes import Size, inconclusive, is_dynamic, largest
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.padding.extents import Extents, fitted, fitted_along, taken
from tinyfn.lower.padding.reshapes import reshaped

Sources = tuple[UOp, ...]
_BLIND = ELEMENTWISE | {Op.PERMUTE, Op.BARRIER, Op.COLLECTIVE}


def _shrink(sizes: Extents, node: UOp, src: Sources) -> UOp:
    (x,) = src
    for axis, (start, size, step) in enumerate(node.arg):
        count, last = sizes.of(size), largest(start, sizes.bounds)
        span = (count - 1) * step + 1
        if not is_dynamic(start):
            x = fitted_along(x, axis, max(x.shape[axis], start + span))
        elif last + span <= x.shape[axis]:
            first = sizes.value(start, dtypes.counting(x.shape[axis]))
            x, start = build.gather(x, [first], (axis,), (*x.shape[:axis], span, *x.shape[axis + 1 :])), 0
        else:  # As one block it might not fit, and would be moved back.
            positions = sizes.positions(size, last + span)
            x, start, step = taken(x, axis, positions * step + sizes.like(positions, start)), 0, 1
        x = build.shrink_axis(x, axis, start, count, step)
    return x


def _flip(sizes: Extents, node: UOp, src: Sources) -> UOp:
    x = build.flip(src[0], tuple([axis for axis in node.arg if not is_dynamic(node.shape[axis])]))
    for axis in (axis for axis in node.arg if is_dynamic(node.shape[axis])):
        positions = sizes.positions(node.shape[axis])
        x = taken(x, axis, sizes.like(positions, node.shape[axis] - 1) - positions)
    return x


def _window(sizes: Extents, node: UOp, src: Sources) -> UOp:
    axis, _, stride, dilation = node.arg
    count, size = sizes.shape(node.shape[axis : axis + 2])
    x = fitted_along(src[0], axis, (count - 1) * stride + (size - 1) * dilation + 1)
    return build.window(x, axis, size, stride, dilation)


def _pad(sizes: Extents, node: UOp, src: Sources) -> UOp:
    (x, value), shape = src, sizes.shape(node.shape)
    x = sizes.masked(x, node.src[0].shape, [axis for axis, p in enumerate(node.arg) if p.high != 0], value)
    # An axis whose start moves at run time gets one element in front, which is read for all the positions before it.
    x = build.pad(x, value, [(1 if is_dynamic(p.low) else p.low, 0, p.interior) for p in node.arg])
    x = fitted(x, tuple([n + is_dynamic(p.low) for n, p in zip(shape, node.arg)]), value)
    for axis, padding in enumerate(node.arg):
        if is_dynamic(padding.low):
            positions = sizes.positions(node.shape[axis], shape[axis] + 1)
            x = taken(x, axis, positions - sizes.like(positions, padding.low - 1))
    return x


def _concat(sizes: Extents, node: UOp, src: Sources) -> UOp:
    axis, joined = node.arg, build.concat(src, node.arg)
    positions = moved = sizes.positions(node.shape[axis], joined.shape[axis])
    end: Size = 0
    for old, new in zip(node.src[:-1], src):
        end += old.shape[axis]
        if is_dynamic(old.shape[axis]):  # What comes after this part skips its padding.
            gap = sizes.like(positions, new.shape[axis] - old.shape[axis])
            moved += build.where(positions >= sizes.like(positions, end), gap, 0)
    return fitted_along(joined, axis, positions.size) if moved is positions else taken(joined, axis, moved)


def _with_identity(sizes: Extents, node: UOp, x: UOp, axes: Sequence[int]) -> UOp:
    return sizes.masked(x, node.src[0].shape, axes, build.identity(node.arg.combiner, node.dtype))


def _reduce(sizes: Extents, node: UOp, src: Sources) -> UOp:
    return node.with_src((_with_identity(sizes, node, src[0], node.arg.axes),))


def _cumulate(sizes: Extents, node: UOp, src: Sources) -> UOp:
    """Going forward, it meets the padding only after every element."""
    return build.cumulate(_with_identity(sizes, node, src[0], [node.arg.axis] * node.arg.reverse), *node.arg)


def _contract(sizes: Extents, node: UOp, src: Sources) -> UOp:
    operands = [
        sizes.masked(
            x, old.shape, [axis for axis, label in enumerate(labels) if label not in node.arg.out], 0
        )
        for x, old, labels in zip(src, node.src, node.arg)
    ]
    return node.with_src(tuple(operands))


def _least(sizes: Extents, node: UOp, src: Sources) -> UOp:
    """The elements must all differ, so the padding counts down from the highest number."""
    axis = node.arg.axis
    x = fitted_along(src[0], axis, max(src[0].shape[axis], node.arg.kept))
    return node.with_src((sizes.masked(x, node.src[0].shape, [axis], ~build.iota(x.dtype, x.shape, axis)),))


def _fft(sizes: Extents, node: UOp, src: Sources) -> UOp:
    axis, length = node.arg.axis, node.arg.length
    if not is_dynamic(length):
        return node.with_src(src)
    x = sizes.masked(src[0], node.src[0].shape, [axis], 0)
    return chirp.transformed(x, node.arg, sizes.value(length, dtypes.int64), sizes.of(node.shape[axis]))


def _signed(start: UOp, reach: int) -> UOp:
    """A start in a signed dtype that holds it, -1 and `reach`."""
    if start.dtype is dtypes.uint64:
        start = start.apply(Op.MIN, dtypes.int64.highest)
    is_wide = start.dtype.bits > 32 or start.dtype is dtypes.uint32
    return build.cast(start, dtypes.int64 if is_wide else dtypes.counting(reach))


def _gather(sizes: Extents, node: UOp, src: Sources) -> UOp:
    (x, *starts), block = src, sizes.shape(node.arg.sizes)
    for k, axis in enumerate(node.arg.axes):
        extent, size = node.src[0].shape[axis], node.arg.sizes[axis]
        if is_dynamic(extent, size):
            last = max(largest(extent - size, sizes.bounds), 0)
            x = fitted_along(x, axis, max(x.shape[axis], last + block[axis]))
            start = _signed(starts[k], x.shape[axis])
            starts[k] = start.apply(Op.MIN, sizes.like(start, extent - size))
    return build.gather(x, starts, node.arg.axes, block)


def _scatter(sizes: Extents, node: UOp, src: Sources) -> UOp:
    """A block that is padding, or that passes the true end, gets the start -1, and so is dropped."""
    x, updates, *starts = src
    (axes, combiner, unique), block, batch = node.arg, block_sizes(node), node.src[2].shape
    if not is_dynamic(*batch, *(n for axis in axes for n in (block[axis], node.shape[axis]))):
        return node.with_src(src)
    starts = [_signed(start, x.shape[axis] + sizes.of(block[axis])) for start, axis in zip(starts, axes)]
    fits = [
        (start >= 0) & (start <= sizes.like(start, node.shape[axis] - block[axis]))
        for start, axis in zip(starts, axes)
        if is_dynamic(node.shape[axis], block[axis])
    ]
    # Along an indexed axis on which blocks have a dynamic size, each position becomes a block of its own.
    for k, axis in enumerate(axes):
        if is_dynamic(block[axis]):
            rank, batch = len(batch), (*batch, block[axis])
            moved = build.moveaxis(updates, rank + axis, rank)
            at = rank + 1 + axis
            updates = build.reshape(moved, (*moved.shape[:at], 1, *moved.shape[at:]))
            starts, fits = (
                [build.unreduce(y, sizes.shape(batch), (rank,)) for y in ys] for ys in (starts, fits)
            )
            starts[k] += build.iota(starts[k].dtype, starts[k].shape, rank)
    fits += filter(None, [sizes.is_real(starts[0].shape, batch, range(len(batch)))])
    starts[0] = build.where(functools.reduce(UOp.__and__, fits), starts[0], -1)
    if any(updates.shape[len(batch) + axis] > x.shape[axis] for axis in axes):  # No block can fit.
        return x
    return build.scatter(x, updates, starts, axes, combiner, unique)


def _shard(sizes: Extents, node: UOp, src: Sources) -> UOp:
    if split := [n for n, axes in zip(node.shape, node.arg.layout) if axes and is_dynamic(n)]:
        raise inconclusive("an axis to split over devices", *split)
    return node.with_src(src)


# Each takes the sizes, the node, and its padded sources.
RULES: dict[Op, Callable[[Extents, UOp, Sources], UOp]] = {
    # These treat padding like any element.
    **dict.fromkeys(_BLIND, lambda sizes, node, src: node.with_src(src)),
    Op.CONST: lambda sizes, node, _: const(node.arg.value, node.dtype, sizes.shape(node.shape)),
    Op.SIZE: lambda sizes, node, _: sizes.value(node.arg.value, node.dtype, sizes.shape(node.shape)),
    Op.IOTA: lambda sizes, node, _: build.iota(node.dtype, sizes.shape(node.shape), 0),
    Op.EXPAND: lambda sizes, node, src: build.expand(src[0], sizes.shape(node.shape), node.arg.axes),
    Op.RESHAPE: lambda sizes, node, src: reshaped(sizes, node, src[0]),
    Op.SHRINK: _shrink,
    Op.FLIP: _flip,
    Op.WINDOW: _window,
    Op.PAD: _pad,
    Op.CONCAT: _concat,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.CUMULATE: _cumulate,
    Op.CONTRACT: _contract,
    Op.SORT: lambda sizes, node, src: build.sort(
        sizes.masked(src[0], node.shape, [node.arg], node.dtype.highest), node.arg
    ),
    Op.LEAST: _least,
    Op.FFT: _fft,
    Op.SHARD: _shard,
}
