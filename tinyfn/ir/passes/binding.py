"""Gives each dynamic size its scope: a SIZED node around all that uses it.

Outside that node an array has the size's bound as its extent. So a transform can stack, sum or save it like any
other, even where the size differs from one member of a map, or one step of a loop, to the next.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tinyfn.ir.body import Body, per_body
from tinyfn.ir.nested import Sized, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.sizes import Symbol, symbols_in
from tinyfn.ir.uop import UOp, dependents, toposort


def sizes_of(node: UOp) -> frozenset[Symbol]:
    """The dynamic sizes that a node needs from around it."""
    found = symbols_in(node.shape, *(x.shape for x in node.src))
    if node.op not in NESTED:
        return found | symbols_in(node.arg)
    inner = frozenset().union(*map(free_sizes, node.arg.bodies))
    if node.op is Op.SIZED:
        return found | symbols_in(node.arg.bounds) | inner.difference(node.arg.sizes)
    return found | symbols_in(node.arg.length) | inner


@per_body
def free_sizes(body: Body) -> frozenset[Symbol]:
    return frozenset().union(*map(sizes_of, (*body.params, *body.nodes)))


def _bound(
    nodes: Sequence[UOp], users: set[UOp], results: Sequence[UOp], size: Symbol, count: UOp
) -> dict[UOp, UOp]:
    """Moves the `users` of a size, and whatever lies between two of them, into one SIZED node.

    Returns what replaces those that are read from outside it.
    """
    after = dependents(nodes, users)
    inside = set(toposort(users, {x for user in after for x in user.src} - after))
    inside |= {x for x in after if x.op is Op.GET and x.src[0] in inside}
    inputs = [
        *dict.fromkeys([count, *(x for node in nodes if node in inside for x in node.src if x not in inside)])
    ]
    read = (x for node in nodes if node not in inside for x in node.src)
    outputs = [x for x in dict.fromkeys([*results, *read]) if x in inside]
    arg = Sized.of(Body.between(inputs, outputs), (size,), (size.bound,))
    return dict(zip(outputs, multi_result(arg, inputs)))


def with_sizes_bound(results: Sequence[UOp], counts: Mapping[Symbol, UOp]) -> list[UOp]:
    """`results`, whose shapes have none of the sizes. `counts` has each one's value, in the order of their making."""
    results, needs = list(results), dict[UOp, frozenset[Symbol]]()
    sizes, pending = list(counts), list(counts.values())
    while sizes:
        size, count = sizes.pop(), pending.pop()
        nodes = toposort([*results, *pending])
        needs.update({x: sizes_of(x) for x in nodes if x not in needs})
        if users := {x for x in nodes if size in needs[x]}:
            moved = substitute([*results, *pending], _bound(nodes, users, results, size, count))
            results, pending = moved[: len(results)], moved[len(results) :]
    return results
