"""A GPU's pool of memory, and the arrays in it."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinyfn.backends.gpu.driver import Driver, Memory
from tinyfn.backends.gpu.streams import StreamDriver
from tinyfn.ir.args import Shape

_SMALLEST = 256


def _rounded(nbytes: int) -> int:
    """Up by at most an eighth, so that similar sizes share memory."""
    nbytes = max(nbytes, _SMALLEST)
    return nbytes + -nbytes % max(1 << nbytes.bit_length() - 4, _SMALLEST)


class Pool:
    """Reuses a GPU's memory. Work runs in order, so a dead array's memory is reusable even with work pending.

    A weak reference to a block's token gives its memory back. The callback is C code, as a Python one would drop a
    KeyboardInterrupt. One to the block itself would be called too soon in a cycle, before finalisers that may read it.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        # Free memory by size. The lists are never replaced, since callbacks hold them.
        self.idle: dict[int, list[Memory]] = {}
        self._owned: set[Memory] = set()  # This keeps the weak references alive.
        # Blocks that other libraries have released. Their streams may still be using them.
        self.returned: set[Block] = set()
        self.allocator = functools.lru_cache(maxsize=1024)(self._allocator)

    def _allocator(self, shape: Shape, dtype: np.dtype[Any]) -> Callable[[], Block]:
        """A function that makes such blocks. Every result of every call comes through it."""
        kind = self, shape, dtype, math.prod(shape) * dtype.itemsize
        nbytes, ref, new_token = _rounded(kind[-1]), weakref.ref, np.empty(()).view
        idle = self.idle.setdefault(nbytes, [])

        def allocate() -> Block:
            block = Block()
            try:
                memory = idle.pop()
            except IndexError:
                memory = None
            block.memory = memory = memory or self._more(nbytes, shape)
            block.kind = kind
            block.token = token = new_token()
            memory.loan = ref(token, memory.give_back)
            return block

        return allocate

    def _more(self, nbytes: int, shape: Shape) -> Memory:
        self._reclaim()
        with contextlib.suppress(IndexError):
            return self.idle[nbytes].pop()
        try:
            try:
                memory = self.driver.allocate(nbytes)
            except MemoryError:
                gc.collect()
                self.clear()
                memory = self.driver.allocate(nbytes)
        except MemoryError as error:
            raise MemoryError(
                f"{self.driver.name} has no room for {nbytes:,} more bytes, for an array of shape {shape}. "
                "Delete or donate arrays, use a smaller batch, or bound memory with checkpoint or vmap's batch_size."
            ) from error
        # A callback is passed the reference. `next` takes that as a default, and appends the memory as it goes.
        memory.give_back = functools.partial(next, map(self.idle[nbytes].append, itertools.repeat(memory)))
        self._owned.add(memory)
        return memory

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
                with contextlib.suppress(IndexError):
                    while True:
                        taken.append(idle.pop())
            self.driver.synchronize()
            while taken:
                self._owned.remove(memory := taken.pop())
                memory.give_back = None
                self.driver.free(memory)
        finally:  # The wait may be long, and so be interrupted.
            for memory in taken:
                self.idle[memory.nbytes].append(memory)


class Block:
    """A dense array in a GPU's memory. `Pool.allocator` makes them."""

    __slots__ = ("kind", "memory", "token", "export")
    kind: tuple[Pool, Shape, np.dtype[Any], int]
    memory: Memory
    token: object  # A NumPy array, as the cycle collector does not track those.
    export: object  # If another library has it: what tells when that one is done.

    @property
    def pool(self) -> Pool:
        return self.kind[0]

    @property
    def shape(self) -> Shape:
        return self.kind[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.kind[2]

    @property
    def nbytes(self) -> int:
        return self.kind[3]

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
