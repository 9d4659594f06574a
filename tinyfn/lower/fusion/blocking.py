"""Runs a chain of operations on large arrays block by block, so that what lies between them stays in cache.

A softmax then reads its rows once, and written-out attention never stores its scores. A *region* is a connected set
of nodes that can all be cut into the same number of blocks. It becomes a loop over those, which the threads share.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from tinyfn.ir import build, origins
from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.layouts import joined, rows_of
from tinyfn.ir.nested import Map, Role, Scan, multi_result, with_bodies
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.passes.windows import on_overlapping_windows
from tinyfn.ir.uop import UOp, const, users_of
from tinyfn.lower.graph.loops import LoopSignature
from tinyfn.lower.graph.rewriting import simplified
from tinyfn.lower.labels import Labels, labels_of, on_blocks
from tinyfn.lower.target import Target
from tinyfn.lower.views import viewed

_COMPUTING = ELEMENTWISE | {Op.REDUCE, Op.CONTRACT, Op.PAD}
_BLOCKS_IN_CACHE = 4  # The values that a block has in use at once.
_FAR_LARGER = 32
_ROWS_OF_PRODUCT = 64  # With fewer, a product spends too long reading the operand that the blocks share.
_SMALL_SUM = 16  # A sum across the blocks is kept once for each, so it has to be this much smaller than one.


def _leading(x: UOp) -> int | None:
    return next((axis for axis, extent in enumerate(x.shape) if extent > 1), None)


def _after_reshape(x: UOp, axis: int, shape: Sequence[int]) -> int | None:
    before = math.prod(x.shape[:axis])
    return next((a for a, extent in enumerate(shape) if extent > 1 and math.prod(shape[:a]) == before), None)


class _Region:
    def __init__(self) -> None:
        self.nodes: list[UOp] = []
        self.merged_into: _Region | None = None

    @property
    def current(self) -> _Region:
        while self.merged_into:
            self = self.merged_into
        return self


class _Finder:
    """A node's stage counts the regions that must have ended before it. So no region waits for its own results."""

    def __init__(self, body: Body, target: Target) -> None:
        self.target, self.users = target, users_of(body.nodes)
        # Along which axis each node of a region is cut. None: it sums across blocks.
        self.axes: dict[UOp, int | None] = {}
        self.cuts: dict[UOp, list[int | None]] = {}  # And its operands.
        self.regions: dict[UOp, _Region] = {}
        self.stages: dict[UOp, int] = {}
        self.windowed = on_overlapping_windows(body.nodes)
        for node in body.nodes:
            self.visit(node)

    def is_large(self, node: UOp) -> bool:
        return (
            node.op not in VIEWS and node.op is not Op.CONST and node.type.nbytes >= self.target.cache_bytes
        )

    def cut_by(self, node: UOp, position: int, axis: int) -> tuple[int | None, list[int | None]] | None:
        """How `node` and its operands are cut if one of those is cut along `axis`."""
        if node.op is Op.RESHAPE:
            after = _after_reshape(node.src[0], axis, node.shape)
            return None if after is None else (after, [axis])
        labels = labels_of(node, ())
        label = labels.operands[position][axis]
        cuts = [list(each).index(label) if label in each else None for each in labels.operands]
        if label is None or not self.suits(node, labels, label, cuts):
            return None
        return list(labels.result).index(label) if label in labels.result else None, cuts

    def suits(self, node: UOp, labels: Labels, label: int, cuts: Sequence[int | None]) -> bool:
        cache = self.target.cache_bytes
        if any(map(self.would_store_windows, node.src, cuts)):
            return False
        if label not in labels.result:
            return node.op is Op.REDUCE and node.type.nbytes * _SMALL_SUM * _BLOCKS_IN_CACHE <= cache
        shared = [x for x, cut in zip(node.src, cuts) if cut is None]
        # Each block reads a shared operand again. That is cheap from the cache, or beside a far larger value.
        most = max(cache // _BLOCKS_IN_CACHE, max(x.type.nbytes for x in (node, *node.src)) // _FAR_LARGER)
        return node.op is not Op.CONTRACT or all(x.type.nbytes <= most for x in shared)

    def would_store_windows(self, x: UOp, axis: int | None) -> bool:
        """Windows stay a view in a block only if the cut can be made in the array under them."""
        if x not in self.windowed or (axis is not None and self.axes.get(x) == axis):
            return False
        while x.op is Op.WINDOW or x in self.windowed:
            if x.op not in VIEWS or x.op is Op.RESHAPE:
                return True
            labels = labels_of(x, ())
            if axis is not None and labels.result[axis] is None:
                return True
            own = list(labels.operands[0])
            axis = own.index(labels.result[axis]) if axis is not None and labels.result[axis] in own else None
            x = x.src[0]
        return False

    def visit(self, node: UOp) -> None:
        inside = [(k, x) for k, x in enumerate(node.src) if self.axes.get(x) is not None]
        cut = None
        if node.op in VIEWS or (node.op in _COMPUTING and node not in self.windowed):
            options = [(k, self.axes[x]) for k, x in sorted(inside, key=lambda pair: -self.stages[pair[1]])]
            if node.op in _COMPUTING and any(map(self.is_large, (node, *node.src))):
                largest = max(range(len(node.src)), key=lambda k: node.src[k].size)
                options.append((largest, _leading(node.src[largest])))
            cut = next(
                (found for k, a in options if a is not None and (found := self.cut_by(node, k, a))), None
            )
        joins = {x for k, x in inside if cut and cut[1][k] == self.axes[x]}
        joins -= {x for k, x in inside if cut and cut[1][k] != self.axes[x]}
        stage = self.stages[node] = max(
            [self.stages[x] + (x in self.axes and x not in joins) for x in node.src], default=0
        )
        if cut:
            self.axes[node], self.cuts[node] = cut
            region = self.regions[node] = _Region()
            for other in dict.fromkeys(
                self.regions[x].current for x in node.src if x in joins and self.stages[x] == stage
            ):
                if other is not region:
                    region.merged_into, region = other, other

    def found(self) -> list[list[UOp]]:
        members: dict[_Region, list[UOp]] = defaultdict(list)
        for node, region in self.regions.items():
            members[region.current].append(node)
        return list(members.values())

    def count(self, nodes: Sequence[UOp]) -> int:
        """Into how many blocks to cut a region, or 1 if it would store nothing large anyway."""
        members, after_anchor, passes = set(nodes), set(), False
        for node in nodes:
            follows = any(x in after_anchor for x in node.src)
            feeds = node.op is Op.CONTRACT and any(x in members and x.op is not Op.RESHAPE for x in node.src)
            passes = passes or feeds or (follows and node.op in (Op.REDUCE, Op.EXPAND))
            if follows or node.op in (Op.REDUCE, Op.CONTRACT):
                after_anchor.add(node)
        if not passes or self.stores_more(nodes):
            return 1
        cut = [(x, a) for node in nodes for x, a in zip(node.src, self.cuts[node]) if a is not None]
        made = [
            (x, axis) for x in nodes if (axis := self.axes[x]) is not None
        ]  # A reshape changes the extent.
        most = math.gcd(*(x.shape[axis] for x, axis in cut + made))
        largest = max(x.type.nbytes for x in (*nodes, *(x for x, _ in cut)) if x.op not in VIEWS)
        wanted = -(-largest * _BLOCKS_IN_CACHE // self.target.cache_bytes)
        limit = min([most, *(self.product_rows(x) // _ROWS_OF_PRODUCT for x in nodes if x.op is Op.CONTRACT)])
        threads = self.target.threads
        fitting = [n for n in range(2, min(limit, 4 * max(wanted, threads)) + 1) if not most % n]
        even = [n for n in fitting if not n % threads or n >= 6 * threads]
        return next((n for n in even if n >= wanted), even[-1] if even else 1)

    def stores_more(self, nodes: Sequence[UOp]) -> bool:
        """Whether the loop would hand out a large value that fusion just computes again, as an outer product's."""
        members = set(nodes)
        if any(x.op is Op.CONTRACT and len(x.arg.out) < len({*x.arg.lhs, *x.arg.rhs}) for x in nodes):
            return False
        read = sum(
            viewed(x).base.type.nbytes
            for x in {x for node in nodes for x in node.src} - members
            if x.op is not Op.CONST
        )
        leaving = [x for x in nodes if not members.issuperset(self.users[x])]
        return any(viewed(x).base.type.nbytes > _BLOCKS_IN_CACHE * read for x in leaving)

    def product_rows(self, node: UOp) -> int:
        """How many times a product uses each element of the operand that the blocks share."""
        if None not in self.cuts[node]:
            return 1 << 62
        shared = node.arg[self.cuts[node].index(None)]
        return math.prod(n for n, label in zip(node.shape, node.arg.out) if label not in shared)


def _one_block(x: UOp, axis: int, count: int) -> tuple[int, ...]:
    return tuple([n // count if a == axis else n for a, n in enumerate(x.shape)])


class _Loop:
    """Builds the loop over a region's blocks. `new` has the values outside it."""

    def __init__(self, finder: _Finder, nodes: Sequence[UOp], count: int, new: dict[UOp, UOp]) -> None:
        self.count, self.new, self.ends = count, new, LoopSignature()
        local: dict[UOp, UOp] = {}
        for node in nodes:
            cuts, axis = finder.cuts[node], finder.axes[node]
            operands = [local.get(x) or self.taken(new[x], cut) for x, cut in zip(node.src, cuts)]
            shape = node.shape if axis is None else _one_block(node, axis, count)
            if node.op is Op.RESHAPE:
                local[node] = build.reshape(operands[0], shape)
            else:
                local[node] = on_blocks(node, Labels((), ()), operands, shape)
            origins.inherit(local[node], node)
        self.outputs = {x: self.ends.give(local[x], Role.SLICE) for x in nodes if x.op not in VIEWS}

    def taken(self, x: UOp, axis: int | None) -> UOp:
        """A view is taken inside, so that it is never stored."""
        if x.op is Op.CONST:
            return x if axis is None else const(x.arg.value, x.dtype, _one_block(x, axis, self.count))
        if x.op in VIEWS:
            shape = x.shape if axis is None else _one_block(x, axis, self.count)
            if x.op is Op.RESHAPE:
                below = None if axis is None else _after_reshape(x, axis, x.src[0].shape)
                if axis is None or (below is not None and not x.src[0].shape[below] % self.count):
                    return build.reshape(self.taken(x.src[0], below), shape)
            else:
                labels = labels_of(x, ())
                label = None if axis is None else labels.result[axis]
                if axis is None or label is not None:
                    own = list(labels.operands[0])
                    below = own.index(label) if axis is not None and label in own else None
                    return on_blocks(x, labels, [self.taken(x.src[0], below)], shape)
        if axis is None:
            return self.ends.take(x, Role.WHOLE)
        return self.ends.take(rows_of(x, axis, self.count), Role.SLICE)

    def results(self, target: Target) -> list[UOp]:
        ends, threaded = self.ends, target.threads > 1
        body = in_blocks(simplified(Body(ends.params, ends.results)), target.one_thread)
        layout = (body,), tuple(ends.inputs), tuple(ends.outputs), self.count
        return multi_result(Map(*layout, RangeKind.THREAD) if threaded else Scan(*layout), ends.sources)


@per_body
def _has_large(body: Body, nbytes: int) -> bool:
    here = any(x.op not in VIEWS and x.type.nbytes >= nbytes for x in body.nodes)
    return here or any(_has_large(x, nbytes) for x in body.inner)


@per_body
def in_blocks(body: Body, target: Target) -> Body:
    """`body` is simplified, and so is the result."""
    if target.lanes == 1 or target.simt or not _has_large(body, target.cache_bytes):
        return body
    finder = _Finder(body, target)
    regions = [(nodes, count) for nodes in finder.found() if (count := finder.count(nodes)) > 1]
    owners = {node: region for region in regions for node in region[0]}
    new: dict[UOp, UOp] = {}

    def outside(node: UOp) -> UOp:
        src = tuple([new[x] for x in node.src])
        if node.op not in NESTED:
            return node.with_src(src)
        inner = target.one_thread if node.arg.kind is RangeKind.THREAD else target
        return with_bodies(node, src, lambda each: in_blocks(each, inner))

    # Within a stage, what the loops read comes first.
    for node in sorted(body.nodes, key=lambda x: (finder.stages[x], x in owners)):
        if node not in owners:
            new[node] = origins.derived(node, outside, node)
        elif node not in new:
            nodes, count = owners[node]
            loop = _Loop(finder, nodes, count, new)
            rows = loop.results(target)
            for x in nodes:
                axis = finder.axes[x]
                if x.op in VIEWS:
                    new[x] = outside(x)
                else:
                    stacked = rows[loop.outputs[x]]
                    if axis is None:
                        new[x] = build.reduce(stacked, x.arg.combiner, [0])
                    else:
                        new[x] = joined(stacked, axis)
                origins.inherit(new[x], x)
    result = Body(body.params, [new[x] for x in body.results])
    return simplified(drop_dead(result)) if regions else result
