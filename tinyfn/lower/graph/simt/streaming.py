"""Finds the large arrays that a GPU never has to store, such as the scores of attention and their cotangents.

A *thin* product has a short summed axis, so its result is far larger than its operands, and a tile of it is quick to
compute again. A value is *streamed* if it is an elementwise function of thin products, and all that finally uses it
sums over one of its long sides: a reduction, or a product with a narrow matrix. Each such sum becomes one kernel, which
computes the tiles that it needs and keeps them in shared memory. The arithmetic is that of the program as written.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, GridProduct, Shape, Strided
from tinyfn.ir.body import Body
from tinyfn.ir.kernel.index import row_major
from tinyfn.ir.ops import ELEMENTWISE, VIEWS, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp, toposort
from tinyfn.lower.graph.contractions import LONGEST_SUM, extents_of
from tinyfn.lower.graph.simt.products import SHORTEST_SIDE, before_cast, operand_views
from tinyfn.lower.target import Target
from tinyfn.lower.views import long_axes, merged, viewed

ROWS = 64  # Of a group's tile.
_NARROW = 128  # The most for a thin product's depth, and for the columns of the product that sums.
_TILES_PER_CORE = 16  # A smaller array stays in the cache anyway.
_MOST_PRODUCTS, _MOST_NODES = 3, 160  # In one kernel. More would spill its registers.
_MOST_DTYPES = 2  # Of the products' operands. Each has its own tiles in shared memory.


class StreamedSum(NamedTuple):
    """For PRODUCT on a GPU: combines its terms along their columns, and along their `summed` axes."""

    shape: Shape
    terms: Body  # Of the first sources. Its result has the axes (*kept, *summed, rows, columns).
    kept: int  # How many axes come first.
    combiner: Op
    factor: GridProduct | None  # If the terms are multiplied by a matrix, which is the last source.

    @property
    def products(self) -> list[UOp]:
        return [x for x in self.terms.nodes if x.op is Op.PRODUCT]


class _Sum(NamedTuple):
    arg: StreamedSum
    sources: Sequence[UOp]
    order: Axes  # Which of the original result's long axes each axis of `arg.shape` is.


class _Unsuitable(Exception):
    """A use of a streamed value needs it in memory."""


def _is_thin(node: UOp, target: Target) -> bool:
    assert target.simt
    if node.op is not Op.CONTRACT or node.dtype is not dtypes.float32:
        return False
    (lhs, rhs, out, _), extents = node.arg, extents_of(node)
    depth = math.prod(extents[x] for x in lhs if x not in out)
    side = min(max([extents[x] for x in out if x not in other], default=1) for other in (lhs, rhs))
    is_large = node.size >= target.simt.cores * _TILES_PER_CORE * ROWS**2 and side >= 2 * max(depth, ROWS)
    return is_large and SHORTEST_SIDE <= depth <= _NARROW


def _keeps_elements(node: UOp) -> bool:
    if node.op is Op.RESHAPE:
        return [n for n in node.shape if n > 1] == [n for n in node.src[0].shape if n > 1]
    return node.op in ELEMENTWISE or node.op is Op.PERMUTE


def _thin_product(node: UOp, order: Axes, target: Target) -> UOp:
    """The PRODUCT for a thin CONTRACT, with the axes `order` of its result."""
    (a, b), (lhs, rhs, out, coarse), extents = node.src, node.arg, extents_of(node)
    *batch, row, column = (out[axis] for axis in order)
    if row in rhs:
        a, b, lhs, rhs = b, a, rhs, lhs
    if row in rhs or column in lhs:
        raise _Unsuitable
    left, right = operand_views(a, b, target)
    strides = dict(zip(lhs, left.strides)), dict(zip(rhs, right.strides))

    def loops(*labels: int) -> tuple[Strided, ...]:
        return tuple([Strided(extents[x], strides[0].get(x, 0), strides[1].get(x, 0), 0) for x in labels])

    depth = merged(list(loops(*(x for x in lhs if x not in out and extents[x] > 1))))
    shape = tuple([node.shape[axis] for axis in order])
    sides = loops(*batch), loops(row), loops(column), tuple(depth)
    arg = GridProduct(shape, left.offset, right.offset, *sides, coarse)
    return UOp(Op.PRODUCT, node.dtype, (left.base, right.base), arg)


def _terms(root: UOp, order: Axes, streamed: Container[UOp], target: Target) -> tuple[Body, list[UOp]]:
    """`root` with its long axes in that `order`, and no view between it and the thin products. Also what it reads."""
    done: dict[tuple[UOp, Axes], UOp] = {}
    products: list[UOp] = []

    def arranged(x: UOp, order: Axes) -> UOp:
        if (x, order) in done:
            return done[x, order]
        if x not in streamed:
            long = long_axes(x)
            made = build.reshape(x, tuple([x.shape[axis] for axis in long]))
            made = build.permute(made, tuple(map(long.index, order)))
        elif x.op is Op.CONTRACT:
            products.append(made := _thin_product(x, order, target))
        elif x.op is Op.PERMUTE:
            made = arranged(x.src[0], tuple([x.arg[axis] for axis in order]))
        elif x.op is Op.RESHAPE:
            below = dict(zip(long_axes(x), long_axes(x.src[0])))
            made = arranged(x.src[0], tuple([below[axis] for axis in order]))
        else:
            made = x.with_src(tuple([arranged(each, order) for each in x.src]))
        return done.setdefault((x, order), made)

    result = arranged(root, order)
    # Masks, random bits and the like are as large as the terms, so they too are computed in the kernel.
    area, stored = math.prod(result.shape[-2:]), dict.fromkeys(x for each in products for x in each.src)
    pending, inside = [result], set(products)
    while pending:
        if (x := pending.pop()) in inside or x in stored:
            continue
        if x.op in VIEWS or x.op in (Op.CONST, Op.IOTA) or (x.op in ELEMENTWISE and x.size >= area):
            inside.add(x)
            pending += x.src
        else:
            stored[x] = None
    if len(products) > _MOST_PRODUCTS or len(inside) > _MOST_NODES:
        raise _Unsuitable
    return Body.between(list(stored), [result]), list(stored)


def _arrangement(x: UOp, summed: Container[int], target: Target) -> tuple[Axes, int]:
    """The long axes of `x` in the order of a StreamedSum's terms, and how many of them are kept ahead of the rows."""
    assert target.simt
    long = sorted(long_axes(x), key=x.shape.__getitem__)
    kept, others = [a for a in long if a not in summed], [a for a in long if a in summed]
    if not kept or not others or min(x.shape[kept[-1]], x.shape[others[-1]]) < ROWS:
        raise _Unsuitable
    rows = math.prod(x.shape[axis] for axis in kept)
    if rows < ROWS * target.simt.cores // 4 or x.size // rows > LONGEST_SUM:
        raise _Unsuitable
    return (*sorted(kept[:-1]), *others[:-1], kept[-1], others[-1]), len(kept) - 1


def _reduction(node: UOp, streamed: Container[UOp], target: Target) -> _Sum:
    (x,), axes = node.src, node.arg.axes
    order, kept = _arrangement(x, axes, target)
    terms, sources = _terms(x, order, streamed, target)
    left = [axis for axis in order if axis not in axes]
    arg = StreamedSum(tuple([x.shape[axis] for axis in left]), terms, kept, node.arg.combiner, None)
    return _Sum(arg, sources, tuple(map(sorted(left).index, left)))


def _product(node: UOp, streamed: Container[UOp], target: Target) -> _Sum:
    assert target.simt
    (x, y), (own, other, out, coarse), extents = node.src, node.arg, extents_of(node)
    if y in streamed:
        x, y, own, other = y, x, other, own
    long = [label for label in out if extents[label] > 1]
    features = [label for label in long if label not in own]
    if y in streamed or node.dtype is not dtypes.float32 or len(features) != 1:
        raise _Unsuitable
    order, kept = _arrangement(x, [axis for axis, label in enumerate(own) if label not in out], target)
    *outer, row, column = (own[axis] for axis in order)
    if row in other or not SHORTEST_SIDE <= extents[features[0]] <= _NARROW:
        raise _Unsuitable
    # A matrix unit takes 16-bit factors as they are, and float32 terms in bfloat16 pieces.
    view = before_cast(y)
    narrow = view.base.dtype
    has_unit = narrow.is_narrow_float and target.simt.unit_for(narrow) is not None
    if has_unit and x.op is Op.CAST and x.src[0].dtype is narrow:
        x = x.src[0]
    elif not has_unit or narrow is not dtypes.bfloat16:
        view = viewed(y)
    terms, sources = _terms(x, order, streamed, target)
    labels = [*outer[:kept], row, *features]
    shape = tuple([extents[label] for label in labels])
    strides = dict(zip(other, view.strides)), dict(zip(labels, row_major(shape)))

    def loops(*labels: int) -> tuple[Strided, ...]:
        return tuple([Strided(extents[k], 0, strides[0].get(k, 0), strides[1].get(k, 0)) for k in labels])

    sides = loops(*outer), loops(row), loops(*features), loops(column)
    arg = StreamedSum(shape, terms, kept, Op.ADD, GridProduct(shape, 0, view.offset, *sides, coarse))
    return _Sum(arg, [*sources, view.base], tuple(map(long.index, labels)))


def _sum(node: UOp, streamed: Container[UOp], target: Target) -> _Sum:
    if node.op not in (Op.REDUCE, Op.CONTRACT):
        raise _Unsuitable
    found = (_reduction if node.op is Op.REDUCE else _product)(node, streamed, target)
    operands = [x.src[0] for x in found.arg.products] + [found.sources[-1]] * bool(found.arg.factor)
    if len({x.dtype for x in operands}) > _MOST_DTYPES:
        raise _Unsuitable
    return found


def _sums(body: Body, thin: set[UOp], target: Target) -> Mapping[UOp, _Sum]:
    """If any use needs a function of a thin product in memory, none of its uses is streamed."""
    while True:
        roots: dict[UOp, set[UOp]] = {}  # For each streamed value, the thin products that it comes from.
        sums, stored = dict[UOp, _Sum](), set[UOp]()
        for node in body.nodes:
            below = set[UOp]().union(*(roots.get(x, ()) for x in node.src))
            if not below:
                roots.update({node: {node}} if node in thin else {})
            elif _keeps_elements(node):
                roots[node] = below
            else:
                try:
                    # This also bounds the recursion.
                    if len(toposort(node.src, _Outside(roots))) > _MOST_NODES:
                        raise _Unsuitable
                    sums[node] = _sum(node, roots, target)
                except _Unsuitable:
                    stored |= below
        stored.update(*(roots.get(x, ()) for x in body.results))
        if not stored:
            return sums
        thin = thin - stored


@dataclass
class _Outside:
    """The complement of a set of nodes."""

    inside: Container[UOp]

    def __contains__(self, node: object) -> bool:
        return node not in self.inside


def with_streamed_sums(body: Body, target: Target) -> Body:
    thin = {node for node in body.nodes if _is_thin(node, target)}
    if not thin or not (sums := _sums(body, thin, target)):
        return body
    new: dict[UOp, UOp] = {}

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node not in sums:
            return node.with_src(src)
        arg, sources, order = sums[node]
        total = UOp(Op.PRODUCT, node.dtype, tuple(rebuild(sources, make, new)), arg)
        return build.reshape(build.permute(total, tuple(map(order.index, range(len(order))))), node.shape)

    return Body(body.params, rebuild(body.results, make, new))
