"""Turns a function of whole arrays on a mesh into the function that each device applies to its blocks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

from tinyfn.ir import dtypes, origins
from tinyfn.ir.args import Across, External, Layout, NamedAxis, Type
from tinyfn.ir.body import Body, params
from tinyfn.ir.collectives import meshes_of
from tinyfn.ir.layouts import whole
from tinyfn.ir.nested import rewrite_everywhere
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.externals import hoist_externals
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp
from tinyfn.lower.partition.blocks import Block, relaid
from tinyfn.lower.partition.propagation import propagate


def _coordinate(axis: NamedAxis) -> UOp:
    return UOp(Op.EXTERNAL, dtypes.int32, (), External(axis, ()))


def _as_coordinate(_: UOp, node: UOp) -> UOp:
    return _coordinate(node.arg.axis) if node.arg.kind is Across.INDEX and node.arg.axis.mesh else node


def _preferred_layouts(body: Body, layouts: Sequence[Layout]) -> list[Layout | None]:
    """For each result, the layout to give it if it is a partial sum or a constant, and so has no settled one.

    Those are most often gradients and optimiser state, which belong with their weights. So the results of each type
    take the layouts of the arguments of that type, in order and cyclically.
    """
    by_type: dict[Type, list[Layout]] = {}
    for x, layout in zip(body.params, layouts):
        by_type.setdefault(x.type, []).append(layout)
    turns = {type: cycle(each) for type, each in by_type.items()}
    return [next(turns[x.type]) if x.type in turns else None for x in body.results]


def partition(body: Body, layouts: Sequence[Layout], axes: Sequence[NamedAxis]) -> tuple[Body, list[Layout]]:
    """One device's function, and the layouts of the results.

    The device's function takes its block of each argument, and then its coordinate on each of `axes`.
    """
    if not axes and not meshes_of(body):
        return body, [whole(x.ndim) for x in body.results]
    inputs, blocks = propagate(body, tuple(layouts), tuple(axes))
    finished: list[Block] = [
        relaid(block, preferred or block.layout) if block.partial or x.op is Op.CONST else block
        for x, block, preferred in zip(body.results, blocks, _preferred_layouts(body, layouts))
    ]
    for x, block in zip(body.results, finished):
        origins.inherit(block.local, x)
    local = Body(inputs, [block.local for block in finished])
    results = hoist_externals(rewrite_everywhere(local, {Op.COLLECTIVE}, _as_coordinate).results)
    coordinates = params([Type((), dtypes.int32)] * len(axes), first=len(inputs))
    bound = substitute(results, dict(zip(map(_coordinate, axes), coordinates)))
    return Body([*inputs, *coordinates], bound), [block.layout for block in finished]
