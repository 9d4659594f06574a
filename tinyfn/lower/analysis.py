"""What a program's steps cost, counted from their shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir.args import GridProduct, Type
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.ops import ELEMENTWISE, TRANSCENDENTAL, Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.costs import SLOW
from tinyfn.lower.graph.simt.streaming import StreamedSum
from tinyfn.lower.program import (
    Branch,
    Call,
    Copy,
    HostCall,
    Kernel,
    Launch,
    Program,
    SideBySide,
    Step,
    all_steps,
)
from tinyfn.lower.target import Target


class Cost(NamedTuple):
    flops: int = 0  # A multiply-add is two.
    transcendentals: int = 0
    nbytes: int = 0  # Each buffer counts once for each step that reads or writes it.


def _flops(node: UOp) -> int:
    if isinstance(node.arg, StreamedSum):
        each = 2 * node.shape[-1] if node.arg.factor else 1
        return sum(map(_flops, node.arg.terms.nodes)) + each * node.arg.terms.results[0].size
    if node.op is Op.PRODUCT:
        depth = node.arg.depth if isinstance(node.arg, GridProduct) else (node.arg.depth, *node.arg.summed)
        return (4 if node.src[2:] else 2) * node.size * math.prod(loop.extent for loop in depth)
    if node.op in (Op.REDUCE, Op.CUMULATE):
        return node.src[0].size
    each = 2 if node.op is Op.FMA else 1
    return node.size * each if node.op in ELEMENTWISE - TRANSCENDENTAL else 0


@per_body
def _kernel_cost(body: Body) -> Cost:
    """Each operand and result is touched once, except that a gather reads, and a scatter writes, only its blocks."""
    touched = {x: x.size for x in (*body.params, *body.results)}
    for node in body.nodes:
        if node.op is Op.GATHER and node.src[0] in touched:
            touched[node.src[0]] = min(node.size, node.src[0].size)
        elif node.op is Op.SCATTER:
            touched.update({x: min(node.src[1].size, node.size) for x in (node, node.src[0]) if x in touched})
    nbytes = sum(size * x.dtype.itemsize for x, size in touched.items())
    transcendentals = sum(x.size for x in body.nodes if x.op in TRANSCENDENTAL)
    return Cost(sum(map(_flops, body.nodes)), transcendentals, nbytes)


def cycles_of(kernel: Kernel, target: Target) -> float:
    """Roughly, on one core, with the operands in its cache."""
    flops, transcendentals, nbytes = _kernel_cost(kernel.body)
    return (flops + SLOW[Op.EXP] * transcendentals) / target.lanes + nbytes / target.vector_bytes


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
        elif isinstance(step, SideBySide):
            costs += map(cost_of, step.shares)
        elif isinstance(step, Branch):
            costs.append(max(map(cost_of, step.branches)))
        else:
            times = 1 if step.condition else step.length
            costs += [Cost(*(n * times for n in cost_of(step.steps))), cost_of(step.after)]
    return Cost(*map(sum, zip(*costs)))


def launches(steps: Sequence[Step]) -> list[Launch]:
    return [step for step in all_steps(steps) if isinstance(step, Launch)]


def largest_result(program: Program) -> Type | None:
    """Of any kernel."""
    made = [x.type for launch in launches(program.steps) for x in launch.kernel.body.results]
    return max(made, key=lambda x: x.nbytes, default=None)
