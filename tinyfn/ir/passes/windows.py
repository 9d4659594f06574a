"""Finds the values that are as large as a set of overlapping windows, and which no pass should put in memory."""

from __future__ import annotations

from collections.abc import Iterable

from tinyfn.ir.body import Body, per_body
from tinyfn.ir.ops import ELEMENTWISE, VIEWS, Op
from tinyfn.ir.uop import UOp

_FAR_LARGER = 4  # Windows up to this many times their array's size cost no more than a few temporaries.
_BYTES_WORTH_COMPILING = 8 << 20
_NODES_SEARCHED = 128  # How many nodes below a value are searched for a WINDOW. A kernel holds about as many.


def _keeps_windows(node: UOp) -> bool:
    return node.op in VIEWS or node.op in ELEMENTWISE or node.op is Op.PAD


def on_overlapping_windows(nodes: Iterable[UOp]) -> set[UOp]:
    """The views and elementwise functions of windows that are far larger than the array under those windows."""
    under: dict[UOp, int] = {}  # The size of that array.
    for node in nodes:
        if node.op is Op.WINDOW:
            under[node] = under.get(node.src[0], node.src[0].size)
        elif under and _keeps_windows(node) and (sizes := [under[x] for x in node.src if x in under]):
            under[node] = max(sizes)
    return {node for node, size in under.items() if node.size > _FAR_LARGER * size}


def size_under_windows(x: UOp) -> int | None:
    """If `x` is a view or an elementwise function of such windows: the size of the array under them."""
    near = {x: None}
    pending = [x]
    while pending and len(near) < _NODES_SEARCHED:
        if _keeps_windows(node := pending.pop()):
            pending += [source for source in node.src if source not in near]
            near.update(dict.fromkeys(node.src))
    sizes = [node.src[0].size for node in near if node.op is Op.WINDOW and node.src[0].op is not Op.WINDOW]
    return max(sizes) if sizes and x.size > _FAR_LARGER * max(sizes) else None


@per_body
def has_large_windows(body: Body) -> bool:
    """Whether evaluating `body` an operation at a time would store windows that are worth compiling to avoid."""
    if Op.WINDOW not in body.ops:
        return False
    return any(x.type.nbytes > _BYTES_WORTH_COMPILING for x in on_overlapping_windows(body.nodes))
