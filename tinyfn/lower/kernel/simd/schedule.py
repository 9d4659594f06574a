"""Chooses the loops of a nest for a SIMD target: which one is a vector, and which the threads share.

A derivative computes sums again in other kernels, and decides by them what the forward pass decided. So the order of
a sum's terms follows from its shape, and not from whatever else its kernel does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.build import identity
from tinyfn.ir.kernel.args import Scratch
from tinyfn.ir.kernel.index import Index
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, const, toposort
from tinyfn.lower.costs import SLOW, parts_for
from tinyfn.lower.kernel.nests import Nest, loop, points
from tinyfn.lower.kernel.rangeify import load, position_in, store
from tinyfn.lower.target import Target

SHUFFLED_STRIDE = 4  # Up to this stride, a vector is loaded whole and its lanes are picked out.
_FREE = {
    KernelOp.RANGE,
    KernelOp.AFFINE,
    KernelOp.BOUNDED,
    Op.CONST,
    Op.PARAM,
    KernelOp.SCRATCH,
    KernelOp.ACCUMULATOR,
    Op.BITCAST,
}
_LONG_ROW, _MOST_TOTALS = 256, 8192  # In elements. The totals stay in the first level of cache.
_STREAMS = 8  # So many rows can be read side by side, with the prefetcher following each.
_LONG_CHAIN = 32  # A core does not look far enough ahead to overlap such a step with the next by itself.
_WORTH_MORE_CODE = 1e6  # Cycles. Below this, compiling a wider step takes longer than hundreds of calls save.
_LATENCY = 4  # Of a step that waits for the one before.
_SUM_REGISTERS = 4  # So many partial sums hide that latency.
_WORTH_REORDERING = 3  # A sum leaves its usual order only for a schedule that is this many times as fast.


class Schedule(NamedTuple):
    vector: UOp | None
    lanes: int
    cycles: float
    partial_sums: int = 0  # How many a sum along the vector keeps, if that is more than `lanes`.


def _access_cost(node: UOp, vector: UOp, lanes: int, reach: dict[UOp, int]) -> float:
    """Of a LOAD or STORE, relative to a contiguous one."""
    terms = dict(Index.of(node.src[1]).terms)
    stride = terms.pop(vector, 0)
    scattered = any(reach[atom] & reach[vector] for atom in terms)
    if scattered or not -1 <= stride <= SHUFFLED_STRIDE:
        return lanes * (2 if node.op is KernelOp.LOAD else 4)
    return 1 if stride in (0, 1) else abs(stride) * (2 if node.op is KernelOp.LOAD else 4)


def _rounds(statement: UOp) -> bool:
    """Whether it takes a term into a total that depends on the order of the terms."""
    total = statement.src[0]
    return (
        statement.op is KernelOp.ACCUMULATE
        and total.dtype.is_float
        and total.arg.combiner in (Op.ADD, Op.MUL)
    )


def _has_usual_order(nest: Nest, vector: UOp | None, lanes: int) -> bool:
    """A sum is taken in vectors along its own last axis, unless later axes can fill a vector with separate sums.

    Each of those then takes its terms one after another.
    """
    along = nest.serial[-1]
    later = [x.arg.extent for x in nest.parallel if x.arg.number > along.arg.number]
    if not later or max(later) < lanes <= along.arg.extent:
        return vector is along
    return vector not in nest.serial


def _longest_chain(nodes: Sequence[UOp]) -> int:
    """Of operations that wait for each other."""
    lengths: dict[UOp, int] = {}
    for node in nodes:
        lengths[node] = SLOW.get(node.op, 1) + max([lengths.get(x, 0) for x in node.src], default=0)
    return max(lengths.values(), default=0)


def choose(nest: Nest, target: Target) -> Schedule:
    """The cheapest range to vectorise, if any beats scalar code. Each node runs in the outermost loop that it can."""
    ranges = [*nest.parallel, *nest.serial]
    bits = {x: 1 << position for position, x in enumerate(ranges)}
    reach: dict[UOp, int] = {}  # The ranges that a node depends on, as bits.
    work = []
    for node in toposort([*nest.inner, *nest.outer]):
        found = bits.get(node, 0)
        if node.op is KernelOp.ACCUMULATE or node.op is KernelOp.ACROSS:
            found = (1 << len(ranges if node.op is KernelOp.ACCUMULATE else nest.parallel)) - 1
        for source in node.src:
            found |= reach[source]
        reach[node] = found
        if node.op not in _FREE:
            work.append(node)

    def cycles(vector: UOp | None, lanes: int) -> float:
        trips = [1]
        for x in ranges:
            trips.append(trips[-1] * (-(-x.arg.extent // lanes) if x is vector else x.arg.extent))
        total = 0.0
        for node in work:
            cost: float = _LATENCY / 2 if node.op is KernelOp.ACCUMULATE else SLOW.get(node.op, 1)
            if vector is None or not reach[node] & bits[vector]:
                cost *= 2 * _LATENCY if node.op is KernelOp.ACROSS and vector in nest.serial else 0.5
            elif node.op is KernelOp.LOAD or node.op is KernelOp.STORE:
                cost = _access_cost(node, vector, lanes, reach)
            else:
                cost *= max(lanes * node.dtype.itemsize / target.vector_bytes, 0.5)
            total += cost * trips[reach[node].bit_length()]
        return total + sum(trips[1:]) / 2

    options = [
        (x, min(target.lanes, 1 << (x.arg.extent - 1).bit_length())) for x in ranges if x not in nest.in_order
    ]
    options = options if target.lanes > 1 else []
    ranked: list[tuple[UOp | None, int]] = [*options[::-1], (None, 1)]
    if target.knobs.vector:
        ranked = [ranked[min(target.knobs.vector, len(ranked)) - 1 if target.knobs.vector > 0 else -1]]
    schedules = [Schedule(*option, cycles(*option)) for option in ranked]
    best = min(schedules, key=lambda s: s.cycles)
    rounds = not nest.in_order and any(map(_rounds, nest.inner))
    if rounds and (usual := [s for s in schedules if _has_usual_order(nest, s.vector, target.lanes)]):
        usual_best = min(usual, key=lambda s: s.cycles)
        best = best if best.cycles * _WORTH_REORDERING < usual_best.cycles else usual_best
    if best.vector is None:
        return best
    # Several registers a step hide the latency of a sum or of a long formula, and spare a short range its loop.
    extent, weight = best.vector.arg.extent, sum(SLOW.get(node.op, 1) for node in work)
    several = 2 if extent == 2 * best.lanes else 1
    if best.cycles > _WORTH_MORE_CODE and extent >= 8 * best.lanes and _longest_chain(work) >= _LONG_CHAIN:
        is_hash = (
            any(x.op is Op.THREEFRY for x in work) and extent >= 16 * best.lanes
        )  # It needs few registers.
        several = max(target.registers // 8, 2) if is_hash else 2
    if any(x.op is KernelOp.ACCUMULATE for x in nest.inner):
        fitting = [
            n
            for n in (4, 2)
            if n * weight <= 64 and (not extent % (n * best.lanes) or extent > 64 * best.lanes)
        ]
        several = max([several, *fitting])
    several = target.knobs.registers or several
    if not rounds or best.vector not in nest.serial:
        return best._replace(lanes=best.lanes * several)
    # Each term goes to the partial sum that its position says, however many registers a step takes.
    registers = min(1 << (-(-extent // best.lanes) - 1).bit_length(), _SUM_REGISTERS)
    if len(nest.serial) > 1 and extent % (registers * best.lanes):
        registers = 1
    return best._replace(lanes=best.lanes * min(several, registers), partial_sums=best.lanes * registers)


def in_loops(ranges: Sequence[UOp], statements: Sequence[UOp], schedule: Schedule | None = None) -> list[UOp]:
    for x in reversed(ranges):
        lanes = schedule.lanes if schedule and x is schedule.vector else 1
        statements = [loop([x], statements, RangeKind.SERIAL, lanes)]
    return list(statements)


def _row_by_row(nest: Nest, schedule: Schedule, threads: int) -> Nest | None:
    """A reduction down long rows keeps a row of totals, and so reads memory in order."""
    totals = [x.src[0] for x in nest.inner if x.op is KernelOp.ACCUMULATE]
    column = schedule.vector
    if not totals or nest.in_order or column is None or [column] != list(nest.parallel[-1:]):
        return None
    width, others = column.arg.extent, points(nest.parallel[:-1])
    if not _LONG_ROW <= width <= _MOST_TOTALS // len(totals) or points(nest.serial) <= _STREAMS:
        return None
    if others % threads and others < 4 * threads:
        return None
    at = position_in([column])
    rows = {x: UOp(KernelOp.SCRATCH, x.dtype, (), Scratch(1 + k, width)) for k, x in enumerate(totals)}
    start = [store(row, at, const(identity(x.arg.combiner, x.dtype), x.dtype)) for x, row in rows.items()]
    steps = [
        store(rows[x.src[0]], at, x.src[1], (), x.src[0].arg.combiner) if x.op is KernelOp.ACCUMULATE else x
        for x in nest.inner
    ]
    finish = substitute(
        nest.outer, {UOp(KernelOp.ACROSS, x.dtype, (x,)): load(row, at) for x, row in rows.items()}
    )
    phases = [([column], start), ([*nest.serial, column], steps), ([column], finish)]
    return Nest(
        nest.parallel[:-1],
        (),
        [UOp(KernelOp.NEST, dtypes.void, tuple(in_loops(*each, schedule))) for each in phases],
    )


def apply(nest: Nest, schedule: Schedule, threads: int = 1) -> list[UOp]:
    """The nest as statements. With several threads, they are one loop for those to share."""
    nest = _row_by_row(nest, schedule, threads) or nest
    starts = [
        UOp(KernelOp.DEFINE, dtypes.void, x.src[:1], schedule.partial_sums or schedule.lanes)
        for x in nest.inner
        if x.op is KernelOp.ACCUMULATE
    ]
    statements = [*starts, *in_loops(nest.serial, nest.inner, schedule), *nest.outer]
    ranges = list(nest.parallel)
    if threads == 1:
        return in_loops(ranges, statements, schedule)
    # Outer loops are joined until they have enough steps. That takes a division, so the innermost stays apart.
    shared: list[UOp] = []
    for x in ranges if nest.serial else ranges[:-1]:
        if x is schedule.vector or math.prod(each.arg.extent for each in shared) >= 8 * threads:
            break
        shared.append(x)
    steps = math.prod(x.arg.extent for x in shared)
    if ranges and steps < 4 * threads and steps % threads:
        shared = [max(ranges, key=lambda x: x.arg.extent // (schedule.lanes if x is schedule.vector else 1))]
    inner = in_loops([x for x in ranges if x not in shared], statements, schedule)
    return [loop(shared, inner, RangeKind.THREAD, schedule.lanes if shared == [schedule.vector] else 1)]


def scheduled(nests: Sequence[Nest], target: Target) -> tuple[list[UOp], int]:
    """The statements of independent nests, and the number of parts that they are cut into."""
    schedules = [choose(nest, target) for nest in nests]
    parts = parts_for(sum(s.cycles for s, nest in zip(schedules, nests) if nest.parallel), target)
    threads = min(parts, target.threads)
    return [x for nest, schedule in zip(nests, schedules) for x in apply(nest, schedule, threads)], parts
