"""Makes a traced body plain data, so that it can be hashed by its content, and its code cached.

A traced body refers to Python objects: derivative rules, callbacks, meshes, and the names of axes, which may be any
hashable value. Rules are dropped. The others are replaced by numbers, and the driver keeps the objects.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import fields
from enum import Enum
from typing import Any

from tinyfn.ir.args import Callback, EachMember, HostFunction, NamedAxis, OnPairs, Routine, Shard
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.nested import Map, Nested, rewrite_everywhere
from tinyfn.ir.ops import NESTED, Op, Opcode
from tinyfn.ir.uop import UOp


def _without_rule(_: UOp, node: UOp) -> UOp:
    if not node.arg.ordinal and node.arg.rule is None:
        return node
    changes = {"rule": None} if node.op is Op.FUNCTION else {}
    return UOp(node.op, node.dtype, node.src, node.arg.but(ordinal=0, **changes))


@per_body
def without_rules(body: Body) -> Body:
    """Drops the derivative rules. Each trace makes new ones, which keep two traces of a function from being equal."""
    return rewrite_everywhere(body, NESTED, _without_rule)


class Numbering:
    """Numbers one program's callbacks and axes, in the order that it meets them. The mesh's axes come first."""

    def __init__(self, mesh_axes: Iterable[NamedAxis] = ()) -> None:
        self.functions: dict[HostFunction, int] = {}
        self.axes: dict[NamedAxis, NamedAxis] = {}
        self.mesh_axes: tuple[NamedAxis, ...] = tuple(map(self.axis, mesh_axes))

    def __call__(self, body: Body) -> Body:
        return rewrite_everywhere(body, {Op.CALL, Op.COLLECTIVE, Op.SHARD, Op.MAP}, self._node)

    def axis(self, axis: NamedAxis) -> NamedAxis:
        name = axis.name if type(axis.name) is str else len(self.axes)
        return self.axes.setdefault(axis, NamedAxis(name, axis.size, axis.mesh and True))

    def layout(self, layout: Any) -> Any:
        """None, for the whole layout or for one axis of the array, stays None."""
        return layout and tuple([axes and tuple(map(self.axis, axes)) for axes in layout])

    def _callback(self, callback: Callback) -> Callback:
        function: Any = callback.function
        if isinstance(function, EachMember | OnPairs):
            return callback._replace(function=function._replace(callback=self._callback(function.callback)))
        return callback._replace(function=self.functions.setdefault(function, len(self.functions)))

    def _node(self, _: UOp, node: UOp) -> UOp:
        arg = node.arg
        if isinstance(arg, Routine):
            return node
        if isinstance(arg, Callback):
            arg = self._callback(arg)
        elif isinstance(arg, Shard):
            arg = Shard(True, self.layout(arg.layout))
        elif isinstance(arg, Map):
            arg = arg.but(axis=self.axis(arg.axis)) if arg.axis else arg
        else:
            arg = arg._replace(axis=self.axis(arg.axis))
        return UOp(node.op, node.dtype, node.src, arg)


def is_plain(arg: object) -> bool:
    """Whether a node's argument is made only of values that `repr` spells out in full, and of bodies."""
    if isinstance(arg, Nested):
        return all(is_plain(getattr(arg, x.name)) for x in fields(arg))
    if isinstance(arg, tuple):
        return all(map(is_plain, arg))
    return arg is None or isinstance(arg, int | float | complex | str | Enum | Opcode | DType | Body)


def _content(node: UOp) -> object:
    """What `digest` hashes of a node's argument."""
    if node.op in NESTED:
        names = [x.name for x in fields(node.arg) if x.name not in ("bodies", "rule", "ordinal")]
        return [*map(digest, node.arg.bodies), *(getattr(node.arg, name) for name in names)]
    return node.key[2:] if node.op is Op.CONST else node.arg  # A constant's key has the bits of a NaN.


@per_body
def digest(body: Body) -> str:
    """A hash of a numbered body's content, which is the same in every process. Rules do not count."""
    numbers = {node: number for number, node in enumerate(body.nodes)}
    nodes = [(x.op.name, x.dtype.name, [numbers[y] for y in x.src], _content(x)) for x in body.nodes]
    content = [x.type for x in body.params], nodes, [numbers[x] for x in body.results]
    return hashlib.sha256(ascii(content).encode()).hexdigest()
