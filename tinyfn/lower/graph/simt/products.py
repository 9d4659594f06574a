"""Turns each CONTRACT into a PRODUCT over strided views, a call of a library, or a sum of elementwise products."""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import GridProduct, Strided
from tinyfn.ir.kernel.index import row_major
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.contractions import extents_of, in_runs, spelt_out
from tinyfn.lower.graph.simt.libraries import library_product
from tinyfn.lower.target import Target
from tinyfn.lower.views import View, merged, size, viewed

SHORTEST_SIDE = 8  # A thinner product reuses too little of what a tile would stage.
_SPLIT_DEPTH = 256  # The shortest part of the contracted axes (the depth) that is worth its own group.
_TILE_AREA = 64 * 64


def before_cast(x: UOp) -> View:
    """A view of `x` from before any cast, so that a matrix unit can read 16-bit operands directly."""
    view = viewed(x)
    if view.base.op is not Op.CAST:
        return view
    return viewed(x.src[0]) if x is view.base else view._replace(base=view.base.src[0])


def operand_views(a: UOp, b: UOp, target: Target) -> tuple[View, View]:
    """The operands before widening, if the tiles can take them so."""
    assert target.simt
    left, right = map(before_cast, (a, b))
    narrow = left.base.dtype
    if narrow.is_float:
        has_unit = target.simt.unit_for(narrow) is not None
        suits = a.dtype is dtypes.float32 and (has_unit or narrow is dtypes.bfloat16)  # It widens by a shift.
    else:
        suits = narrow.is_integer and a.dtype.is_integer and narrow.itemsize < a.dtype.itemsize
    return (left, right) if suits and right.base.dtype is narrow else (viewed(a), viewed(b))


def lower_contraction(node: UOp, target: Target, reused: Sequence[bool]) -> UOp:
    assert target.simt
    (a, b), (lhs, rhs, out, coarse), extents = node.src, node.arg, extents_of(node)
    if next((label not in rhs for label in reversed(out) if extents[label] > 1), False):
        a, b, lhs, rhs = b, a, rhs, lhs  # Columns should be adjacent in the result.
    left, right = operand_views(a, b, target)
    layouts = (lhs, left.strides), (rhs, right.strides), (out, row_major(node.shape))
    strides = [dict(zip(*each)) for each in layouts]

    def loops(labels: Sequence[int], *membership: bool) -> tuple[Strided, ...]:
        """Loops over those `labels` that the left, the right and the result have or lack as `membership` says."""
        chosen = [x for x in labels if extents[x] > 1 and tuple([x in s for s in strides]) == membership]
        return tuple(merged([Strided(extents[x], *(each.get(x, 0) for each in strides)) for x in chosen]))

    batch, depth = loops(out, True, True, True), loops(lhs, True, True, False)
    rows, columns = loops(out, True, False, True), loops(out, False, True, True)
    if node.dtype.is_bool or min(map(size, (rows, columns, depth))) < SHORTEST_SIDE:
        return spelt_out(node)
    if split := in_runs(node, lambda part: lower_contraction(part, target, reused)):
        return split
    arg = GridProduct(node.shape, left.offset, right.offset, batch, rows, columns, depth, coarse)
    if call := library_product(node, left.base, right.base, arg, target):
        return call

    # Split-K: with too few tiles to fill the machine, parts of the depth become a batch, which is then summed.
    wanted = min(target.simt.cores * _TILE_AREA // node.size, size(depth) // _SPLIT_DEPTH)
    parts = next((n for n in range(wanted, 3, -1) if not depth[0].extent % n), 1)
    if parts > 1:
        each = depth[0].extent // parts
        batch = (Strided(parts, each * depth[0].lhs, each * depth[0].rhs, node.size), *batch)
        depth = (depth[0]._replace(extent=each), *depth[1:]) if each > 1 else depth[1:]
    arg = arg._replace(shape=(parts, *node.shape), batch=batch, depth=depth)
    return build.reduce(UOp(Op.PRODUCT, node.dtype, (left.base, right.base), arg), Op.ADD, [0])
