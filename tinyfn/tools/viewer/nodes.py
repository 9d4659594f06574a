"""A node of the page, and how one operation or one step of a program reads as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tinyfn.ir.args import Callback, Collective, Exchange
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.printer import format_constant, format_details
from tinyfn.ir.uop import UOp
from tinyfn.lower.analysis import cost_of
from tinyfn.lower.program import Branch, Call, Copy, HostCall, Launch, Loop, SideBySide, Step
from tinyfn.tools.steps import (
    applied_by,
    collective_name,
    function_called,
    is_custom_kernel,
    label_of,
    uncounted,
)

_KINDS = {
    **dict.fromkeys(ELEMENTWISE | {Op.IOTA, Op.SIZE}, "elementwise"),
    **dict.fromkeys(VIEWS | {Op.PAD, Op.CONCAT, Op.BARRIER, Op.SHARD}, "movement"),
    **dict.fromkeys((Op.CONTRACT, Op.PRODUCT), "product"),
}
# What users call the ops and the collectives, where tinyfn's own name differs. A search finds both.
_OP_ALIASES = {
    Op.CONTRACT: "matmul dot dot_general",
    Op.PRODUCT: "matmul dot dot_general",
    Op.PERMUTE: "transpose",
    Op.EXPAND: "broadcast",
    Op.SHRINK: "slice",
    Op.CONCAT: "concatenate",
    Op.CAST: "astype",
    Op.LOGISTIC: "sigmoid",
    Op.MUL: "multiply",
    Op.SUB: "subtract",
    Op.DIV: "divide",
}
_COLLECTIVE_ALIASES = {
    "sum": "psum all_reduce",
    "max": "pmax all_reduce",
    "min": "pmin all_reduce",
    "gather": "all_gather",
    "scatter": "psum_scatter reduce_scatter",
    "all to all": "all_to_all",
    "permute": "ppermute",
    "index": "axis_index",
}
_REDUCTIONS = {Op.ADD: "sum", Op.MUL: "prod", Op.MAX: "max", Op.MIN: "min", Op.AND: "all", Op.OR: "any"}


@dataclass
class Node:
    """Its numbers index its own graph's nodes, and the document's lines, graphs and texts."""

    kind: str  # Its colour.
    label: str
    detail: str
    aliases: str = ""  # Other names for what it does.
    calls: list[str] = field(default_factory=list)  # The library functions that it is part of.
    sources: list[int] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    bodies: list[tuple[str, int]] = field(default_factory=list)  # What it unfolds to, each with a caption.
    texts: dict[str, int] = field(default_factory=dict)
    fused: bool = False  # It is one kernel, and what it unfolds to has no lines of its own.


def _aliases(x: UOp) -> str:
    if x.op in (Op.REDUCE, Op.CUMULATE) and x.arg.combiner in _REDUCTIONS:
        return ("cum" if x.op is Op.CUMULATE else "") + _REDUCTIONS[x.arg.combiner]
    return _OP_ALIASES.get(x.op, "")


def _collective(name: str, detail: str) -> Node:
    return Node(
        "call", name, detail, f"collective {_COLLECTIVE_ALIASES.get(name.partition(' over ')[0], '')}"
    )


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values))


def of_operation(x: UOp, found: Sequence[Origin]) -> Node:
    """The node for `x`, whose origins are `found`. It has no edges, lines or bodies yet."""
    if x.op in NESTED:
        return _nested(x, found)
    if isinstance(x.arg, Collective | Exchange):
        node = _collective(collective_name(x.arg, found), str(x.src[0].type))
        collective = x.arg.collective if isinstance(x.arg, Exchange) else x.arg
        result = x.arg.results[0] if isinstance(x.arg, Exchange) else x.type
        node.facts = {"Receives": str(result), "From members": _listed(collective.sources)}
        return node
    facts = {"Operands": _listed([source.type for source in x.src])}
    if x.op is Op.CALL:
        label = "call into Python" if isinstance(x.arg, Callback) else str(x.arg)
        return Node("call", label, _listed(x.arg.results), facts=facts)
    if x.op is Op.SIZE:
        return Node(_KINDS[x.op], f"size {x.arg.value}", str(x.type))
    label = x.op.name.lower()
    if x.op in ELEMENTWISE and any(source.op is Op.CONST for source in x.src):
        label += f"({_listed([format_constant(s) if s.op is Op.CONST else '·' for s in x.src])})"
    return Node(_KINDS.get(x.op, "reduction"), label, str(x.type), _aliases(x), facts=facts | _argument(x))


def _argument(x: UOp) -> dict[str, str]:
    """The facts about a node's argument, in NumPy's notation where it has one."""
    match x.op:
        case Op.PRODUCT:  # Its strides read better in its kernel's schedule.
            return {}
        case Op.CONTRACT:
            lhs, rhs, out = ("".join(chr(ord("a") + label) for label in labels) for labels in x.arg[:3])
            return {"Einsum": f"{lhs},{rhs}->{out}", "Precision": "may round to 11 bits" * x.arg.coarse}
        case Op.SHRINK:
            parts = [f"{at}:{at + size * step}" + f":{step}" * (step > 1) for at, size, step in x.arg]
            return {"Keeps": f"[{_listed(parts)}]"}
        case Op.PAD:
            between = [each.interior for each in x.arg]
            return {
                "Widths": _listed([each[:2] for each in x.arg]),
                "Between": _listed(between) * any(between),
            }
    return {"With": _listed(format_details(x))}


def _nested(x: UOp, found: Sequence[Origin]) -> Node:
    arg, label, applied = x.arg, x.op.name.lower(), applied_by(found)
    facts = {"Rule": type(arg.rule).__name__ if arg.rule else "", "Order": "from the last row" * arg.reverse}
    if x.op is Op.MAP and is_custom_kernel(found):
        label, facts["Points"] = applied, f"{arg.length:,}"
    elif x.op in (Op.MAP, Op.SCAN):
        label += f" of {arg.length}" + (f" over {arg.axis}" if arg.axis else "")
    elif x.op is Op.FUNCTION:
        label = applied or label
    elif x.op is Op.SIZED:
        label = "with " + _listed([f"{size} ≤ {bound}" for size, bound in zip(arg.sizes, arg.bounds)])
    return Node("nested", label, _listed(arg.results), x.op.name.lower(), facts=facts)


def of_step(step: Step) -> Node:
    """The node for a step. It has no edges, lines, bodies or texts yet."""
    if isinstance(step, Branch):
        return Node("nested", "cond", f"{len(step.branches)} branches")
    if isinstance(step, SideBySide):
        return Node("nested", "side by side", f"on {len(step.shares)} threads")
    if isinstance(step, Call):
        return Node("nested", applied_by(step.origins) or "function", "a call of shared code")
    if isinstance(step, Loop):
        return _loop(step)
    if isinstance(step, HostCall) and isinstance(step.host, Exchange):
        return _collective(*label_of(step))
    if not isinstance(step, Launch):
        return Node("movement" if isinstance(step, Copy) else "call", *label_of(step))
    kind = "product" if Op.PRODUCT in step.kernel.body.ops else "kernel"
    return Node(kind, *label_of(step), _OP_ALIASES[Op.PRODUCT] if kind == "product" else "", fused=True)


def _loop(step: Loop) -> Node:
    label, where = "while" if step.condition else f"loop of {step.length}", "in order"
    if step.threads > 1:
        where = "a group of threads for each" if step.by_groups else "on all threads"
        if is_custom_kernel(step.origins):
            return Node("nested", applied_by(step.origins), f"{step.length} points, {where}")
        if step.length == 1:
            label, where = "one launch", "on a group of threads" if step.by_groups else "on one thread"
    called = function_called(step.origins[0]) if step.origins else ""
    return Node("nested", label, f"{called}, {where}" if called else where)


def costs_of(step: Step) -> dict[str, str]:
    """The facts about what one run of a step costs."""
    costs = zip(("Flops", "Transcendentals", "Bytes"), cost_of([step]))
    return {name: f"{n:,}" for name, n in costs if n} | {"Not counted": uncounted(step)}
