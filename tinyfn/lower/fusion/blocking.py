"""Fusion at the scale of the cache: runs a chain of kernels block by block, so that what they pass on stays there.

A softmax then reads its rows from memory once, and written-out attention never stores its scores. Whether a region
is worth a loop follows from fusion's own grouping: it is, if the kernels that fusion would make of it move more bytes
through memory than the loop. The loop's body is then grouped into kernels like any other. Blocks are all equal,
so a region whose extents have no suitable divisor stays as it is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import RangeKind, Shape
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.layouts import joined, rows_of
from tinyfn.ir.nested import Map, Role, Scan, multi_result, with_bodies
from tinyfn.ir.ops import NESTED, VIEWS, Op
from tinyfn.ir.origins import Origins
from tinyfn.ir.uop import UOp, const, users_of
from tinyfn.lower.fusion.grouping import Group, Grouping, is_product
from tinyfn.lower.fusion.regions import BLOCKS_IN_CACHE, Cut, Regions, after_reshape, is_large
from tinyfn.lower.graph.loops import LoopSignature
from tinyfn.lower.graph.rewriting import Resimplifier, simplified
from tinyfn.lower.labels import Labels, beneath_views, labels_of, on_blocks
from tinyfn.lower.target import Target
from tinyfn.lower.views import is_widening, viewed

_ROWS_OF_PRODUCT = 64  # With fewer, a product spends too long reading the operand that the blocks share.


def _block_count(nodes: Sequence[UOp], cuts: Mapping[UOp, Cut], target: Target) -> int:
    """The fewest blocks that fit the cache and keep the threads evenly busy. 1 if the region cannot be divided."""
    cut = [(x, cuts[x].result) for x in nodes] + [
        pair for x in nodes for pair in zip(x.src, cuts[x].operands)
    ]
    divisor = math.gcd(*(x.shape[axis] for x, axis in cut if axis is not None))
    largest = max(x.type.nbytes for x, axis in cut if x.op not in VIEWS and (axis is not None or x in cuts))
    wanted, threads = -(-largest * BLOCKS_IN_CACHE // target.cache_bytes), target.threads
    # Far smaller blocks than wanted would cost more than they gain.
    limit = min(divisor, 4 * max(wanted, threads))
    for node in (x for x in nodes if x.op is Op.CONTRACT and None in cuts[x].operands):
        shared = node.arg.lhs if cuts[node].operands[0] is None else node.arg.rhs
        rows = math.prod(n for n, label in zip(node.shape, node.arg.out) if label not in shared)
        limit = min(limit, rows // _ROWS_OF_PRODUCT)
    # From six blocks for each thread on, one more for some of them hardly matters.
    balanced = [n for n in range(2, limit + 1) if not divisor % n and (not n % threads or n >= 6 * threads)]
    return next((n for n in balanced if n >= wanted), balanced[-1] if balanced else 1)


def _bytes_saved(nodes: Sequence[UOp], leaving: Sequence[UOp], kernels: Mapping[UOp, set[Group]]) -> int:
    """The memory traffic of a region as fusion's kernels, less its traffic as a loop over blocks.

    `kernels` has those that compute each node. The loop reads each input once, and writes only what is `leaving`.
    """
    readers: dict[UOp, set[Group]] = defaultdict(set)
    for node in (x for x in nodes if x.op not in VIEWS):
        for base in (viewed(x).base if x.op in VIEWS else x for x in node.src):
            readers[base] |= kernels[node] if is_product(node) else kernels[node] - kernels[base]

    def is_stored(x: UOp) -> bool:
        return not kernels[x] or any(x in group.outputs for group in kernels[x])

    members = set(nodes)
    trips = defaultdict[UOp, int](int)  # How many reads and writes of each value are saved.
    for x in (x for x in readers if x.op is not Op.CONST):
        if x in members:
            trips[x] += len(readers[x])
        elif is_stored(x):  # An input, which the loop reads once.
            trips[x] += len(readers[x]) - 1
        else:  # An input that fusion would compute in place. For the loop it is written, and then read.
            trips[x] -= 2
    for x in (x for x in nodes if x.op not in VIEWS and is_stored(x)):
        trips[x] += 1
    for x in leaving:  # The loop writes it. If fusion would not have, its users also gain a read.
        trips[x] -= 1 if is_stored(x) else 2
    return sum(x.type.nbytes * count for x, count in trips.items())


def _is_redone(x: UOp) -> bool:
    """Such a node is not passed into or out of a loop. Its operand is."""
    return x.op in VIEWS or is_widening(x)


def _leaving(nodes: Sequence[UOp], users: Mapping[UOp, list[UOp]], results: set[UOp]) -> list[UOp]:
    """The nodes of a region that are used outside it, and the operands of any that are redone there."""
    members, found = set(nodes), set()
    for x in reversed(nodes):
        if x in results or any(
            user not in members or (user in found and _is_redone(user)) for user in users[x]
        ):
            found.add(x)
    return [x for x in nodes if x in found]


def _combiner(x: UOp) -> Op:
    return x.arg.combiner if x.op is Op.REDUCE else Op.ADD


class _Loop:
    """Builds the loop over a region's blocks. Parameters are numbered by first use, so equal regions get one body."""

    def __init__(self, count: int, cuts: Mapping[UOp, Cut], outside: Mapping[UOp, UOp]) -> None:
        self.count, self.cuts, self.outside, self.signature = count, cuts, outside, LoopSignature()

    def block_shape(self, x: UOp, axis: int | None) -> Shape:
        return tuple([n // self.count if a == axis else n for a, n in enumerate(x.shape)])

    def operand(self, x: UOp, axis: int | None) -> UOp:
        """One block of a value from outside. A view is taken inside the loop, so that it is never stored."""
        shape = self.block_shape(x, axis)
        if x.op is Op.CONST:
            return const(x.arg.value, x.dtype, shape)
        if x.op is Op.RESHAPE:
            below = None if axis is None else after_reshape(x, axis, x.src[0].shape)
            if axis is None or (below is not None and not x.src[0].shape[below] % self.count):
                return build.reshape(self.operand(x.src[0], below), shape)
        elif _is_redone(x):
            labels = labels_of(x, ())
            label, own = None if axis is None else labels.result[axis], list(labels.operands[0])
            if axis is None or label is not None:
                below = own.index(label) if axis is not None and label in own else None
                return on_blocks(x, labels, [self.operand(x.src[0], below)], shape)
            if x.op is Op.WINDOW and axis == x.arg.axis:
                return self.windows(x, shape[axis])
        if axis is None:
            return self.signature.take(x, Role.WHOLE)
        return self.signature.take(rows_of(x, axis, self.count), Role.SLICE)

    def windows(self, x: UOp, count: int) -> UOp:
        """One block of `count` windows. Blocks overlap in the array under them, so each looks up and pads its part."""
        axis, size, stride, dilation = x.arg
        number = self.signature.take(build.iota(dtypes.counting(x.src[0].size), (self.count,), 0), Role.SLICE)

        def part(whole: UOp, along: int) -> UOp:
            sizes = list(whole.shape)
            sizes[along] = (count - 1) * stride + (size - 1) * dilation + 1
            if whole.op is Op.PAD:
                whole = whole.with_src(tuple([self.operand(each, None) for each in whole.src]))
            else:
                whole = self.operand(whole, None)
            return build.gather(whole, [number * (count * stride)], (along,), tuple(sizes))

        return x.with_src((beneath_views(x.src[0], axis, part),))

    def results(
        self, nodes: Sequence[UOp], wanted: Sequence[UOp], target: Target, built: list[Body]
    ) -> list[UOp]:
        """The values of `wanted`. `built` keeps the bodies alive, and with them the memos of their passes."""
        local, signature = dict[UOp, UOp](), self.signature
        lines = Origins(complete=True) if origins.is_complete() else None
        for node in nodes:
            axis, axes = self.cuts[node]
            operands = [local.get(x) or self.operand(self.outside[x], a) for x, a in zip(node.src, axes)]
            if node.op is Op.RESHAPE:
                local[node] = build.reshape(operands[0], self.block_shape(node, axis))
            else:
                local[node] = on_blocks(node, Labels((), ()), operands, self.block_shape(node, axis))
            if lines:
                lines.credit(local[node], origins.of(node))
        positions = [signature.give(local[x], Role.SLICE) for x in wanted]
        built.append(Body(signature.params, signature.results))
        with origins.recording(lines):
            built.append(simplified(built[-1]))
            body = in_blocks(built[-1], target.one_thread)
        layout = (body,), tuple(signature.inputs), tuple(signature.outputs), self.count
        loop = Map(*layout, RangeKind.THREAD) if target.threads > 1 else Scan(*layout)
        rows = multi_result(loop, signature.sources)
        if lines and origins.active.table:
            origins.active.table.credit(rows[0].src[0], None, lines)
        ends = [(x, rows[o], self.cuts[x].result) for x, o in zip(wanted, positions)]
        return [build.reduce(y, _combiner(x), [0]) if a is None else joined(y, a) for x, y, a in ends]


@per_body
def _has_large(body: Body, nbytes: int) -> bool:
    return any([is_large(x, nbytes) for x in body.nodes]) or any(_has_large(x, nbytes) for x in body.inner)


@per_body
def in_blocks(body: Body, target: Target) -> Body:
    """Turns each region that gains by it into a loop. It expects a simplified body, and returns one."""
    if target.lanes == 1 or target.simt or not _has_large(body, target.cache_bytes):
        return body
    regions, users, results = Regions(body, target.cache_bytes), users_of(body.nodes), set(body.results)
    chains = [nodes for nodes in regions.members() if len(nodes) > 1 or nodes[0] in regions.padding]
    divisible = [(x, count) for x in chains if (count := _block_count(x, regions.cuts, target)) > 1]
    kernels = Grouping(body, target).kernels() if divisible else {}
    loops: dict[UOp, tuple[list[UOp], list[UOp], int]] = {}  # For each node that goes into one.
    for nodes, count in divisible:
        leaving = _leaving(nodes, users, results)
        saved = _bytes_saved(nodes, [x for x in leaving if not _is_redone(x)], kernels)
        saved += sum(2 * regions.padding[x].type.nbytes for x in nodes if x in regions.padding)
        if saved >= target.cache_bytes:
            loops.update(dict.fromkeys(nodes, (nodes, leaving, count)))

    def outside(node: UOp) -> UOp:
        src = tuple([new[x] for x in node.src])
        if node.op not in NESTED:
            return node.with_src(src)
        inner = target.one_thread if node.arg.kind is RangeKind.THREAD else target
        return with_bodies(node, src, lambda each: in_blocks(each, inner))

    new: dict[UOp, UOp] = {}
    tidy, built = Resimplifier(), list[Body]()
    # At each depth, what the loops read comes first. A loop is built when its first node comes up.
    for node in sorted(body.nodes, key=lambda x: (regions.depths[x], x in loops)):
        if node not in loops:
            new[node] = tidy(node, origins.derived(node, outside, node))
        elif node is loops[node][0][0]:
            nodes, leaving, count = loops[node]
            wanted = [x for x in leaving if not _is_redone(x)]
            values = dict(zip(wanted, _Loop(count, regions.cuts, new).results(nodes, wanted, target, built)))
            for x in leaving:
                origins.inherit(value := values.get(x) or outside(x), x)
                new[x] = tidy(x, value)
    return Body(body.params, [new[x] for x in body.results])
