"""The CPU's compiler, as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.backends.cpu.compiler import compile_text, toolchain
from tinyfn.backends.cpu.host import Machine
from tinyfn.backends.cpu.programs import render
from tinyfn.ir.args import Callback, Exchange, Type
from tinyfn.lower.analysis import largest_result
from tinyfn.lower.program import Kernel, Launch, Program, Step
from tinyfn.lower.target import Target


class CpuCode(NamedTuple):
    object: bytes
    arena_bytes: int
    largest: Type | None  # The largest array that the program makes, for the message when memory runs out.
    host_calls: Sequence[tuple[Callback | Exchange, Sequence[Type]]]  # Each with the types of its operands.
    timed: Sequence[Step]  # By the number that the log gives them.


class CpuSource:
    def __init__(self, program: Program, backend: CpuBackend) -> None:
        self._program, self._machine, self._rendered = (
            program,
            backend.machine,
            render(program, backend.target),
        )
        self.text, self.arena_bytes = self._rendered.text, self._rendered.arena_bytes

    def text_of(self, step: Step) -> str:
        assert isinstance(step, Launch)
        return self._rendered.module.text_of(step.kernel)

    def build(self) -> CpuCode:
        code, largest = compile_text(self.text, self._machine), largest_result(self._program)
        calls = [(step.host, step.operands) for step in self._rendered.host_calls]
        return CpuCode(code, self.arena_bytes, largest, calls, self._rendered.timed)


class CpuBackend:
    def __init__(self, machine: Machine, target: Target) -> None:
        self.machine, self.target, self.toolchain = machine, target, toolchain(machine)

    def renderer(self, compiling: bool) -> CpuBackend:
        return self

    def add(self, kernel: Kernel, in_loop: bool) -> None:
        pass

    def finish(self, program: Program) -> CpuSource:
        return CpuSource(program, self)
