"""The result of fusion: a graph of *tasks*, each a kernel, a CALL, or a loop, branch or function of more tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinyfn.ir import build, origins
from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, param, per_body
from tinyfn.ir.nested import results_of
from tinyfn.ir.ops import LOOPS, NESTED, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.uop import UOp
from tinyfn.lower.fusion.grouping import Group, Grouping
from tinyfn.lower.target import Target
from tinyfn.lower.views import stored_as

_COSTLY = (Op.PRODUCT, Op.REDUCE, Op.CUMULATE, Op.GATHER, Op.SCATTER)


class Task(NamedTuple):
    work: Body | UOp  # What a kernel computes, or else the CALL or the nested node.
    inputs: tuple[UOp, ...]  # The stored values that it reads,
    outputs: tuple[UOp, ...]  # and those that it writes.
    origins: Sequence[Origin] = ()  # The lines that it was made from, the costliest first.
    inner: Sequence[TaskGraph] = ()  # For each body of a nested node.
    use: Origin | None = None  # What the origins in those are relative to.


@dataclass(frozen=True, eq=False)
class TaskGraph:
    body: Body
    target: Target
    tasks: Sequence[Task]  # Each comes after those that it reads from.


def _kernel(group: Group, grouping: Grouping, order: dict[UOp, int], lines: dict[UOp, Origin]) -> Task:
    """Parameters are numbered by their first use, so that equal kernels get one body, and are compiled once."""
    inputs: dict[UOp, UOp] = {}
    new, reads_stored = dict[UOp, UOp](), grouping.reads_stored

    def read(x: UOp) -> UOp:
        base = stored_as(x)
        if base not in inputs:
            inputs[base] = param(len(inputs), base)
        return build.reshape(inputs[base], x.shape)

    for node in sorted(set(group.members), key=order.__getitem__):
        src = node.src[:1] if node.op is Op.BARRIER else node.src
        inner = [read(x) if x not in new or reads_stored(node, k) else new[x] for k, x in enumerate(src)]
        new[node] = inner[0] if node.op is Op.BARRIER else node.with_src(tuple(inner))
    outputs = tuple(sorted(group.outputs, key=order.__getitem__))
    ranked = sorted(group.members, key=lambda x: x.op not in _COSTLY) if lines else ()
    own_lines = list(dict.fromkeys(lines[x] for x in ranked if x in lines and x.src))
    return Task(Body(inputs.values(), [new[x] for x in outputs]), tuple(inputs), outputs, own_lines)


def _unfused(node: UOp, target: Target, lines: dict[UOp, Origin]) -> Task:
    inner = []
    if node.op in NESTED:
        with origins.inside(node):
            target = target.one_thread if node.arg.kind is RangeKind.THREAD else target
            inner = [fused(body, target) for body in node.arg.bodies]
    inputs, own_lines = tuple(map(stored_as, node.src)), [lines[node]] if node in lines else []
    return Task(node, inputs, tuple(results_of(node)), own_lines, inner, origins.use_of(node))


@per_body
def fused(body: Body, target: Target) -> TaskGraph:
    grouping, lines = Grouping(body, target), origins.of_all(body.nodes) if origins.is_complete() else {}
    order = {node: position for position, node in enumerate(body.nodes)}
    groups = [x for x in reversed(grouping.groups) if not x.merged_into and any(y.size for y in x.outputs)]
    tasks = [(group.level, _kernel(group, grouping, order, lines)) for group in groups]
    tasks += [(level, _unfused(node, target, lines)) for node, level in reversed(grouping.unfused.items())]
    return TaskGraph(body, target, [task for _, task in sorted(tasks, key=lambda pair: -pair[0])])


def distinct_kernels(root: TaskGraph) -> dict[tuple[Body, Target], bool]:
    """The kernels of a graph at every depth, and for each, whether it is first met in a loop of its own procedure."""
    found: dict[tuple[Body, Target], bool] = {}
    seen: set[tuple[Body, Target]] = set()

    def visit(graph: TaskGraph, in_loop: bool) -> None:
        seen.add((graph.body, graph.target))
        for task in graph.tasks:
            if isinstance(task.work, Body):
                found.setdefault((task.work, graph.target), in_loop)
                continue
            for inner in task.inner:
                if (inner.body, inner.target) not in seen:
                    visit(inner, in_loop if task.work.op is Op.COND else task.work.op in LOOPS)

    visit(root, False)
    return found
