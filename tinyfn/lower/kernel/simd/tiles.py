"""What both kinds of product kernel share: the sizes of register tiles and blocks, and the work after a block."""

from __future__ import annotations

import math

from tinyfn.ir import dtypes
from tinyfn.ir.args import Product, RangeKind, Strided
from tinyfn.ir.body import Body
from tinyfn.ir.kernel.index import Index, combine, divide
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import UOp
from tinyfn.lower.costs import SLOW, parts_for
from tinyfn.lower.kernel.nests import Nest, Outputs, Ranges, loop
from tinyfn.lower.kernel.rangeify import Elements, load, over_ranges, position_in, store
from tinyfn.lower.kernel.simd import schedule
from tinyfn.lower.target import Target
from tinyfn.lower.views import size

# Sets the depth of a block that is summed in registers. That keeps a strip in cache, and bounds rounding errors.
_DEPTH_PER_REGISTER, _LEAST_DEPTH = 16, 8
# The cache holds so many strips of the second operand, and so many blocks of the first, each of that depth.
_STRIPS_IN_CACHE, _BLOCKS_IN_CACHE = 8, 4
FEW_ROWS, _MOST_ROWS = 16, 128
_UNROLLED, _MOST_UNROLLED, _PRODUCTS_WORTH_UNROLLING = 4, 7, 1 << 24


def block_sides(target: Target) -> tuple[int, int]:
    """The depth and the rows of a block of the first operand."""
    strip_bytes = target.tile_vectors * target.vector_bytes
    depth = min(
        _DEPTH_PER_REGISTER * target.registers, target.cache_bytes // (_STRIPS_IN_CACHE * strip_bytes)
    )
    depth = max(depth, _LEAST_DEPTH)
    return depth, min(max(target.cache_bytes // (_BLOCKS_IN_CACHE * depth * 4), FEW_ROWS), _MOST_ROWS)


def _usual_height(rows: int, vectors: int, target: Target) -> int:
    """How many rows of `vectors` sums each a register tile holds. Many sums at once hide each other's latency."""
    # Eight rows leave half of the registers for the operands.
    tallest = 8 if 8 * vectors <= target.registers // 2 else 6
    # Six rows load less for each multiply-add than four, if the last tile wastes little.
    usual = 4 if tallest == 6 and -rows % 6 > rows // 32 else tallest
    # Each new height is a routine to compile, so it has to save a good part of the work.
    even = -(-rows // -(-rows // tallest))
    return even if rows > tallest and -rows % usual - -rows % even > rows // 16 else usual


def tile_height(rows: int, columns: int, node: UOp, target: Target) -> int:
    """The rows of a register tile. A product with few rows gets a lower one."""
    vectors = -(-columns * node.dtype.itemsize // target.vector_bytes)
    return min(target.knobs.height or _usual_height(rows, vectors, target), 1 << (rows - 1).bit_length())


def unrolled(node: UOp) -> tuple[Strided, list[Strided], int]:
    """A product's depth and its other summed loops, without the steps that a tile unrolls, and how many those are.

    A tile's loop spends a tenth of its instructions on counting, which shows when two threads share a core. Unrolled,
    it takes longer to compile, so that is only for large products. The steps are a filter's row, or some of the depth.
    """
    arg: Product = node.arg
    depth, summed = arg.depth, list(arg.summed)
    is_large = node.size * size([depth, *summed]) >= _PRODUCTS_WORTH_UNROLLING and arg.rows.extent > FEW_ROWS
    # The second operand's stride between neighbouring terms, once it is packed.
    step = arg.strip if arg.column_stride is None else min(x.rhs for x in (depth, *summed) if x.rhs > 0)
    if is_large and len(node.src) == 2:
        if summed and summed[-1][1:3] == (1, step) and summed[-1].extent <= _MOST_UNROLLED:
            return depth, summed[:-1], summed[-1].extent
        if depth[1:3] == (1, step) and not depth.extent % _UNROLLED:
            return Strided(depth.extent // _UNROLLED, _UNROLLED, _UNROLLED * step, 0), summed, _UNROLLED
    return depth, summed, 1


def first_row(arg: Product, row: Index) -> tuple[Index, Index]:
    """Where a row starts in the first operand, and its place in its run."""
    if arg.runs is None:
        return row.times(arg.rows.lhs), Index()
    before, place = divide(row, arg.runs.length)
    return combine([(row, arg.rows.lhs), (before, arg.runs.gap)]), place


def epilogue(
    node: UOp,
    outputs: Outputs,
    sums: UOp,
    width: int,
    out: Index,
    rows: Index,
    ranges: Ranges,
    target: Target,
) -> UOp:
    """Computes and stores the outputs for a block of a product. `sums` has the block, which belongs at `out`."""
    each_row = ranges.new(sums.arg.size // width)

    def stores(elements: Elements, axes: list[list[UOp]]) -> Nest:
        row, column = position_in(each_row), position_in(axes[0])
        position = combine([(out, 1), (row, node.arg.rows.out), (column, 1)])
        elements.define(node, position, load(sums, combine([(row, width), (column, 1)])))
        return Nest(axes[0], (), [store(buffer, position, elements.at(x, position)) for x, buffer in outputs])

    nest = over_ranges([width], stores, ranges.count)
    finish = loop(each_row, schedule.apply(nest, schedule.choose(nest, target)), RangeKind.SERIAL, count=rows)
    return UOp(KernelOp.NEST, dtypes.void, (finish,))


def parts_of(node: UOp, outputs: Outputs, target: Target) -> int:
    arg: Product = node.arg
    vectors = node.size // arg.columns * -(-arg.columns * node.dtype.itemsize // target.vector_bytes)
    after = sum(SLOW.get(x.op, 1) for x in Body((), [x for x, _ in outputs]).nodes)
    return parts_for(vectors * (math.prod(x.extent for x in (arg.depth, *arg.summed)) + after), target)
