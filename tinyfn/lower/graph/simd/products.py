"""Turns each CONTRACT into a PRODUCT for the register tiles, or into a sum of elementwise products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinyfn.ir import build
from tinyfn.ir.args import Product, Strided
from tinyfn.ir.kernel.index import row_major
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.contractions import extents_of, in_runs, spelt_out
from tinyfn.lower.graph.decompose import UNROLLED_REDUCTION
from tinyfn.lower.graph.simd.pairs import in_pairs
from tinyfn.lower.target import Target
from tinyfn.lower.views import before_widening, dense, merged, viewed

_FEWEST_PRODUCTS = 256  # Below this, a call of a tile routine costs more than the arithmetic.
_FEWEST_COLUMNS = 4
_ROWS_WORTH_PACKING = 48  # Fewer rows do not repay a copy of the other operand.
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
    return best if costs[best] + _CYCLES_OF_KERNEL < _WORTH_REORDERING * costs[last] else last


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
    if (
        target.multiplies_pairs
        and (pairs := in_pairs(ordered))
        and (product := _tiled(pairs[0], target, reused[1]))
    ):
        product = UOp(Op.PRODUCT, node.dtype, (*product.src, pairs[1]), product.arg)
    else:
        product = _tiled(ordered, target, reused[1])
    return build.permute(product, tuple(map(order.index, out))) if product else spelt_out(node)


def _tiled(node: UOp, target: Target, is_reused: bool) -> UOp | None:
    """The PRODUCT for a CONTRACT whose last long axis is its second operand's. None if that would not repay a copy."""
    (a, b), (lhs, rhs, out, _), extents = node.src, node.arg, extents_of(node)

    def size(labels: Sequence[int]) -> int:
        return math.prod(extents[label] for label in labels)

    long = [label for label in out if extents[label] > 1]
    summed = [label for label in lhs if label not in out and extents[label] > 1]
    column = long[-1]
    # The columns are the result's last axes, as far as they all belong to the second operand.
    columns: list[int] = []
    while long and long[-1] not in lhs:
        columns.insert(0, long.pop())
    rows = size([label for label in long if label not in rhs])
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
    width = size(columns)
    strip = min(target.tile_vectors * target.vector_bytes // node.dtype.itemsize, width)
    strip_stride = strip
    # Rows of a strip that lie far apart share few cache sets, and defeat the prefetcher.
    reach = sum((extents[label] - 1) * abs(right_strides[label]) for label in summed)
    span = (
        reach if in_place else size(summed) * width
    ) * node.dtype.itemsize  # Or that of a plain transpose.
    repays = is_reused or (span > target.cache_bytes // 2 and rows >= _ROWS_WORTH_PACKING)
    crowded = width > strip and repays and _can_pack(node, b)
    if crowded or not in_place:  # Packing: a copy in which each strip of columns is contiguous.
        outer = [label for label in rhs if label not in summed and label not in columns]
        ordered = build.permute(b, tuple(map(rhs.index, [*outer, *summed, *columns])))
        strips = -(-width // strip) if crowded or not width % strip else 1
        each = strip if strips > 1 else width
        flat = build.reshape(ordered, (size(outer), size(summed), width))
        flat = build.pad_axis(flat, 0, 2, 0, strips * each - width)
        packed = build.permute(build.reshape(flat, (size(outer), size(summed), strips, each)), (0, 2, 1, 3))
        strides = row_major(
            [*(extents[label] for label in outer), strips, *(extents[label] for label in summed), each]
        )
        right, right_strides = dense(packed), dict(zip([*outer, -1, *summed], strides))
        strip_stride = right_strides[-1] if strips > 1 else strip

    left_strides, out_strides = dict(zip(lhs, left.strides)), dict(zip(out, row_major(node.shape)))

    def loops(labels: Sequence[int]) -> list[Strided]:
        strides = left_strides, right_strides, out_strides
        return merged(
            [Strided(extents[label], *(each.get(label, 0) for each in strides)) for label in labels]
        )

    kept = loops(long)
    row, _ = _longest([loop for loop in kept if not loop.rhs])
    depth, more_depth = _longest(loops(summed))
    batch = tuple([loop for loop in kept if loop is not row])
    offsets = left.offset, right.offset
    arg = Product(node.shape, *offsets, batch, tuple(more_depth), row, depth, width, strip, strip_stride)
    return UOp(Op.PRODUCT, node.dtype, (left.base, right.base), arg)
