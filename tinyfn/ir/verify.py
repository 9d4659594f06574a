"""What makes a graph well formed. Shapes are checked as nodes are built, so this checks the rest."""

from __future__ import annotations

from collections.abc import Iterator

from tinyfn.ir import build, dtypes
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.nested import Nested, Role
from tinyfn.ir.ops import COMPARISONS, CONVERSIONS, ELEMENTWISE, EXACT_ONLY, INEXACT_ONLY, NESTED, Op
from tinyfn.ir.uop import UOp

# For the ops whose later sources are indices or only give an order: how many come first, and have the result's dtype.
_DATA_SOURCES = {Op.GATHER: 1, Op.BARRIER: 1, Op.COLLECTIVE: 1, Op.SCATTER: 2}


class IllFormed(AssertionError):
    """A fault in tinyfn, never in the user's program."""


def elementwise_faults(node: UOp) -> Iterator[str]:
    operands = node.src[1:] if node.op is Op.WHERE else node.src
    source = operands[0].dtype
    if node.op is Op.WHERE and not node.src[0].dtype.is_bool:
        yield "its condition is not boolean"
    if any(x.dtype is not source for x in operands):
        yield "its operands differ in dtype"
    expected = dtypes.bool_ if node.op in COMPARISONS else source
    if node.op not in CONVERSIONS and node.dtype is not expected:
        yield "its dtype does not follow from its operands'"
    if node.op in (EXACT_ONLY if source.is_inexact else INEXACT_ONLY):
        yield f"it is not defined on {source}"


def _nested_faults(node: UOp) -> Iterator[str]:
    arg: Nested = node.arg
    for body in arg.bodies:
        verify(body)
        types = list(map(arg.outer_type, body.params, arg.inputs))
        if len(body.params) != len(arg.inputs) or types != [x.type for x in node.src]:
            yield f"it passes {[x.type for x in node.src]} to a body that takes {types}"
        if [x.type for x in body.results] != [x.type for x in arg.body.results]:
            yield "its bodies differ in their results"
    if any(arg.body.params[i].type != arg.body.results[o].type for i, o in arg.carries):
        yield "a carry changes type"
    if node.op is Op.WHILE and (arg.inputs[0], node.src[0].type) != (Role.CARRY, ((), dtypes.bool_)):
        yield "its first input is not a carried boolean"


def _faults(node: UOp, body: Body) -> Iterator[str]:
    if not isinstance(node.op, Op) or node.op is Op.TUPLE:
        yield "it does not belong in a tensor graph"
    elif node.op is Op.PARAM:
        if body.params[node.arg.number : node.arg.number + 1] != (node,):
            yield "it is not a parameter of its body"
    elif node.op in ELEMENTWISE:
        yield from elementwise_faults(node)
    elif node.op in NESTED:
        yield from _nested_faults(node)
    elif node.op is Op.GET:
        if node.type != node.src[0].arg.results[node.arg]:
            yield "its type is not that of the result"
    elif node.op is Op.FFT:
        if node is not build.fft(node.src[0], *node.arg):
            yield "its dtype does not follow from its operand's"
    elif node.op is not Op.CALL and node.op is not Op.PRODUCT:
        if any(x.dtype is not node.dtype for x in node.src[: _DATA_SOURCES.get(node.op)]):
            yield "its dtype is not its operands'"


@per_body
def verify(body: Body) -> None:
    """Raises unless `body`, and each body inside it, is closed and well typed."""
    for node in body.nodes:
        for fault in _faults(node, body):
            raise IllFormed(f"{node} of {list(node.src)}: {fault}")
