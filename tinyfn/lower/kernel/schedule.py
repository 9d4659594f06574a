"""Turns a fused body into a kernel. It writes the loop nest, and `simd/` or `simt/` chooses how that runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Product
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.kernel.args import Accumulator
from tinyfn.ir.kernel.index import clamped, combine, restrided, row_major
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.scatters import separate_runs
from tinyfn.ir.uop import UOp, toposort
from tinyfn.lower.graph.simt.streaming import StreamedSum
from tinyfn.lower.kernel.nests import Nest, Outputs, points
from tinyfn.lower.kernel.rangeify import Elements, all_of, over_ranges, position_in, store
from tinyfn.lower.kernel.simd import panels
from tinyfn.lower.kernel.simd import schedule as simd_schedule
from tinyfn.lower.kernel.simd import tiling as simd_tiling
from tinyfn.lower.kernel.simt import schedule as simt_schedule
from tinyfn.lower.kernel.simt import tiling as simt_tiling
from tinyfn.lower.kernel.simt.streaming import streamed_sum
from tinyfn.lower.program import Kernel
from tinyfn.lower.target import Target
from tinyfn.lower.views import is_plain_copy, reduced_runs, stored_as, transposed_side


def _elementwise(outputs: Outputs) -> list[Nest]:
    """One nest for each size. The parts of a concatenation are written straight to their places."""
    writes = defaultdict(list)
    for result, buffer in outputs:
        strides, start = row_major(result.shape), 0
        for part in result.src if result.op is Op.CONCAT else [result]:
            writes[part.size].append((part, buffer, strides, start))
            start += part.shape[result.arg] * strides[result.arg] if result.op is Op.CONCAT else 0

    def nest(elements: Elements, axes: list[list[UOp]]) -> Nest:
        position = position_in(axes[0])
        stores = []
        for x, buffer, strides, start in writes[points(axes[0])]:
            offset = restrided(position, x.shape, strides, elements.straddled).plus(start)
            stores.append(store(buffer, offset, elements.at(x, position)))
        return Nest(axes[0], (), stores)

    return [over_ranges([size], nest) for size in writes]


def _accumulator(number: int, node: UOp) -> UOp:
    return UOp(KernelOp.ACCUMULATOR, node.dtype, (), Accumulator(number, node.arg.combiner))


def _reduction(reductions: Sequence[UOp], outputs: Outputs) -> Nest:
    """An output is either as large as the reductions' operands, or computed from their totals.

    On a GPU, a row's elements may also be computed from the totals of earlier reductions of it.
    """
    runs, size = reduced_runs(reductions[0]), reductions[0].size

    def nest(elements: Elements, axes: list[list[UOp]]) -> Nest:
        kept = [x for ranges, (_, is_reduced) in zip(axes, runs) if not is_reduced for x in ranges]
        reduced = [x for ranges, (_, is_reduced) in zip(axes, runs) if is_reduced for x in ranges]
        inside, outside = position_in([x for ranges in axes for x in ranges]), position_in(kept)
        inner = []
        for number, node in enumerate(reductions):
            total = _accumulator(number, node)
            inner.append(UOp(KernelOp.ACCUMULATE, dtypes.void, (total, elements.at(node.src[0], inside))))
            elements.define(node, outside, UOp(KernelOp.ACROSS, node.dtype, (total,)))
        inner += [store(buffer, inside, elements.at(x, inside)) for x, buffer in outputs if x.size != size]
        outer = [store(buffer, outside, elements.at(x, outside)) for x, buffer in outputs if x.size == size]
        return Nest(kept, reduced, inner, outer)

    return over_ranges([extent for extent, _ in runs], nest)


def _cumulation(node: UOp, buffer: UOp) -> Nest:
    _, axis, reverse = node.arg
    length, after = node.shape[axis], math.prod(node.shape[axis + 1 :])

    def nest(elements: Elements, axes: list[list[UOp]]) -> Nest:
        rows, steps, columns = map(position_in, axes)
        steps = steps.times(-1).plus(length - 1) if reverse else steps
        position = combine([(rows, length * after), (steps, after), (columns, 1)])
        total = _accumulator(0, node)
        step = UOp(KernelOp.ACCUMULATE, dtypes.void, (total, elements.at(node.src[0], position)))
        return Nest(axes[0] + axes[2], axes[1], [step, store(buffer, position, total)], in_order=axes[1])

    return over_ranges([math.prod(node.shape[:axis]), length, after], nest)


def _scatter(node: UOp, buffer: UOp, target: Target) -> Nest:
    """Writes only the updates, since the planner has put the old contents in the buffer."""
    _, updates, *starts = node.src
    sizes, strides = updates.shape[starts[0].ndim :], row_major(node.shape)
    runs = 1 if node.arg.unique or target.simt else separate_runs(node)  # For a CPU's threads to share.

    def nest(elements: Elements, axes: list[list[UOp]]) -> Nest:
        blocks = axes[0] + axes[1]
        block, within = position_in(blocks), position_in(axes[2])
        parts, fits = [(restrided(within, sizes, strides, elements.straddled), 1)], []
        for axis, start in zip(node.arg.axes, starts):
            first, room = elements.at(start, block), node.shape[axis] - sizes[axis] + 1
            parts.append((clamped(first, room), strides[axis]))
            fits.append(build.cast(build.cast(first, dtypes.int64), dtypes.uint64) < room)
        value = elements.at(updates, combine([(block, math.prod(sizes)), (within, 1)]))
        write = store(buffer, combine(parts), value, all_of(fits), node.arg.combiner)
        parallel, serial = (blocks + axes[2], []) if node.arg.unique else (axes[0], axes[1] + axes[2])
        return Nest(parallel, serial, [write], in_order=blocks)

    return over_ranges([runs, starts[0].size // runs, math.prod(sizes)], nest)


def _in_place(
    inputs: Sequence[UOp], outputs: Sequence[UOp], root: UOp, updated: int | None, in_step: bool
) -> list[tuple[int, int]]:
    """The pairs of an input and an output that may share a buffer: each element is read only where it is written."""
    offsets: dict[UOp, set[UOp | None]] = defaultdict(set)
    for node in toposort([root]):
        if node.op is KernelOp.LOAD or node.op is KernelOp.STORE:
            offsets[node.src[0]].add(node.src[1])
        elif node.op in (KernelOp.TILE, KernelOp.STAGE, KernelOp.PREFETCH):
            for buffer in node.src:
                offsets[buffer].add(None)
    if updated is not None:
        return [] if offsets[inputs[updated]] else [(updated, 0)]
    if not in_step:
        return []
    return [
        (i, o)
        for o, y in enumerate(outputs)
        for i, x in enumerate(inputs)
        if len(offsets[y]) == 1 and None not in offsets[y] and offsets[x] == offsets[y]
        if x.size == y.size and x.dtype is y.dtype
    ]


@per_body
def kernel_of(body: Body, target: Target) -> Kernel:
    buffers = params(body.results, first=len(body.params))
    outputs, first = list(zip(body.results, buffers)), body.results[0]
    tiling = simt_tiling if target.simt else simd_tiling
    scheduled = simt_schedule.scheduled if target.simt else simd_schedule.scheduled
    anchors = [node for node in body.nodes if node.op is Op.REDUCE or node.op is Op.PRODUCT]
    updated = stored_as(first.src[0]).arg.number if first.op is Op.SCATTER else None
    largest = max(node.size for node in body.nodes)
    if anchors and isinstance(anchors[0].arg, StreamedSum):
        statements, parts = streamed_sum(anchors[0], outputs, target)
        largest = max(largest, anchors[0].arg.terms.results[0].size)
    elif anchors and isinstance(anchors[0].arg, Product) and anchors[0].arg.column_stride is not None:
        statements, parts = panels.product(anchors[0], outputs, target)
    elif anchors and anchors[0].op is Op.PRODUCT:
        statements, parts = tiling.product(anchors[0], outputs, target)
    elif len(outputs) == 1 and is_plain_copy(body) and (side := transposed_side(first, target.lanes)):
        statements, parts = tiling.transpose(first, buffers[0], side, target)
    elif anchors:
        statements, parts = scheduled([_reduction(anchors, outputs)], target)
    elif first.op is Op.SCATTER:
        statements, parts = scheduled([_scatter(first, buffers[0], target)], target)
    elif first.op is Op.CUMULATE:
        statements, parts = scheduled([_cumulation(first, buffers[0])], target)
    else:
        statements, parts = scheduled(_elementwise(outputs), target)
    root = UOp(KernelOp.KERNEL, dtypes.void, tuple(statements))
    nests = len({x.size for y in body.results if y.op is Op.CONCAT for x in y.src})
    # Equal offsets are not the same moment in two nests, or in the threads that share a reduction.
    in_step = nests <= 1 and not (target.simt and anchors)
    in_place = _in_place(body.params, buffers, root, updated, in_step)
    return Kernel(body, (*body.params, *buffers), root, parts, largest, in_place, updated)
