"""Forward-mode differentiation of a graph: beside each node, a node for its tangent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tinyfn.core.config import settings
from tinyfn.ir import build, origins
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.collectives import is_marker
from tinyfn.ir.flags import Flags, pick, unpick
from tinyfn.ir.nested import Function, Nested, bundle, multi_result, results_of
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.scatters import as_replacement
from tinyfn.ir.passes.shortening import shortened, shortened_tangent
from tinyfn.ir.passes.updates import fixed_carries, is_small_update, without_fixed_carries
from tinyfn.ir.uop import UOp, toposort
from tinyfn.transforms.autodiff.decisions import Decided, with_decisions
from tinyfn.transforms.autodiff.jvp_rules import tangent_of
from tinyfn.transforms.rules import (
    Checkpoint,
    Custom,
    Differentiated,
    Linear,
    Named,
    Peek,
    Primitive,
    Tangents,
)

# A node with several results has a bundle of tangents. In one, this stands for a result that has none.
_ZERO = bundle([])


class Differentiator:
    """Differentiates more of one graph at each call. `reverse` says that the tangents will be transposed."""

    reverse: bool
    peek: Peek | None

    def __init__(self, tangents: Mapping[UOp, UOp], reverse: bool, peek: Peek | None = None) -> None:
        self.reverse, self.peek = reverse, peek
        self._primals: dict[UOp, UOp] = {}
        self._tangents = dict(tangents)

    def __call__(self, roots: Sequence[UOp]) -> Differentiated:
        primals, tangents = self._primals, self._tangents
        for node in toposort(roots, primals):
            out = node.with_src(tuple([primals[source] for source in node.src]))
            incoming = [tangents.get(source) for source in node.src]
            tangent = None
            if not any(incoming):
                pass
            elif node.op is Op.GET:
                tangent = incoming[0].src[node.arg]  # type: ignore[union-attr]
            elif node.dtype.is_inexact:
                tangent = _tangent_in_place(out, incoming) or tangent_of(out, incoming)
                tangent = tangent and shortened_tangent(tangent)
            elif node.op is Op.CALL or isinstance(node.arg, Nested):
                with origins.inside(node):
                    results, outgoing = self._multi_result(out, incoming)
                out, tangent = bundle(results), bundle(d or _ZERO for d in outgoing)
            # Reverse mode chooses what to save by how many elements a loop touches, so chains of lookups are
            # shortened first. Not in checked mode, which must see the indices as they were written.
            out = out if settings.checked else shortened(out)
            primals[node] = out = out.src[0] if is_marker(node) else out
            origins.inherit(out, node)
            if tangent is not None and tangent is not _ZERO:
                tangents[node] = tangent
                is_plain = node.dtype.is_inexact and node.op is not Op.GET
                (origins.inherit_as_derivative if is_plain else origins.inherit)(tangent, node)
        return [primals[root] for root in roots], [tangents.get(root) for root in roots]

    def _multi_result(self, node: UOp, tangents: Tangents) -> Differentiated:
        if node.op is Op.CALL:
            if any(type.dtype.is_inexact for type in node.arg.results):
                raise ValueError(
                    "a callback has no derivative. Give the function that calls it one with custom_jvp "
                    "or custom_vjp, or pass its arguments through lax.stop_gradient."
                )
            return results_of(node), [None] * len(node.arg.results)
        if isinstance(node.arg.rule, Named):
            return results_of(node), list(tangents)
        if isinstance(node.arg.rule, Custom | Linear | Primitive):
            return self._by_rule(node, tangents)
        if self.reverse and isinstance(node.arg.rule, Checkpoint) and (both := with_decisions(node.arg.body)):
            return _with_decisions_kept(node, both, tangents)
        # Reverse mode would otherwise keep a copy, for each step, of weights that a loop only passes on.
        if fixed_carries(node):
            return _rewritten(without_fixed_carries, node, tangents, self.reverse)
        return _through_bodies(node, tangents, self.reverse)

    def _by_rule(self, node: UOp, tangents: Tangents) -> Differentiated:
        rule = node.arg.rule
        covered, rest = tangents[: rule.covered], tangents[rule.covered :]
        results = results_of(node)
        outgoing: Tangents = [None] * len(results)
        if any(covered) and isinstance(rule, Linear):
            outgoing = results_of(node.with_src((*instantiate(covered, node.src), *node.src[rule.covered :])))
        elif any(covered) and isinstance(rule, Primitive):
            results, outgoing = rule.forward(node.src, covered, self.peek)
        elif any(covered):
            chosen = (rule.reverse or rule.forward) if self.reverse else (rule.forward or rule.reverse)
            results, outgoing = chosen(node.src, covered, self.peek)
        if any(rest):
            extra = _through_bodies(node, [*[None] * rule.covered, *rest], self.reverse, rule=None)[1]
            outgoing = [build.total(parts) for parts in zip(outgoing, extra)]
        return results, [d if x.dtype.is_inexact else None for x, d in zip(results, outgoing)]


def instantiate(tangents: Tangents, models: Iterable[UOp]) -> list[UOp]:
    """The tangents, with zeros like the model in place of each None."""
    return [d or build.zeros(x) for d, x in zip(tangents, models)]


def _with_decisions_kept(node: UOp, both: Decided, tangents: Tangents) -> Differentiated:
    """A checkpoint's results come from the function that records, and their tangents from the one that replays."""
    count, rule = len(node.arg.outputs), node.arg.rule
    recorded = multi_result(Function.of(both.recording, rule=rule).but(ordinal=node.arg.ordinal), node.src)
    replay = Function.of(both.replaying, rule=rule).but(ordinal=node.arg.ordinal)
    replayed = UOp(Op.FUNCTION, node.dtype, (*node.src, *recorded[count:]), replay)
    return recorded[:count], _through_bodies(replayed, [*tangents, *[None] * len(recorded[count:])], True)[1]


def _rewritten(rewrite: Callable[[UOp], Any], node: UOp, tangents: Tangents, reverse: bool) -> Differentiated:
    """Differentiates `rewrite(node)`, a list of nodes that equal the node's results, in place of the node."""
    body = Body.of(lambda *xs: rewrite(node.with_src(xs)), node.src)
    extended, (results, outgoing) = _differentiated(body, tuple(map(bool, tangents)), reverse)
    found = Body(extended, [*results, *filter(None, outgoing)])(*node.src, *filter(None, tangents))
    return found[: len(results)], unpick(found[len(results) :], outgoing)


def _tangent_in_place(node: UOp, tangents: Tangents) -> UOp | None:
    """The rules for a scatter of maxima, minima or products pass over the whole array. A small one need not."""
    if not is_small_update(node) or node.arg.combiner in (None, Op.ADD):
        return None
    _, (tangent,) = _rewritten(lambda x: [as_replacement(x)], node, tangents, reverse=False)
    return tangent


def _through_bodies(node: UOp, tangents: Tangents, reverse: bool, **changes: None) -> Differentiated:
    """The same kind of node, with a tangent beside each input, carry and output that has one."""
    arg: Nested = node.arg

    def reach(body: Body, flags: Flags) -> list[bool]:
        _, (_, outgoing) = _differentiated(body, flags, reverse)
        return [d is not None for d in outgoing]

    inputs, outputs = arg.spread([d is not None for d in tangents], reach)
    bodies = []
    for body in arg.bodies:
        extended, (results, outgoing) = _differentiated(body, inputs, reverse)
        bodies.append(Body(extended, [*results, *pick(instantiate(outgoing, results), outputs)]))
    in_roles, out_roles = arg.inputs + pick(arg.inputs, inputs), arg.outputs + pick(arg.outputs, outputs)
    doubled = arg.but(bodies=tuple(bodies), inputs=in_roles, outputs=out_roles, **changes)
    both = multi_result(doubled, [*node.src, *pick(instantiate(tangents, node.src), inputs)])
    return both[: len(outputs)], unpick(both[len(outputs) :], outputs)


@per_body
def _differentiated(body: Body, flags: Flags, reverse: bool) -> tuple[list[UOp], Differentiated]:
    """The body's parameters followed by the tangents of those flagged, and its results over them."""
    varied = pick(body.params, flags)
    tangents = params(varied, first=len(body.params))
    return [*body.params, *tangents], Differentiator(dict(zip(varied, tangents)), reverse)(body.results)
