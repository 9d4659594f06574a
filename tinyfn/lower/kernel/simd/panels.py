"""A product that packs its own second operand, one *panel* at a time. A panel is a block in depth of one strip.

With few rows and a large second operand, as in a layer of a network at a small batch, packing that operand beforehand
takes a third as long as the product: it goes out to memory and comes back. Here each panel is copied into the first
level of the cache, and every row is multiplied by it. Meanwhile the next panel is prefetched, a few lines at a time.
"""

from __future__ import annotations

from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.args import Product, RangeKind, Strided
from tinyfn.ir.kernel.args import Scratch, Stage, Tile
from tinyfn.ir.kernel.index import Index, clamped, combine, divide, less, restrided
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import UOp
from tinyfn.lower.kernel.nests import Outputs, Ranges, loop, points
from tinyfn.lower.kernel.rangeify import load, position_in, store
from tinyfn.lower.kernel.simd.schedule import in_loops
from tinyfn.lower.kernel.simd.tiles import (
    block_sides,
    epilogue,
    first_row,
    parts_of,
    tile_height,
    unrolled,
)
from tinyfn.lower.target import Target
from tinyfn.lower.views import size, stored_as

_PANEL_BYTES = 32 << 10  # No first-level cache is smaller.
_SUMS_BYTES = 64 << 10  # They are on the stack.
_LINE_BYTES = 64
_SMALLEST_SQUARE = 4


class _Panel(NamedTuple):
    """How a panel lies in the second operand."""

    source: UOp
    terms: int  # Its rows, each of which is one term of the sums.
    term_stride: int
    columns: int
    column_stride: int


def _packing(panel: _Panel, start: Index, scratch: UOp, ranges: Ranges, target: Target) -> list[UOp]:
    """Copies the panel at the offset `start` to `scratch`."""
    source, terms, term_stride, columns, column_stride = panel
    side, strip = target.vector_bytes // source.dtype.itemsize, scratch.arg.size // terms
    if term_stride == 1 and _SMALLEST_SQUARE <= side <= terms and not columns % side:
        across, down = ranges.new(columns // side), ranges.new(-(-terms // side))
        column = position_in(across).times(side)
        term = clamped(position_in(down).times(side).node, terms - side + 1)
        written = combine([(term, strip), (column, 1)])
        read = combine([(start, 1), (term, 1), (column, column_stride)])
        sources, square = (scratch, written.node, source, read.node), Stage(side, strip, column_stride)
        return in_loops(across + down, [UOp(KernelOp.STAGE, dtypes.void, sources, square)])
    down, across = ranges.new(terms), ranges.new(columns)
    term, column = position_in(down), position_in(across)
    element = load(source, combine([(start, 1), (term, term_stride), (column, column_stride)]))
    copy = store(scratch, combine([(term, strip), (column, 1)]), element)
    lanes = 1 << (columns - 1).bit_length() if column_stride == 1 else 1
    return in_loops(down, [loop(across, [copy], RangeKind.SERIAL, lanes)])


def _prefetching(panel: _Panel, start: Index, tiles: list[UOp], ranges: Ranges) -> list[UOp]:
    """One tile's share of the cache lines of the panel at the offset `start`."""
    source, terms, term_stride, columns, column_stride = panel
    length, runs, stride = (
        (columns, terms, term_stride) if column_stride == 1 else (terms, columns, column_stride)
    )
    per_line = _LINE_BYTES // source.dtype.itemsize
    lines = -(-length // per_line)
    share = ranges.new(-(-runs * lines // points(tiles)))
    run, line = divide(position_in(tiles + share), lines)
    # A run may start in the middle of a line, which the panel before it has read. So this names each line's end.
    place = combine([(start, 1), (run, stride), (line, per_line)], min(per_line, length) - 1)
    return in_loops(share, [UOp(KernelOp.PREFETCH, dtypes.void, (source, place.node))])


def _strips_together(node: UOp, strips: int, target: Target) -> int:
    """How many strips' sums are finished together. They share each block of the first operand while it is in cache."""
    arg: Product = node.arg
    fitting = _SUMS_BYTES // (arg.rows.extent * arg.strip * node.dtype.itemsize)
    batches = size(arg.batch)

    def is_even(blocks: int) -> bool:
        return not blocks % target.threads or blocks >= 8 * target.threads

    fits = (
        n for n in range(min(fitting, strips), 1, -1) if not strips % n and is_even(batches * strips // n)
    )
    return next(fits, 1)


def _blocks(
    node: UOp, outputs: Outputs, first: int, strips: int, columns: int, target: Target
) -> tuple[list[UOp], list[UOp]]:
    """The ranges over some blocks of columns, and the statements that compute one.

    Together they cover so many `strips`, from strip number `first` on, with so many `columns` of each.
    """
    arg: Product = node.arg
    rows, strip, together = arg.rows, arg.strip, _strips_together(node, strips, target)
    # A panel has `deep` steps of the depth, and for each, all the terms that lie before the next step in memory.
    depth, summed, terms = unrolled(node)
    taps = [x for x in summed if abs(x.rhs) < depth.rhs]
    outer = [x for x in summed if abs(x.rhs) >= depth.rhs]
    per_step, fitting = terms * size(taps), _PANEL_BYTES // (strip * node.dtype.itemsize)
    most_terms = min(target.knobs.depth or block_sides(target)[0], fitting)
    count = -(-depth.extent // max(most_terms // per_step, 1))
    deep, width = -(-depth.extent // count), together * columns
    panel = _Panel(
        stored_as(node.src[1]), deep * per_step, depth.rhs // per_step, columns, arg.column_stride or 0
    )
    sums = UOp(KernelOp.SCRATCH, node.dtype, (), Scratch(0, rows.extent * width))
    packed = UOp(KernelOp.SCRATCH, node.dtype, (), Scratch(1, panel.terms * strip))

    ranges = Ranges()
    block_loops = [*arg.batch, Strided(strips // together, 0, together * arg.strip_stride, width)]
    blocks, (lhs, rhs, out) = ranges.strided(block_loops)
    above, (lhs_above, rhs_above, _) = ranges.strided(outer)
    down, across = ranges.new(count), ranges.new(together)
    offset = arg.rhs_offset + first * arg.strip_stride
    # The last panel in depth overlaps the one before, so that all are of one size. Its tiles skip that part.
    step = position_in(down).times(deep)
    top = clamped(step.node, depth.extent - deep + 1)
    skipped = combine([(step, 1), (top, -1)])
    start = combine(
        [(rhs, 1), (rhs_above, 1), (top, depth.rhs), (position_in(across), arg.strip_stride)], offset
    )
    statements = _packing(panel, start, packed, ranges, target)

    def tiles(row: Index, tall: int) -> UOp:
        row_start, place = first_row(arg, row)
        written = combine([(row, width), (position_in(across), columns)])
        read = combine([(lhs, 1), (lhs_above, 1), (row_start, 1), (step, depth.lhs)], arg.lhs_offset)
        first_term = skipped.times(per_step * strip)
        operands = sums, written.node, stored_as(node.src[0]), read.node, packed, first_term.node
        counts = place.node, Index((), tall).node, skipped.times(-1).plus(deep).node
        adds = less(Index(), position_in(above + down))
        inside = tuple([x._replace(rhs=x.rhs // panel.term_stride * strip) for x in taps])
        sides = tile_height(tall, columns, node, target), columns
        tile = Tile(*sides, width, rows.lhs, depth.lhs, per_step * strip, inside, terms, strip, arg.runs)
        return UOp(KernelOp.TILE, dtypes.void, (*operands, *counts, adds), tile)

    # A last tile with few rows would be slow, so it shares with the one before.
    height = tile_height(rows.extent, columns, node, target)
    whole = rows.extent // height - (0 < rows.extent % height <= height // 3)
    if whole:
        each, every = ranges.new(whole), [*block_loops, *outer]
        shape = [*(x.extent for x in every), count, together]
        strides = [*(x.rhs for x in every), deep * depth.rhs, arg.strip_stride]
        following = restrided(position_in(blocks + above + down + across).plus(1), shape, strides, None)
        ahead = _prefetching(panel, following.plus(offset), each, ranges)
        statements += in_loops(each, [*ahead, tiles(position_in(each).times(height), height)])
    if left := rows.extent - whole * height:
        statements.append(tiles(Index((), whole * height), left))
    finish = epilogue(
        node, outputs, sums, width, out.plus(first * strip), Index((), rows.extent), ranges, target
    )
    return blocks, [*in_loops(above + down + across, statements), finish]


def product(node: UOp, outputs: Outputs, target: Target) -> tuple[list[UOp], int]:
    """As `tiling.product`, for a PRODUCT with a `column_stride`. Threads take separate columns."""
    arg: Product = node.arg
    strips, rest = divmod(arg.columns, arg.strip)
    nests = [_blocks(node, outputs, 0, strips, arg.strip, target)]
    nests += [_blocks(node, outputs, strips, 1, rest, target)] if rest else []
    parts = min(parts_of(node, outputs, target), points(nests[0][0]))
    if parts > 1:
        return [loop(blocks, statements, RangeKind.THREAD) for blocks, statements in nests], parts
    return [x for blocks, statements in nests for x in in_loops(blocks, statements)], 1
