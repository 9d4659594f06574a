"""Spreads nests over a grid of threads, so that neighbouring threads touch neighbouring memory."""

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
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, SYNC, Grid, Statements, at_point, below, statement
from tinyfn.lower.target import Target

PACK = 4  # The elements that a thread moves at once.
_WORTH_PACKING = 8 * GROUP_SIZE  # With fewer elements, more threads are better than wider accesses.
_FEWEST_STEPS = 4  # A thread's share of a reduction is at least this long.
_UNROLLED_STEPS = 4


def packed(grid: Grid, ranges: Sequence[UOp], statements: Statements) -> tuple[Sequence[UOp], Statements]:
    """Lets each thread take several steps of the last range, and move their elements in one aligned access."""
    last, nodes = ranges[-1], toposort(statements)
    moving = dependents(nodes, [last])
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
    inner = substitute(
        redirected, {x: load(pack, step) for x, pack in staged.items() if x.op is KernelOp.LOAD}
    )
    each = loop(steps, at_point([last], combine([(first, 1), (step, 1)]), inner), RangeKind.UNROLL)
    return [*ranges[:-1], *packs], [*before, each, *after]


def _packed_if_large(
    grid: Grid, ranges: Sequence[UOp], statements: Statements
) -> tuple[Sequence[UOp], Statements]:
    if points(ranges) >= _WORTH_PACKING and not ranges[-1].arg.extent % PACK:
        packs, moves = packed(grid, ranges, statements)
        if any(x.op is KernelOp.MOVE for x in moves):
            return packs, moves
    return ranges, statements


def _serially(ranges: Sequence[UOp], statements: Statements) -> Statements:
    for x in reversed(ranges):
        statements = [loop([x], statements, RangeKind.SERIAL)]
    return statements


def _combined(grid: Grid, totals: Sequence[UOp], bits: Sequence[int], target: Target) -> Statements:
    """Leaves the whole in each of the threads whose numbers differ only in `bits`."""
    assert target.simt
    statements: list[UOp] = []
    exchanges = {
        dtype: grid.scratch(dtype, GROUP_SIZE, shared=True)
        for dtype in dict.fromkeys(x.dtype for x in totals)
    }
    for total in totals:
        shuffled = [bit for bit in bits if bit < target.simt.warp and total.dtype.itemsize == 4]
        for bit in shuffled:
            statements.append(
                statement(KernelOp.ACCUMULATE, total, UOp(KernelOp.SHUFFLE, total.dtype, (total,), bit))
            )
        if rest := bits[len(shuffled) :]:
            exchange, count = exchanges[total.dtype], 2 * rest[-1] // rest[0]
            (above, _), (_, lower) = divide(grid.thread, 2 * rest[-1]), divide(grid.thread, rest[0])
            partners = grid.new(count)
            partner = combine([(above, 2 * rest[-1]), (position_in(partners), rest[0]), (lower, 1)])
            gather = _serially(partners, [statement(KernelOp.ACCUMULATE, total, load(exchange, partner))])
            statements += [
                store(exchange, grid.thread, total),
                SYNC,
                statement(KernelOp.DEFINE, total, arg=1),
                *gather,
                SYNC,
            ]
    return statements


def _reduction(nest: Nest, target: Target) -> tuple[list[UOp], int]:
    """Several threads share an output: adjacent ones if the reduced axis is the last, else those a stride apart."""
    grid, outputs, length = Grid(), points(nest.parallel), points(nest.serial)
    totals = [x.src[0] for x in nest.inner if x.op is KernelOp.ACCUMULATE]
    along = all(x.arg.number < nest.serial[-1].arg.number for x in nest.parallel)
    serial, inner = nest.serial, nest.inner
    # Packing changes the order of a sum, so it depends on the shape alone, and not on what the kernel loads.
    if along and length * PACK >= _WORTH_PACKING and not serial[-1].arg.extent % PACK:
        serial, inner = packed(grid, serial, inner)
    length, side_by_side = points(serial), 1 if along else min(1 << (outputs - 1).bit_length(), target.lanes)
    sharing = 1
    while 2 * sharing * side_by_side <= GROUP_SIZE and 2 * sharing <= length:
        coalesces = along and sharing < target.lanes
        is_enough = outputs * sharing >= target.threads or length < 2 * sharing * _FEWEST_STEPS
        if sharing >= target.knobs.sharing if target.knobs.sharing else is_enough and not coalesces:
            break
        sharing *= 2
    per_group = GROUP_SIZE // sharing
    slot, share = divide(grid.thread, sharing) if along else divide(grid.thread, per_group)[::-1]
    groups = grid.new(-(-outputs // per_group))
    output, steps = combine([(position_in(groups), per_group), (slot, 1)]), -(-length // sharing)
    kind = RangeKind.UNROLL if steps <= _UNROLLED_STEPS else RangeKind.SERIAL
    partial = grid.repeat(
        steps, lambda step: at_point(serial, combine([(step, sharing), (share, 1)]), inner), kind
    )
    bits = [(1 if along else per_group) << power for power in range(sharing.bit_length() - 1)]
    statements = [
        *(statement(KernelOp.DEFINE, total, arg=1) for total in totals),
        *at_point(nest.parallel, output, partial),
        *_combined(grid, totals, bits, target),
        *below(share, 1, at_point(nest.parallel, output, nest.outer)),
    ]
    return grid.launch(groups, statements), points(groups)


def _in_turn(nest: Nest) -> tuple[list[UOp], int]:
    """A scatter that no atomic can do: one group writes the blocks one after another."""
    grid, block = Grid(), [x for x in nest.serial if x not in nest.in_order]

    def part(step: Index) -> Statements:
        return at_point(block, combine([(step, GROUP_SIZE), (grid.thread, 1)]), nest.inner)

    each = grid.repeat(-(-points(block) // GROUP_SIZE), part, RangeKind.SERIAL)
    return grid.launch([], _serially(nest.in_order, [*each, SYNC])), 1


def _independent(grid: Grid, nest: Nest) -> tuple[Sequence[UOp], Statements]:
    """Ranges whose points need not cooperate, and what happens at each."""
    first = nest.inner[0]
    if first.op is KernelOp.ACCUMULATE:
        return nest.parallel, [
            statement(KernelOp.DEFINE, first.src[0], arg=1),
            *_serially(nest.serial, nest.inner),
        ]
    if nest.serial:
        return nest.serial, [UOp(KernelOp.ATOMIC, dtypes.void, first.src, first.arg)]
    return _packed_if_large(grid, nest.parallel, nest.inner)


def scheduled(nests: Sequence[Nest], target: Target) -> tuple[list[UOp], int]:
    """The statements of independent nests, and their number of groups. Each nest has its own groups."""
    assert target.simt
    first = nests[0].inner[0]
    if first.op is KernelOp.ACCUMULATE and not nests[0].in_order:
        return _reduction(nests[0], target)
    if (
        first.op is KernelOp.STORE
        and nests[0].serial
        and (not first.arg or first.src[0].dtype.itemsize > target.simt.atomic_bytes)
    ):
        return _in_turn(nests[0])
    grid = Grid()
    parts = [_independent(grid, nest) for nest in nests]
    counts = [-(-points(ranges) // GROUP_SIZE) for ranges, _ in parts]
    groups, start = grid.new(sum(counts)), 0
    statements: list[UOp] = []
    for (ranges, inner), count in zip(parts, counts):
        own = groups if len(parts) == 1 else grid.new(count)
        inner = at_point(ranges, combine([(position_in(own), GROUP_SIZE), (grid.thread, 1)]), inner)
        if len(parts) > 1:
            group = position_in(groups)
            inner = [
                statement(
                    KernelOp.IF, less(Index((), start - 1), group), *at_point(own, group.plus(-start), inner)
                )
            ]
        statements += inner
        start += count
    return grid.launch(groups, statements), sum(counts)
