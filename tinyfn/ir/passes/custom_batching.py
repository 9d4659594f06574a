"""Runs the batching rules that functions bring with them, as those of `custom_vmap` and of libraries' primitives do.

Such a rule may read across members, so lowering must not cut its MAP into chunks or share it between threads. The MAP
is pushed whole instead. Pushing loses the derivative rules inside, so it is the last step before a body runs. By then
the derivative rules have been traced, and the functions that they call are here too.
"""

from __future__ import annotations

from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.collectives import free_axes
from tinyfn.ir.nested import bundle, rewrite_everywhere
from tinyfn.ir.ops import LOOPS, Op
from tinyfn.ir.passes.batching import push
from tinyfn.ir.passes.chunks import in_chunks
from tinyfn.ir.uop import UOp


@per_body
def has_batching_rules(body: Body) -> bool:
    if Op.FUNCTION not in body.ops:
        return False
    is_here = any(node.op is Op.FUNCTION and node.arg.batching_rule for node in body.nodes)
    return is_here or any(map(has_batching_rules, body.inner))


def _pushed(_: UOp, node: UOp) -> UOp:
    arg = node.arg
    if arg.kind is not RangeKind.OUTER or not has_batching_rules(arg.body):
        return node
    if arg.block and arg.axis not in free_axes(
        arg.body
    ):  # Under a `batch_size`, a rule sees one chunk at a time.
        return bundle(in_chunks(arg, node.src, arg.block, push, threads=1))
    return bundle(push(arg, node.src))


@per_body
def with_batching_rules_run(body: Body) -> Body:
    """The same function, in which no vmap holds a batching rule. What the rules closed over is there as EXTERNALs."""
    return (
        rewrite_everywhere(body, {Op.MAP}, _pushed)
        if Op.MAP in body.ops and has_batching_rules(body)
        else body
    )


def _pushed_if_straight(_: UOp, node: UOp) -> UOp:
    arg = node.arg
    is_straight = arg.kind is RangeKind.OUTER and not arg.block and arg.body.ops.isdisjoint({*LOOPS, Op.COND})
    return bundle(push(arg, node.src)) if is_straight else node


def as_batched(body: Body) -> Body:
    """What a batching rule traced, in the form of the pushed graph around it.

    Rules often use `vmap` themselves. Left as a MAP, a `where` between an array and its update would be hidden from
    the pass that makes it an update in place.
    """
    return rewrite_everywhere(with_batching_rules_run(body), {Op.MAP}, _pushed_if_straight)
