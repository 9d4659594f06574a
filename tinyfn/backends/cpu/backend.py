"""The CPU's compiler, as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.backends.cpu.compiler import Batch, toolchain
from tinyfn.backends.cpu.host import THREADS, Machine
from tinyfn.backends.cpu.kernels import render_kernel
from tinyfn.backends.cpu.modules import Modules
from tinyfn.backends.cpu.steps import Steps
from tinyfn.backends.cpu.writer import Functions
from tinyfn.ir.args import Callback, Exchange, Type
from tinyfn.lower.analysis import largest_result
from tinyfn.lower.program import Kernel, Program, Step
from tinyfn.lower.target import Target


class CpuCode(NamedTuple):
    objects: Sequence[bytes]  # They define `tinyfn_main`, whose table is the external buffers and the arena.
    arena_bytes: int
    largest: Type | None  # The largest array that the program makes, for the message when memory runs out.
    host_calls: Sequence[tuple[Callback | Exchange, Sequence[Type]]]  # Each with the types of its operands.
    routines: Sequence[str]  # The symbols of LAPACK that it calls,
    routines_use_threads: bool  # and whether those may use threads of their own.
    timed: Sequence[Step]  # By the number that the log gives them.


class CpuSource:
    def __init__(self, program: Program, steps: Steps, batch: Batch) -> None:
        self._program, self._steps, self._batch = program, steps, batch
        self.modules, self.arena_bytes = batch.modules, steps.arena.nbytes
        self.functions = steps.functions.defined  # The last is `main`.

    @property
    def text(self) -> str:
        return "".join(module.text for module in self.modules)

    def text_of(self, step: Step) -> str:
        return self._steps.kernels[step].definition

    def build(self) -> CpuCode:
        steps, largest = self._steps, largest_result(self._program)
        routines = list(steps.routines.symbols), steps.routines.use_threads
        return CpuCode(
            self._batch.objects(), self.arena_bytes, largest, steps.host_calls, *routines, steps.timed
        )


class CpuRenderer:
    def __init__(self, machine: Machine, target: Target, starts_early: bool) -> None:
        self._target, self._starts_early = target, starts_early
        self._functions, self._batch = Functions(), Batch(machine)
        self._modules = Modules(target.threads)

    def add(self, kernel: Kernel, in_loop: bool) -> None:
        modules = self._modules.add(render_kernel(self._functions, kernel, self._target, in_loop), in_loop)
        self._batch.add(modules)
        if modules and self._starts_early:
            self._batch.start(spared=1)

    def finish(self, program: Program) -> CpuSource:
        steps = Steps(self._functions, program, self._target)
        self._batch.add(self._modules.finish(self._functions.defined))
        return CpuSource(program, steps, self._batch)


class CpuBackend:
    def __init__(self, machine: Machine, target: Target) -> None:
        self.machine, self.target, self.toolchain = machine, target, toolchain(machine)

    def renderer(self, compiling: bool) -> CpuRenderer:
        return CpuRenderer(self.machine, self.target, compiling and THREADS > 1)
