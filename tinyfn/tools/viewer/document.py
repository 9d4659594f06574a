"""Turns the stages of a lowered function into the plain data that the page draws."""

from __future__ import annotations

import linecache
import os
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

from tinyfn.core.pytree import leaf_names
from tinyfn.ir import origins
from tinyfn.ir.assigning import Assigned
from tinyfn.ir.body import Body
from tinyfn.ir.kernel.printer import format_kernel
from tinyfn.ir.nested import Role
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.printer import format_body, format_constant
from tinyfn.ir.uop import UOp
from tinyfn.lower.analysis import launches
from tinyfn.lower.backend import Source
from tinyfn.lower.pipeline import Compilation
from tinyfn.lower.printer import format_program
from tinyfn.lower.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    HostCall,
    Kernel,
    Launch,
    Loop,
    Procedure,
    Program,
    SideBySide,
    Step,
)
from tinyfn.tools.steps import function_called, origins_of, with_merged
from tinyfn.tools.viewer.folding import folded
from tinyfn.tools.viewer.nodes import Node, costs_of, of_operation, of_step
from tinyfn.transforms.jit.lowered import Lowered

K = TypeVar("K", bound=Hashable)


def _number(table: dict[K, int], key: K) -> int:
    return table.setdefault(key, len(table))


def _accesses(steps: Sequence[Step]) -> Iterator[tuple[Buffer, bool]]:
    """Each buffer that the steps touch, and whether they write it."""
    for step in steps:
        if isinstance(step, Launch | HostCall):
            inputs = len(step.kernel.body.params if isinstance(step, Launch) else step.operands)
            yield from ((buffer.root, n >= inputs) for n, buffer in enumerate(step.buffers))
        elif isinstance(step, Copy):
            yield from ((step.source.root, False), (step.destination.root, True))
        elif isinstance(step, Branch):
            yield step.index.root, False
            yield from _accesses([x for branch in step.branches for x in branch])
        elif isinstance(step, SideBySide):
            yield from _accesses([x for share in step.shares for x in share])
        elif isinstance(step, Call):
            written = {x for x, is_written in _accesses(step.procedure.steps) if is_written}
            yield from ((x.root, own in written) for x, own in zip(step.buffers, step.procedure.buffers))
        else:
            yield from _accesses([*step.steps, *step.after])


def _predecessors(nodes: Sequence[Node]) -> list[list[int]]:
    """Preparing a weight waits for what the weight is used with, or the first layer's group would take them all."""
    prepares: list[bool] = []
    for node in nodes:
        prepares.append(len(node.sources) < 2 and all(prepares[n] for n in node.sources))
    first_users = {source: n for n, node in reversed([*enumerate(nodes)]) for source in node.sources}
    found = [node.sources for node in nodes]
    for n, user in sorted(first_users.items(), reverse=True):
        if prepares[n] and nodes[n].kind != "argument":
            found[n] = found[n] + [x for x in found[user] if x < user and not prepares[x]]
    return found


class _Writer:
    def __init__(self, compilation: Compilation) -> None:
        self.source: Source = compilation.after("source")
        self.use: Origin | None = None  # What the origins of the body that is being drawn are relative to.
        self.graphs: list[dict[str, Any]] = []
        self.lines: dict[Origin, int] = {}
        self.texts: dict[str, int] = {}
        self._bodies: dict[Hashable, int] = {}
        self._kernels: dict[tuple[Kernel, str], dict[str, int]] = {}
        self._procedures: dict[Procedure, int] = {}

    def _credit(self, node: Node, found: Sequence[Origin]) -> None:
        found = with_merged(found)
        node.lines = list(dict.fromkeys(_number(self.lines, Origin(*x[:4])) for x in found if x.file))
        node.calls = list(dict.fromkeys(filter(None, map(function_called, found))))

    def _graph(self, nodes: Sequence[Node]) -> int:
        lines = list(self.lines)

        def place(node: Node) -> list[str]:
            if node.kind in ("argument", "result"):
                return [f"{node.kind}s"]
            if not node.lines:
                return []
            file, line, function, scope = lines[node.lines[0]][:4]
            names = [*scope.split("/"), "" if function == "<lambda>" else function]
            return [*filter(None, names), f"{os.path.basename(file)}:{line}"]

        places = list(map(place, nodes))
        # A node with no line, such as a copy, goes with one that reads it. Left alone, it would cut a group in two.
        for node, own in zip(reversed(nodes), reversed(places)):
            for source in node.sources if node.kind != "result" else ():
                places[source] = places[source] or own
        items = folded(_predecessors(nodes), places)
        sparse = [{name: x for name, x in vars(node).items() if x} for node in nodes]
        self.graphs.append({"nodes": sparse, "items": items})
        return len(self.graphs) - 1

    def body(
        self, body: Body, arguments: Sequence[str] = (), results: Sequence[str] = (), has_lines: bool = True
    ) -> int:
        """Equal kernels share a body, so its nodes have no lines of their own."""
        key = body, *arguments, *results, has_lines and (origins.active.table, self.use)
        if key not in self._bodies:
            self._bodies[key] = self._graph(self._nodes(body, arguments, results, has_lines))
        return self._bodies[key]

    def _nodes(
        self, body: Body, arguments: Sequence[str], results: Sequence[str], has_lines: bool
    ) -> list[Node]:
        lines = origins.of_all(body.nodes) if has_lines else {}
        names = dict(enumerate(arguments))
        nodes = [Node("argument", names.get(n, f"p{n}"), str(x.type)) for n, x in enumerate(body.params)]
        numbers = {x: n for n, x in enumerate(body.params)}
        for x in body.nodes:
            if x.op is Op.GET:
                numbers[x] = numbers[x.src[0]]
            elif x.op not in (Op.PARAM, Op.CONST):
                numbers[x] = len(nodes)
                found = [origins.joined(self.use, lines[x])] if x in lines else []
                nodes.append(node := of_operation(x, found))
                node.sources = [numbers[source] for source in x.src if source in numbers]
                node.bodies = self._bodies_of(x) if x.op in NESTED else []
                self._credit(node, found)
        names = dict(enumerate(results))
        return nodes + [
            Node("result", names.get(n, f"result {n}"), str(x.type), sources=[numbers[x]])
            if x in numbers
            else Node("result", f"{names.get(n, f'result {n}')} = {format_constant(x)}", str(x.type))
            for n, x in enumerate(body.results)
        ]

    def _bodies_of(self, x: UOp) -> list[tuple[str, int]]:
        def named(stem: str, roles: Sequence[Role]) -> list[str]:
            return [
                f"{stem}{n}" + f" ({role.value})" * (role is not Role.WHOLE) for n, role in enumerate(roles)
            ]

        names = named("p", x.arg.inputs), named("result ", x.arg.outputs)
        with Assigned(self, "use", origins.joined(self.use, origins.use_of(x))), origins.inside(x):
            return [
                (f"branch {n}" * (x.op is Op.COND), self.body(body, *names))
                for n, body in enumerate(x.arg.bodies)
            ]

    def steps(self, steps: Sequence[Step]) -> int:
        """An edge joins a step to the last one that wrote a buffer of its."""
        nodes: list[Node] = []
        writers: dict[Buffer, int] = {}
        for number, step in enumerate(steps):
            nodes.append(node := of_step(step))
            accesses = list(_accesses([step]))
            node.sources = list(dict.fromkeys(writers[x] for x, _ in accesses if x in writers))
            writers |= {buffer: number for buffer, is_written in accesses if is_written}
            node.bodies, node.texts = self._inside(step), self._texts(step)
            node.facts = {"Step": f"{number + 1} of {len(steps)}", **costs_of(step)}
            self._credit(node, step.origins if isinstance(step, Loop) and step.origins else origins_of(step))
        return self._graph(nodes)

    def _inside(self, step: Step) -> list[tuple[str, int]]:
        if isinstance(step, Branch):
            return [(f"branch {n}", self.steps(x)) for n, x in enumerate(step.branches)]
        if isinstance(step, SideBySide):
            return [(f"thread {n}", self.steps(x)) for n, x in enumerate(step.shares)]
        if isinstance(step, Call):
            if step.procedure not in self._procedures:
                self._procedures[step.procedure] = self.steps(step.procedure.steps)
            return [("", self._procedures[step.procedure])]
        if isinstance(step, Loop):
            return [
                ("", self.steps(step.steps)),
                *([("afterwards", self.steps(step.after))] if step.after else []),
            ]
        return [("", self.body(step.kernel.body, has_lines=False))] if isinstance(step, Launch) else []

    def _texts(self, step: Step) -> dict[str, int]:
        """The code of a step that is launched as a whole: a kernel, or a loop that the threads share."""

        def numbered(**texts: str) -> dict[str, int]:
            return {name: _number(self.texts, text.strip()) for name, text in texts.items()}

        if isinstance(step, Loop) and step.threads > 1:
            launched: list[Step] = [step, *launches([step])]
            parts = dict.fromkeys(self.source.text_of(x).strip() for x in launched)
            return numbered(Schedule=format_program(Program((), [step])), Source="\n\n".join(parts))
        if not isinstance(step, Launch):
            return {}
        kernel, source = step.kernel, self.source.text_of(step)
        if (kernel, source) not in self._kernels:
            self._kernels[kernel, source] = numbered(
                Schedule=format_kernel(kernel.root), Source=source, Graph=format_body(kernel.body)
            )
        return self._kernels[kernel, source]


def document(lowered: Lowered, title: str, arguments: Sequence[str], backend: str | None) -> dict[str, Any]:
    """`arguments` names the leaves of the function's arguments."""
    backend = backend or lowered._backend
    compilation, staged = lowered._compilation(backend), lowered._traced.staged
    writer = _Writer(compilation)
    arguments = [*arguments, *(f"captured {n}" for n in range(len(staged.captured)))]
    stages: list[dict[str, Any]] = []
    for name in lowered.stages:
        found = compilation.after(name)
        if isinstance(found, Program):
            stages.append({"name": "kernels", "graph": writer.steps(found.steps)})
        elif isinstance(found, Body):
            # Lowering drops the results that take no computing, and the others then lose their places.
            is_complete = len(found.results) == len(staged.body.results)
            results = leaf_names(staged.structure, "result") if is_complete else []
            with origins.recording(compilation.origins):
                stages.append({"name": name, "graph": writer.body(found, arguments, results)})
    lines = [
        {
            "place": f"{os.path.basename(x.file)}:{x.line}",
            "function": x.function,
            "scope": x.scope,
            "code": linecache.getline(x.file, x.line).strip(),
        }
        for x in writer.lines
    ]
    return {
        "title": title,
        "backend": backend,
        "stages": stages,
        "graphs": writer.graphs,
        "lines": lines,
        "texts": list(writer.texts),
    }
