"""Adds up terms that are mostly zero, such as the cotangents of slices and gathers, without computing the zeros."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tinyfn.ir import build
from tinyfn.ir.ops import VIEWS, Op
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp

# The argument of an ADD that the compiler made. Its terms may be added in any order, which a user's may not.
ANY_ORDER = "any order"
# The argument of a MUL that is a term of a matrix product, and so may be fused with the addition that takes it in.
# Any other MUL is rounded first, or its sum would depend on whether a kernel found it in memory.
FUSED = "fused"


def plus(a: UOp, b: UOp) -> UOp:
    return UOp(Op.ADD, a.dtype, (a, b), ANY_ORDER)


def is_any_order_sum(x: UOp) -> bool:
    return x.op is Op.ADD and x.arg == ANY_ORDER


def is_zero(x: UOp) -> bool:
    while x.op in VIEWS:
        x = x.src[0]
    return x.op is Op.CONST and x.arg.value == 0


def add_up(terms: Sequence[UOp]) -> UOp:
    """The sum of one or more terms, in any order."""
    if len(terms) == 1:
        return terms[0]
    dense, scattered = [], []
    padded: dict[int, list[UOp]] = {}
    for term in terms:
        if term.op is Op.SCATTER and term.arg.combiner is Op.ADD and is_zero(term.src[0]):
            scattered.append(term)
        elif (axis := _padded_axis(term)) is not None:
            padded.setdefault(axis, []).append(term)
        else:
            dense.append(term)
    for axis, pieces in padded.items():
        dense += _side_by_side(pieces, axis)
    total = functools.reduce(plus, dense) if dense else scattered.pop()
    for term in scattered:
        total = term.with_src((total, *term.src[1:]))
    return total


def _padded_axis(term: UOp) -> int | None:
    """If `term` is a PAD with zeros at the ends of just one static axis: that axis."""
    if term.op is not Op.PAD or not is_zero(term.src[1]):
        return None
    axes = [axis for axis, padding in enumerate(term.arg) if any(padding)]
    if len(axes) != 1 or term.arg[axes[0]].interior or is_dynamic(term.shape[axes[0]], *term.arg[axes[0]]):
        return None
    return axes[0]


def _side_by_side(pieces: list[UOp], axis: int) -> list[UOp]:
    """Terms with the same sum, in which the pieces that do not overlap are concatenated."""
    if len(pieces) == 1:
        return pieces
    parts: list[UOp] = []
    overlapping, end = [], 0

    def gap(until: int) -> list[UOp]:
        return [build.shrink_axis(build.zeros(pieces[0]), axis, 0, until - end)] if until > end else []

    for piece in sorted(pieces, key=lambda piece: piece.arg[axis].low):
        low = piece.arg[axis].low
        if low < end:
            overlapping.append(piece)
        else:
            parts += [*gap(low), piece.src[0]]
            end = low + piece.src[0].shape[axis]
    if len(overlapping) == len(pieces) - 1:
        return pieces
    return [build.concat([*parts, *gap(pieces[0].shape[axis])], axis), *overlapping]
