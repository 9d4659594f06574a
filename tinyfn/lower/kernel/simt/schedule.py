"""Spreads loop nests over a grid of threads, so that neighbouring threads touch neighbouring memory."""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir import dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.kernel.index import Index, combine, divide, less
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, dependents, toposort
from tinyfn.lower.kernel.nests import Nest, loop, points
from tinyfn.lower.kernel.rangeify import load, position_in, store
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, SYNC, Grid, Statements, at_point, below, flat, statement
from tinyfn.lower.kernel.simt.rows import MOST_HELD, held_between, in_passes
from tinyfn.lower.target import Target

PACK = 4  # The elements that a thread moves at once.
_WORTH_PACKING = 8 * GROUP_SIZE  # With fewer elements, more threads are better than wider accesses.
_FEWEST_STEPS = 4  # A thread's share of a reduction is at least this long.
# Along a row it is at most this long, if it can be, so that registers can hold it.
_MOST_STEPS = MOST_HELD // PACK
_UNROLLED_STEPS = 4


def packed(
    grid: Grid,
    ranges: Sequence[UOp],
    statements: Statements,
    packs: Sequence[UOp] | None = None,
    steps: Sequence[UOp] = (),
) -> tuple[Sequence[UOp], Statements]:
    """Vectorises memory access: a thread takes PACK steps of the last range, in one aligned load or store each.

    `packs` and `steps` are the ranges that the last is split into, if the caller has made them.
    """
    last, nodes = ranges[-1], toposort(statements)
    moving = dependents(nodes, [last])
    if packs is None:
        packs, steps = grid.new(last.arg.extent // PACK), grid.new(PACK)
    first, step = position_in(packs).times(PACK), position_in(steps)
    before, after, staged = [], [], {}
    for node in nodes:
        is_load = node.op is KernelOp.LOAD
        is_plain_store = node.op is KernelOp.STORE and len(node.src) == 3 and not node.arg
        if not (is_load and len(node.src) == 2) and not is_plain_store:
            continue
        buffer, offset = node.src[0], Index.of(node.src[1])
        rest = Index(tuple([term for term in offset.terms if term != (last, 1)]), offset.offset)
        aligned = not any(n % PACK for n in (buffer.size, rest.offset, *(weight for _, weight in rest.terms)))
        if rest != offset and aligned and moving.isdisjoint(atom for atom, _ in rest.terms):
            staged[node] = pack = grid.scratch(buffer.dtype, PACK)
            ends = (pack, Index()), (buffer, combine([(rest, 1), (first, 1)]))
            if is_load:
                before.append(statement(KernelOp.MOVE, *ends[0], *ends[1], arg=PACK))
            else:
                after.append(statement(KernelOp.MOVE, *ends[1], *ends[0], arg=PACK))
    redirected = [store(staged[x], step, x.src[2]) if x in staged else x for x in statements]
    loads = {x: load(pack, step) for x, pack in staged.items() if x.op is KernelOp.LOAD}
    inner = substitute(redirected, loads)
    each = loop(steps, at_point([last], combine([(first, 1), (step, 1)]), inner), RangeKind.UNROLL)
    return [*ranges[:-1], *packs], [*before, each, *after]


def _reset(total: UOp) -> UOp:
    return statement(KernelOp.DEFINE, total, arg=1)


def _serially(ranges: Sequence[UOp], statements: Statements) -> Statements:
    for x in reversed(ranges):
        statements = [loop([x], statements, RangeKind.SERIAL)]
    return statements


def across_threads(grid: Grid, totals: Sequence[UOp], bits: Sequence[int], target: Target) -> Statements:
    """Combines the partial `totals` of threads whose numbers differ only in `bits`. Each gets the result.

    Within a warp, 32-bit values go by shuffles. The rest go through shared memory.
    """
    assert target.simt
    statements: list[UOp] = []
    kinds = dict.fromkeys(x.dtype for x in totals)
    exchanges = {dtype: grid.scratch(dtype, GROUP_SIZE, shared=True) for dtype in kinds}
    for total in totals:
        can_shuffle = target.simt.shuffles and total.dtype.itemsize == 4
        shuffled = [bit for bit in bits if bit < target.simt.warp and can_shuffle]
        for bit in shuffled:
            other = UOp(KernelOp.SHUFFLE, total.dtype, (total,), bit)
            statements.append(statement(KernelOp.ACCUMULATE, total, other))
        if rest := bits[len(shuffled) :]:
            exchange, count = exchanges[total.dtype], 2 * rest[-1] // rest[0]
            (above, _), (_, lower) = divide(grid.thread, 2 * rest[-1]), divide(grid.thread, rest[0])
            partners = grid.new(count)
            partner = combine([(above, 2 * rest[-1]), (position_in(partners), rest[0]), (lower, 1)])
            gather = _serially(partners, [statement(KernelOp.ACCUMULATE, total, load(exchange, partner))])
            statements += [store(exchange, grid.thread, total), SYNC, _reset(total), *gather, SYNC]
    return statements


def _threads_per_output(outputs: int, length: int, is_innermost: bool, target: Target) -> int:
    """How many threads share one reduction of `length`: enough to fill the machine and to coalesce loads."""
    side_by_side = 1 if is_innermost else min(1 << (outputs - 1).bit_length(), target.lanes)
    sharing = 1
    while 2 * sharing * side_by_side <= GROUP_SIZE and 2 * sharing <= length:
        coalesces = is_innermost and sharing < target.lanes
        fills = outputs * sharing >= target.threads and not (is_innermost and length > sharing * _MOST_STEPS)
        is_enough = fills or length < 2 * sharing * _FEWEST_STEPS
        if sharing >= target.knobs.sharing if target.knobs.sharing else is_enough and not coalesces:
            break
        sharing *= 2
    return sharing


def _reduction(nest: Nest, target: Target) -> tuple[list[UOp], int]:
    """Several threads share an output: adjacent ones if the reduced axis is the last, else those a stride apart."""
    grid, outputs, passes = Grid(), points(nest.parallel), in_passes(nest.inner)
    is_innermost = all(x.arg.number < nest.serial[-1].arg.number for x in nest.parallel)
    # Packing changes the order of a sum, so it depends on the shape alone, and not on what the kernel loads.
    *serial, last = nest.serial
    is_packed = is_innermost and points(nest.serial) * PACK >= _WORTH_PACKING and not last.arg.extent % PACK
    packs, within = (grid.new(last.arg.extent // PACK), grid.new(PACK)) if is_packed else ([last], [])
    serial += packs
    sharing = _threads_per_output(outputs, points(nest.serial) // points(within), is_innermost, target)
    per_group = GROUP_SIZE // sharing
    slot, share = divide(grid.thread, sharing) if is_innermost else divide(grid.thread, per_group)[::-1]
    groups, steps = grid.new(-(-outputs // per_group)), grid.new(-(-points(serial) // sharing))
    output = flat(position_in(groups), per_group, slot)
    holds_row = len(passes) > 1 and points([*steps, *within]) <= MOST_HELD
    if holds_row:
        passes = held_between(passes, grid, nest.serial, [*steps, *within])
    kind = RangeKind.UNROLL if holds_row or points(steps) <= _UNROLLED_STEPS else RangeKind.SERIAL
    bits = [(1 if is_innermost else per_group) << power for power in range(sharing.bit_length() - 1)]
    statements: list[UOp] = []
    for inner in passes:
        totals = [x.src[0] for x in inner if x.op is KernelOp.ACCUMULATE]
        inner = packed(grid, nest.serial, inner, packs, within)[1] if is_packed else inner
        inner = at_point(serial, flat(position_in(steps), sharing, share), inner)
        statements += map(_reset, totals)
        statements += at_point(nest.parallel, output, [loop(steps, inner, kind)] if steps else inner)
        statements += across_threads(grid, totals, bits, target)
    statements += below(share, 1, at_point(nest.parallel, output, nest.outer))
    return grid.launch(groups, statements), points(groups)


def _serial_scatter(nest: Nest) -> tuple[list[UOp], int]:
    """A scatter that no atomic can do: one group writes the blocks one after another."""
    grid, block = Grid(), [x for x in nest.serial if x not in nest.in_order]
    steps = -(-points(block) // GROUP_SIZE)
    each = grid.repeat(steps, lambda step: at_point(block, grid.item(step), nest.inner), RangeKind.SERIAL)
    return grid.launch([], _serially(nest.in_order, [*each, SYNC])), 1


def _independent(grid: Grid, nest: Nest) -> tuple[Sequence[UOp], Statements]:
    """For a nest whose threads need not cooperate: the ranges to spread over threads, and what each thread does."""
    first = nest.inner[0]
    if first.op is KernelOp.ACCUMULATE:
        return nest.parallel, [_reset(first.src[0]), *_serially(nest.serial, nest.inner)]
    if nest.serial:
        return nest.serial, [UOp(KernelOp.ATOMIC, dtypes.void, first.src, first.arg)]
    if points(nest.parallel) >= _WORTH_PACKING and not nest.parallel[-1].arg.extent % PACK:
        packs, moves = packed(grid, nest.parallel, nest.inner)
        if any(x.op is KernelOp.MOVE for x in moves):
            return packs, moves
    return nest.parallel, nest.inner


def scheduled(nests: Sequence[Nest], target: Target) -> tuple[list[UOp], int]:
    """The statements of independent nests, and their number of groups. Each nest has its own groups."""
    assert target.simt
    first = nests[0].inner[0]
    if first.op is KernelOp.ACCUMULATE and not nests[0].in_order:
        return _reduction(nests[0], target)
    is_scatter = first.op is KernelOp.STORE and nests[0].serial
    if is_scatter and (not first.arg or first.src[0].dtype.itemsize > target.simt.atomic_bytes):
        return _serial_scatter(nests[0])
    grid = Grid()
    parts = [_independent(grid, nest) for nest in nests]
    counts = [-(-points(ranges) // GROUP_SIZE) for ranges, _ in parts]
    groups, start = grid.new(sum(counts)), 0
    statements: list[UOp] = []
    for (ranges, inner), count in zip(parts, counts):
        own = groups if len(parts) == 1 else grid.new(count)
        inner = at_point(ranges, grid.item(position_in(own)), inner)
        if len(parts) > 1:
            group = position_in(groups)
            has_begun = less(Index((), start - 1), group)
            inner = [statement(KernelOp.IF, has_begun, *at_point(own, group.plus(-start), inner))]
        statements += inner
        start += count
    return grid.launch(groups, statements), sum(counts)
