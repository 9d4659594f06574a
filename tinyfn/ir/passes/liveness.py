"""Drops the inputs, outputs and carries of nested nodes that no result needs."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tinyfn.ir.body import Body, per_body
from tinyfn.ir.flags import Flags, pick, unpick
from tinyfn.ir.nested import bundle, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp


class _Needs(NamedTuple):
    nodes: set[UOp]  # Those that the wanted results need.
    nested: dict[UOp, tuple[Flags, Flags]]  # The live inputs and outputs of each live nested node.


@per_body
def _needs(body: Body, wanted: Flags) -> _Needs:
    needs = _Needs(set(pick(body.results, wanted)), {})
    taken: dict[UOp, set[int]] = defaultdict(set)
    for node in reversed(body.nodes):
        if node not in needs.nodes:
            continue
        if node.op is Op.GET:
            taken[node.src[0]].add(node.arg)
        if node.op in NESTED:
            needs.nested[node] = live_positions(node, taken[node])
            needs.nodes.update(pick(node.src, needs.nested[node][0]))
        else:
            needs.nodes.update(node.src)
    return needs


def live_positions(node: UOp, taken: set[int]) -> tuple[Flags, Flags]:
    """The inputs and outputs of a nested node that its `taken` outputs need."""
    arg = node.arg
    outputs = [o in taken for o in range(len(arg.outputs))]
    while True:
        used = [_needs(body, tuple(outputs)).nodes for body in arg.bodies]
        inputs = [any(x in nodes for nodes in used) for x in arg.body.params]
        inputs[: arg.controls] = [True] * arg.controls
        late = [o for i, o in arg.carries if inputs[i] and not outputs[o]]
        if not late:
            break
        for o in late:
            outputs[o] = True
    for i, o in arg.carries:
        inputs[i] = outputs[o]
    return tuple(inputs), tuple(outputs)


@per_body
def _has_dead(body: Body) -> bool:
    """Whether a nested node at any depth has an input or an output that nothing needs."""
    live = _needs(body, (True,) * len(body.results)).nested.values() if body.inner else ()
    return any(not all(inputs + outputs) for inputs, outputs in live) or any(map(_has_dead, body.inner))


@per_body
def _narrowed(body: Body, inputs: Flags, outputs: Flags) -> Body:
    """`body` with only the flagged parameters and results, and nothing dead inside."""
    if all(inputs) and all(outputs) and not _has_dead(body):
        return body
    needs = _needs(body, outputs)

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node not in needs.nested:
            return node.with_src(src)
        arg, (ins, outs) = node.arg, needs.nested[node]
        bodies = tuple(_narrowed(inner, ins, outs) for inner in arg.bodies)
        arg = arg.but(bodies=bodies, inputs=pick(arg.inputs, ins), outputs=pick(arg.outputs, outs))
        kept = multi_result(arg, pick(src, ins))
        return bundle(x or kept[0] for x in unpick(kept, outs))  # Nothing reads the places of dead outputs.

    roots = rebuild(pick(body.results, outputs), make, {x: x for x in body.nodes if x not in needs.nodes})
    return Body(body.params, roots) if all(inputs) else Body.between(pick(body.params, inputs), roots)


def drop_dead(body: Body) -> Body:
    """The same function. `body` must hold no custom rule, since a rule expects all its inputs and outputs."""
    return _narrowed(body, (True,) * len(body.params), (True,) * len(body.results))
