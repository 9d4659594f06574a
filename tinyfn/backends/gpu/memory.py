"""A GPU's pool of memory, and the arrays in it."""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyfn.backends.gpu.driver import Driver, Memory
from tinyfn.backends.gpu.streams import StreamDriver
from tinyfn.ir.args import Shape

_SMALLEST = 256


class Pool:
    """Reuses a GPU's memory. Work runs in order, so a dead array's memory is reusable even with work pending."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        # Free memory by size. The inner dicts are ordered sets, and are never replaced: callbacks hold them.
        self.idle: dict[int, dict[Memory, Any]] = {}
        self._loans: dict[Memory, weakref.ref[Block]] = {}  # The last block to use each memory.
        # Blocks that other libraries have released. Their streams may still be using them.
        self.returned: set[Block] = set()

    def lend(self, block: Block) -> Memory:
        """Memory for `block`, until it dies. The callback is C code, as a Python one would drop a KeyboardInterrupt."""
        memory = self._take(block.nbytes)
        idle = self.idle.setdefault(memory.nbytes, {})
        self._loans[memory] = weakref.ref(block, functools.partial(idle.setdefault, memory))
        return memory

    def _take(self, nbytes: int) -> Memory:
        """Sizes are rounded up by at most an eighth, so that similar ones share memory."""
        nbytes = max(nbytes, _SMALLEST)
        nbytes += -nbytes % max(1 << nbytes.bit_length() - 4, _SMALLEST)
        if not self.idle.get(nbytes):
            self._reclaim()
        try:
            return self.idle[nbytes].popitem()[0]
        except LookupError:
            pass
        try:
            return self.driver.allocate(nbytes)
        except MemoryError:
            gc.collect()
            self.clear()
            return self.driver.allocate(nbytes)

    def _reclaim(self) -> None:
        if self.returned and isinstance(self.driver, StreamDriver):
            returned = set(self.returned)
            self.driver.wait_for_others()
            self.returned -= returned

    def clear(self) -> None:
        self._reclaim()
        taken: list[Memory] = []
        try:
            for idle in list(self.idle.values()):
                with contextlib.suppress(KeyError):
                    while True:
                        taken.append(idle.popitem()[0])
            self.driver.synchronize()
            while taken:
                del self._loans[memory := taken.pop()]
                self.driver.free(memory)
        finally:  # The wait may be long, and so be interrupted.
            for memory in taken:
                self.idle[memory.nbytes][memory] = None


class Block:
    """A dense array in a GPU's memory."""

    def __init__(self, pool: Pool, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.pool, self.shape, self.dtype, self.nbytes = pool, shape, dtype, math.prod(shape) * dtype.itemsize
        try:
            self.memory = pool.lend(self)
        except MemoryError as error:
            raise MemoryError(
                f"{pool.driver.name} has no room for {self.nbytes:,} more bytes, for an array of shape {shape}. "
                "Delete or donate arrays, use a smaller batch, or bound memory with checkpoint or vmap's batch_size."
            ) from error

    @property
    def span(self) -> Span:
        return Span(self.pool.driver, self.memory, 0, self.nbytes)


@dataclass(frozen=True)
class Span:
    driver: Driver
    memory: Memory
    offset: int
    nbytes: int

    @property
    def address(self) -> int:
        return self.memory.address + self.offset

    def __getitem__(self, part: slice) -> Span:
        return Span(self.driver, self.memory, self.offset + part.start, part.stop - part.start)
