"""Brings the operands of a matrix product into the shared memory of a group, a tile at a time.

A *line* is a row of the left operand or a column of the right, and the *depth* is the contracted axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tinyfn.ir.args import GridProduct, Strided
from tinyfn.ir.dtypes import DType
from tinyfn.ir.kernel.index import Index, combine, divide, less
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.kernel.rangeify import load, store
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, Grid, Statements, at_point, flat, statement
from tinyfn.lower.target import MatrixUnit
from tinyfn.lower.views import size

ACCESS_BYTES = 16  # The widest load or store.
DEPTH_BYTES = 64  # How much of each line a tile usually holds.
_DEEPEST_SCALAR = 16  # Without a matrix unit, every step of the depth has its own code.
_SHORTEST_COPY = 4  # In bytes, of those that run in the background.


class Layout(NamedTuple):
    """Of a tile. A padded pitch puts its lines in different banks."""

    dtype: DType
    lines: int
    depth: int
    depth_major: bool  # Whether neighbouring lines are adjacent, rather than neighbouring steps.

    @staticmethod
    def of(
        dtype: DType, lines: int, unit: MatrixUnit | None, along_depth: bool, nbytes: int = DEPTH_BYTES
    ) -> Layout:
        """`along_depth` says how the operand lies in memory. Only a matrix unit for floats can read both ways."""
        depth = nbytes // dtype.itemsize
        if not unit:
            return Layout(dtype, lines, min(depth, _DEEPEST_SCALAR), True)
        return Layout(dtype, lines, depth, dtype.is_float and not along_depth)

    @property
    def strides(self) -> tuple[int, int]:
        """Of a line and of a step."""
        padding = ACCESS_BYTES // self.dtype.itemsize
        return (1, self.lines + padding) if self.depth_major else (self.depth + padding, 1)

    @property
    def size(self) -> int:
        return self.depth * self.strides[1] if self.depth_major else self.lines * self.strides[0]


class Tile(NamedTuple):
    """Shared memory with room for one or more *copies* of a layout."""

    array: UOp
    layout: Layout

    def offset(self, copy: Index, line: Index, step: Index) -> Index:
        return combine([(copy, self.layout.size), *zip((line, step), self.layout.strides)])


def is_along_depth(arg: GridProduct, side: int) -> bool:
    """Whether the left (0) or the right (1) operand is contiguous along the depth."""
    return arg.depth[-1][1 + side] == 1


class Operand:
    """Fills a tile in two halves, `fetch` and `stage`, so that other work can hide the time that memory takes.

    Between them the values are in registers, or else on their way by a copy that runs in the background.
    """

    grid: Grid
    buffer: UOp
    tile: Tile
    side: int
    width: int
    count: int

    def __init__(
        self, grid: Grid, buffer: UOp, arg: GridProduct, side: int, tile: Tile, can_copy: bool = False
    ) -> None:
        self.grid, self.buffer, self.tile, self.side = grid, buffer, tile, side
        (dtype, lines, depth, depth_major), field = tile.layout, 1 + side
        self.loops: list[list[Strided]] = [list((arg.rows, arg.columns)[side]), list(arg.depth)]
        self.along_depth: bool = is_along_depth(arg, side)
        fast, slow = reversed(self.loops) if self.along_depth else self.loops
        *outer, last = fast
        others = [each[field] for each in (*outer, *slow, *arg.batch)]
        assert lines * depth >= GROUP_SIZE
        width = min(ACCESS_BYTES // dtype.itemsize, lines * depth // GROUP_SIZE) if last[field] == 1 else 1
        self.start: int = (arg.lhs_offset, arg.rhs_offset)[side]
        while any(n % width for n in (last.extent, buffer.size, self.start, *others)):
            width //= 2
        self.width, self.count = width, lines * depth // (GROUP_SIZE * width)
        fast[-1] = Strided(last.extent // width, *(n * width for n in last[1:]))
        self.transposes: bool = self.along_depth == depth_major
        self.copies: bool = can_copy and not self.transposes and width * dtype.itemsize >= _SHORTEST_COPY
        self.held: UOp = grid.scratch(dtype, width * (1 if self.copies else self.count))
        # The tile's extents, with the contiguous axis counted in accesses.
        self.sides: tuple[int, int] = (lines, depth // width) if self.along_depth else (lines // width, depth)

    def _each(self, copy: Index, make: Callable[[Index, Index, Index, Index], Statements]) -> Statements:
        """Calls `make(place in the registers, place in the tile, line, step)` for each of a thread's accesses."""

        def one(k: Index) -> Statements:
            if self.along_depth:
                line, step = divide(self.grid.item(k), self.sides[1])
                place = self.tile.offset(copy, line, step.times(self.width))
            else:
                step, line = divide(self.grid.item(k), self.sides[0])
                place = self.tile.offset(copy, line.times(self.width), step)
            return make(Index() if self.copies else k.times(self.width), place, line, step)

        return self.grid.repeat(self.count, one)

    def fetch(self, batch: Index, number: Index, block: Index, copy: Index) -> Statements:
        """Starts to read the tile with that `number` along the lines and `block` along the depth.

        `batch` is an offset into the operand. Beyond its edges there are zeros.
        """
        grid, array, zero = self.grid, self.tile.array, const(0, self.buffer.dtype)

        def read(held: Index, place: Index, line: Index, step: Index) -> Statements:
            (lines, by_line), (steps, by_step) = map(grid.strided, self.loops)
            offset = combine([(batch, 1), (by_line[self.side], 1), (by_step[self.side], 1)], self.start)
            line, step = flat(number, self.sides[0], line), flat(block, self.sides[1], step)
            op, to = (KernelOp.COPY, (array, place)) if self.copies else (KernelOp.MOVE, (self.held, held))
            move = statement(op, *to, self.buffer, offset, arg=self.width)
            inside = at_point(lines, line, at_point(steps, step, [move]))
            cleared = grid.repeat(self.width, lambda k: [store(self.held, flat(held, 1, k), zero)])
            if not self.copies:
                return [*cleared, *inside]
            limits = [Index((), size(each)) for each in self.loops]
            is_outside = ~(less(line, limits[0]) & less(step, limits[1]))
            zeros = statement(KernelOp.MOVE, array, place, self.held, held, arg=self.width)
            return [*inside, statement(KernelOp.IF, is_outside, *cleared, zeros)]

        return self._each(copy, read)

    def stage(self, copy: Index) -> Statements:
        """Finishes this thread's part of the tile. Others may read it after a barrier."""
        if self.copies:
            return [statement(KernelOp.COPIED)]
        array, stride = self.tile.array, max(self.tile.layout.strides)

        def write(held: Index, place: Index, line: Index, step: Index) -> Statements:
            if not self.transposes:
                return [statement(KernelOp.MOVE, array, place, self.held, held, arg=self.width)]
            return self.grid.repeat(
                self.width,
                lambda k: [store(array, flat(k, stride, place), load(self.held, flat(held, 1, k)))],
            )

        return self._each(copy, write)
