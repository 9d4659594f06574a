"""Rewrites the operations that kernels do not implement into those that they do."""

from __future__ import annotations

import functools
import math

from tinyfn.ir import build, dtypes
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Role, Scan, multi_result
from tinyfn.ir.ops import ELEMENTWISE, Op
from tinyfn.ir.passes.scatters import as_replacement
from tinyfn.ir.passes.updates import is_small_update
from tinyfn.ir.passes.windows import size_under_windows
from tinyfn.ir.rewrite import Pat, Rules
from tinyfn.ir.uop import UOp, const

rules: Rules = Rules()

# A reduction this short becomes elementwise operations on slices, which fuse with anything.
UNROLLED_REDUCTION = 4
# The most values that one pass reduces. It bounds rounding error, and gives threads separate parts. Along
# contiguous memory each lane of a vector keeps its own partial result, so a pass can take more.
_CONTIGUOUS_RUN, _STRIDED_RUN = 8192, 256
# A GPU's kernel takes few arguments, and LLVM's time grows with the square of their number.
_MOST_PARTS = 128
_MOVES_BITS = {Op.WHERE, Op.BITCAST, Op.STOP_GRADIENT}


@rules.rule(Pat(ELEMENTWISE - _MOVES_BITS | {Op.REDUCE, Op.CUMULATE, Op.CONTRACT, Op.SCATTER}, name="node"))
def narrow_floats_compute_in_float32(node: UOp) -> UOp | None:
    source = node.src[0].dtype
    if not source.is_narrow_float and not node.dtype.is_narrow_float:
        return None
    if node.op is Op.CAST:
        is_direct = dtypes.float32 in (source, node.dtype)
        return None if is_direct else build.cast(build.cast(node.src[0], dtypes.float32), node.dtype)
    if node.op is Op.SCATTER and node.arg.combiner is None:
        return None
    if is_small_update(node):
        return as_replacement(node)
    wide = tuple(map(build.widened, node.src))
    dtype = dtypes.float32 if node.dtype is source else node.dtype  # A comparison stays boolean.
    return build.cast(UOp(node.op, dtype, wide, node.arg), node.dtype)


@rules.rule(Pat(Op.REDUCE, "x", name="node"))
def reduce_in_passes(node: UOp, x: UOp) -> UOp | None:
    """A very short reduction is unrolled. A long one reduces runs of its elements first, and then their results."""
    combiner, axes = node.arg
    long = [axis for axis in axes if x.shape[axis] > 1]
    if not long:
        return build.reshape(x, node.shape)

    def finish(partial: UOp) -> UOp:
        return build.reduce(partial, combiner, axes)

    if math.prod(x.shape[axis] for axis in long) <= UNROLLED_REDUCTION:
        slices = [build.shrink_axis(x, long[0], k, 1) for k in range(x.shape[long[0]])]
        return finish(functools.reduce(lambda a, b: a.apply(combiner, b), slices))
    room = _CONTIGUOUS_RUN if math.prod(x.shape[long[-1] + 1 :]) == 1 else _STRIDED_RUN
    if x.size > 2 * room * node.size and (stored := size_under_windows(x)):
        room = max(room, x.size // stored)  # Or the partial results would be larger than the array itself.
    for axis in reversed(long):  # Finds the innermost axis at which a pass has no more room.
        if x.shape[axis] > 2 * room:
            break
        room = max(room // x.shape[axis], 1)
    else:
        return None
    extent, inner = x.shape[axis], [a for a in axes if a > axis]
    run = next((n for n in range(room, room // 4, -1) if not extent % n), room)

    def runs(start: int, count: int, length: int) -> UOp:
        split = runs_of(x, axis, start, count, length)
        reduced = build.reduce(split, combiner, [axis + 1, *(a + 1 for a in inner)])
        shape = [1 if a in inner else n for a, n in enumerate(x.shape)]
        return finish(build.reshape(reduced, (*shape[:axis], count, *shape[axis + 1 :])))

    total = runs(0, extent // run, run)
    return total.apply(combiner, runs(extent - extent % run, 1, extent % run)) if extent % run else total


def runs_of(x: UOp, axis: int, start: int, count: int, length: int) -> UOp:
    """`count` runs of `length` elements along `axis`, from `start` on. They make two axes in place of that one."""
    part = build.shrink_axis(x, axis, start, count * length)
    return build.reshape(part, (*x.shape[:axis], count, length, *x.shape[axis + 1 :]))


@rules.rule(Pat(Op.SORT, "x", name="node"))
def bitonic_sort(node: UOp, x: UOp) -> UOp:
    """Batcher's network, one stage per step of a loop. The other axes come last, so that they vectorise."""
    axis, length = node.arg, x.shape[node.arg]
    levels = (length - 1).bit_length()
    front = build.moveaxis(x, axis, 0)
    rows = build.reshape(front, (length, x.size // length))
    rows = build.pad_axis(rows, x.dtype.highest, 0, 0, (1 << levels) - length)  # To a power of two.

    ordered = build.shrink_axis(sorting_stages(rows, 2, 1, levels * (levels + 1) // 2), 0, 0, length)
    return build.moveaxis(build.reshape(ordered, front.shape), 0, axis)


def sorting_stages(
    rows: UOp, run: int, distance: int, count: int, start: UOp | None = None, length: int = 0
) -> UOp:
    """`count` stages of the network, from the one that merges runs of `run` rows by comparing those `distance` apart.

    Runs rise and fall in turn. The rows may be a block that has the position `start` among lines of `length`.
    """

    def stage(rows: UOp, run: UOp, distance: UOp, start: UOp) -> list[UOp]:
        position = build.iota(dtypes.int32, rows.shape[:1], 0)
        bit, order, first = (build.broadcast(x, position.shape) for x in (distance, run, start))
        rises = ((position | first) & order & length - 1 if length else position & order).eq(0)
        partners = build.reshape(build.gather(rows, [position ^ bit], (0,), (1, rows.shape[1])), rows.shape)
        takes_lower = build.expand((position & bit).eq(0).eq(rises), rows.shape, (0,))
        exchanged = build.where(takes_lower, rows.apply(Op.MIN, partners), rows.apply(Op.MAX, partners))
        merged = distance.eq(1)
        return [exchanged, build.where(merged, run << 1, run), build.where(merged, run, distance >> 1)]

    inputs = [rows, const(run, dtypes.int32), const(distance, dtypes.int32), start or const(0, dtypes.int32)]
    carried = (Role.CARRY,) * 3
    return multi_result(Scan((Body.of(stage, inputs),), (*carried, Role.WHOLE), carried, count), inputs)[0]


@rules.rule(Pat(Op.CONCAT, name="node"))
def fewer_parts(node: UOp) -> UOp | None:
    if len(node.src) <= _MOST_PARTS:
        return None
    concat = functools.partial(build.concat, axis=node.arg)
    return concat([concat(node.src[k : k + _MOST_PARTS]) for k in range(0, len(node.src), _MOST_PARTS)])
