"""Prepares a bfloat16 product for an instruction that takes two steps of its sum at once.

Two values along a summed axis go into the 32 bits of one float32. From there on such *pairs* are packed and transposed
like any other operand.

The instruction takes subnormal factors and sums for zero. So a flag says whether any could occur, and the tile routine
then widens the pairs and uses ordinary multiply-adds, in the same order. Either way the result has the same bits.
"""

from __future__ import annotations

import math

from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.contractions import extents_of
from tinyfn.lower.labels import beneath_views
from tinyfn.lower.views import before_widening, viewed

# With fewer for each element that is made into pairs, that pass costs more than it saves.
_PRODUCTS_PER_ELEMENT = 24
_SHORTEST_SUM = 16
# A bfloat16 with the exponent field e is a multiple of 2**(e - 134). From this sum of two fields on, products and
# their sums are multiples of 2**-126, the least normal float32.
_SAFE_EXPONENTS = 2 * 134 - 126


def in_pairs(node: UOp) -> tuple[UOp, UOp] | None:
    """A CONTRACT of pairs, and whether it is free of subnormals. None, unless `node` is a large bfloat16 product."""
    if any(before_widening(x).dtype is not dtypes.bfloat16 for x in node.src):
        return None
    (lhs, rhs, out, _), extents = node.arg, extents_of(node)
    room = math.prod(extents.values()) // _PRODUCTS_PER_ELEMENT
    stored = sum(viewed(x).base.size for x in node.src)
    paired: list[UOp] = []

    def pair(x: UOp, axis: int) -> UOp:
        half = -(-x.shape[axis] // 2)
        bits = build.bitcast(build.pad_axis(x, 0, axis, 0, x.shape[axis] % 2), dtypes.uint32)
        paired.append(
            build.shrink_axis(bits, axis, 0, half) | build.shrink_axis(bits, axis, half, half) >> 16
        )
        return build.bitcast(paired[-1], dtypes.float32)

    for label in [x for x in lhs if x not in out and extents[x] >= _SHORTEST_SUM]:
        paired.clear()
        a, b = (beneath_views(x, own.index(label), pair) for x, own in zip(node.src, (lhs, rhs)))
        if 2 * sum(x.size for x in paired) <= min(room, 2 * stored):  # Along an axis with windows, they grow.
            first, second = map(_least_exponent, paired)
            is_safe = (first > 0) & (second > 0) & (first + second >= _SAFE_EXPONENTS)
            return build.contract(a, b, *node.arg), is_safe
    return None


def _least_exponent(pairs: UOp) -> UOp:
    """A lower bound on the exponent fields of the values that are not zero."""
    first, second = ((x & 0x7FFF0000) - 1 for x in (pairs, pairs << 16))  # Zero wraps around, to the top.
    return build.reduce(first.apply(Op.MIN, second), Op.MIN, range(pairs.ndim)) >> 23
