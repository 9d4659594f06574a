"""A GPU's compiler, as the pipeline sees it."""

from __future__ import annotations

from tinyfn.backends.gpu.driver import Compiler
from tinyfn.backends.gpu.script import Script
from tinyfn.lower.program import Kernel, Program


class GpuBackend:
    """Also its own `Renderer`, which has nothing to start early: a vendor's compiler takes a whole program at once."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler, self.target = compiler, compiler.target

    @property
    def toolchain(self) -> str:
        return self.compiler.toolchain

    def renderer(self, compiling: bool) -> GpuBackend:
        return self

    def add(self, kernel: Kernel, in_loop: bool) -> None:
        pass

    def finish(self, program: Program) -> Script:
        return Script(program, self.compiler)
