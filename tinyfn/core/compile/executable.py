"""A body as compiled code, loaded on a processor."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Hashable, Sequence

from tinyfn.backends.interface import Buffer, Exchanger, Launcher, Processor
from tinyfn.core.compile.cache import built
from tinyfn.ir.args import HostFunction, Layout
from tinyfn.ir.body import Body
from tinyfn.ir.interning import InternTable
from tinyfn.lower.pipeline import Compilation, Compiled, Options, compile

Reserved = tuple[list[Buffer], Buffer]  # All that one call uses: its arguments and results, and its arena.


class Executable:
    """A function from a list of buffers to another, in two steps: `reserve`, and then the call."""

    key: Hashable
    layouts: list[Layout]
    has_collectives: bool
    places: Sequence[int]
    allocators: list[Callable[[], Buffer]]
    launch: Launcher

    def __init__(
        self, key: Hashable, compiled: Compiled, functions: Sequence[HostFunction], processor: Processor
    ) -> None:
        self.key, self._processor = key, processor
        self.layouts, self.has_collectives = compiled.layouts, compiled.has_collectives
        self._overwritten, self.places = list(compiled.outputs.reused.values()), compiled.outputs.places
        self.allocators = list(map(processor.allocator, compiled.outputs.fresh))
        self.launch = processor.load(compiled.code, functions)

    def reserve(self, buffers: list[Buffer]) -> Reserved:
        """Allocates what a call needs, and overwrites nothing.

        A donated buffer is replaced in `buffers` by a copy, unless that list holds the last reference to it.
        """
        for number in self._overwritten:
            if sys.getrefcount(buffers[number]) > 2 or not self._processor.can_overwrite(buffers[number]):
                buffers[number] = self._processor.clone(buffers[number])
        return buffers + [allocate() for allocate in self.allocators], self.launch.new_arena()

    def __call__(self, reserved: Reserved, exchanger: Exchanger | None = None) -> list[Buffer]:
        buffers, arena = reserved
        self.launch(buffers, exchanger, arena)
        return [buffers[k] for k in self.places]


# Code lives for as long as a jitted function holds it, and for a while after, in case an equal one comes.
_alive = InternTable()
_recent: deque[Executable] = deque(maxlen=16)


def executables(body: Body, processors: Sequence[Processor], options: Options) -> list[Executable]:
    """The body, loaded on each processor. It is compiled once for all processors of one kind."""
    compilations: dict[Hashable, Compilation] = {}
    compiled: dict[Hashable, Compiled] = {}
    found = []
    for processor in processors:
        kind = processor.backend.target, processor.backend.toolchain
        compilation = compilations[kind] = compilations.get(kind) or compile(body, processor.backend, options)
        content, functions = compilation.key, tuple(compilation.numbering.functions)
        if (code := _alive.find(key := (content, functions, options, processor))) is None:
            compiled[kind] = compiled.get(kind) or built(compilation)
            _recent.append(code := _alive.add(Executable(key, compiled[kind], functions, processor)))
        found.append(code)
    return found


def clear_cache() -> None:
    _alive.clear()
    _recent.clear()
