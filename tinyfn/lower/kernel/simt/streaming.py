"""The kernel of a streamed sum: see `lower/graph/simt/streaming.py`.

A group takes some rows of the terms, and walks along them a tile at a time. It multiplies out each thin product's tile,
and deals that out to its threads, four to a row. They compute the terms in registers. Then they either add them up, or
write them back to shared memory as the left operand of one more product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import GridProduct, RangeKind
from tinyfn.ir.dtypes import DType
from tinyfn.ir.kernel.args import Accumulator
from tinyfn.ir.kernel.index import Index, combine, divide
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.graph.simt.streaming import ROWS, StreamedSum
from tinyfn.lower.kernel.nests import Outputs, loop, points
from tinyfn.lower.kernel.rangeify import Elements, load, position_in, store
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE, SYNC, Grid, Statements, at_point, below, flat, statement
from tinyfn.lower.kernel.simt.schedule import across_threads
from tinyfn.lower.kernel.simt.staging import Layout, Operand, Tile, is_along_depth
from tinyfn.lower.kernel.simt.sums import Sums, fewest_columns, unit_for
from tinyfn.lower.kernel.simt.tiling import write_results
from tinyfn.lower.target import MatrixUnit, Target
from tinyfn.lower.views import size, stored_as

_SHARING = GROUP_SIZE // ROWS  # The threads of one row.
_ROOM_FOR_SQUARES = 48 << 10  # With less shared memory, a tile has half as many columns as rows.


def _in_bfloat16(x: UOp) -> list[UOp]:
    """Three pieces whose sum is the float32 `x`.

    A piece of 0 would give NaN with an infinite factor, so one that is not needed is a negligible part of `x` instead.
    """
    pieces, rest = list[UOp](), x
    for _ in range(3):
        bits = build.bitcast(build.where(abs(rest) > 0, rest, x * 2.0**-36) if pieces else x, dtypes.uint32)
        pieces.append(build.bitcast(build.cast(bits >> 16, dtypes.uint16), dtypes.bfloat16))
        rest = rest - build.bitcast(build.bitcast(rest, dtypes.uint32) & 0xFFFF0000, x.dtype)
    return pieces


class _Kernel:
    def __init__(self, node: UOp, target: Target) -> None:
        assert target.simt
        arg: StreamedSum = node.arg
        self.node, self.target, self.simt, self.grid = node, target, target.simt, Grid()
        given = dict(zip(arg.terms.params, node.src))
        self.terms, *self.products = substitute([*arg.terms.results, *arg.products], given)
        *outer, rows, columns = self.terms.shape
        self.width = ROWS if self.simt.shared_bytes >= _ROOM_FOR_SQUARES else ROWS // 2
        self.outer = [x for n in outer for x in self.grid.new(n)]
        self.row_tiles, self.column_tiles = (
            self.grid.new(-(-n // m)) for n, m in ((rows, ROWS), (columns, self.width))
        )
        self.down, self.across = map(position_in, (self.row_tiles, self.column_tiles))
        self.row, self.share = divide(self.grid.thread, _SHARING)
        self.slab = self.grid.scratch(dtypes.float32, ROWS * self.width, shared=True)
        # The products take turns, so those of one dtype share the memory for their tiles.
        sides = [(x.src[0].dtype, x.arg, self.width) for x in self.products]
        if arg.factor:
            dtype, features = node.src[-1].dtype, 1 << (size(arg.factor.columns) - 1).bit_length()
            sides.append(
                (dtype, arg.factor, max(features, fewest_columns(self.unit(dtype, arg.factor), self.simt)))
            )
        layouts = [self.layouts(*each) for each in sides]
        arrays: dict[tuple[DType, int], UOp] = {}
        for dtype, side in dict.fromkeys((pair[0].dtype, side) for pair in layouts for side in (0, 1)):
            room = max(pair[side].size for pair in layouts if pair[0].dtype is dtype)
            arrays[dtype, side] = self.grid.scratch(dtype, room, shared=True)
        self.tiles = [[Tile(arrays[x.dtype, side], x) for side, x in enumerate(pair)] for pair in layouts]
        # A tile's columns come in chunks, each one step of the last product. A thread has a run of each chunk.
        self.chunk = layouts[-1][0].depth if arg.factor else self.width
        self.run, self.count = self.chunk // _SHARING, self.width // _SHARING

    def unit(self, dtype: DType, arg: GridProduct) -> MatrixUnit | None:
        return unit_for(dtype, dtypes.float32, arg.coarse, self.simt)

    def layouts(self, dtype: DType, arg: GridProduct, columns: int) -> list[Layout]:
        """The terms are written along their rows."""
        along_depth = is_along_depth(arg, 0) or arg is self.node.arg.factor, is_along_depth(arg, 1)
        return [
            Layout.of(dtype, n, self.unit(dtype, arg), flag) for n, flag in zip((ROWS, columns), along_depth)
        ]

    def sums(self, tiles: Sequence[Tile], arg: GridProduct) -> Sums:
        a, b = tiles
        return Sums.of(self.grid, a, b, dtypes.float32, self.unit(a.layout.dtype, arg), self.simt)

    def offset(self, arg: GridProduct, field: int) -> Index:
        """Of the current matrix of the batch. `field` picks an operand or the result, as in `Strided`."""
        return combine([(position_in([x]), each[field]) for x, each in zip(self.outer, arg.batch)])

    def each_element(self, make: Callable[[Index, Index], Statements]) -> Statements:
        """Calls `make(number, column)` for each of a thread's elements of a tile."""

        def one(k: Index) -> Statements:
            chunk, within = divide(k, self.run)
            return make(k, combine([(chunk, self.chunk), (self.share, self.run), (within, 1)]))

        return self.grid.repeat(self.count, one)

    def multiplied(self, product: UOp, tiles: Sequence[Tile], held: UOp) -> Statements:
        """Leaves a thread's elements of a thin product in `held`."""
        arg: GridProduct = product.arg
        a, b = (Operand(self.grid, stored_as(product.src[k]), arg, k, tiles[k]) for k in (0, 1))
        sums, blocks, only = self.sums(tiles, arg), -(-size(arg.depth) // a.tile.layout.depth), Index()

        def fetch(block: Index) -> Statements:
            left = a.fetch(self.offset(arg, 1), self.down, block, only)
            return below(block, blocks, [*left, *b.fetch(self.offset(arg, 2), self.across, block, only)])

        def step(block: Index) -> Statements:
            return [*a.stage(only), *b.stage(only), SYNC, *fetch(block.plus(1)), *sums.add(only), SYNC]

        steps = self.grid.repeat(blocks, step, RangeKind.SERIAL)
        deal = self.each_element(
            lambda k, column: [store(held, k, load(self.slab, sums.place(self.row, column)))]
        )
        return [*sums.clear(), *fetch(Index()), *steps, *sums.unload(self.slab), SYNC, *deal]

    def each_term(self, use: Callable[[Index, UOp], Statements]) -> Statements:
        """Calls `use(number, term)` for those of a thread's elements that lie within the array."""
        grid = self.grid
        held = [grid.scratch(dtypes.float32, self.count) for _ in self.products]
        statements = [x for each in zip(self.products, self.tiles, held) for x in self.multiplied(*each)]
        rows, columns = map(grid.new, self.terms.shape[-2:])

        def one(k: Index, column: Index) -> Statements:
            position, elements = position_in([*self.outer, *rows, *columns]), Elements(())
            for product, array in zip(self.products, held):
                elements.define(product, position, load(array, k))
            term = elements.at(self.terms, position)
            return at_point(columns, flat(self.across, self.width, column), use(k, term))

        return [*statements, *at_point(rows, flat(self.down, ROWS, self.row), self.each_element(one))]

    def along_rows(self, statements: Statements) -> Statements:
        steps = [*self.outer[self.node.arg.kept :], *self.column_tiles]
        return [loop(steps, statements, RangeKind.SERIAL)] if steps else statements

    def reduced(self, outputs: Outputs) -> Statements:
        """Each tile has a total of its own, which keeps the rounding errors of a long sum small."""
        node, rows = self.node, self.grid.new(self.terms.shape[-2])
        total, part = (
            UOp(KernelOp.ACCUMULATOR, node.dtype, (), Accumulator(k, node.arg.combiner)) for k in (0, 1)
        )
        terms = self.each_term(lambda k, term: [statement(KernelOp.ACCUMULATE, part, term)])
        tile = [statement(KernelOp.DEFINE, part, arg=1), *terms, statement(KernelOp.ACCUMULATE, total, part)]
        position, elements = position_in([*self.outer[: node.arg.kept], *rows]), Elements(())
        elements.define(node, position, UOp(KernelOp.ACROSS, node.dtype, (total,)))
        stores = [store(buffer, position, elements.at(x, position)) for x, buffer in outputs]
        return [
            statement(KernelOp.DEFINE, total, arg=1),
            *self.along_rows(tile),
            *across_threads(
                self.grid, [total], [1 << k for k in range(_SHARING.bit_length() - 1)], self.target
            ),
            *below(self.share, 1, at_point(rows, flat(self.down, ROWS, self.row), stores)),
        ]

    def multiplied_by_factor(self, outputs: Outputs) -> Statements:
        grid, arg, only = self.grid, self.node.arg.factor, Index()
        left, right = self.tiles[-1]
        factor, sums = (
            Operand(grid, stored_as(self.node.src[-1]), arg, 1, right),
            self.sums((left, right), arg),
        )
        terms, chunks = grid.scratch(self.terms.dtype, self.count), self.width // self.chunk
        pieces = (lambda x: [x]) if terms.dtype is left.layout.dtype else _in_bfloat16

        def one_chunk(chunk: Index) -> Statements:
            statements = [*factor.fetch(self.offset(arg, 2), only, flat(self.across, chunks, chunk), only)]
            within = grid.new(self.run)
            place = left.offset(only, self.row, flat(self.share, self.run, position_in(within)))
            for number, piece in enumerate(pieces(load(terms, flat(chunk, self.run, position_in(within))))):
                statements.append(loop(within, [store(left.array, place, piece)], RangeKind.UNROLL))
                statements += [*(() if number else factor.stage(only)), SYNC, *sums.add(only), SYNC]
            return statements

        cleared = grid.repeat(self.count, lambda k: [store(terms, k, const(0, terms.dtype))])
        tile = [*cleared, *self.each_term(lambda k, x: [store(terms, k, x)]), *grid.repeat(chunks, one_chunk)]
        kept = arg._replace(batch=arg.batch[: self.node.arg.kept])
        results = write_results(
            self.node, arg, outputs, sums, self.slab, (self.offset(kept, 3), self.down, only)
        )
        return [*sums.clear(), *self.along_rows(tile), *results]


def streamed_sum(node: UOp, outputs: Outputs, target: Target) -> tuple[list[UOp], int]:
    """The statements for it and for the elementwise operations after it, and their number of groups."""
    kernel = _Kernel(node, target)
    statements = kernel.multiplied_by_factor(outputs) if node.arg.factor else kernel.reduced(outputs)
    groups = [*kernel.outer[: node.arg.kept], *kernel.row_tiles]
    return kernel.grid.launch(groups, statements), points(groups)
