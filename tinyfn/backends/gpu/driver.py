"""What a vendor's runtime has to do. Work on one GPU runs in the order that it is submitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lower.target import Target

MOST_ARGUMENT_BYTES = 4096


@dataclass(eq=False)
class Memory:
    address: int  # As kernels see it. A multiple of 256.
    nbytes: int
    handle: Any = None  # The vendor's own object, if it has one.


class Dispatch(NamedTuple):
    """A launch on a one-dimensional grid. Every kernel has one parameter: a struct of 64-bit words."""

    function: Any
    groups: int
    threads: int
    arguments: bytes


class Compiler(Protocol):
    """Needs no GPU."""

    target: Target
    prelude: str  # Defines the vocabulary that rendered source is written in.

    @property
    def toolchain(self) -> str:
        """The compiler's version and options."""

    def compile(self, source: str) -> bytes:
        """What `Driver.load` takes."""


class Driver(Protocol):
    """One GPU. Any Python thread may call it. Only `download` and `synchronize` wait for earlier work."""

    name: str
    compiler: Compiler

    def allocate(self, nbytes: int) -> Memory:
        """Raises MemoryError if the GPU has no room."""

    def free(self, memory: Memory) -> None:
        """No work that uses `memory` is pending."""

    def upload(self, memory: Memory, offset: int, data: NDArray) -> None:
        """`data` is contiguous and not empty. The caller may change it once this returns."""

    def download(self, memory: Memory, offset: int, data: NDArray) -> None:
        """Fills `data`, which is contiguous and not empty."""

    def copy(
        self, memory: Memory, offset: int, peer: Driver, source: Memory, start: int, nbytes: int
    ) -> None:
        """From this or another GPU of the same vendor: after the earlier work of both, and before the later."""

    def load(self, code: bytes, names: Sequence[str]) -> Sequence[Any]:
        """The functions of those names. The code is unloaded once they are garbage and their work is done."""

    def record(self, dispatches: Sequence[Dispatch]) -> Any:
        """Something that `submit` replays faster than it launches the dispatches one by one."""

    def submit(self, work: Sequence[Dispatch | Any], memories: Sequence[Memory]) -> None:
        """Queues dispatches and recordings. Kernels find their buffers by address, so `memories` lists them."""

    def synchronize(self) -> None:
        """Waits for all work, and raises if any failed."""
