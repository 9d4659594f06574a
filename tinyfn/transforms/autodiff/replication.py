"""Derivatives inside a shard_map with check_vma, where a replicated value (equal on all devices) counts as one value.

In the graph every device has its own copy, and the copies' cotangents add up to the value's. Users see that sum. So
*markers* convert between the two views, at vjp and at custom reverse rules: identities whose transposes add up the
devices' cotangents (SUM_BACK) or share one out (SHARE_BACK). Which values are replicated is known only when the trace
closes. Until then a marker has further sources, and `decided` drops it if any of them varies between devices. A marker
serves one derivative: it ends up on tangents alone, where no later derivative meets it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.devices.mesh import Scope, checked_axes, current_scope
from tinyfn.core.pytree import flatten_sorted
from tinyfn.core.trace import Tracer, stack
from tinyfn.ir import dtypes
from tinyfn.ir.args import Across, NamedAxis
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.collectives import across, free_axes, index
from tinyfn.ir.flags import Flags, pick, unpick
from tinyfn.ir.nested import multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.passes.batching import spread_members, varying
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff.forward import instantiate
from tinyfn.transforms.rules import Peek, TangentRule, Tangents
from tinyfn.transforms.staging import wraps


def _marked(tree: Any, kind: Across) -> Any:
    leaves, structure = flatten_sorted(tree)
    for axis in checked_axes():
        for k, x in enumerate(leaves):
            if isinstance(x, Tracer) and x._trace is stack.top and x._aval.dtype.is_inexact:
                leaves[k] = apply(across, x, kind, axis, (), [x], weak=x._aval.weak)
    return structure.unflatten(leaves)


def with_shared_cotangents(fun: Callable[..., Any], has_aux: bool) -> Callable[..., Any]:
    """For vjp: the devices share out a replicated result's cotangent, and add up a replicated argument's."""
    if not checked_axes():
        return fun

    @wraps(fun)
    def marked(*args: Any) -> Any:
        result = fun(*_marked(args, Across.SUM_BACK))
        if has_aux and isinstance(result, tuple | list) and len(result) == 2:
            return _marked(result[0], Across.SHARE_BACK), result[1]
        return _marked(result, Across.SHARE_BACK)

    return marked


def _causes(body: Body, operands: Sequence[UOp], axis: NamedAxis) -> list[list[UOp]]:
    """For each result of `body`, the values that make it vary between devices if any one of them does."""
    count = len(operands)
    causes = [[index(axis)] if x in varying(body, (False,) * count, axis) else [] for x in body.results]
    for number, operand in enumerate(operands):
        found = varying(body, tuple([k == number for k in range(count)]), axis)
        for each in pick(causes, [x in found for x in body.results]):
            each.append(operand)
    return causes


def _differing(nodes: Sequence[UOp], src: Sequence[UOp], mapped: Flags, axis: NamedAxis) -> Flags:
    body = Body.between(src, nodes)
    return tuple([x in varying(body, mapped, axis) for x in body.results])


@dataclass(frozen=True, eq=False)
class _WholeCotangents:
    """A custom reverse rule that gets the whole cotangent of a replicated result, and may return a whole one."""

    rule: TangentRule
    body: Body
    varies: Mapping[NamedAxis, Flags | None]  # Which sources differ along each axis, once that is known.

    def __call__(
        self, src: Sequence[UOp], tangents: Tangents, peek: Peek | None
    ) -> tuple[list[UOp], list[UOp | None]]:
        results, outgoing = self.rule(src, tangents, peek)
        if not any(outgoing):
            return results, outgoing
        linear = next(filter(None, outgoing)).src[0]  # Its sources are the tangents, then the residuals.
        count = linear.arg.rule.covered
        given, residuals = list(linear.src[:count]), linear.src[count:]
        primals, arguments = pick(results, outgoing), pick(src[: len(tangents)], tangents)
        inputs = params([*linear.src, *primals])
        returned = linear.arg.rule.transposed(inputs[: len(linear.src)], inputs[len(linear.src) :], None)
        backward = Body(inputs, [ct or x for ct, x in zip(returned, inputs)])
        stand_ins = [*arguments, *residuals, *primals]  # Each varies as that parameter of `backward` does.

        sums = []
        for axis in self.varies:
            if axis in free_axes(self.body) | free_axes(backward):
                before = [[x, *each] for x, each in zip(arguments, _causes(backward, stand_ins, axis))]
                sums.append((axis, [[x] for x in primals]))
            else:  # With no collective, each device applies the rule alone, unless all its inputs are replicated.
                before = [list(src)] * count
                sums.append((axis, [list(src)] * len(primals)))
            given = [self.mark(d, Across.SHARE_BACK, axis, unless, src) for d, unless in zip(given, before)]

        # The rules may have been traced after the shard_map closed, so their own markers are undecided.
        forward = Body.between(src, [*results, *residuals])
        for axis, mapped in self.varies.items():
            if mapped is not None:
                forward = decided(forward, mapped, axis)
                backward = decided(backward, _differing(stand_ins, src, mapped, axis), axis)
        values = forward(*src)

        def transposed(src: Sequence[UOp], cotangents: Tangents, peek: Peek | None) -> list[UOp | None]:
            return unpick(pick(backward(*src, *instantiate(cotangents, primals)), returned), returned)

        arg = linear.arg.but(rule=replace(linear.arg.rule, transposed=transposed))
        found = multi_result(arg, [*given, *values[len(results) :]])
        for axis, after in sums:
            found = [self.mark(d, Across.SUM_BACK, axis, unless, src) for d, unless in zip(found, after)]
        return values[: len(results)], unpick(found, outgoing)

    def mark(self, d: UOp, kind: Across, axis: NamedAxis, unless: list[UOp], src: Sequence[UOp]) -> UOp:
        """Puts a marker on the tangent `d`, to take effect only if no value in `unless` varies between devices."""
        unless = [x for x in unless if x.dtype is not dtypes.token]
        if (mapped := self.varies[axis]) is None:
            return across(d, kind, axis, (), unless)
        return d if any(_differing(unless, src, mapped, axis)) else across(d, kind, axis)


def with_whole_cotangents(rule: TangentRule, body: Body) -> TangentRule:
    """Wraps the custom reverse rule of the function `body`, so that it sees cotangents as the user does."""
    axes = [each.axis for each in current_scope().bindings if each.checked]
    return _WholeCotangents(rule, body, dict.fromkeys(axes)) if axes else rule


def scope_for_rules(body: Body) -> Scope:
    """The scope to trace `body`'s custom rules in. Their derivatives are per device over axes that it does not use."""
    now = current_scope()
    used = free_axes(body) if now.bindings else ()
    bindings = [x._replace(in_local_rule=x.in_local_rule or x.axis not in used) for x in now.bindings]
    return now._replace(bindings=tuple(bindings))


@per_body
def decided(body: Body, mapped: Flags, axis: NamedAxis) -> Body:
    """`body` with each marker over `axis` dropped or made final. `mapped` says which parameters vary over it."""
    found = varying(body, mapped, axis)

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op in NESTED:
            inputs, rule = spread_members(node, tuple([x in found for x in node.src]), axis)[0], node.arg.rule
            reverse = getattr(rule, "reverse", None)
            if isinstance(reverse, _WholeCotangents) and axis in reverse.varies:
                rule = replace(rule, reverse=replace(reverse, varies={**reverse.varies, axis: inputs}))
            bodies = tuple(decided(each, inputs, axis) for each in node.arg.bodies)
            changes = {"rule": rule} if rule else {}
            return UOp(node.op, node.dtype, src, node.arg.but(bodies=bodies, **changes))
        if node.op is not Op.COLLECTIVE or node.arg.axis != axis:
            return node.with_src(src)
        is_idle = node.arg.kind is Across.VARY or not found.isdisjoint(node.src[1:])
        return src[0] if is_idle else node.with_src(src[:1])

    return Body(body.params, rebuild(body.results, make, {}))
