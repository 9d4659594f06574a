"""What makes a graph well formed. Shapes are checked as nodes are built, so this checks the rest."""

from __future__ import annotations

from collections.abc import Iterator

from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, Nested, Role, per_body
from tinyfn.ir.index import Index
from tinyfn.ir.ops import COMPARISONS, ELEMENTWISE, NESTED, TENSOR_OPS, TRANSCENDENTAL, Op
from tinyfn.ir.uop import UOp, toposort

_INEXACT_ONLY = TRANSCENDENTAL | {Op.SQRT, Op.RSQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.FMA}
_EXACT_ONLY = {Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.POPCOUNT, Op.CLZ, Op.THREEFRY}
_CHANGE_DTYPE = {Op.CAST, Op.BITCAST, Op.REAL, Op.IMAG, Op.COMPLEX, Op.ABS}


class IllFormed(AssertionError):
    """A fault in tinyfn, never in the user's program."""


def _elementwise_faults(node: UOp) -> Iterator[str]:
    operands = node.src[node.op is Op.WHERE :]
    source = operands[0].dtype
    if node.op is Op.WHERE and not node.src[0].dtype.is_bool:
        yield "its condition is not boolean"
    if any(x.dtype is not source for x in operands):
        yield "its operands differ in dtype"
    expected = dtypes.bool_ if node.op in COMPARISONS else source
    if node.op not in _CHANGE_DTYPE and node.dtype is not expected:
        yield "its dtype does not follow from its operands'"
    if node.op in (_EXACT_ONLY if source.is_inexact else _INEXACT_ONLY):
        yield f"it is not defined on {source}"


def _nested_faults(node: UOp) -> Iterator[str]:
    arg: Nested = node.arg
    for body in arg.bodies:
        verify(body)
        types = [
            Type((arg.length, *x.shape), x.dtype) if role is Role.SLICE else x.type
            for x, role in zip(body.params, arg.inputs)
        ]
        if len(body.params) != len(arg.inputs) or types != [x.type for x in node.src]:
            yield f"it passes {[x.type for x in node.src]} to a body that takes {types}"
        if [x.type for x in body.results] != [x.type for x in arg.body.results]:
            yield "its bodies differ in their results"
    if any(arg.body.params[i].type != arg.body.results[o].type for i, o in arg.carries):
        yield "a carry changes type"
    if node.op is Op.WHILE and (arg.inputs[0], node.src[0].type) != (Role.CARRY, ((), dtypes.bool_)):
        yield "its first input is not a carried boolean"


def _faults(node: UOp, body: Body) -> Iterator[str]:
    if node.op not in TENSOR_OPS or node.op is Op.TUPLE:
        yield "it does not belong in a tensor graph"
    elif node.op is Op.PARAM:
        if body.params[node.arg.number : node.arg.number + 1] != (node,):
            yield "it is not a parameter of its body"
    elif node.op in ELEMENTWISE:
        yield from _elementwise_faults(node)
    elif node.op in NESTED:
        yield from _nested_faults(node)
    elif node.op is Op.GET:
        if node.type != node.src[0].arg.results[node.arg]:
            yield "its type is not that of the result"
    elif node.op is not Op.CALL and node.op is not Op.PRODUCT:
        data = node.src[: {Op.GATHER: 1, Op.BARRIER: 1, Op.COLLECTIVE: 1, Op.SCATTER: 2}.get(node.op)]
        if any(x.dtype is not node.dtype for x in data):
            yield "its dtype is not its operands'"


@per_body
def verify(body: Body) -> None:
    """Raises unless `body`, and each body inside it, is closed and well typed."""
    for node in body.nodes:
        for fault in _faults(node, body):
            raise IllFormed(f"{node} of {list(node.src)}: {fault}")


def verify_kernel(root: UOp) -> None:
    """Raises unless every range is used inside its own loop, and every access without a mask is in bounds."""
    free: dict[UOp, frozenset[UOp]] = {}
    # The last block of a product may be short, which the bounds of its ranges do not show.
    exact = all(not node.src[1].src for node in toposort([root]) if node.op is Op.LOOP)
    for node in toposort([root]):
        free[node] = frozenset([node] * (node.op is Op.RANGE)).union(*(free[x] for x in node.src))
        if node.op is Op.LOOP:
            free[node] -= set(node.src[0].src)
        elif node.op is Op.LET:
            free[node] -= {node.src[0]}
        elif node.op in ELEMENTWISE:
            for fault in _elementwise_faults(node):
                raise IllFormed(f"{node} of {list(node.src)}: {fault}")
        elif exact and (node.op is Op.STORE or (node.op is Op.LOAD and len(node.src) == 2)):
            buffer, (low, high) = node.src[0], Index.of(node.src[1]).bounds
            size = buffer.arg.size if buffer.op is Op.SCRATCH else buffer.size
            if low < 0 or (high >= size and not _divides(node.src[1])):
                raise IllFormed(f"{node} reaches from {low} to {high} in a buffer of {size}")
    if free[root]:
        raise IllFormed(f"the ranges {[x.arg for x in free[root]]} are used outside their loops")


def _divides(offset: UOp) -> bool:
    """A quotient and a remainder do not peak together, so the bounds of their sum are loose."""
    return any(atom.op is Op.FLOORDIV or atom.op is Op.MOD for atom in offset.src)
