"""The results of lowering's stages as text, for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tinyfn.ir.args import Callback
from tinyfn.ir.body import Body
from tinyfn.ir.kernel.printer import format_kernel
from tinyfn.ir.printer import format_body, format_details, indented
from tinyfn.ir.uop import UOp
from tinyfn.lower.backend import Source
from tinyfn.lower.fusion.tasks import TaskGraph
from tinyfn.lower.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    HostCall,
    Kernel,
    Kernels,
    Launch,
    Program,
    SideBySide,
    Step,
    all_steps,
)
from tinyfn.lower.views import stored_as


def format_stage(result: Body | TaskGraph | Kernels | Program | Source) -> str:
    if isinstance(result, Body):
        return format_body(result)
    if isinstance(result, TaskGraph):
        return _format_tasks(result)
    if isinstance(result, dict):
        return "\n\n".join(_defined(f"kernel{number}", x) for number, x in enumerate(result.values()))
    return format_program(result) if isinstance(result, Program) else result.text


def _format_tasks(graph: TaskGraph) -> str:
    names, lines = {x: f"p{number}" for number, x in enumerate(graph.body.params)}, []

    def listed(values: Iterable[UOp]) -> str:
        return ", ".join(names.setdefault(x, f"v{len(names)}") for x in values)

    for task in graph.tasks:
        if isinstance(task.work, Body):
            callee, texts = "kernel", [format_body(task.work)]
        else:
            callee = " ".join([task.work.op.name.lower(), *format_details(task.work)])
            texts = list(map(_format_tasks, task.inner))
        lines.append(f"{listed(task.outputs)} = {callee}({listed(task.inputs)})")
        lines += [indented([x]) for x in texts]
    lines.append(f"return {listed(map(stored_as, graph.body.results))}")
    return f"tasks({listed(graph.body.params)}):\n{indented(lines)}"


def format_program(program: Program) -> str:
    buffers = {buffer: f"io{number}" for number, buffer in enumerate(program.external)}
    kernels: dict[Kernel, str] = {}
    called = dict.fromkeys(step.procedure for step in all_steps(program.steps) if isinstance(step, Call))
    procedures = {procedure: f"procedure{number}" for number, procedure in enumerate(called)}

    def name(buffer: Buffer) -> str:
        if buffer.within:
            return name(buffer.within) + "[row]" * bool(buffer.row_of)
        return buffers.setdefault(buffer, f"t{len(buffers) - len(program.external)}")

    def callee(step: Launch | HostCall | Call) -> str:
        if isinstance(step, Launch):
            return kernels.setdefault(step.kernel, f"kernel{len(kernels)}")
        if isinstance(step, Call):
            return procedures[step.procedure]
        return "python" if isinstance(step.host, Callback) else f"{step.host} "

    def lines(steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Launch | HostCall | Call):
                yield f"{callee(step)}({', '.join(map(name, step.buffers))})"
            elif isinstance(step, Copy):
                yield f"{name(step.destination)} = {name(step.source)}"
            elif isinstance(step, SideBySide):
                for number, share in enumerate(step.shares):
                    yield f"side by side, on thread {number}:\n{indented(lines(share))}"
            elif isinstance(step, Branch):
                for number, branch in enumerate(step.branches):
                    yield f"if {name(step.index)} == {number}:\n{indented(lines(branch))}"
            else:
                if step.condition:
                    yield f"while {name(step.condition)}:"
                else:
                    where = ", each on a group of threads" if step.by_groups else " on all threads"
                    yield f"for {step.length} rows{where * (step.threads > 1)}:"
                swaps = [f"{name(a)} takes over {name(b)}" for a, b in step.handed_over.items()]
                yield indented([*lines(step.steps), *swaps])
                yield from lines(step.after)

    texts = [f"main:\n{indented(lines(program.steps))}"]
    for procedure, title in procedures.items():
        texts.append(
            f"{title}({', '.join(map(name, procedure.buffers))}):\n{indented(lines(procedure.steps))}"
        )
    return "\n\n".join([*texts, *map(_defined, kernels.values(), kernels)])


def _defined(name: str, kernel: Kernel) -> str:
    buffers = ", ".join(f"p{x.arg.number}: {x.type}" for x in kernel.buffers)
    return f"{name}({buffers}):\n{indented([format_kernel(kernel.root)])}"
