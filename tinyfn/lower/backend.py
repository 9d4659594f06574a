"""What the pipeline needs from a backend in order to compile. None of it takes a device."""

from __future__ import annotations

from typing import Any, Protocol

from tinyfn.lower.program import Kernel, Program, Step
from tinyfn.lower.target import Target

# A compiled program, for `Processor.load`. Unless it is timed, it is plain data, which the disk cache can pickle.
Code = Any


class Source(Protocol):
    """A program as text in the backend's language."""

    @property
    def text(self) -> str:
        """All that the backend's compiler is given."""

    @property
    def arena_bytes(self) -> int:
        """The memory that one call needs for its temporaries."""

    def text_of(self, step: Step) -> str:
        """The part of `text` that a launch runs, or a loop that threads share. That may call other parts."""

    def build(self) -> Code:
        """Compiles the text, or waits for a compilation that has begun."""


class Renderer(Protocol):
    """Writes the source of one program."""

    def add(self, kernel: Kernel, in_loop: bool) -> None:
        """Says that the program will launch `kernel`, so that it can be compiled while lowering goes on."""

    def finish(self, program: Program) -> Source: ...


class Backend(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def toolchain(self) -> str:
        """All else that the code depends on, such as the chip's features and the compiler's version."""

    def renderer(self, compiling: bool) -> Renderer:
        """Unless it is `compiling`, the source may only be read, and so no work on the code begins early."""
