"""What running a program needs from a device, be it some of the CPU's cores or a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tinyfn.ir.args import Exchange, HostFunction, Type
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lower.backend import Backend, Code

Buffer = Any  # A dense array in a device's memory.
Span = Any  # Consecutive bytes of one. It has `nbytes`, and can be sliced.
# Runs an exchange between devices, on an operand and a result. Given None, it only raises if a device has failed.
Exchanger = Callable[[Exchange | None, Span, Span], None]


class Launcher(Protocol):
    """A loaded program."""

    def new_arena(self) -> Buffer:
        """Memory for the intermediate arrays of one call."""

    def __call__(self, buffers: list[Buffer], exchanger: Exchanger | None, arena: Buffer = None) -> None:
        """Runs the program on its external buffers. Given no arena, it allocates one."""


class Processor(Protocol):
    name: str

    @property
    def backend(self) -> Backend: ...

    def __hash__(self) -> int: ...

    def upload(self, data: NDArray) -> Buffer:
        """`data` is contiguous and never changes, so the result may share its memory."""

    def download(self, buffer: Buffer) -> NDArray: ...

    def allocator(self, type: Type) -> Callable[[], Buffer]:
        """A function that makes uninitialised buffers of `type`."""

    def clone(self, buffer: Buffer) -> Buffer:
        """A copy on this processor, of a buffer on any of the same backend."""

    def can_overwrite(self, buffer: Buffer) -> bool:
        """Whether `buffer` may be donated: no view or other object shares its memory."""

    def load(self, code: Code, functions: Sequence[HostFunction]) -> Launcher:
        """`functions` are those that the program's callbacks refer to by number."""

    def copy(self, destination: Span, source: Span) -> None:
        """Into this processor's memory, from its own or from another's of the same backend."""

    def read(self, span: Span) -> NDArray:
        """The contents of `span`, as an array of bytes on the host."""

    def receive(self, span: Span, fill: Callable[[NDArray], None]) -> None:
        """Has `fill` write an array of bytes on the host, which ends up in `span`."""

    def synchronize(self) -> None:
        """Waits for all earlier work."""

    def release(self) -> None:
        """Frees the memory that is kept for reuse."""
