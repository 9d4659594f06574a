"""Kernels as text, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.printer import format_applied, format_constant, format_details, indented
from tinyfn.ir.uop import UOp, toposort

_HEADS = {KernelOp.LET: 2, KernelOp.IF: 1}  # How many of its sources come before its statements.


def _inline(node: UOp, operands: list[str]) -> str | None:
    """The text of an expression that is too short to deserve a name."""
    match node.op:
        case Op.PARAM:
            return f"p{node.arg.number}"
        case KernelOp.RANGE:
            return f"r{node.arg.number}"
        case KernelOp.ACCUMULATOR:
            return f"total{node.arg.number}"
        case KernelOp.SCRATCH:
            return f"{'shared' if node.arg.shared else 'scratch'}{node.arg.number}"
        case Op.CONST:
            return format_constant(node)
        case KernelOp.AFFINE:
            weights, offset = node.arg
            terms = [atom if weight == 1 else f"{weight}*{atom}" for atom, weight in zip(operands, weights)]
            return " + ".join([*terms, str(offset)] if offset or not terms else terms)
        case KernelOp.LOAD:
            return f"{operands[0]}[{' if '.join(operands[1:])}]"
    return None


def _statements(statements: Sequence[UOp], names: dict[UOp, str]) -> Iterator[str]:
    for statement in statements:
        if statement.op is KernelOp.NEST:
            yield from _statements(statement.src, names)
            continue
        is_loop, src = statement.op is KernelOp.LOOP, statement.src
        sources = (*src[0].src, src[1]) if is_loop else src[: _HEADS.get(statement.op)]
        for node in toposort(sources, names):
            operands = [names[x] for x in node.src]
            text = _inline(node, operands)
            names[node] = text or f"v{sum(name[0] == 'v' and name[1:].isdigit() for name in names.values())}"
            if not text:
                yield f"{names[node]} = {format_applied(node, operands, *format_details(node))}"
        operands = [names[x] for x in sources]
        if is_loop:
            kind, lanes = statement.arg
            ranges, vector = ", ".join(operands[:-1]) or "_", f", {lanes} lanes" if lanes > 1 else ""
            yield f"{kind.value} loop {ranges} < {operands[-1]}{vector}:"
            yield indented(_statements(src[2:], dict(names)))
        elif statement.op in _HEADS:
            yield f"{statement.op.name.lower()} {' = '.join(operands)}:"
            yield indented(_statements(src[len(sources) :], dict(names)))
        elif statement.op is KernelOp.STORE:
            combiner = statement.arg.name.lower() if statement.arg else ""
            yield f"{operands[0]}[{operands[1]}] {combiner}= {' if '.join(operands[2:])}"
        else:
            yield format_applied(statement, operands, *format_details(statement))


def format_kernel(root: UOp) -> str:
    return "\n".join(_statements(root.src, {}))
