"""Matrix products and transposes, in tiles that a group of threads stages in its shared memory."""

from __future__ import annotations

from collections.abc import Callable

from tinyfn.ir import build
from tinyfn.ir.args import GridProduct, RangeKind
from tinyfn.ir.kernel.index import Index, combine, divide
from tinyfn.ir.uop import UOp
from tinyfn.lower.kernel.nests import Outputs, points
from tinyfn.lower.kernel.rangeify import Elements, load, position_in, store
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, SYNC, Grid, Statements, at_point, below, flat
from tinyfn.lower.kernel.simt.schedule import PACK, packed
from tinyfn.lower.kernel.simt.staging import DEPTH_BYTES, Layout, Operand, Tile, is_along_depth
from tinyfn.lower.kernel.simt.sums import Sums, fewest_columns, rows_per_pass, sum_dtype, unit_for
from tinyfn.lower.target import Target
from tinyfn.lower.views import size, stored_as, transposed_loops, viewed

# A group that may have more shared memory than this would have all of its core's. It takes half, so that two can run.
_MOST_SHARED_BYTES = 48 << 10


def _tile_shape(node: UOp, target: Target) -> tuple[int, int]:
    """The largest tile that leaves a group for every core."""
    assert target.simt
    sides = size(node.arg.rows), size(node.arg.columns)
    options = (64, 32) if node.dtype.itemsize > 4 else (128, 64, 32)
    for most in [target.knobs.tile] if target.knobs.tile in options else options:
        high, wide = (min(most, max(32, 1 << (side - 1).bit_length())) for side in sides)
        if size(node.arg.batch) * -(-sides[0] // high) * -(-sides[1] // wide) >= target.simt.cores:
            break
    return high, wide


def write_results(
    node: UOp, arg: GridProduct, outputs: Outputs, sums: Sums, slab: UOp, corner: tuple[Index, Index, Index]
) -> Statements:
    """Takes a tile's sums through the operations after them. `corner` is the batch's offset, and the tile's numbers."""
    grid, (out, down, across) = sums.grid, corner
    # A thread finishes several adjacent elements, so that it moves them in one access.
    width = 1 if arg.columns[-1].extent % PACK or sums.pass_size % (PACK * GROUP_SIZE) else PACK

    def finish(row: Index, run: Index, value: Callable[[Index], UOp]) -> Statements:
        (rows, by_row), (columns, by_column) = grid.strided(arg.rows), grid.strided(arg.columns)
        position, elements = combine([(out, 1), (by_row[2], 1), (by_column[2], 1)]), Elements(())
        total = value(divide(position_in(columns), sums.columns)[1])
        elements.define(node, position, build.cast(total, node.dtype))
        stores = [store(buffer, position, elements.at(x, position)) for x, buffer in outputs]
        packs, inner = packed(grid, columns, stores) if width > 1 else (columns, stores)
        inner = at_point(packs, flat(across, sums.columns // width, run), inner)
        return at_point(rows, flat(down, sums.rows, row), inner)

    return sums.in_passes(slab, width, finish)


def product(node: UOp, outputs: Outputs, target: Target) -> tuple[list[UOp], int]:
    """The statements for a PRODUCT and the elementwise operations after it, and their number of groups.

    Each operand has two copies of its tile. One is filled while the other is multiplied, so a step has one barrier.
    """
    simt = target.simt
    assert simt
    arg: GridProduct = node.arg
    grid, dtype, (high, wide) = Grid(), node.src[0].dtype, _tile_shape(node, target)
    unit = unit_for(dtype, node.dtype, arg.coarse, simt)
    wide = max(wide, fewest_columns(unit, simt))
    slab = grid.scratch(sum_dtype(node.dtype), rows_per_pass(unit) * wide, shared=True)
    room = simt.shared_bytes // (2 if simt.shared_bytes > _MOST_SHARED_BYTES else 1)
    for nbytes in (DEPTH_BYTES, DEPTH_BYTES // 2):
        layouts = [
            Layout.of(dtype, n, unit, is_along_depth(arg, k), nbytes) for k, n in enumerate((high, wide))
        ]
        if sum(2 * x.size for x in layouts) * dtype.itemsize + slab.arg.size * slab.dtype.itemsize <= room:
            break
    tiles = [Tile(grid.scratch(dtype, 2 * x.size, shared=True), x) for x in layouts]
    a, b = (
        Operand(grid, stored_as(node.src[k]), arg, k, tiles[k], simt.copies_in_background) for k in (0, 1)
    )
    sums, blocks = (
        Sums.of(grid, a.tile, b.tile, node.dtype, unit, simt),
        -(-size(arg.depth) // layouts[0].depth),
    )
    batch, (lhs, rhs, out) = grid.strided(arg.batch)
    numbers = grid.new(-(-size(arg.rows) // high)), grid.new(-(-size(arg.columns) // wide))
    down, across = map(position_in, numbers)

    def fetch(block: Index) -> Statements:
        copy = divide(block, 2)[1]
        return below(block, blocks, [*a.fetch(lhs, down, block, copy), *b.fetch(rhs, across, block, copy)])

    def step(block: Index) -> Statements:
        copy = divide(block, 2)[1]
        return [
            *dict.fromkeys([*a.stage(copy), *b.stage(copy)]),
            SYNC,
            *fetch(block.plus(1)),
            *sums.add(copy),
        ]

    statements = [*sums.clear(), *fetch(Index()), *grid.repeat(blocks, step, RangeKind.SERIAL)]
    statements += write_results(node, arg, outputs, sums, slab, (out, down, across))
    groups = [*batch, *numbers[0], *numbers[1]]
    return grid.launch(groups, statements), points(groups)


def transpose(node: UOp, buffer: UOp, side: int, target: Target) -> tuple[list[UOp], int]:
    """A group reads a square along one axis into shared memory and writes it along the other, so both coalesce."""
    (base, offset, _), (loops, across, along) = viewed(node), transposed_loops(node)
    grid = Grid()
    outer, (read, _, written) = grid.strided(loops)
    squares = [grid.new(-(-axis.extent // side)) for axis in (across, along)]
    square = grid.scratch(node.dtype, side * (side + 1), shared=True)

    def copy(k: Index, reading: bool) -> Statements:
        slow, fast = divide(grid.item(k), side)
        within = (fast, slow) if reading else (slow, fast)
        ranges, (source, _, destination) = grid.strided([across, along])
        place = combine(zip(within, (side + 1, 1)))
        if reading:
            value = load(stored_as(base), combine([(read, 1), (source, 1)], offset))
            statements: Statements = [store(square, place, value)]
        else:
            statements = [store(buffer, combine([(written, 1), (destination, 1)]), load(square, place))]
        for x, which, coordinate in zip(ranges, squares, within):
            statements = at_point([x], flat(position_in(which), side, coordinate), statements)
        return statements

    count, groups = side * side // GROUP_SIZE, [*outer, *squares[0], *squares[1]]
    reads = grid.repeat(count, lambda k: copy(k, reading=True))
    writes = grid.repeat(count, lambda k: copy(k, reading=False))
    return grid.launch(groups, [*reads, SYNC, *writes]), points(groups)
