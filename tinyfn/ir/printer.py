"""Graphs as text, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import fields
from enum import Enum

from tinyfn.ir.args import Exchange
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Nested, Role
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.uop import UOp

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


def indented(lines: Sequence[str] | Iterator[str]) -> str:
    return textwrap.indent("\n".join(lines), "  ")


def format_applied(node: UOp, operands: list[str], *details: str) -> str:
    if node.op in _SYMBOLS:
        return f" {_SYMBOLS[node.op]} ".join(operands)
    return f"{node.op.name.lower()}({', '.join([*operands, *details])})"


def format_constant(node: UOp) -> str:
    return f"{node.arg.value:.7g}" if node.dtype.is_inexact else str(node.arg.value)


def format_details(node: UOp) -> list[str]:
    """What the result's type does not already say."""
    if node.op in NESTED:
        return _payload(node.arg)
    if node.op is Op.CALL:
        return [str(node.arg) if isinstance(node.arg, Exchange) else "Python"]
    if node.op is Op.COLLECTIVE:
        return [
            f"{node.arg.kind.value} over {node.arg.axis}",
            *[f"from {node.arg.sources}"] * bool(node.arg.sources),
        ]
    if node.op is Op.SHARD:
        return [str([axes and [x.name for x in axes] for axes in node.arg.layout])]
    if node.arg is None or node.op in (Op.ADD, Op.MUL, Op.RESHAPE, Op.IOTA, Op.EXTERNAL):
        return []
    if not hasattr(node.arg, "_fields"):
        return [str(node.arg)]
    return [
        f"{name}={value!r}" for name, value in node.arg._asdict().items() if name != "shape" and value != ()
    ]


def _payload(arg: Nested) -> list[str]:
    """The fields of the op's own that differ from their defaults. A rule is shown by its kind alone."""
    own = [x for x in fields(arg)[len(fields(Nested)) :] if getattr(arg, x.name) != x.default]
    shown = {x.name: getattr(arg, x.name) for x in own}
    return [
        f"{name}={type(x).__name__ if name == 'rule' else x.value if isinstance(x, Enum) else x}"
        for name, x in shown.items()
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
            head = format_applied(node, operands, *format_details(node))
            lines.append(f"{names[node]}: ({results}) = {head}\n{indented(map(format_body, arg.bodies))}")
        elif node.op is not Op.PARAM:
            names[node] = f"v{len(lines)}"
            applied = format_applied(node, [names[x] for x in node.src], *format_details(node))
            lines.append(f"{names[node]}: {node.type} = {applied}")
    lines.append(f"return {', '.join(names[x] for x in body.results)}")
    return f"body({', '.join(f'{names[x]}: {x.type}' for x in body.params)}):\n{indented(lines)}"
