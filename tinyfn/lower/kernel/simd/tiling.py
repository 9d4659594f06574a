"""Blocks matrix products and transposes for the caches, the registers and the threads."""

from __future__ import annotations

import math

from tinyfn.ir import dtypes
from tinyfn.ir.args import Product, RangeKind, Strided
from tinyfn.ir.kernel.args import Scratch, Stage, Tile
from tinyfn.ir.kernel.index import Index, clamped, combine, divide, less
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import UOp
from tinyfn.lower.costs import parts_for
from tinyfn.lower.kernel.nests import Outputs, Ranges, loop, points
from tinyfn.lower.kernel.rangeify import load, position_in
from tinyfn.lower.kernel.simd.schedule import in_loops
from tinyfn.lower.kernel.simd.tiles import (
    FEW_ROWS,
    block_sides,
    epilogue,
    first_row,
    parts_of,
    tile_height,
    unrolled,
)
from tinyfn.lower.target import Target
from tinyfn.lower.views import size, stored_as, transposed_loops, viewed

_BLOCK_COLUMNS = 512
# The cache holds so many blocks of products that wait for the operations after them.
_SCRATCHES_IN_CACHE = 16
_STREAMED_ROWS, _STREAMED_COLUMNS = 8, 2048  # The prefetcher follows only so many rows at once.


def _left(total: int, block: Index, size: int) -> Index:
    """How many of `total` fall in a block, when all but the last have `size`."""
    return Index((), size) if not total % size else clamped(block.times(-size).plus(total).node, size + 1)


def _row_block(blocks: list[UOp], rows: int, height: int) -> tuple[Index, Index, int]:
    """A block's first row, how many it has, and the most that any has.

    Register tiles are dealt out evenly. If all blocks but the last were equal, the last thread could be left idle.
    """
    count, tiles, block = points(blocks), -(-rows // height), position_in(blocks)
    tall = min(-(-tiles // count) * height, rows)
    if tall * count - rows < 2 * height and tall * (count - 1) < rows:
        return block.times(tall), _left(rows, block, tall), tall
    top, bottom = (divide(x.times(tiles), count)[0].times(height) for x in (block, block.plus(1)))
    return top, clamped(combine([(clamped(bottom.node, rows + 1), 1), (top, -1)]).node, tall + 1), tall


def _is_far(node: UOp, target: Target) -> bool:
    """Whether the second operand has long rows, and is too large for the cache."""
    arg: Product = node.arg
    row_bytes = arg.columns * node.dtype.itemsize
    return arg.strip_stride == arg.strip < arg.columns and row_bytes * arg.depth.extent > target.cache_bytes


def _blocks(node: UOp, outputs: Outputs, first: int, count: int, parts: int, target: Target) -> list[UOp]:
    """Computes `count` columns from strip number `first` on, and each output's elements there."""
    arg: Product = node.arg
    rows, strip, (depth, outer, terms) = arg.rows, arg.strip, unrolled(node)
    direct = [x for x, _ in outputs] == [node]
    height = tile_height(rows.extent, min(strip, count), node, target)
    batches = math.prod(x.extent for x in arg.batch)

    # Threads take separate rows, like the kernels around them, unless there are too few.
    threads = min(parts, target.threads)
    ways = threads // math.gcd(threads, batches) if batches < 4 * threads else 1
    by_rows = rows.extent >= 4 * height * ways or count <= strip
    usual_depth, usual_rows = block_sides(target)
    most_rows, most_columns = target.knobs.rows or usual_rows, target.knobs.columns or _BLOCK_COLUMNS
    # With few rows, the time goes on reading the other operand. If that is not packed, it is read in order.
    streams = rows.extent <= FEW_ROWS and _is_far(node, target)
    most_columns = target.knobs.columns or _STREAMED_COLUMNS if streams else most_columns
    widest = most_columns if by_rows else min(most_columns, max(count // ways, strip))
    width = count
    if count > widest and not count % strip:
        width = next(n for n in range(widest // strip * strip, 0, -strip) if not count % n)
    tallest = most_rows
    if not direct:
        fitting = target.cache_bytes // (_SCRATCHES_IN_CACHE * width * node.dtype.itemsize)
        tallest = min(most_rows, max(fitting, height))
    down = -(-rows.extent // tallest)
    down += -down % ways if by_rows else 0
    down = min(down, -(-rows.extent // height))

    ranges = Ranges()
    batch, (lhs, rhs, out) = ranges.strided(arg.batch)
    row_blocks, column_blocks = ranges.new(down), ranges.new(count // width)
    (top, here, tall), column_block = _row_block(row_blocks, rows.extent, height), position_in(column_blocks)
    wanted_depth = max((target.knobs.depth or (_STREAMED_ROWS if streams else usual_depth)) // terms, 1)
    taps = list[Strided]()
    while outer and depth.extent * size([outer[-1], *taps]) <= 1.5 * wanted_depth:
        taps.insert(0, outer.pop())
    summed, (lhs_summed, rhs_summed, _) = ranges.strided(outer)
    deep = -(-depth.extent // max(round(depth.extent / wanted_depth), 1))
    depth_blocks = ranges.new(-(-depth.extent // deep))
    depth_block = position_in(depth_blocks)
    start, place = first_row(arg, top)
    lhs = combine(
        [(lhs, 1), (start, 1), (lhs_summed, 1), (depth_block, deep * depth.lhs)],
        arg.lhs_offset,
    )
    rhs = combine(
        [
            (rhs, 1),
            (column_block, width // strip * arg.strip_stride),
            (rhs_summed, 1),
            (depth_block, deep * depth.rhs),
        ],
        arg.rhs_offset + first * arg.strip_stride,
    )
    out = combine([(out, 1), (top, rows.out), (column_block, width)], first * strip)
    sums = outputs[0][1] if direct else UOp(KernelOp.SCRATCH, node.dtype, (), Scratch(0, tall * width))
    adds = less(Index(), position_in(summed + depth_blocks))

    def tiles(number: Index, columns: int) -> list[UOp]:
        written = combine([(out if direct else Index(), 1), (number, strip)])
        read = combine([(rhs, 1), (number, arg.strip_stride)])
        a, b, *flags = map(stored_as, node.src)
        steps = _left(depth.extent, depth_block, deep)
        sources = (sums, written.node, a, lhs.node, b, read.node, place.node, here.node, steps.node, adds)
        is_safe = [load(flag, Index()) for flag in flags]
        tile = Tile(
            height if columns == min(strip, count) else tile_height(tall, columns, node, target),
            columns,
            rows.out if direct else width,
            rows.lhs,
            depth.lhs,
            depth.rhs,
            tuple(taps),
            terms,
            strip,
            arg.runs,
        )
        return in_loops(
            [] if streams else summed + depth_blocks,
            [UOp(KernelOp.TILE, dtypes.void, (*sources, *is_safe), tile)],
        )

    strips = ranges.new(width // strip)
    statements = in_loops(strips, tiles(position_in(strips), strip)) if width >= strip else []
    statements += tiles(Index((), width // strip), width % strip) if width % strip else []
    statements = in_loops(summed + depth_blocks, statements) if streams else statements
    if not direct:
        statements.append(epilogue(node, outputs, sums, width, out, here, ranges, target))
    blocks = batch + (row_blocks + column_blocks if by_rows else column_blocks + row_blocks)
    return [loop(blocks, statements, RangeKind.THREAD)] if parts > 1 else in_loops(blocks, statements)


def product(node: UOp, outputs: Outputs, target: Target) -> tuple[list[UOp], int]:
    """The statements for a PRODUCT and the elementwise operations after it, and their number of parts."""
    arg: Product = node.arg
    parts = parts_of(node, outputs, target)
    strips, rest = divmod(arg.columns, arg.strip)
    if not rest or (arg.columns <= _BLOCK_COLUMNS and (parts == 1 or arg.rows.extent >= 32)):
        return _blocks(node, outputs, 0, arg.columns, parts, target), parts
    whole = _blocks(node, outputs, 0, strips * arg.strip, parts, target)
    return whole + _blocks(node, outputs, strips, rest, parts, target), parts


def transpose(node: UOp, buffer: UOp, side: int, target: Target) -> tuple[list[UOp], int]:
    """Copies squares. Where an axis is not a multiple of their side, its last square overlaps the one before."""
    (base, offset, _), (loops, across, along) = viewed(node), transposed_loops(node)
    ranges = Ranges()
    outer, (read, _, written) = ranges.strided(loops)
    for axis in (across, along):
        squares = ranges.new(-(-axis.extent // side))
        start = clamped(position_in(squares).times(side).node, axis.extent - side + 1)
        read, written = combine([(read, 1), (start, axis.lhs)]), combine([(written, 1), (start, axis.out)])
        outer += squares
    sources = (buffer, written.node, stored_as(base), read.plus(offset).node)
    copy = UOp(KernelOp.STAGE, dtypes.void, sources, Stage(side, across.out, along.lhs))
    parts = parts_for(node.size / 2, target)
    return [loop(outer, [copy], RangeKind.THREAD)] if parts > 1 else in_loops(outer, [copy]), parts
