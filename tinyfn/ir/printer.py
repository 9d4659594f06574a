"""Graphs as text, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import fields
from enum import Enum

from tinyfn.ir.args import Callback, Type
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Nested, Role
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.uop import UOp

_ARITHMETIC = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.AND: "&", Op.OR: "|"}
_SYMBOLS = _ARITHMETIC | {Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="}


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "  ")


def format_applied(node: UOp, operands: list[str], *details: str) -> str:
    if node.op in _SYMBOLS:
        return f" {_SYMBOLS[node.op]} ".join(operands)
    return f"{node.op.name.lower()}({', '.join([*operands, *details])})"


def format_constant(node: UOp) -> str:
    return f"{node.arg.value:.7g}" if node.dtype.is_inexact else str(node.arg.value)


def format_details(node: UOp) -> list[str]:
    """The parts of a node's argument that its type does not already show."""
    arg = node.arg
    if node.op in NESTED:  # The fields that this op adds to Nested, where they differ from their defaults.
        own = fields(arg)[len(fields(Nested)) :]
        return [_field(x.name, getattr(arg, x.name)) for x in own if getattr(arg, x.name) != x.default]
    if node.op is Op.CALL:
        return ["Python" if isinstance(arg, Callback) else str(arg)]
    if node.op is Op.COLLECTIVE:
        return [f"{arg.kind.value} over {arg.axis}"] + ([f"from {arg.sources}"] if arg.sources else [])
    if node.op is Op.SHARD:
        return [str([axes and [x.name for x in axes] for axes in arg.layout])]
    if arg is None or node.op in (Op.ADD, Op.MUL, Op.RESHAPE, Op.IOTA, Op.EXTERNAL):
        return []
    if not hasattr(arg, "_fields"):
        return [str(arg)]
    return [f"{name}={value!r}" for name, value in arg._asdict().items() if name != "shape" and value != ()]


def _field(name: str, value: object) -> str:
    shown = type(value).__name__ if name == "rule" else value
    return f"{name}={shown.value if isinstance(shown, Enum) else shown}"


def _with_roles(items: Iterable[str | Type], roles: Iterable[Role]) -> list[str]:
    return [str(x) if role is Role.WHOLE else f"{role.value} {x}" for x, role in zip(items, roles)]


def format_body(body: Body) -> str:
    names = {x: f"p{number}" for number, x in enumerate(body.params)}
    lines: list[str] = []
    for node in body.nodes:
        if node.op is Op.SIZE:
            names[node] = f"({node.arg.value})"
        elif node.op is Op.CONST:
            names[node] = format_constant(node)
        elif node.op is Op.GET:
            names[node] = f"{names[node.src[0]]}.{node.arg}"
        elif node.op in NESTED:
            names[node], arg = f"v{len(lines)}", node.arg
            operands = _with_roles([names[x] for x in node.src], arg.inputs)
            results = ", ".join(_with_roles(arg.results, arg.outputs))
            head = format_applied(node, operands, *format_details(node))
            lines.append(f"{names[node]}: ({results}) = {head}\n{indented(map(format_body, arg.bodies))}")
        elif node.op is not Op.PARAM:
            names[node] = f"v{len(lines)}"
            applied = format_applied(node, [names[x] for x in node.src], *format_details(node))
            lines.append(f"{names[node]}: {node.type} = {applied}")
    lines.append(f"return {', '.join(names[x] for x in body.results)}")
    return f"body({', '.join(f'{names[x]}: {x.type}' for x in body.params)}):\n{indented(lines)}"
