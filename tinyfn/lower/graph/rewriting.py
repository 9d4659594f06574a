"""The passes that apply tables of rewrite rules, to a body and to the bodies inside it."""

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
from tinyfn.lower.graph.placement import suits_one_thread
from tinyfn.lower.graph.simd import decompose as simd_decompose
from tinyfn.lower.graph.simd import products as simd_products
from tinyfn.lower.graph.simt import decompose as simt_decompose
from tinyfn.lower.graph.simt import products as simt_products
from tinyfn.lower.graph.simt.libraries import with_narrow_results
from tinyfn.lower.graph.simt.streaming import with_streamed_sums
from tinyfn.lower.target import Target

_FIRST_ORDER = Rules(simplify.rules, decompose.rules)
_MACHINE_OPS = frozenset({Op.CONTRACT, Op.CUMULATE, Op.SCATTER})  # CPUs and GPUs lower these differently.


def _first_order(node: UOp) -> UOp | None:
    return simplify.without_empty(node) or _FIRST_ORDER(node)


def _any_node(node: UOp) -> UOp | None:
    if node.op not in NESTED:
        return _first_order(node)
    new = with_bodies(node, node.src, simplified)
    return loops.rules(node) if new is node else new


@per_body
def simplified(body: Body) -> Body:
    """With the rules of `simplify.py`, `decompose.py` and `loops.py` applied until none matches."""
    return Body(body.params, rewrite(body.results, _any_node))


class Resimplifier:
    """Keeps a simplified graph simplified while a pass rebuilds it. Rules are tried only next to what has changed,
    and on the ops in `always`."""

    def __init__(self, rules: Callable[[UOp], UOp | None] = _any_node, always: Container[Op] = ()) -> None:
        self._rules, self._always = rules, always
        self._done: dict[UOp, UOp] = {}
        self._changed: set[UOp] = set()  # The old nodes whose users may now match a rule.

    def __call__(self, old: UOp, new: UOp) -> UOp:
        """`new`, simplified. It replaces `old`, whose sources have all been replaced before it."""
        has_new_sources = not all([x in self._done for x in new.src])
        is_replaced = has_new_sources or new.op is not old.op or new.arg != old.arg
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


@per_body
def specialised(body: Body, target: Target, invariant: Flags | None = None) -> Body:
    """Rewrites for one kind of machine: each CONTRACT becomes a PRODUCT, or a plain sum of products.

    This makes new work, such as packing an operand, so it then hoists out of each loop whatever is the same at every
    step. If `body` is a loop's, `invariant` says which of its parameters are.
    """
    if not body.inner and body.ops.isdisjoint(_MACHINE_OPS):
        return body
    body = with_streamed_sums(body, target) if target.simt else body
    lower_contraction = (simt_products if target.simt else simd_products).lower_contraction
    for_machine = (simt_decompose if target.simt else simd_decompose).decompose
    uses = Counter([*body.results, *(source for node in body.nodes for source in node.src)])
    changing = dependents(body.nodes, omit(body.params, invariant)) if invariant else set()
    transposes = {x.src[0]: x.arg for x in body.nodes if x.op is Op.PERMUTE and uses[x.src[0]] == 1}

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op is Op.CONTRACT:
            # If its only user transposes it, it is computed in that layout, and the two transposes cancel.
            lhs, rhs, out, coarse = node.arg
            order = transposes.get(node, range(node.ndim))
            wanted = build.contract(src[0], src[1], lhs, rhs, tuple([out[axis] for axis in order]), coarse)
            lowered = lower_contraction(
                wanted, target, [node in changing and x not in changing for x in node.src]
            )
            return build.permute(lowered, tuple(map(order.index, range(node.ndim))))
        if node.op not in NESTED:
            return node.with_src(src)
        flags = tuple([role is Role.WHOLE for role in node.arg.inputs]) if node.op in LOOPS else None
        if target.simt and node.op in (Op.SCAN, Op.WHILE) and suits_one_thread(node.arg):
            node = UOp(node.op, node.dtype, node.src, node.arg.but(kind=RangeKind.THREAD))
        inside = target.one_thread if node.arg.kind is RangeKind.THREAD else target
        node = with_bodies(node, src, lambda each: specialised(each, inside, flags))
        return loops.hoist_invariants(node) if node.op in LOOPS else node

    tidy = Resimplifier(lambda x: _first_order(x) or for_machine(x, target), _MACHINE_OPS)
    done = Body(body.params, rebuild(body.results, lambda node, src: tidy(node, make(node, src)), {}))
    return with_narrow_results(done) if target.simt else done
