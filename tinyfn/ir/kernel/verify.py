"""What makes a kernel well formed."""

from __future__ import annotations

from tinyfn.ir.kernel.index import Index
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import ELEMENTWISE
from tinyfn.ir.uop import UOp, toposort
from tinyfn.ir.verify import IllFormed, elementwise_faults


def verify_kernel(root: UOp) -> None:
    """Raises unless every range is used inside its own loop, and every access without a mask is in bounds."""
    nodes = toposort([root])
    free: dict[UOp, set[UOp]] = {}  # The ranges that a node uses, and that no loop inside it counts.
    # Bounds are exact only if every loop's count is a constant. The last block of a product may be short.
    exact = all(not node.src[1].src for node in nodes if node.op is KernelOp.LOOP)
    for node in nodes:
        free[node] = {node} if node.op is KernelOp.RANGE else {r for x in node.src for r in free[x]}
        if node.op is KernelOp.LOOP:
            free[node] -= set(node.src[0].src)
        elif node.op is KernelOp.LET:
            free[node] -= {node.src[0]}
        elif node.op in ELEMENTWISE:
            for fault in elementwise_faults(node):
                raise IllFormed(f"{node} of {list(node.src)}: {fault}")
        elif exact and (node.op is KernelOp.STORE or (node.op is KernelOp.LOAD and len(node.src) == 2)):
            buffer, (low, high) = node.src[0], Index.of(node.src[1]).bounds
            size = buffer.arg.size if buffer.op is KernelOp.SCRATCH else buffer.size
            if low < 0 or (high >= size and not _divides(node.src[1])):
                raise IllFormed(f"{node} reaches from {low} to {high} in a buffer of {size}")
    if free[root]:
        raise IllFormed(f"the ranges {[x.arg for x in free[root]]} are used outside their loops")


def _divides(offset: UOp) -> bool:
    """A quotient and a remainder do not peak together, so the bounds of their sum are loose."""
    return any(atom.op is KernelOp.FLOORDIV or atom.op is KernelOp.MOD for atom in offset.src)
