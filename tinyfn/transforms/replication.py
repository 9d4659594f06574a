"""Derivatives inside a checked shard_map, where a value that is equal on all devices counts as one value.

In the graph every device has its own copy, and the copies' cotangents add up to the value's. Users see whole
cotangents, so markers convert where cotangents pass between the two: at vjp and at custom reverse rules. Which
values are equal everywhere is known only when the trace closes, so until then each marker names those it depends on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Tracer
from tinyfn.core.mesh import Scope, checked_axes, current_scope
from tinyfn.core.pytree import flatten_sorted
from tinyfn.core.trace import TOKEN
from tinyfn.ir.args import Across, NamedAxis
from tinyfn.ir.batching import spread_members, varying
from tinyfn.ir.body import Body, Flags, per_body
from tinyfn.ir.collectives import across, axes_of, free_axes
from tinyfn.ir.ops import NESTED
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.transforms.staging import Staged, wraps


def _marked(tree: Any, kind: Across, unless: Callable[[NamedAxis, Array], list[Array]]) -> Any:
    leaves, structure = flatten_sorted(tree)
    for axis in checked_axes():
        leaves = [
            apply(across, x, kind, axis, (), unless(axis, x), weak=x._aval.weak)
            if isinstance(x, Tracer) and x._aval.dtype.is_inexact
            else x
            for x in leaves
        ]
    return structure.unflatten(leaves)


def with_shared_cotangents(fun: Callable[..., Any], has_aux: bool) -> Callable[..., Any]:
    """For vjp: the devices share out a replicated result's cotangent, and add up a replicated argument's."""
    if not checked_axes():
        return fun

    @wraps(fun)
    def marked(*args: Any) -> Any:
        result = fun(*_marked(args, Across.SUM_BACK, lambda axis, x: [x]))
        if has_aux and isinstance(result, tuple | list) and len(result) == 2:
            return _marked(result[0], Across.SHARE_BACK, lambda axis, x: [x]), result[1]
        return _marked(result, Across.SHARE_BACK, lambda axis, x: [x])

    return marked


def with_whole_cotangents(call: Callable[[Sequence[Array]], Any], leaves: list[Array], staged: Staged) -> Any:
    """For a custom reverse rule. One with no collective needs this only if all that it is given is replicated."""
    if not checked_axes():
        return call(leaves)
    everything = [*leaves, *(x for x in staged.captured if x is not TOKEN)]

    def unless(axis: NamedAxis, x: Array) -> list[Array]:
        return [x] if axis in free_axes(staged.body) else everything

    return _marked(call(_marked(leaves, Across.SHARE_BACK, unless)), Across.SUM_BACK, unless)


def scope_for_rules(body: Body) -> Scope:
    """Derivatives that a function's rules take are each device's own, unless the function has collectives."""
    now = current_scope()
    return now._replace(
        bindings=tuple([x._replace(checked=x.checked and x.axis in free_axes(body)) for x in now.bindings])
    )


@per_body
def decided(body: Body, mapped: Flags, axis: NamedAxis) -> Body:
    """With each marker over `axis` dropped or kept for good, given which parameters differ between devices."""
    found = varying(body, mapped, axis)

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if axis not in axes_of(node):
            return node.with_src(src)
        if node.op in NESTED:
            inputs = spread_members(node, tuple([x in found for x in node.src]), axis)[0]
            bodies = tuple(decided(each, inputs, axis) for each in node.arg.bodies)
            return UOp(node.op, node.dtype, src, node.arg.but(bodies=bodies))
        is_idle = node.arg.kind is Across.VARY or not found.isdisjoint(node.src[1:])
        return src[0] if is_idle else node.with_src(src[:1])

    return Body(body.params, rebuild(body.results, make, {}))
