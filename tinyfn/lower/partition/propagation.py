"""Carries layouts forward through a body. Each operation takes the layout that moves the least data.

A sum over a split axis stays partial, as one term on each device, until an operation that is not linear needs it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import Across, Layout, RangeKind, Type
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.collectives import across, free_axes, index, meshes_of
from tinyfn.ir.layouts import MeshAxes, axes_in, block_shape, ways, whole, without
from tinyfn.ir.nested import Cond, Nested, Role, multi_result, results_of
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.passes.batching import push
from tinyfn.ir.passes.updates import is_small_update
from tinyfn.ir.rewrite import rewrite, substitute
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.graph.decompose import narrow_floats_compute_in_float32
from tinyfn.lower.labels import Labelled, Labels, labels_of, on_blocks
from tinyfn.lower.partition.blocks import Block, moved_elements, relaid, reshaped_layout

_Split = dict[int, MeshAxes]  # The mesh axes that split each label (see lower/labels.py).
_LINEAR = VIEWS | {Op.ADD, Op.SUB, Op.NEG}
_NOT_CONSTANT = NESTED | {Op.PARAM, Op.CALL, Op.COLLECTIVE, Op.SHARD}


@per_body
def propagate(body: Body, layouts: tuple[Layout, ...], axes: MeshAxes) -> tuple[list[UOp], list[Block]]:
    """One device's parameters, and its blocks of the results. `axes` are those that no MAP outside has taken."""
    body = Body(body.params, rewrite(body.results, _summed_in_float32))
    walk = _Propagation(body, layouts, axes)
    for node in body.nodes:
        walk.visit(node)
    return walk.params, [walk.blocks[x] for x in body.results]


def _summed_in_float32(node: UOp) -> UOp | None:
    """Widens a 16-bit sum, so that if it is split between devices, it is rounded only once it is complete."""
    is_sum = node.op is Op.CONTRACT or (node.op in (Op.REDUCE, Op.SCATTER) and node.arg.combiner is Op.ADD)
    return narrow_floats_compute_in_float32(node) if is_sum and not is_small_update(node) else None


def _is_widening(node: UOp) -> bool:
    return node.op is Op.CAST and node.src[0].dtype.is_narrow_float and node.dtype is dtypes.float32


def _hints(body: Body, layouts: Sequence[Layout], free: MeshAxes) -> dict[UOp, Layout]:
    """Preferred layouts: those of arguments and constraints, spread through the elementwise operations around them."""
    neighbours: dict[UOp, list[UOp]] = {}
    for node in (x for x in body.nodes if x.op in ELEMENTWISE):
        for source in (x for x in node.src if x.op not in (Op.CONST, Op.EXPAND)):
            neighbours.setdefault(node, []).append(source)
            neighbours.setdefault(source, []).append(node)
    hints = {
        x.src[0]: tuple([tuple([axis for axis in axes or () if axis in free]) for axes in x.arg.layout])
        for x in body.nodes
        if x.op is Op.SHARD
    }
    hints = dict(zip(body.params, layouts)) | hints
    reached = [x for x, layout in hints.items() if any(layout)]
    for node in reached:
        for other in neighbours.get(node, ()):
            if other not in hints:
                hints[other] = hints[node]
                reached.append(other)
    return hints


def _layout(labelled: Labelled, split: _Split) -> Layout:
    return tuple([() if label is None else split.get(label, ()) for label in labelled])


def _merged(proposals: Sequence[tuple[Labelled, Layout]]) -> _Split:
    """One split from several operands' layouts. Where they conflict, the earlier wins."""
    split: _Split = {}
    for labelled, layout in proposals:
        for label, axes in zip(labelled, layout):
            if axes and label is not None and label not in split:
                if set(axes).isdisjoint(axes_in(tuple(split.values()))):
                    split[label] = axes
    return split


def _reduced(labels: Labels, split: _Split) -> MeshAxes:
    return axes_in(tuple([axes for label, axes in split.items() if label not in labels.result]))


def _per_step(layout: Layout, role: Role) -> Layout:
    """The layout of what one step of a loop or map sees of an operand."""
    return layout[1:] if role is Role.SLICE else layout


def _stacked(layout: Layout, role: Role, axes: MeshAxes = ()) -> Layout:
    """The inverse of `_per_step`, where `axes` split the steps."""
    return (axes, *layout) if role is Role.SLICE else layout


def _more_split(*layouts: Layout) -> Layout:
    return max(layouts, key=lambda layout: ways(axes_in(layout)))


def _inlined(body: Body, operands: Sequence[UOp], layouts: Sequence[Layout], axes: MeshAxes) -> list[Block]:
    inputs, blocks = propagate(body, tuple(layouts), axes)
    placed = substitute([block.local for block in blocks], dict(zip(inputs, operands)))
    return [block._replace(local=x) for block, x in zip(blocks, placed)]


class _Propagation:
    def __init__(self, body: Body, layouts: Sequence[Layout], axes: MeshAxes) -> None:
        self.axes, self.hints = axes, _hints(body, layouts, axes)
        shapes = [block_shape(x.shape, each) for x, each in zip(body.params, layouts)]
        self.params = params(Type(shape, x.dtype) for x, shape in zip(body.params, shapes))
        self.blocks = dict(zip(body.params, map(Block, self.params, layouts)))
        self.results: dict[UOp, list[Block]] = {}
        self.constants: set[UOp] = set()
        self.replicated: set[UOp] = set()  # The elementwise nodes that every device would compute whole.
        self.recomputed_blocks: dict[Layout, dict[UOp, UOp]] = {}

    def visit(self, node: UOp) -> None:
        if node.op not in _NOT_CONSTANT and self.constants.issuperset(node.src):
            self.constants.add(node)
        if node.op is Op.CALL or node.op in NESTED:
            with origins.inside(node):
                self.results[node] = self.call(node) if node.op is Op.CALL else self.nested(node)
            for block in self.results[node]:
                origins.inherit(block.local, node)
        elif node.op is Op.GET:
            self.blocks[node] = self.results[node.src[0]][node.arg]
        elif node.op is not Op.PARAM:
            self.blocks[node] = self.first_order(node) if node.src else Block(node, whole(node.ndim))
            origins.inherit(self.blocks[node].local, node)

    # Operands

    def get(self, node: UOp, layout: Layout, partial: MeshAxes = ()) -> UOp:
        """`node`'s block in `layout`. Broadcasts and replicated arithmetic are recomputed on blocks, not resharded."""
        block = self.blocks[node]
        if block[1:] == (layout, partial):
            return block.local
        if node.op is Op.CONST:
            block = Block(const(node.arg.value, node.dtype, block_shape(node.shape, layout)), layout)
        elif node.op is Op.EXPAND:
            source = self.get(node.src[0], tuple([layout[axis] for axis in node.arg.axes]))
            block = Block(build.expand(source, block_shape(node.shape, layout), node.arg.axes), layout)
        elif _is_widening(node):  # Reshard before the cast, so that half as many bytes move.
            block = Block(build.cast(self.get(node.src[0], layout), node.dtype), layout)
        elif node in self.replicated:
            block = Block(self.recomputed(node, layout), layout)
        local = relaid(block, layout, partial).local
        # The collective that completes a sum belongs to the sum's line, and not to its reader's.
        if block.partial:
            origins.inherit(local, node)
        return local

    def recomputed(self, root: UOp, layout: Layout) -> UOp:
        """Computes the replicated elementwise expression `root` again, on blocks of its inputs in `layout`."""
        done, stack = self.recomputed_blocks.setdefault(layout, {}), [root]
        while stack:
            node = stack.pop()
            if node in done:
                continue
            if node not in self.replicated:
                done[node] = self.get(node, layout)
            elif missing := [x for x in node.src if x not in done]:
                stack += [node, *missing]
            else:
                done[node] = node.with_src(tuple([done[x] for x in node.src]))
        return done[root]

    def cost(self, node: UOp, layout: Layout) -> int:
        if node.op is Op.EXPAND:
            return self.cost(node.src[0], tuple([layout[axis] for axis in node.arg.axes]))
        if _is_widening(node):
            return self.cost(node.src[0], layout)
        return moved_elements(self.blocks[node], layout) * node.dtype.itemsize

    def gathered(self, nodes: Sequence[UOp]) -> list[UOp]:
        return [self.get(x, whole(x.ndim)) for x in nodes]

    def is_replicated(self, node: UOp) -> bool:
        return not any(self.blocks[node].layout) and not self.blocks[node].partial

    # Operations

    def first_order(self, node: UOp) -> Block:
        source, block = node.src[0], self.blocks[node.src[0]]
        if node.op is Op.SHARD:
            return self.constrained(node)
        if node.op is Op.BARRIER:
            return block._replace(local=node.with_src(tuple([self.blocks[x].local for x in node.src])))
        if all(map(self.is_replicated, node.src)):
            if node.op in ELEMENTWISE:
                self.replicated.add(node)
            return Block(node.with_src(tuple(self.gathered(node.src))), whole(node.ndim))
        if node.op is Op.RESHAPE:
            kept, layout = reshaped_layout(source.shape, block.layout, node.shape)
            local = build.reshape(self.get(source, kept, block.partial), block_shape(node.shape, layout))
            return Block(local, layout, block.partial)
        return self.labelled(node, labels_of(node, self.constants))

    def constrained(self, node: UOp) -> Block:
        named = [axis for axes in node.arg.layout for axis in axes or ()]
        others = without(self.blocks[node.src[0]].layout, named)
        layout = tuple(
            other if axes is None else tuple([axis for axis in axes if axis in self.axes])
            for axes, other in zip(node.arg.layout, others)
        )
        return Block(self.get(node.src[0], layout), layout)

    def cheapest(self, node: UOp, labels: Labels, still_partial: MeshAxes) -> _Split:
        """The split of `node` that moves the fewest bytes, among those that its operands and its hint suggest."""
        proposals = [(each, self.blocks[x].layout) for x, each in zip(node.src, labels.operands)]
        proposals = [(each, layout) for each, layout in proposals if any(layout)]
        # A hint comes first, so that it wins a tie: an updated weight then keeps its layout from step to step.
        hinted = [(labels.result, self.hints[node])] if node in self.hints and not still_partial else []

        def cost(split: _Split) -> int:
            layouts = [_layout(each, split) for each in labels.operands]
            summed = node.type.nbytes // ways(axes_in(_layout(labels.result, split)))
            return sum(map(self.cost, node.src, layouts)) + 2 * summed * len(_reduced(labels, split))

        splits = [_merged([first, *proposals, *hinted]) for first in hinted + proposals]
        return min(splits, key=cost, default={})

    def labelled(self, node: UOp, labels: Labels) -> Block:
        combiner = node.arg.combiner if node.op is Op.REDUCE else Op.ADD
        is_linear = node.op in _LINEAR or (node.op is Op.REDUCE and combiner is Op.ADD)
        incoming = {self.blocks[x].partial for x in node.src}
        still_partial = incoming.pop() if is_linear and len(incoming) == 1 else ()
        split = self.cheapest(node, labels, still_partial)
        layout, reduced = _layout(labels.result, split), _reduced(labels, split)
        partials = [reduced if node.op is Op.SCATTER else still_partial] + [still_partial] * len(node.src[1:])
        layouts = [_layout(each, split) for each in labels.operands]
        operands = list(map(self.get, node.src, layouts, partials))
        local = on_blocks(node, labels, operands, block_shape(node.shape, layout))
        if combiner is Op.ADD:
            return Block(local, layout, still_partial + reduced)
        for axis in reduced:
            local = build.reduce(across(local, Across.GATHER, axis), combiner, [0])
        return Block(local, layout)

    def call(self, node: UOp) -> list[Block]:
        """A host callback gets whole arrays. One that only has an effect, such as a print, runs on the first device."""
        operands = self.gathered(node.src)
        if self.axes and [x.dtype for x in node.arg.results] == [dtypes.token]:
            is_other = functools.reduce(UOp.__or__, [index(axis).ne(0) for axis in self.axes])
            operands.insert(0, build.cast(is_other, dtypes.int32))
            called = Body.of(lambda _, *xs: multi_result(node.arg, xs), operands)
            skipped = Body(called.params, [x for x in called.params if x.dtype is dtypes.token])
            results = multi_result(Cond.of(called, skipped), operands)
        else:
            results = multi_result(node.arg, operands)
        return [Block(x, whole(x.ndim)) for x in results]

    # Nodes with bodies

    def nested(self, node: UOp) -> list[Block]:
        arg: Nested = node.arg
        if arg.kind is RangeKind.DEVICE:
            return self.over_devices(node)
        has_effects = bool(self.axes) and any(x.dtype is dtypes.token for x in node.src)
        is_plain = not has_effects and not any(map(meshes_of, arg.bodies))
        if is_plain and not any(axes_in(self.blocks[x].layout) for x in node.src):
            return [Block(x, whole(x.ndim)) for x in multi_result(arg, self.gathered(node.src))]
        if node.op is not Op.MAP:
            return self.control_flow(node)
        layouts = [self.blocks[x].layout for x in node.src]
        by_member = not any(any(_per_step(each, role)) for each, role in zip(layouts, arg.inputs))
        if is_plain and (by_member or node.arg.block) and arg.axis not in free_axes(arg.body):
            return self.over_members(node)
        batched = Body.of(lambda *xs: push(arg, xs), node.src)
        return _inlined(batched, [*map(self.get, node.src, layouts)], layouts, self.axes)

    def over_devices(self, node: UOp) -> list[Block]:
        """A shard_map's MAP. Each device along its axis runs one step, so the body becomes the device's own code."""
        arg: Nested = node.arg
        axis = arg.axis
        assert axis
        if axis not in self.axes:
            raise ValueError(
                f"shard_map is over the mesh axis {axis}, which a shard_map around it has taken."
            )
        layouts, operands = [], []
        for x, role in zip(node.src, arg.inputs):
            layouts.append(without(_per_step(self.blocks[x].layout, role), [axis]))
            local = self.get(x, _stacked(layouts[-1], role, (axis,)))
            operands.append(build.reshape(local, local.shape[1:]) if role is Role.SLICE else local)
        # Summing the shares of a replicated result would only give back the value that was shared.
        is_share = [
            role is Role.WHOLE and x.op is Op.COLLECTIVE and x.arg[:2] == (Across.SHARE, axis)
            for x, role in zip(arg.body.results, arg.outputs)
        ]
        body = Body(arg.body.params, [x.src[0] if flag else x for x, flag in zip(arg.body.results, is_share)])
        blocks = _inlined(body, operands, layouts, tuple([a for a in self.axes if a != axis]))
        for o, (local, layout, partial) in enumerate(blocks):
            if arg.outputs[o] is Role.SLICE:
                blocks[o] = Block(build.reshape(local, (1, *local.shape)), ((axis,), *layout), partial)
            elif not is_share[o] and local.dtype is not dtypes.token:
                blocks[o] = Block(local, layout, (*partial, axis))
        return blocks

    def over_members(self, node: UOp) -> list[Block]:
        """A vmap's MAP, split along its steps. It stays a MAP on each device, which lowering can run in blocks."""
        arg: Nested = node.arg
        sliced = [self.blocks[x].layout[:1] for x, role in zip(node.src, arg.inputs) if role is Role.SLICE]
        (axes,) = _more_split(((),), *sliced)

        def layout(x: UOp, role: Role) -> Layout:
            return (axes, *whole(x.ndim - 1)) if role is Role.SLICE else whole(x.ndim)

        operands = [self.get(x, layout(x, role)) for x, role in zip(node.src, arg.inputs)]
        results = multi_result(arg.but(length=arg.length // ways(axes), axis=None), operands)
        partials = [axes if role is Role.WHOLE else () for role in arg.outputs]
        return list(map(Block, results, map(layout, results, arg.outputs), partials))

    def control_flow(self, node: UOp) -> list[Block]:
        """A loop, branch or call. A carry, or a result of several branches, takes the most split of its layouts."""
        arg: Nested = node.arg
        layouts = [_per_step(self.blocks[x].layout, role) for x, role in zip(node.src, arg.inputs)]
        while True:
            parts = [propagate(body, tuple(layouts), self.axes) for body in arg.bodies]
            grown = {i: _more_split(layouts[i], parts[0][1][o].layout) for i, o in arg.carries}
            if all(layouts[i] == layout for i, layout in grown.items()):
                break
            layouts = [grown.get(i, layout) for i, layout in enumerate(layouts)]
        ends: list[tuple[Layout, MeshAxes]] = [
            (_more_split(*(x.layout for x in each)), each[0].partial if len(each) == 1 else ())
            for each in zip(*(blocks for _, blocks in parts))
        ]
        for i, o in arg.carries:
            ends[o] = layouts[i], ()
        bodies = tuple(
            Body(inputs, [relaid(block, *end).local for block, end in zip(blocks, ends)])
            for inputs, blocks in parts
        )
        operands = tuple(map(self.get, node.src, map(_stacked, layouts, arg.inputs)))
        results = zip(results_of(UOp(node.op, node.dtype, operands, arg.but(bodies=bodies))), arg.outputs)
        return [Block(x, _stacked(end, role), partial) for (x, role), (end, partial) in zip(results, ends)]
