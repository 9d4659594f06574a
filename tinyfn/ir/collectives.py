"""Builds collectives, and defines their transposes and results. Each belongs to the nearest MAP over its axis."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Across, Axes, Collective, NamedAxis, Shard
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.uop import UOp, const

_UNIFORM = (Across.SUM, Across.GATHER)  # Every member gets the same result.
_LOCAL = (Across.SHARE, Across.SUM_BACK, Across.SHARE_BACK)  # A member's result needs only its own operand.
_TRANSPOSES = {
    Across.GATHER: Across.SCATTER,
    Across.SCATTER: Across.GATHER,
    Across.SUM_BACK: Across.SUM,
    Across.SHARE_BACK: Across.SHARE,
}


def across(x: UOp, kind: Across, axis: NamedAxis, sources: Axes = (), unless: Sequence[UOp] = ()) -> UOp:
    """A collective of `x` over `axis`. It becomes the identity if any value in `unless` varies over that axis."""
    return UOp(Op.COLLECTIVE, x.dtype, (x, *unless), Collective(kind, axis, sources))


def index(axis: NamedAxis) -> UOp:
    return across(const(0, dtypes.int32), Across.INDEX, axis)


def shard(x: UOp, how: Shard) -> UOp:
    return UOp(Op.SHARD, x.dtype, (x,), how)


def axes_of(node: UOp) -> frozenset[NamedAxis]:
    """The axes of the collectives in `node` that belong to a MAP outside it."""
    if node.op in NESTED:
        return frozenset().union(*map(free_axes, node.arg.bodies)) - {node.arg.axis}
    return frozenset([node.arg.axis] if node.op is Op.COLLECTIVE else ())


@per_body
def free_axes(body: Body) -> frozenset[NamedAxis]:
    return frozenset().union(*map(axes_of, body.nodes)) if Op.COLLECTIVE in body.ops else frozenset()


@per_body
def meshes_of(body: Body) -> tuple[Any, ...]:
    """The meshes that the body lays values out on, or maps over."""
    if body.ops.isdisjoint((Op.SHARD, Op.MAP)):
        return ()
    found = [node.arg.mesh for node in body.nodes if node.op is Op.SHARD]
    found += [node.arg.axis.mesh for node in body.nodes if node.op is Op.MAP and node.arg.axis]
    found += [mesh for inner in body.inner for mesh in meshes_of(inner)]
    return tuple(dict.fromkeys(mesh for mesh in found if mesh is not None))


def is_marker(node: UOp) -> bool:
    """Whether `node` is an identity that exists only for its transpose (see transforms/autodiff/replication.py)."""
    return node.op is Op.COLLECTIVE and node.arg.kind in (Across.SUM_BACK, Across.SHARE_BACK)


def varies(node: UOp, flags: Sequence[bool]) -> bool:
    """Whether a collective's result differs between its members. `flags` says which of its sources do."""
    return flags[0] if node.arg.kind in _LOCAL else node.arg.kind not in _UNIFORM or any(flags[1:])


def transposed(node: UOp, cotangent: UOp) -> UOp:
    kind, axis, sources = node.arg
    inverse = tuple(sorted(range(len(sources)), key=sources.__getitem__))
    return across(cotangent, _TRANSPOSES.get(kind, kind), axis, inverse, node.src[1:])


def on_stack(node: UOp, members: UOp) -> UOp:
    """Computes a collective on one device, as vmap does. The operands and results of all members are stacked."""
    kind, axis, sources = node.arg
    shape = (axis.size, *node.shape)
    match kind:
        case Across.INDEX:
            return build.iota(node.dtype, shape, 0)
        case Across.SUM:
            return build.broadcast(build.reduce(members, Op.ADD, [0]), shape)
        case Across.GATHER:
            return build.broadcast(members, shape)
        case Across.SCATTER:
            return build.reduce(members, Op.ADD, [0])
        case Across.ALL_TO_ALL:
            return build.moveaxis(members, 0, 1)
        case Across.PERMUTE:
            runs = [[*run] for _, run in groupby(enumerate(sources), lambda pair: pair[1] - pair[0])]
            return build.concat([build.shrink_axis(members, 0, run[0][1], len(run)) for run in runs], 0)
    return members / axis.size if kind is Across.SHARE else members
