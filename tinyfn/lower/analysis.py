"""What a program's steps cost, counted from their shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir.args import Exchange, GridProduct, Type
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.ops import ELEMENTWISE, TRANSCENDENTAL, VIEWS, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.uop import UOp
from tinyfn.lower.program import (
    Branch,
    Call,
    Copy,
    HostCall,
    Launch,
    Loop,
    Program,
    Step,
    all_steps,
)


class Cost(NamedTuple):
    flops: int = 0  # A multiply-add is two.
    transcendentals: int = 0
    nbytes: int = 0  # Each buffer counts once for each step that reads or writes it.


def _flops(node: UOp) -> int:
    if node.op is Op.PRODUCT:
        depth = node.arg.depth if isinstance(node.arg, GridProduct) else (node.arg.depth, *node.arg.summed)
        return 2 * node.size * math.prod(loop.extent for loop in depth)
    if node.op in (Op.REDUCE, Op.CUMULATE):
        return node.src[0].size
    return node.size * (1 + (node.op is Op.FMA)) if node.op in ELEMENTWISE - TRANSCENDENTAL else 0


@per_body
def _kernel_cost(body: Body) -> Cost:
    """A gather reads, and a scatter writes, only its blocks."""
    touched = {x: x.size for x in (*body.params, *body.results)}
    for node in body.nodes:
        if node.op is Op.GATHER and node.src[0] in touched:
            touched[node.src[0]] = min(node.size, node.src[0].size)
        elif node.op is Op.SCATTER:
            touched.update({x: min(node.src[1].size, node.size) for x in (node, node.src[0]) if x in touched})
    special = sum(x.size for x in body.nodes if x.op in TRANSCENDENTAL)
    return Cost(
        sum(map(_flops, body.nodes)), special, sum(size * x.dtype.itemsize for x, size in touched.items())
    )


def cost_of(steps: Sequence[Step]) -> Cost:
    """A `while` counts as one step, and a branch as its costliest side."""
    costs = [Cost()]
    for step in steps:
        if isinstance(step, Launch):
            costs.append(_kernel_cost(step.kernel.body))
        elif isinstance(step, Copy):
            costs.append(Cost(nbytes=2 * step.source.nbytes))
        elif isinstance(step, HostCall):
            costs.append(Cost(nbytes=sum(x.nbytes for x in step.buffers)))
        elif isinstance(step, Call):
            costs.append(cost_of(step.procedure.steps))
        elif isinstance(step, Branch):
            costs.append(max(map(cost_of, step.branches)))
        else:
            costs += [
                Cost(*(n * (1 if step.condition else step.length) for n in cost_of(step.steps))),
                cost_of(step.after),
            ]
    return Cost(*map(sum, zip(*costs)))


def launches(steps: Sequence[Step]) -> list[Launch]:
    return [step for step in all_steps(steps) if isinstance(step, Launch)]


def largest_result(program: Program) -> Type | None:
    """Of any kernel."""
    made = [x.type for launch in launches(program.steps) for x in launch.kernel.body.results]
    return max(made, key=lambda x: x.nbytes, default=None)


def origins_of(step: Step) -> list[Origin]:
    """The user's lines for a step. For a loop or a branch, those of its costliest kernel come first."""
    if isinstance(step, Launch | HostCall | Call):
        return list(step.origins)
    ordered = sorted(launches([step]), key=lambda launch: cost_of([launch]), reverse=True)
    return list(dict.fromkeys(origin for launch in ordered for origin in launch.origins))


def category_of(step: Step) -> str:
    if isinstance(step, HostCall):
        return "collective" if isinstance(step.host, Exchange) else "callback"
    return "copy" if isinstance(step, Copy) else "kernel"


def name_of(step: Step) -> str:
    """Its main operations, and its largest result."""
    if isinstance(step, Launch):
        body = step.kernel.body
        ops = {x.op for x in body.nodes if x.src and x.op not in VIEWS}
        ranked = sorted(ops, key=lambda op: (op in ELEMENTWISE, op not in TRANSCENDENTAL, op))
        largest = max(body.results, key=lambda x: x.size)
        return f"{'+'.join(op.name.lower() for op in ranked[:3]) or 'move'} {largest.type}"
    if isinstance(step, HostCall):
        if isinstance(step.host, Exchange):
            return f"{step.host} {step.operands[0]}"
        return "call into Python"
    if isinstance(step, Copy):
        return f"copy {step.source.dtype}[{step.source.size}]"
    main = max(launches([step]), key=lambda launch: cost_of([launch]), default=None)
    return f"{step.length if isinstance(step, Loop) else 1} blocks of {name_of(main) if main else 'copies'}"
