"""Runs the batching rules that functions bring with them, as those of `custom_vmap` and of libraries' primitives do.

Such a rule may read across members, so its MAP is pushed whole, and never cut into chunks. `vmap` does that as soon
as it has traced its function, so that a derivative is that of what the rules computed. It leaves a small MAP around
each node that must still be differentiated for one member. The rules inside those, and any that derivative rules bring
in, are run as the last step before a body runs.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.collectives import free_axes
from tinyfn.ir.nested import Map, bundle, has_batching_rules, rewrite_everywhere
from tinyfn.ir.ops import LOOPS, Op
from tinyfn.ir.passes.batching import holds_batching_rules, push
from tinyfn.ir.passes.chunks import in_chunks
from tinyfn.ir.uop import UOp


def _with_rules_run(arg: Map, operands: Sequence[UOp]) -> list[UOp]:
    """What the rules traced may hold maps with more rules."""
    return with_batching_rules_run(Body.of(lambda *xs: push(arg, xs), operands))(*operands)


def _pushed(_: UOp, node: UOp) -> UOp:
    arg = node.arg
    if not holds_batching_rules(node):
        return node
    # Under a `batch_size`, a rule sees one chunk at a time.
    if arg.block and arg.axis not in free_axes(arg.body):
        return bundle(in_chunks(arg, node.src, arg.block, _with_rules_run, threads=1))
    return bundle(_with_rules_run(arg, node.src))


@per_body
def with_batching_rules_run(body: Body) -> Body:
    """The same function, in which no vmap holds a batching rule. What the rules closed over is there as EXTERNALs."""
    if Op.MAP not in body.ops or not has_batching_rules(body):
        return body
    return rewrite_everywhere(body, {Op.MAP}, _pushed)


def _pushed_if_plain(_: UOp, node: UOp) -> UOp:
    """A map over code with no control flow is always pushed, so it may as well be now."""
    arg = node.arg
    if (
        arg.kind is not RangeKind.OUTER
        or arg.block
        or not arg.body.ops.isdisjoint({*LOOPS, Op.COND, Op.SIZED})
    ):
        return node
    return bundle(push(arg, node.src, differentiable=True))


def as_batched(body: Body) -> Body:
    """What a batching rule traced, in the form of the pushed graph around it.

    Rules often use `vmap` themselves. Left as a MAP, a `where` between an array and its update would be hidden from
    the pass that makes it an update in place.
    """
    return rewrite_everywhere(body, {Op.MAP}, _pushed_if_plain)
