"""Graphs as text, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from tinyfn.ir.body import Body, Role
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.uop import UOp, toposort

_SYMBOLS = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.DIV: "/",
    Op.LT: "<",
    Op.LE: "<=",
    Op.EQ: "==",
    Op.NE: "!=",
    Op.AND: "&",
    Op.OR: "|",
}
_HEADS = {Op.LET: 2, Op.IF: 1}  # How many of its sources come before its statements.


def indented(lines: Sequence[str] | Iterator[str]) -> str:
    return textwrap.indent("\n".join(lines), "  ")


def _applied(node: UOp, operands: list[str], *details: str) -> str:
    if node.op in _SYMBOLS:
        return f" {_SYMBOLS[node.op]} ".join(operands)
    return f"{node.op.name.lower()}({', '.join([*operands, *details])})"


def format_constant(node: UOp) -> str:
    return f"{node.arg.value:.7g}" if node.dtype.is_inexact else str(node.arg.value)


def format_details(node: UOp) -> list[str]:
    """What the result's type does not already say."""
    if node.arg is None or node.op in (Op.ADD, Op.MUL, Op.RESHAPE, Op.IOTA, Op.EXTERNAL, Op.CALL):
        return []
    if not hasattr(node.arg, "_fields"):
        return [str(node.arg)]
    return [
        f"{name}={value!r}" for name, value in node.arg._asdict().items() if name != "shape" and value != ()
    ]


def format_body(body: Body) -> str:
    names = {x: f"p{number}" for number, x in enumerate(body.params)}
    lines: list[str] = []
    for node in body.nodes:
        if node.op is Op.CONST:
            names[node] = format_constant(node)
        elif node.op is Op.GET:
            names[node] = f"{names[node.src[0]]}.{node.arg}"
        elif node.op in NESTED:
            names[node], arg = f"v{len(lines)}", node.arg
            operands = [
                names[x] if role is Role.WHOLE else f"{role.value} {names[x]}"
                for x, role in zip(node.src, arg.inputs)
            ]
            results = ", ".join(
                str(x) if role is Role.WHOLE else f"{role.value} {x}"
                for x, role in zip(arg.results, arg.outputs)
            )
            lines.append(
                f"{names[node]}: ({results}) = {_applied(node, operands)}\n{indented(map(format_body, arg.bodies))}"
            )
        elif node.op is not Op.PARAM:
            names[node] = f"v{len(lines)}"
            lines.append(
                f"{names[node]}: {node.type} = {_applied(node, [names[x] for x in node.src], *format_details(node))}"
            )
    lines.append(f"return {', '.join(names[x] for x in body.results)}")
    return f"body({', '.join(f'{names[x]}: {x.type}' for x in body.params)}):\n{indented(lines)}"


def _inline(node: UOp, operands: list[str]) -> str | None:
    """The text of an expression that is too short to deserve a name."""
    match node.op:
        case Op.PARAM:
            return f"p{node.arg.number}"
        case Op.RANGE:
            return f"r{node.arg.number}"
        case Op.ACCUMULATOR:
            return f"total{node.arg.number}"
        case Op.SCRATCH:
            return f"{'shared' if node.arg.shared else 'scratch'}{node.arg.number}"
        case Op.CONST:
            return format_constant(node)
        case Op.AFFINE:
            terms = [
                atom if weight == 1 else f"{weight}*{atom}" for atom, weight in zip(operands, node.arg[0])
            ]
            return " + ".join(terms + [str(node.arg[1])] * (bool(node.arg[1]) or not terms))
        case Op.LOAD:
            return f"{operands[0]}[{' if '.join(operands[1:])}]"
    return None


def _statements(statements: Sequence[UOp], names: dict[UOp, str]) -> Iterator[str]:
    for statement in statements:
        if statement.op is Op.NEST:
            yield from _statements(statement.src, names)
            continue
        is_loop = statement.op is Op.LOOP
        if is_loop:
            sources = (*statement.src[0].src, statement.src[1])
        else:
            sources = statement.src[: _HEADS.get(statement.op)]
        for node in toposort(sources, names):
            operands = [names[x] for x in node.src]
            text = _inline(node, operands)
            names[node] = text or f"v{sum(name[0] == 'v' and name[1:].isdigit() for name in names.values())}"
            if not text:
                yield f"{names[node]} = {_applied(node, operands, *format_details(node))}"
        operands = [names[x] for x in sources]
        if is_loop:
            kind, lanes = statement.arg
            ranges, vector = ", ".join(operands[:-1]) or "_", f", {lanes} lanes" * (lanes > 1)
            yield f"{kind.value} loop {ranges} < {operands[-1]}{vector}:"
            yield indented(_statements(statement.src[2:], dict(names)))
        elif statement.op in _HEADS:
            yield f"{statement.op.name.lower()} {' = '.join(operands)}:"
            yield indented(_statements(statement.src[len(sources) :], dict(names)))
        elif statement.op is Op.STORE:
            combiner = statement.arg.name.lower() if statement.arg else ""
            yield f"{operands[0]}[{operands[1]}] {combiner}= {' if '.join(operands[2:])}"
        else:
            yield _applied(statement, operands, *format_details(statement))


def format_kernel(root: UOp) -> str:
    return "\n".join(_statements(root.src, {}))
