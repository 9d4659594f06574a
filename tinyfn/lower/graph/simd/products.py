"""Turns each CONTRACT into a PRODUCT for the register tiles, or into a sum of elementwise products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinyfn.ir import build
from tinyfn.ir.args import Product, Runs, Strided
from tinyfn.ir.kernel.index import row_major
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.contractions import extents_of, in_runs, spelt_out
from tinyfn.lower.graph.decompose import UNROLLED_REDUCTION
from tinyfn.lower.graph.simd.pairs import in_pairs
from tinyfn.lower.target import Target
from tinyfn.lower.views import before_widening, dense, merged, size, viewed

_FEWEST_PRODUCTS = 256  # Below this, a call of a tile routine costs more than the arithmetic.
_FEWEST_COLUMNS = 4
_ROWS_WORTH_PACKING = 48  # Fewer rows do not repay a copy of the other operand.
# With more rows, a block of them would not stay in the cache while the other operand's panels pass.
_MANY_ROWS = 256
# Shorter runs of rows are joined, so that they fill register tiles and share the other operand.
_SHORT_RUN = 128
_FIRST_LEVEL = 32 << 10  # Of the cache.
_MOST_TAPS = 64  # In one panel.
_FAR = 8  # In caches.
_MOST_PACKED = 8  # A packed operand is at most this many times the size of the operands and the result.
_ROWS_BOUND_BY_MEMORY = 16  # Up to here, the time goes on reading the other operand.
# To pack or transpose one element, and to launch the kernel for that.
_CYCLES_TO_MOVE, _CYCLES_OF_KERNEL = 0.7, 500
_SLIDING = 1.4  # The cost of vectors that slide along windows: most of their loads cross a line of the cache.
# The result's own last axis stays the columns, unless another takes this share of its time.
_WORTH_REORDERING = 0.9


def _longest(loops: list[Strided]) -> tuple[Strided, list[Strided]]:
    """The loop with the most steps, and the others."""
    if not loops:
        return Strided(1, 0, 0, 0), []
    position = max(range(len(loops)), key=lambda k: (loops[k].extent, k))
    return loops[position], loops[:position] + loops[position + 1 :]


def _can_pack(node: UOp, x: UOp) -> bool:
    """Overlapping windows may be far larger than all the memory that the product reads and writes."""
    return x.size <= _MOST_PACKED * (node.size + sum(viewed(each).base.size for each in node.src))


def _cycles(node: UOp, column: int, target: Target, reused: Sequence[bool]) -> float:
    """Roughly, for the product with the label `column` along its vectors. It is infinite if that cannot be."""
    (lhs, rhs, out, _), extents = node.arg, extents_of(node)
    side = int(column in rhs)
    x, own, other = node.src[side], (lhs, rhs)[side], (rhs, lhs)[side]
    strides = dict(zip(own, viewed(x).strides))
    in_place = strides[column] == 1
    if column in other or extents[column] < _FEWEST_COLUMNS or not (in_place or _can_pack(node, x)):
        return math.inf
    width, long = extents[column], [label for label in out if extents[label] > 1]
    for label in (label for label in reversed(long) if label != column):
        if label in other or (in_place and strides[label] != width):
            break
        width *= extents[label]
    vectors = -(-width * node.dtype.itemsize // target.vector_bytes)
    # A tile that is one vector wide loads a factor for each multiply-add.
    arithmetic = math.prod(extents.values()) / width * max(vectors, 1.5)
    if in_place and any(step == 1 < extents[label] for label, step in strides.items() if label != column):
        arithmetic *= _SLIDING
    moved = (0 if in_place or reused[side] else x.size) + (0 if column == long[-1] else node.size)
    return arithmetic + moved * _CYCLES_TO_MOVE


def _copies_windows(node: UOp, column: int) -> bool:
    """Whether packing would gather overlapping windows element by element, which costs more than a plain copy."""
    side = int(column in node.arg.rhs)
    x, labels = node.src[side], node.arg[side]
    return x.size > viewed(x).base.size and viewed(x).strides[labels.index(column)] != 1


def _column(node: UOp, target: Target, reused: Sequence[bool]) -> int | None:
    """The label for the columns of the tiles, which are loaded as vectors. None if the product is better untiled."""
    (lhs, rhs, out, _), extents = node.arg, extents_of(node)
    depth = math.prod(extents[label] for label in lhs if label not in out)
    per_batch = math.prod(n for label, n in extents.items() if not all(label in x for x in (lhs, rhs, out)))
    if not node.dtype.is_float or target.lanes == 1:
        return None
    if depth <= UNROLLED_REDUCTION // 2 or per_batch < _FEWEST_PRODUCTS:
        return None
    long = [label for label in out if extents[label] > 1]
    costs = {x: cycles for x in long if (cycles := _cycles(node, x, target, reused)) < math.inf}
    if not costs or (per_batch < _FEWEST_PRODUCTS * target.lanes and long[-1] in lhs and long[-1] in rhs):
        return None  # Many small products vectorise across the batch.
    last, best = list(costs)[-1], min(costs, key=costs.__getitem__)
    margin = 1 if _copies_windows(node, last) else _WORTH_REORDERING
    return best if costs[best] + _CYCLES_OF_KERNEL < margin * costs[last] else last


def lower_contraction(node: UOp, target: Target, reused: Sequence[bool]) -> UOp:
    """`reused` says which operands stay the same throughout a loop, so that copying them is free."""
    # But an operand that is far larger than the cache streams from memory just as fast as it is.
    if node.size <= _ROWS_BOUND_BY_MEMORY * max(node.shape, default=1):
        reused = [flag and x.type.nbytes <= _FAR * target.cache_bytes for x, flag in zip(node.src, reused)]
    if (column := _column(node, target, reused)) is None:
        return spelt_out(node)
    if split := in_runs(node, lambda part: lower_contraction(part, target, reused)):
        return split
    lhs, rhs, out, _ = node.arg
    is_last = math.prod(node.shape[out.index(column) + 1 :]) == 1
    order = out if is_last else (*(label for label in out if label != column), column)
    a, b = node.src
    if column in lhs:
        a, b, lhs, rhs, reused = b, a, rhs, lhs, reused[::-1]
    ordered = build.contract(a, b, lhs, rhs, order)
    pairs = in_pairs(ordered) if target.multiplies_pairs else None
    if pairs and (product := _tiled(pairs[0], target, reused[1], may_use_panels=False)):
        product = UOp(Op.PRODUCT, node.dtype, (*product.src, pairs[1]), product.arg)
    else:
        product = _tiled(ordered, target, reused[1], may_use_panels=not reused[1])
    return build.permute(product, tuple(map(order.index, out))) if product else spelt_out(node)


def _rows(kept: list[Strided]) -> tuple[Strided, Runs | None, tuple[Strided, ...]]:
    """The loop or the two that make the rows of the tiles, and the result's other loops."""
    free = [loop for loop in kept if not loop.rhs]
    row, _ = _longest(free)
    if len(free) > 1 and row.extent < _SHORT_RUN:
        outer, inner = free[-2:]
        if outer.out == inner.extent * inner.out and size(free[-2:]) > row.extent:
            runs = Runs(inner.extent, outer.lhs - inner.extent * inner.lhs)
            others = [loop for loop in kept if loop is not outer and loop is not inner]
            return inner._replace(extent=size(free[-2:])), runs, tuple(others)
    return row, None, tuple([loop for loop in kept if loop is not row])


def _suits_panels(arg: Product, itemsize: int, target: Target) -> bool:
    """Whether the kernel had better do the packing: the operand is large, and it would pack each panel only once."""
    # The depth, and the summed loops inside its range of memory, have to make one even sequence of terms.
    taps = [loop for loop in arg.summed if abs(loop.rhs) < arg.depth.extent * abs(arg.depth.rhs)]
    terms, *more = merged([loop._replace(lhs=0) for loop in (arg.depth, *taps)])
    if more or terms.rhs < 1 or 1 not in (arg.column_stride, terms.rhs) or size(taps) > _MOST_TAPS:
        return False
    if arg.rows.extent > _MANY_ROWS or not all(loop.rhs for loop in arg.batch):
        return False
    strips = size(arg.batch) * (arg.columns // arg.strip)
    return (
        strips >= 4 * target.threads
        and size([arg.depth, *arg.summed]) * arg.columns * itemsize > target.cache_bytes // 2
    )


def _tiled(node: UOp, target: Target, is_reused: bool, may_use_panels: bool) -> UOp | None:
    """The PRODUCT for a CONTRACT whose last long axis is its second operand's. None if that would not repay a copy."""
    (a, b), (lhs, rhs, out, _), extents = node.src, node.arg, extents_of(node)

    def count(labels: Sequence[int]) -> int:
        return math.prod(extents[label] for label in labels)

    long = [label for label in out if extents[label] > 1]
    summed = [label for label in lhs if label not in out and extents[label] > 1]
    column = long[-1]
    # The columns are the result's last axes, as far as they all belong to the second operand.
    columns: list[int] = []
    while long and long[-1] not in lhs:
        columns.insert(0, long.pop())
    rows = count([label for label in long if label not in rhs])
    if rows <= _ROWS_BOUND_BY_MEMORY and not (narrow := before_widening(b)).dtype.is_bool:
        # The tiles widen it in registers, unless it has to be copied at every use anyway.
        b = narrow if is_reused or viewed(narrow).strides[rhs.index(column)] == 1 else b
    left, right = viewed(a), viewed(b)
    right_strides = dict(zip(rhs, right.strides))
    in_place = right_strides[column] == 1
    if not in_place and rows < _FEWEST_COLUMNS and not is_reused:
        return None
    if in_place:
        while tuple([right_strides[x] for x in columns]) != row_major(extents[x] for x in columns):
            long.append(columns.pop(0))
    width = count(columns)
    strip = min(target.tile_vectors * target.vector_bytes // node.dtype.itemsize, width)
    strip_stride = strip
    # Rows of a strip that lie far apart share few cache sets, and defeat the prefetcher.
    reach = sum((extents[label] - 1) * abs(right_strides[label]) for label in summed)
    span = (
        reach if in_place else count(summed) * width
    ) * node.dtype.itemsize  # Or that of a plain transpose.
    repays = is_reused or (span > target.cache_bytes // 2 and rows >= _ROWS_WORTH_PACKING)
    # A strip that straddles cache lines takes twice its room in the first level.
    repays |= bool(width % strip) and span > _FIRST_LEVEL and rows >= _MANY_ROWS
    crowded = width > strip and repays and _can_pack(node, b)
    left_strides, out_strides = dict(zip(lhs, left.strides)), dict(zip(out, row_major(node.shape)))

    def loops(labels: Sequence[int]) -> list[Strided]:
        strides = left_strides, right_strides, out_strides
        return merged(
            [Strided(extents[label], *(each.get(label, 0) for each in strides)) for label in labels]
        )

    def described() -> Product:
        row, runs, batch = _rows(loops(long))
        depth, more_depth = _longest(loops(summed))
        offsets = left.offset, right.offset
        return Product(
            node.shape, *offsets, batch, tuple(more_depth), row, depth, width, strip, strip_stride, runs
        )

    if crowded or not in_place:  # Packing: a copy in which each strip of columns is contiguous.
        if may_use_panels and b.dtype is node.dtype and len(across := loops(columns)) == 1:
            arg = described()._replace(strip_stride=strip * across[0].rhs, column_stride=across[0].rhs)
            if _suits_panels(arg, node.dtype.itemsize, target):
                return UOp(Op.PRODUCT, node.dtype, (left.base, right.base), arg)
        outer = [label for label in rhs if label not in summed and label not in columns]
        ordered = build.permute(b, tuple(map(rhs.index, [*outer, *summed, *columns])))
        strips = -(-width // strip) if crowded or not width % strip else 1
        each = strip if strips > 1 else width
        flat = build.reshape(ordered, (count(outer), count(summed), width))
        flat = build.pad_axis(flat, 0, 2, 0, strips * each - width)
        packed = build.permute(build.reshape(flat, (count(outer), count(summed), strips, each)), (0, 2, 1, 3))
        strides = row_major(
            [*(extents[label] for label in outer), strips, *(extents[label] for label in summed), each]
        )
        right, right_strides = dense(packed), dict(zip([*outer, -1, *summed], strides))
        strip_stride = right_strides[-1] if strips > 1 else strip
    return UOp(Op.PRODUCT, node.dtype, (left.base, right.base), described())
