"""The sums of one tile of a product, which a group keeps in registers. They leave by a *slab* of shared memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.dtypes import DType
from tinyfn.ir.kernel.args import Fragments
from tinyfn.ir.kernel.index import Index, combine, divide
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.kernel.rangeify import load, store
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, SYNC, Grid, Statements, flat, statement
from tinyfn.lower.kernel.simt.staging import ACCESS_BYTES, Tile
from tinyfn.lower.target import MatrixUnit, Simt

_SIDE = 16  # Without a matrix unit, the threads of a group form a square.


def sum_dtype(result: DType) -> DType:
    """A narrow integer wraps around to the same value whether it is summed in 32 bits or in its own."""
    return result if result.itemsize >= 4 else dtypes.int32


def unit_for(operands: DType, result: DType, coarse: bool, simt: Simt) -> MatrixUnit | None:
    if sum_dtype(result) not in (dtypes.float32, dtypes.int32) or (operands is dtypes.float32 and not coarse):
        return None
    return simt.unit_for(operands)


def fewest_columns(unit: MatrixUnit | None, simt: Simt) -> int:
    return max(GROUP_SIZE // simt.warp // 2 * unit.columns if unit else 0, 2 * _SIDE)


def rows_per_pass(unit: MatrixUnit | None) -> int:
    return unit.rows if unit else _SIDE


class Sums(ABC):
    """Of the product of two tiles. They can leave all at once, or in *passes* of a few rows, by a smaller slab."""

    grid: Grid
    a: Tile
    b: Tile
    dtype: DType
    rows: int
    columns: int

    def __init__(self, grid: Grid, a: Tile, b: Tile, dtype: DType, unit: MatrixUnit | None) -> None:
        self.grid, self.a, self.b, self.dtype = grid, a, b, dtype
        self.rows, self.columns = a.layout.lines, b.layout.lines
        self.passes: int = self.rows // rows_per_pass(unit)
        self.pass_size: int = rows_per_pass(unit) * self.columns

    @staticmethod
    def of(grid: Grid, a: Tile, b: Tile, result: DType, unit: MatrixUnit | None, simt: Simt) -> Sums:
        dtype = sum_dtype(result)
        return _MatrixSums(grid, a, b, dtype, unit, simt.warp) if unit else _ScalarSums(grid, a, b, dtype)

    @abstractmethod
    def clear(self) -> Statements: ...

    @abstractmethod
    def add(self, copy: Index) -> Statements:
        """Adds the product of one copy of the tiles."""

    @abstractmethod
    def unload(self, slab: UOp) -> Statements:
        """Stores them all."""

    @abstractmethod
    def place(self, row: Index, column: Index) -> Index:
        """Where in the slab a sum then is. After a pass, `row` counts that pass's rows."""

    @abstractmethod
    def _unload_pass(self, number: Index, slab: UOp) -> Statements: ...

    @abstractmethod
    def _row(self, number: Index, row: Index) -> Index:
        """The tile's row, given a pass and one of its rows."""

    def in_passes(
        self, slab: UOp, width: int, finish: Callable[[Index, Index, Callable[[Index], UOp]], Statements]
    ) -> Statements:
        """Calls `finish(row, run, value)` for each run of `width` adjacent sums. `value(column)` reads one."""
        grid = self.grid

        def one_pass(number: Index) -> Statements:
            """Registers cannot be indexed at run time, so each pass has its own code to unload. All share the rest."""

            def if_now(k: Index) -> Statements:
                return [statement(KernelOp.IF, k.node.eq(number.node), *self._unload_pass(k, slab))]

            def one(k: Index) -> Statements:
                row, run = divide(grid.item(k), self.columns // width)
                return finish(self._row(number, row), run, lambda column: load(slab, self.place(row, column)))

            results = grid.repeat(self.pass_size // (GROUP_SIZE * width), one, RangeKind.SERIAL)
            return [*grid.repeat(self.passes, if_now), SYNC, *results, SYNC]

        return grid.repeat(self.passes, one_pass, RangeKind.SERIAL)


class _ScalarSums(Sums):
    """Each thread sums a small block. Its lines come in runs that it loads at once, next to its neighbours' runs."""

    def __init__(self, grid: Grid, a: Tile, b: Tile, dtype: DType) -> None:
        super().__init__(grid, a, b, dtype, None)
        self.counts, self.coordinates = (
            (self.rows // _SIDE, self.columns // _SIDE),
            divide(grid.thread, _SIDE),
        )
        self.runs = [min(count, ACCESS_BYTES // a.layout.dtype.itemsize) for count in self.counts]
        self.sums = grid.scratch(dtype, self.counts[0] * self.counts[1])

    def _line(self, side: int, k: Index, coordinate: Index) -> Index:
        run, within = divide(k, self.runs[side])
        return combine([(run, _SIDE * self.runs[side]), (coordinate, self.runs[side]), (within, 1)])

    def clear(self) -> Statements:
        return self.grid.repeat(self.sums.arg.size, lambda k: [store(self.sums, k, const(0, self.dtype))])

    def add(self, copy: Index) -> Statements:
        grid, counts = self.grid, self.counts
        factors = [grid.scratch(self.a.layout.dtype, count) for count in counts]

        def read(side: int, x: Tile, step: Index) -> Statements:
            def run(k: Index) -> Statements:
                first = k.times(self.runs[side])
                offset = x.offset(copy, self._line(side, first, self.coordinates[side]), step)
                return [statement(KernelOp.MOVE, factors[side], first, x.array, offset, arg=self.runs[side])]

            return grid.repeat(counts[side] // self.runs[side], run)

        def multiply(i: Index, j: Index) -> Statements:
            x, y = (build.cast(load(each, k), self.dtype) for each, k in zip(factors, (i, j)))
            total = load(self.sums, place := flat(i, counts[1], j))
            return [store(self.sums, place, x.apply(Op.FMA, y, total) if x.dtype.is_float else x * y + total)]

        def one(step: Index) -> Statements:
            products = grid.repeat(counts[0], lambda i: grid.repeat(counts[1], lambda j: multiply(i, j)))
            return [*read(0, self.a, step), *read(1, self.b, step), *products]

        return grid.repeat(self.a.layout.depth, one)

    def place(self, row: Index, column: Index) -> Index:
        return flat(row, self.columns, column)

    def _unload_row(self, i: Index, row: Index, slab: UOp) -> Statements:
        def one(j: Index) -> Statements:
            offset = self.place(row, self._line(1, j, self.coordinates[1]))
            return [store(slab, offset, load(self.sums, flat(i, self.counts[1], j)))]

        return self.grid.repeat(self.counts[1], one)

    def unload(self, slab: UOp) -> Statements:
        return self.grid.repeat(
            self.passes, lambda i: self._unload_row(i, self._row(i, self.coordinates[0]), slab)
        )

    def _unload_pass(self, number: Index, slab: UOp) -> Statements:
        return self._unload_row(number, self.coordinates[0], slab)

    def _row(self, number: Index, row: Index) -> Index:
        return self._line(0, number, row)


class _MatrixSums(Sums):
    """Each warp sums a rectangle of *fragments*, the blocks that a matrix instruction takes. Warps form two rows."""

    def __init__(self, grid: Grid, a: Tile, b: Tile, dtype: DType, unit: MatrixUnit, warp_size: int) -> None:
        super().__init__(grid, a, b, dtype, unit)
        (warp, self.lane), across = divide(grid.thread, warp_size), GROUP_SIZE // warp_size // 2
        self.unit, (self.down, self.right) = unit, divide(warp, across)
        self.high, self.wide = self.rows // (2 * unit.rows), self.columns // (across * unit.columns)
        self.sums = self._fragments("Sums", dtype, self.high * self.wide)

    def _fragments(self, role: str, dtype: DType, count: int) -> UOp:
        self.grid.count += 1
        return UOp(KernelOp.FRAGMENTS, dtype, (), Fragments(self.grid.count, role, count))

    def clear(self) -> Statements:
        return [statement(KernelOp.DEFINE, self.sums, arg=1)]

    def add(self, copy: Index) -> Statements:
        grid, unit = self.grid, self.unit
        left = self._fragments("Left", unit.dtype, self.high)
        right = self._fragments("Right", unit.dtype, self.wide)

        def read(held: UOp, x: Tile, warp: Index, lines: int, step: Index) -> Statements:
            def one(k: Index) -> Statements:
                offset = x.offset(copy, flat(warp, held.arg.blocks, k).times(lines), step.times(unit.depth))
                return [statement(KernelOp.FETCH, held, k, x.array, offset, self.lane, arg=x.layout.strides)]

            return grid.repeat(held.arg.blocks, one)

        def multiply(i: Index, j: Index) -> Statements:
            return [statement(KernelOp.MULTIPLY, self.sums, flat(i, self.wide, j), left, i, right, j)]

        def one(step: Index) -> Statements:
            return [
                *read(left, self.a, self.down, unit.rows, step),
                *read(right, self.b, self.right, unit.columns, step),
                *grid.repeat(self.high, lambda i: grid.repeat(self.wide, lambda j: multiply(i, j))),
            ]

        return grid.repeat(self.a.layout.depth // unit.depth, one)

    def place(self, row: Index, column: Index) -> Index:
        _, rows, columns, _ = self.unit
        parts = (*divide(row, rows), *divide(column, columns))
        return combine(zip(parts, (self.pass_size, columns, rows * columns, 1)))

    def _unload_row(self, i: Index, start: Index, slab: UOp) -> Statements:
        def one(j: Index) -> Statements:
            offset = flat(flat(self.right, self.wide, j), self.unit.rows * self.unit.columns, start)
            return [statement(KernelOp.UNLOAD, self.sums, flat(i, self.wide, j), slab, offset, self.lane)]

        return self.grid.repeat(self.wide, one)

    def unload(self, slab: UOp) -> Statements:
        return self.grid.repeat(
            self.high,
            lambda i: self._unload_row(i, flat(self.down, self.high, i).times(self.pass_size), slab),
        )

    def _unload_pass(self, number: Index, slab: UOp) -> Statements:
        owner, i = divide(number, self.high)
        return [statement(KernelOp.IF, owner.node.eq(self.down.node), *self._unload_row(i, Index(), slab))]

    def _row(self, number: Index, row: Index) -> Index:
        return flat(number, self.unit.rows, row)
