"""Gives each dynamic size its scope: a SIZED node around all that uses it.

Outside that node an array has the size's bound as its extent. So a transform can stack, sum or save it like any
other, even where the size differs from one member of a map, or one step of a loop, to the next.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tinyfn.ir import dtypes
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.nested import Sized, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.sizes import Symbol, symbols_in
from tinyfn.ir.uop import UOp, dependents, toposort, users_of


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


def _region(stretch: Sequence[UOp], users: Sequence[UOp]) -> set[UOp]:
    """The `users` of a size, and whatever lies between two of them. All are in the `stretch` of nodes."""
    after = dependents(stretch, users)
    return set(toposort(users, {x for node in after for x in node.src} - after))


def _bind_some(roots: Sequence[UOp], counts: Mapping[Symbol, UOp]) -> tuple[list[UOp], dict[Symbol, UOp]]:
    """Binds the last sizes, for as long as their users keep apart. Returns the new roots, and the sizes that are left.

    A Python loop may make a thousand sizes, and one pass over the graph then does for all.
    """
    nodes = toposort([*counts.values(), *roots])
    place, readers, wanted = {x: k for k, x in enumerate(nodes)}, users_of(nodes), {*roots, *counts.values()}
    users: dict[Symbol, list[UOp]] = defaultdict(list)
    for node in nodes:
        for size in sizes_of(node):
            users[size].append(node)
    left, stretches, taken, in_bounds = dict(counts), dict[Symbol, range](), set[int](), set[Symbol]()
    for size in reversed([*counts]):
        stretch = range(place[users[size][0]], place[users[size][-1]] + 1) if users[size] else range(0)
        if size in in_bounds or not taken.isdisjoint(stretch):
            break
        del left[size]
        if stretch:
            stretches[size] = stretch
            taken.update(stretch)
            in_bounds.update(symbols_in(size.bound))
    done: dict[UOp, UOp] = {}
    for size, stretch in sorted(stretches.items(), key=lambda item: item[1].start):
        inside = _region(nodes[stretch.start : stretch.stop], users[size])
        inside.update([get for x in inside if x.dtype is dtypes.void for get in readers[x]])
        ordered = sorted(inside, key=place.__getitem__)
        inputs = [
            *dict.fromkeys([counts[size], *(x for node in ordered for x in node.src if x not in inside)])
        ]
        outputs = [x for x in ordered if x in wanted or not inside.issuperset(readers[x])]
        arg = Sized.of(Body.between(inputs, outputs), (size,), (size.bound,))
        done.update(zip(outputs, multi_result(arg, rebuild(inputs, UOp.with_src, done))))
    return rebuild(roots, UOp.with_src, done), dict(zip(left, rebuild([*left.values()], UOp.with_src, done)))


def with_sizes_bound(results: Sequence[UOp], counts: Mapping[Symbol, UOp]) -> list[UOp]:
    """`results`, whose shapes have none of the sizes. `counts` has each one's value, in the order of their making."""
    while counts:
        results, counts = _bind_some(results, counts)
    return list(results)
