"""Runs the rewrites of tensor graphs over a body and the bodies inside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container

from tinyfn.ir import build
from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.flags import Flags, omit
from tinyfn.ir.nested import Role, rewrite_everywhere, with_bodies
from tinyfn.ir.ops import LOOPS, NESTED, VIEWS, Op
from tinyfn.ir.passes.shortening import shortened
from tinyfn.ir.rewrite import Rules, rebuild, rewrite
from tinyfn.ir.uop import UOp, dependents
from tinyfn.lower.graph import decompose, loops, simplify
from tinyfn.lower.graph.machines import specialiser
from tinyfn.lower.graph.placement import suits_one_thread
from tinyfn.lower.target import Target

_FIRST_ORDER = Rules(simplify.rules, decompose.rules)


def _first_order(node: UOp) -> UOp | None:
    return simplify.without_empty(node) or _FIRST_ORDER(node)


def _any_node(node: UOp) -> UOp | None:
    if node.op not in NESTED:
        return _first_order(node)
    new = with_bodies(node, node.src, simplified)
    return loops.rules(node) if new is node else new


@per_body
def simplified(body: Body) -> Body:
    return Body(body.params, rewrite(body.results, _any_node))


class Resimplifier:
    """Keeps a simplified graph simplified while a pass rebuilds it. Rules are tried only next to what has changed."""

    def __init__(self, rules: Callable[[UOp], UOp | None] = _any_node, always: Container[Op] = ()) -> None:
        self._rules, self._always = rules, always
        self._done: dict[UOp, UOp] = {}
        self._changed: set[UOp] = set()  # The old nodes whose users may now match a rule.

    def __call__(self, old: UOp, new: UOp) -> UOp:
        """`new`, simplified. It replaces `old`, whose sources have all been replaced before it."""
        is_replaced = (
            new.op is not old.op or new.arg != old.arg or not all([x in self._done for x in new.src])
        )
        if not is_replaced and old.op not in self._always and self._changed.isdisjoint(old.src):
            return self._done.setdefault(new, new)
        (result,) = rewrite([new], self._rules, self._done)
        if is_replaced or result is not new or old.op in VIEWS or old.op is Op.GET:
            self._changed.add(old)
        return result


def with_shortened(body: Body) -> Body:
    """With lookups and updates that touch only their own elements. See `ir/passes/shortening.py`."""
    if body.ops.isdisjoint((Op.GATHER, Op.SCATTER)):
        return body
    return rewrite_everywhere(body, {Op.GATHER, Op.SHRINK, Op.WHERE}, lambda _, node: shortened(node))


def _use_counts(body: Body) -> Counter[UOp]:
    return Counter([*body.results, *(source for node in body.nodes for source in node.src)])


@per_body
def specialised(body: Body, target: Target, invariant: Flags | None = None) -> Body:
    """With no CONTRACT, and no work in a loop that could precede it. In a loop, some parameters are `invariant`."""
    if not body.inner and body.ops.isdisjoint(specialiser(target).ops):
        return body
    machine = specialiser(target)
    uses = _use_counts(body)
    changing = dependents(body.nodes, omit(body.params, invariant)) if invariant else None
    transposes = {x.src[0]: x.arg for x in body.nodes if x.op is Op.PERMUTE and uses[x.src[0]] == 1}

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op is Op.CONTRACT:
            # It is computed in the layout that its only user wants, and that transpose cancels.
            lhs, rhs, out, coarse = node.arg
            order = transposes.get(node, range(node.ndim))
            wanted = build.contract(src[0], src[1], lhs, rhs, tuple([out[axis] for axis in order]), coarse)
            reused = [changing is not None and node in changing and x not in changing for x in node.src]
            return build.permute(
                machine.contraction(wanted, target, reused), tuple(map(order.index, range(node.ndim)))
            )
        if node.op not in NESTED:
            return node.with_src(src)
        flags = tuple([role is Role.WHOLE for role in node.arg.inputs]) if node.op in LOOPS else None
        if target.simt and node.op in (Op.SCAN, Op.WHILE) and suits_one_thread(node.arg):
            node = UOp(node.op, node.dtype, node.src, node.arg.but(kind=RangeKind.THREAD))
        inside = target.one_thread if node.arg.kind is RangeKind.THREAD else target
        node = with_bodies(node, src, lambda each: specialised(each, inside, flags))
        return loops.hoist_invariants(node) if node.op in LOOPS else node

    tidy = Resimplifier(lambda x: _first_order(x) or machine.decompose(x, target), machine.ops)
    return Body(body.params, rebuild(body.results, lambda node, src: tidy(node, make(node, src)), {}))
