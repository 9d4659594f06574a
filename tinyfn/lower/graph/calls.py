"""Decides which FUNCTIONs stay calls, and inlines the others.

A body that stays a call is lowered and compiled once for all its uses. But nothing fuses across a call, so its
operands and results are stored, and in a loop none of its work can be hoisted. So a function stays a call only where
that saves much compiling and costs little at run time.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from tinyfn.ir.body import Body, all_bodies, per_body
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.passes.updates import all_elements_touched, passed_through
from tinyfn.ir.uop import UOp

SMALLEST_CALLED = 24  # In nodes. A smaller body would mostly fuse into its neighbours' kernels.
# How many nodes a body's calls must spare the compiler in all. It spends about 30 ms on 256 nodes.
SAVING, SAVING_IN_LOOP = 256, 2048
_FAR_LARGER = 4  # No operand or result may be this many times the largest array that is stored anyway.


@per_body
def _size(body: Body) -> int:
    """Its number of nodes, if every body inside it were inlined."""
    own = [node for node in body.nodes if node.op not in (Op.PARAM, Op.CONST, Op.GET)]
    return len(own) + sum(map(_size, body.inner))


@per_body
def _stored_sizes(body: Body) -> dict[UOp, int]:
    """For each value, the size of the largest array that fusion has to store in order to compute it."""
    sizes: dict[UOp, int] = {}
    for node in body.nodes:
        is_fused = node.op in ELEMENTWISE or node.op in VIEWS or node.op in (Op.PAD, Op.CONST, Op.IOTA)
        is_outer_product = node.op is Op.CONTRACT and {*node.arg.out}.issuperset(node.arg.lhs)
        sizes[node] = (
            max([sizes[x] for x in node.src], default=1) if is_fused or is_outer_product else node.size
        )
    return sizes


def _is_cheap_to_call(node: UOp, caller: Body) -> bool:
    """Whether storing the operands and the results adds little to the function's own work and memory.

    It adds much for a table of which a few rows are read, and for a broadcast or windows that fusion would never store.
    """
    body, updated = node.arg.body, passed_through(node.arg)
    crossing = [x for x in node.src if x.op in ELEMENTWISE or (x.op in VIEWS and x.op is not Op.RESHAPE)]
    crossing += [x for o, x in enumerate(body.results) if o not in updated]
    sizes = [n for x, n in _stored_sizes(body).items() if x.op is not Op.PARAM and x.op not in VIEWS]
    largest = max([*sizes, *(_stored_sizes(caller)[x] for x in node.src)], default=1)
    is_small = all(x.size <= _FAR_LARGER * largest for x in (*node.src, *body.results))
    return is_small and sum(x.size for x in crossing) <= all_elements_touched(body)


def _kept_calls(root: Body) -> set[UOp]:
    """Callers come before the bodies that they apply, since inlining a caller makes copies of its calls."""
    copies = Counter([root])  # How many times each body would be compiled.
    looped, kept = set[Body](), set[UOp]()
    calls: dict[Body, list[tuple[UOp, Body]]] = defaultdict(list)
    for body in sorted(all_bodies(root), key=_size, reverse=True):
        saving = SAVING_IN_LOOP if body in looped else SAVING
        if _size(body) >= SMALLEST_CALLED and (copies[body] - 1) * _size(body) >= saving:
            cheap = [(node, caller) for node, caller in calls[body] if _is_cheap_to_call(node, caller)]
            if (spared := sum(copies[caller] for _, caller in cheap) - 1) * _size(body) >= saving:
                kept.update(node for node, _ in cheap)
                copies[body] -= spared
        for node in (x for x in body.nodes if x.op in NESTED):
            for inner in node.arg.bodies:
                copies[inner] += copies[body]
                if body in looped or node.op in (Op.SCAN, Op.WHILE):
                    looped.add(inner)
                if node.op is Op.FUNCTION:
                    calls[inner].append((node, body))
    return kept


def inline_unshared(body: Body) -> Body:
    """The same function, with no dead code, and with only the calls that are worth keeping."""
    kept = _kept_calls(body)
    if kept:  # Two uses of a body are equal only if they also want the same results.
        kept = _kept_calls(body := drop_dead(body))
    return drop_dead(inline(body, kept.__contains__))
