"""Programs as text, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinyfn.ir.kernel.printer import format_kernel
from tinyfn.ir.printer import indented
from tinyfn.lower.program import Branch, Buffer, Copy, HostCall, Kernel, Launch, Program, Step


def format_program(program: Program) -> str:
    buffers = {buffer: f"io{number}" for number, buffer in enumerate(program.external)}
    kernels: dict[Kernel, str] = {}

    def name(buffer: Buffer) -> str:
        if buffer.within:
            return name(buffer.within) + "[row]" * bool(buffer.row_of)
        return buffers.setdefault(buffer, f"t{len(buffers) - len(program.external)}")

    def lines(steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Launch | HostCall):
                callee = "python"
                if isinstance(step, Launch):
                    callee = kernels.setdefault(step.kernel, f"kernel{len(kernels)}")
                yield f"{callee}({', '.join(map(name, step.buffers))})"
            elif isinstance(step, Copy):
                yield f"{name(step.destination)} = {name(step.source)}"
            elif isinstance(step, Branch):
                for number, branch in enumerate(step.branches):
                    yield f"if {name(step.index)} == {number}:\n{indented(lines(branch))}"
            else:
                if step.condition:
                    yield f"while {name(step.condition)}:"
                else:
                    yield f"for {step.length} rows{' on all threads' * (step.threads > 1)}:"
                swaps = [f"{name(a)} takes over {name(b)}" for a, b in step.handed_over.items()]
                yield indented([*lines(step.steps), *swaps])
                yield from lines(step.after)

    main = f"main:\n{indented(lines(program.steps))}"
    return "\n\n".join([main, *map(_defined, kernels.values(), kernels)])


def _defined(name: str, kernel: Kernel) -> str:
    buffers = ", ".join(f"p{x.arg.number}: {x.type}" for x in kernel.buffers)
    return f"{name}({buffers}):\n{indented([format_kernel(kernel.root)])}"
