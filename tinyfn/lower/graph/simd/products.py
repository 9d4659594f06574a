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
from tinyfn.lower.target import Target
from tinyfn.lower.views import dense, merged, viewed

_FEWEST_PRODUCTS = 256  # Below this, a call of a tile routine costs more than the arithmetic.
_FEWEST_COLUMNS = 4
_ROWS_WORTH_PACKING = 48  # Fewer rows do not repay a copy of the other operand.
_MOST_PACKED = 8  # A packed operand is at most this many times the size of the operands and the result.
STRIP_VECTORS = {32: 4, 16: 2}  # By the number of registers: how many vectors wide a tile is.


def _longest(loops: list[Strided]) -> tuple[Strided, list[Strided]]:
    """The loop with the most steps, and the others."""
    if not loops:
        return Strided(1, 0, 0, 0), []
    position = max(range(len(loops)), key=lambda k: (loops[k].extent, k))
    return loops[position], loops[:position] + loops[position + 1 :]


def lower_contraction(node: UOp, target: Target, reused: Sequence[bool]) -> UOp:
    """`reused` says which operands stay the same throughout a loop, so that copying them is free."""
    (a, b), (lhs, rhs, out, _) = node.src, node.arg
    extents = extents_of(node)

    def size(labels: Sequence[int]) -> int:
        return math.prod(extents[label] for label in labels)

    def usable(label: int) -> bool:
        """Whether a label can be the columns of the tiles, which are loaded as vectors."""
        if (label in lhs) == (label in rhs) or extents[label] < _FEWEST_COLUMNS:
            return False
        x, labels = (a, lhs) if label in lhs else (b, rhs)
        return can_pack(x) or viewed(x).strides[labels.index(label)] == 1

    def can_pack(x: UOp) -> bool:
        """Overlapping windows may be far larger than all the memory that the product reads and writes."""
        return x.size <= _MOST_PACKED * (node.size + sum(viewed(each).base.size for each in node.src))

    long = [label for label in out if extents[label] > 1]
    summed = [label for label in lhs if label not in out and extents[label] > 1]
    per_batch = size([label for label in extents if not (label in lhs and label in rhs and label in out)])
    candidates = [label for label in long if usable(label)]
    if (
        not node.dtype.is_float
        or target.lanes == 1
        or size(summed) <= UNROLLED_REDUCTION // 2
        or per_batch < _FEWEST_PRODUCTS
        or not candidates
    ):
        return spelt_out(node)
    if split := in_runs(node, lambda part: lower_contraction(part, target, reused)):
        return split
    column = candidates[-1]
    if column != long[-1]:
        if per_batch < _FEWEST_PRODUCTS * target.lanes and long[-1] in lhs and long[-1] in rhs:
            return spelt_out(node)  # Many small products, which vectorise across the batch.
        order = (*(label for label in out if label != column), column)
        moved = lower_contraction(build.contract(a, b, lhs, rhs, order), target, reused)
        return build.permute(moved, tuple(map(order.index, out)))
    if column in lhs:
        a, b, lhs, rhs, reused = b, a, rhs, lhs, reused[::-1]

    # The columns are the result's last axes, as far as they all belong to the second operand.
    columns: list[int] = []
    while long and long[-1] not in lhs:
        columns.insert(0, long.pop())
    rows = size([label for label in long if label not in rhs])
    left, right = viewed(a), viewed(b)
    right_strides = dict(zip(rhs, right.strides))
    in_place = right_strides[column] == 1
    if not in_place and rows < _FEWEST_COLUMNS and not reused[1]:
        return spelt_out(node)
    if in_place:
        while tuple([right_strides[x] for x in columns]) != row_major(extents[x] for x in columns):
            long.append(columns.pop(0))
    width = size(columns)
    strip = min(STRIP_VECTORS.get(target.registers, 2) * target.vector_bytes // node.dtype.itemsize, width)
    strip_stride = strip
    # Rows of a strip that lie far apart share few cache sets, and defeat the prefetcher.
    span = sum((extents[label] - 1) * abs(right_strides[label]) for label in summed) * node.dtype.itemsize
    repays = reused[1] or (span > target.cache_bytes // 2 and rows >= _ROWS_WORTH_PACKING)
    crowded = width > strip and repays and can_pack(b)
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
