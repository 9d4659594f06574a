"""What lowering a CONTRACT takes on any machine."""

from __future__ import annotations

import math

from tinyfn.ir import build
from tinyfn.ir.args import Axes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.decompose import UNROLLED_REDUCTION


def extents_of(node: UOp) -> dict[int, int]:
    """By label."""
    return dict(zip(node.arg.lhs + node.arg.rhs, node.src[0].shape + node.src[1].shape))


def spelt_out(node: UOp) -> UOp:
    """As a sum of elementwise products, in which the larger operand keeps its layout."""
    (lhs, rhs, out, _), extents = node.arg, extents_of(node)
    large, small = (lhs, rhs) if node.src[0].size >= node.src[1].size else (rhs, lhs)
    summed = [label for label in large if label not in out]
    is_short = math.prod(extents[label] for label in summed) <= UNROLLED_REDUCTION
    if is_short or node.size >= max(x.size for x in node.src):
        order = [*summed, *out]
    else:
        order = [label for label in small if label not in large] + list(large)
    shape = tuple([extents[label] for label in order])

    def spread(x: UOp, labels: Axes) -> UOp:
        places = sorted(map(order.index, labels))
        return build.expand(
            build.permute(x, tuple([labels.index(order[p]) for p in places])), shape, tuple(places)
        )

    terms = spread(node.src[0], lhs).apply(Op.AND if node.dtype.is_bool else Op.MUL, spread(node.src[1], rhs))
    kept = [label for label in order if label in out]
    total = build.reduce(terms, Op.OR if node.dtype.is_bool else Op.ADD, map(order.index, summed))
    return build.permute(total, tuple(map(kept.index, out)))
