"""What lowering a CONTRACT takes on any machine."""

from __future__ import annotations

import math
from collections.abc import Callable

from tinyfn.ir import build
from tinyfn.ir.args import Axes
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.sums import FUSED
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.decompose import UNROLLED_REDUCTION, runs_of
from tinyfn.lower.views import viewed

_RUN, _RUNS_WORTH_SPLITTING = 8192, 8
LONGEST_SUM = _RUN * _RUNS_WORTH_SPLITTING  # That one tile takes.
_PARTIAL_SHARE = 8  # The runs' results are at least this many times smaller than the operands.


def extents_of(node: UOp) -> dict[int, int]:
    """The size of each label of a CONTRACT."""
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
        ordered = build.permute(x, tuple([labels.index(order[p]) for p in places]))
        return build.expand(ordered, shape, tuple(places))

    factors = spread(node.src[0], lhs), spread(node.src[1], rhs)
    times, plus = (Op.AND, Op.OR) if node.dtype.is_bool else (Op.MUL, Op.ADD)
    terms = UOp(times, node.dtype, factors, FUSED if node.dtype.is_float else None)
    kept = [label for label in order if label in out]
    total = build.reduce(terms, plus, map(order.index, summed))
    return build.permute(total, tuple(map(kept.index, out)))


def in_runs(node: UOp, lower: Callable[[UOp], UOp]) -> UOp | None:
    """A product with a very long summed axis, as a sum of products over runs of it. `lower` lowers each of those.

    A tile adds its terms one after another, so its error grows with their number. A sum takes them in passes.
    """
    (lhs, rhs, out, coarse), extents = node.arg, extents_of(node)
    label = max((x for x in lhs if x not in out), key=extents.__getitem__)
    stored = sum(viewed(x).base.size for x in node.src)
    run = max(_RUN, extents[label] * node.size * _PARTIAL_SHARE // stored)
    if extents[label] <= _RUNS_WORTH_SPLITTING * run:
        return None

    def runs(start: int, count: int, length: int) -> UOp:
        a, b = (runs_of(x, own.index(label), start, count, length) for x, own in zip(node.src, (lhs, rhs)))
        left, right = ((*own[: own.index(label)], -1, *own[own.index(label) :]) for own in (lhs, rhs))
        partial = build.contract(a, b, left, right, (-1, *out), coarse)
        return build.reduce(lower(partial), Op.ADD, [0])

    count, rest = divmod(extents[label], run)
    return runs(0, count, run) + runs(count * run, 1, rest) if rest else runs(0, count, run)
