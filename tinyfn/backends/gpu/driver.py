"""The protocols that a GPU vendor's compiler and runtime implement. A GPU runs work in the order submitted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tinyfn.ir.args import Routine
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lower.target import Target


@dataclass(eq=False, slots=True)
class Memory:
    address: int  # As kernels see it. A multiple of 128.
    nbytes: int
    handle: Any = None  # The vendor's own object, if it has one.
    give_back: Any = None  # These two are for its pool.
    loan: Any = None
    word: bytes = field(init=False)  # The address, as a table of them holds it.

    def __post_init__(self) -> None:
        self.word = self.address.to_bytes(8, "little")


class Dispatch(NamedTuple):
    """A launch on a one-dimensional grid. Every kernel has one parameter: a struct of 64-bit words."""

    function: Any
    groups: int
    threads: int
    arguments: bytes


class Compiler(Protocol):
    """Turns rendered source into a binary. It needs no GPU."""

    target: Target
    prelude: str  # Defines the types, macros and functions that rendered kernels use.

    @property
    def toolchain(self) -> str:
        """The compiler's version and options."""

    def compile(self, source: str) -> bytes:
        """The binary that `Driver.load` takes."""


class Driver(Protocol):
    """One GPU. Any Python thread may call it. Only `download` and `synchronize` wait for earlier work."""

    name: str
    compiler: Compiler

    def allocate(self, nbytes: int) -> Memory:
        """Raises MemoryError if the GPU has no room."""

    def free(self, memory: Memory) -> None:
        """The caller makes sure that no pending work uses `memory`."""

    def upload(self, memory: Memory, offset: int, data: NDArray) -> None:
        """`data` is contiguous and not empty. The caller may change it once this returns."""

    def download(self, memory: Memory, offset: int, data: NDArray) -> None:
        """Fills `data`, which is contiguous and not empty."""

    def copy(self, memory: Memory, offset: int, peer: Driver, source: Memory, start: int, size: int) -> None:
        """Copies `size` bytes from `peer`, this or another GPU of the vendor, in order with the work of both."""

    def load(self, code: bytes, names: Sequence[str]) -> Sequence[Any]:
        """The kernels called `names`. The code is unloaded once they are garbage and their work is done."""

    def record(self, dispatches: Sequence[Dispatch]) -> Any:
        """A recording, such as a CUDA graph, that `submit` replays faster than it launches each dispatch."""

    def submit(self, work: Sequence[Dispatch | Any], memories: Sequence[Memory]) -> None:
        """Queues dispatches and recordings. Kernels find their buffers by address, so `memories` lists them."""

    def synchronize(self) -> None:
        """Waits for all work, and raises if any failed."""


class Library(Protocol):
    """What a driver also offers if its Target names any routines."""

    def run_routine(
        self, routine: Routine, addresses: Sequence[int], workspace: Callable[[int], int]
    ) -> None:
        """Queues it. `addresses` are its operands' and then its results'. `workspace` lends so many bytes."""
