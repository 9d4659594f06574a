"""Matrix products and transposes, in tiles that a group of threads stages in its shared memory.

In a product, a *line* is a row of the left operand or a column of the right, and the *depth* is the contracted axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.args import GridProduct, RangeKind, Strided
from tinyfn.ir.kernel.args import Multiply
from tinyfn.ir.kernel.index import Index, combine, divide
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.kernel.nests import Outputs, points
from tinyfn.lower.kernel.rangeify import Elements, load, position_in, store
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, SYNC, Grid, Statements, at_point, flat, statement
from tinyfn.lower.kernel.simt.schedule import PACK, packed
from tinyfn.lower.target import MatrixUnit, Target
from tinyfn.lower.views import size, stored_as, transposed_loops, viewed

_SIDE = 16  # Without a matrix unit, the threads of a group form a square.
_DEPTH_BYTES = 64  # How much of each line is staged at once.
_ACCESS_BYTES = 16  # The widest load or store.


class _Operand:
    """Stages `lines` lines of one operand in shared memory. The next step's values are prefetched into registers."""

    def __init__(self, grid: Grid, node: UOp, side: int, lines: int, depth_major: bool) -> None:
        arg: GridProduct = node.arg
        self.grid, self.buffer, self.lines = grid, stored_as(node.src[side]), lines
        self.field, dtype = 1 + side, self.buffer.dtype
        self.depth = _DEPTH_BYTES // dtype.itemsize
        self.loops = [list((arg.rows, arg.columns)[side]), list(arg.depth)]
        self.along_depth = arg.depth[-1][self.field] == 1  # Whether memory is contiguous along the depth.
        fast, slow = reversed(self.loops) if self.along_depth else self.loops
        *outer, last = fast
        others = [each[self.field] for each in (*outer, *slow, *arg.batch)]
        width = 1
        if last[self.field] == 1:
            width = min(_ACCESS_BYTES // dtype.itemsize, lines * self.depth // GROUP_SIZE)
        start = (arg.lhs_offset, arg.rhs_offset)[side]
        while any(n % width for n in (last.extent, self.buffer.size, start, *others)):
            width //= 2
        self.width = width = max(width, 1)
        fast[-1] = Strided(last.extent // width, *(n * width for n in last[1:]))
        self.count = -(-lines * self.depth // (GROUP_SIZE * width))
        self.prefetched = grid.scratch(dtype, self.count * width)
        # A padded pitch puts the lines of a tile in different banks.
        self.depth_major, padding = depth_major or not self.along_depth, _ACCESS_BYTES // dtype.itemsize
        self.strides = (1, lines + padding) if self.depth_major else (self.depth + padding, 1)
        elements = self.depth * self.strides[1] if self.depth_major else lines * self.strides[0]
        self.tile = grid.scratch(dtype, elements, shared=True)

    def offset(self, line: Index, step: Index) -> Index:
        return combine(zip((line, step), self.strides))

    def _each(self, make: Callable[[Index, Index, Index], Statements]) -> Statements:
        """Calls `make(register, line, step)` for a thread's accesses. The contiguous axis counts in accesses."""

        def one(k: Index) -> Statements:
            if self.along_depth:
                line, step = divide(self.grid.item(k), self.depth // self.width)
            else:
                step, line = divide(self.grid.item(k), self.lines // self.width)
            return make(k.times(self.width), line, step)

        return self.grid.repeat(self.count, one)

    def fetch(self, start: Index, tile: Index, block: Index) -> Statements:
        """Loads one block of the tile from global memory into registers, with zeros beyond the operand's edges."""
        high = self.lines if self.along_depth else self.lines // self.width
        deep = self.depth // self.width if self.along_depth else self.depth

        def read(place: Index, line: Index, step: Index) -> Statements:
            (lines, by_line), (steps, by_step) = map(self.grid.strided, self.loops)
            offset = combine([(start, 1), (by_line[self.field - 1], 1), (by_step[self.field - 1], 1)])
            move = statement(KernelOp.MOVE, self.prefetched, place, self.buffer, offset, arg=self.width)
            inner = at_point(steps, flat(block, deep, step), [move])
            zero = const(0, self.buffer.dtype)
            cleared = self.grid.repeat(
                self.width, lambda k: [store(self.prefetched, flat(place, 1, k), zero)]
            )
            return [*cleared, *at_point(lines, flat(tile, high, line), inner)]

        return self._each(read)

    def stage(self) -> Statements:
        """Stores the prefetched values in shared memory, transposing them if the tile's layout needs it."""

        def write(place: Index, line: Index, step: Index) -> Statements:
            if self.along_depth:
                first = self.offset(line, step.times(self.width))
            else:
                first = self.offset(line.times(self.width), step)
            if self.along_depth != self.depth_major:
                return [statement(KernelOp.MOVE, self.tile, first, self.prefetched, place, arg=self.width)]

            def one(k: Index) -> Statements:
                value = load(self.prefetched, flat(place, 1, k))
                return [store(self.tile, combine([(first, 1), (k, self.strides[1])]), value)]

            return self.grid.repeat(self.width, one)

        return self._each(write)


class _TileSums(NamedTuple):
    """How a group sums a tile of the result in registers. It leaves by a slab of shared memory, some rows per pass."""

    start: Statements  # Clears the sums.
    add: Statements  # Adds the product of the staged operands.
    passes: int
    unload: Callable[[Index, UOp], Statements]  # Stores one pass's rows in the slab.
    row: Callable[[Index, Index], Index]  # The tile's row, given a pass and a row of the slab.
    place: Callable[[Index, Index], Index]  # The offset in the slab, given a row and a column.


def _scalar_sums(grid: Grid, a: _Operand, b: _Operand) -> _TileSums:
    """Each thread sums a small block. Its rows come in runs that it loads at once, next to its neighbours' runs."""
    dtype, coordinates = a.buffer.dtype, divide(grid.thread, _SIDE)
    counts = a.lines // _SIDE, b.lines // _SIDE
    runs = [min(count, _ACCESS_BYTES // dtype.itemsize) for count in counts]
    sums = grid.scratch(dtype, counts[0] * counts[1])
    factors = [grid.scratch(dtype, count) for count in counts]

    def line(side: int, k: Index, coordinate: Index) -> Index:
        run, within = divide(k, runs[side])
        return combine([(run, _SIDE * runs[side]), (coordinate, runs[side]), (within, 1)])

    def read(side: int, x: _Operand, step: Index) -> Statements:
        def run(k: Index) -> Statements:
            first = k.times(runs[side])
            offset = x.offset(line(side, first, coordinates[side]), step)
            return [statement(KernelOp.MOVE, factors[side], first, x.tile, offset, arg=runs[side])]

        return grid.repeat(counts[side] // runs[side], run)

    def multiply(i: Index, j: Index) -> Statements:
        place = flat(i, counts[1], j)
        return [store(sums, place, load(factors[0], i).apply(Op.FMA, load(factors[1], j), load(sums, place)))]

    def add(step: Index) -> Statements:
        products = grid.repeat(counts[0], lambda i: grid.repeat(counts[1], lambda j: multiply(i, j)))
        return [*read(0, a, step), *read(1, b, step), *products]

    def place(line: Index, column: Index) -> Index:
        return flat(line, b.lines, column)

    def unload(i: Index, slab: UOp) -> Statements:
        def one(j: Index) -> Statements:
            offset = place(coordinates[0], line(1, j, coordinates[1]))
            return [store(slab, offset, load(sums, flat(i, counts[1], j)))]

        return grid.repeat(counts[1], one)

    start = grid.repeat(counts[0] * counts[1], lambda k: [store(sums, k, const(0, dtype))])
    return _TileSums(
        start, grid.repeat(a.depth, add), counts[0], unload, lambda k, row: line(0, k, row), place
    )


def _matrix_sums(grid: Grid, a: _Operand, b: _Operand, unit: MatrixUnit, warp_size: int) -> _TileSums:
    """Each warp sums a rectangle of fragments, the blocks that a matrix instruction makes. Warps form two rows."""
    (warp, lane), across = divide(grid.thread, warp_size), GROUP_SIZE // warp_size // 2
    down, right = divide(warp, across)
    high = a.lines // (2 * unit.rows)
    wide = b.lines // (across * unit.columns)
    area = unit.rows * unit.columns
    fragments = UOp(KernelOp.FRAGMENTS, dtypes.float32, (), high * wide)

    def multiply(k: Index, i: Index, j: Index) -> Statements:
        left = a.offset(combine([(down, high * unit.rows), (i, unit.rows)]), k.times(unit.depth))
        top = b.offset(combine([(right, wide * unit.columns), (j, unit.columns)]), k.times(unit.depth))
        sources = (fragments, flat(i, wide, j), a.tile, left, b.tile, top, lane)
        return [statement(KernelOp.MULTIPLY, *sources, arg=Multiply(*a.strides, *b.strides))]

    def unload(number: Index, slab: UOp) -> Statements:
        """One row of fragments. With a slab this small, two groups fit in 64 KB."""
        owner, i = divide(number, high)

        def one(j: Index) -> Statements:
            which, offset = flat(i, wide, j), combine([(right, wide * area), (j, area)])
            return [statement(KernelOp.UNLOAD, fragments, which, slab, offset, lane)]

        return [statement(KernelOp.IF, owner.node.eq(down.node), *grid.repeat(wide, one))]

    def place(line: Index, column: Index) -> Index:
        return combine(zip((line, *divide(column, unit.columns)), (unit.columns, area, 1)))

    def add(k: Index) -> Statements:
        return grid.repeat(high, lambda i: grid.repeat(wide, lambda j: multiply(k, i, j)))

    steps = grid.repeat(a.depth // unit.depth, add)
    return _TileSums([], steps, 2 * high, unload, lambda k, line: flat(k, unit.rows, line), place)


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


def product(node: UOp, outputs: Outputs, target: Target) -> tuple[list[UOp], int]:
    """The statements for a PRODUCT and the elementwise operations after it, and their number of groups."""
    assert target.simt
    arg: GridProduct = node.arg
    grid, dtype, (high, wide) = Grid(), node.src[0].dtype, _tile_shape(node, target)
    units = target.simt.matrix_units if dtype.is_narrow_float or arg.coarse else ()
    unit = next((x for x in units if x.dtype is dtype), None)
    wide = max(wide, GROUP_SIZE // target.simt.warp // 2 * unit.columns) if unit else wide
    a = _Operand(grid, node, 0, high, depth_major=not unit)
    b = _Operand(grid, node, 1, wide, depth_major=not unit)
    sums = _matrix_sums(grid, a, b, unit, target.simt.warp) if unit else _scalar_sums(grid, a, b)
    batch, (lhs, rhs, out) = grid.strided(arg.batch)
    tiles = grid.new(-(-size(arg.rows) // high)), grid.new(-(-size(arg.columns) // wide))
    down, across = map(position_in, tiles)

    def fetch(block: Index) -> Statements:
        left = a.fetch(lhs.plus(arg.lhs_offset), down, block)
        return [*left, *b.fetch(rhs.plus(arg.rhs_offset), across, block)]

    def step(block: Index) -> Statements:
        return [*a.stage(), *b.stage(), SYNC, *fetch(block.plus(1)), *sums.add, SYNC]

    slab = grid.scratch(node.dtype, high // sums.passes * wide, shared=True)

    # A thread finishes several adjacent elements, so that it moves them in one access.
    width = 1 if arg.columns[-1].extent % PACK or slab.arg.size % (PACK * GROUP_SIZE) else PACK

    def finish(number: Index, k: Index) -> Statements:
        line, column = divide(grid.item(k), wide // width)
        (rows, by_row), (columns, by_column) = grid.strided(arg.rows), grid.strided(arg.columns)
        position, elements = combine([(out, 1), (by_row[2], 1), (by_column[2], 1)]), Elements(())
        elements.define(node, position, load(slab, sums.place(line, divide(position_in(columns), wide)[1])))
        stores = [store(buffer, position, elements.at(x, position)) for x, buffer in outputs]
        packs, inner = packed(grid, columns, stores) if width > 1 else (columns, stores)
        inner = at_point(packs, flat(across, wide // width, column), inner)
        return at_point(rows, flat(down, high, sums.row(number, line)), inner)

    def one_pass(number: Index) -> Statements:
        """Registers cannot be indexed at run time, so each pass has its own unloading code. All share the epilogue."""

        def if_now(k: Index) -> Statements:
            return [statement(KernelOp.IF, k.node.eq(number.node), *sums.unload(k, slab))]

        count = slab.arg.size // (GROUP_SIZE * width)
        results = grid.repeat(count, lambda k: finish(number, k), RangeKind.SERIAL)
        return [*grid.repeat(sums.passes, if_now), SYNC, *results, SYNC]

    steps = grid.repeat(-(-size(arg.depth) // a.depth), step, RangeKind.SERIAL)
    statements = [*sums.start, *fetch(Index()), *steps, *grid.repeat(sums.passes, one_pass, RangeKind.SERIAL)]
    groups = [*batch, *tiles[0], *tiles[1]]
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
