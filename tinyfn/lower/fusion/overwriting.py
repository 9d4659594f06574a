"""What has to happen before an array may be updated in place: all else that reads the old contents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tinyfn.ir.body import Body
from tinyfn.ir.ops import NESTED, VIEWS, Op
from tinyfn.ir.passes.updates import is_small_part, passed_through
from tinyfn.ir.uop import UOp, users_of
from tinyfn.lower.views import stored_as


def updated_inputs(node: UOp) -> list[tuple[int, int]]:
    """The inputs of a nested node whose memory can become that of an output, each with that output."""
    if node.op is Op.FUNCTION:  # Of two outputs that start from one input, only one can take its place.
        return list({i: o for o, i in passed_through(node.arg).items()}.items())
    if node.op is Op.COND:
        return [(i, o) for o, i in passed_through(node.arg).items()]
    return node.arg.carries if node.op in NESTED else []


def _overwritten(node: UOp) -> list[UOp]:
    sources = node.src[:1] if node.op is Op.SCATTER else [node.src[i] for i, _ in updated_inputs(node)]
    return [x for x in map(stored_as, sources) if x.op is not Op.CONST and is_small_part(1, x.size)]


def _small_reads(x: UOp, users: dict[UOp, list[UOp]]) -> Iterator[UOp]:
    """The nodes that read `x`, perhaps through views, and whose results are a small part of its size."""
    pending = [x]
    while pending:
        for user in users[pending.pop()]:
            if user.op in NESTED:
                if is_small_part(sum(result.size for result in users[user]), x.size):
                    yield user
            elif user.op is Op.GATHER or user.op is Op.SHRINK:
                if is_small_part(user.size, x.size):
                    yield user
                elif user.op is Op.SHRINK:
                    pending.append(user)
            elif user.op in VIEWS or (user.op is Op.BARRIER and stored_as(user) is x):
                pending.append(user)


def reads_before_updates(body: Body) -> dict[UOp, list[UOp]]:
    """For each node that would overwrite an array, the small reads of that array.

    Left to fusion, such a read may be put off until after the update, or into the update's own kernel. The whole
    array would then have to be copied.
    """
    if not body.inner and Op.SCATTER not in body.ops:
        return {}
    users, seen = users_of(body.nodes), set()
    found: dict[UOp, list[UOp]] = defaultdict(list)
    for node in reversed(body.nodes):
        for x in _overwritten(node):
            if x not in seen:  # Of several updates of one array, only the last can be in place.
                seen.add(x)
                found[node] += [read for read in _small_reads(x, users) if read is not node]
    return {node: reads for node, reads in found.items() if reads}
