"""Memory for results. Large blocks are aligned and reused: fresh pages cost several times what filling them does."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyfn.ir.args import Shape
from tinyfn.ir.numpy_ops import NDArray

_POOLED_BYTES = 8 << 10
_MOST_IDLE_BYTES = 512 << 20
_BYTES_PER_PLACE = 256 << 10  # In the queue of returned blocks.
_ALIGNMENT = 64


class _Pool:
    """A block is a ctypes array, so every view of an array on it keeps that array alive, and with it the loan.

    When the array dies, its block joins a queue, which later allocations search and sort by size. No Python code
    runs at that death, since Python would drop a KeyboardInterrupt that was raised in it. So the queue bounds
    itself: a block takes places in proportion to its size, and a full queue lets go of the oldest.

    Each step is one atomic operation on a container, so threads and finalisers need no lock.
    """

    def __init__(self) -> None:
        self.idle: dict[int, list[Any]] = {}
        self.idle_bytes = 0
        self._returned: deque[Any] = deque(maxlen=_MOST_IDLE_BYTES // _BYTES_PER_PLACE)

    def array(self, shape: Shape, dtype: np.dtype[Any], nbytes: int) -> NDArray:
        block = None
        while block is None and self._returned:
            try:
                block = self._returned.pop()
            except IndexError:  # Another thread took the last.
                break
            if block is not None and len(block) != nbytes:
                self._keep(block)
                block = None
        if block is None:
            block = self._idle_or_new(nbytes, shape, dtype)
        array = np.ndarray(shape, dtype, block)
        block.loan = weakref.ref(array, block.give_back)
        return array

    def _idle_or_new(self, nbytes: int, shape: Shape, dtype: np.dtype[Any]) -> Any:
        try:
            block: Any = self.idle[nbytes].pop()
            self.idle_bytes -= nbytes
        except LookupError:
            raw = self._fresh(nbytes + _ALIGNMENT, shape, dtype)
            block = (ctypes.c_char * nbytes).from_buffer(raw, -raw.ctypes.data % _ALIGNMENT)  # type: ignore[arg-type]
            block.give_back = self._returning(block)
        return block

    def _returning(self, block: Any) -> Callable[[Any], Any]:
        """A function, made only of C ones, that ignores its argument and puts `block` in the queue."""
        # Each step of these does its part once. The reference is weak, so that the block is in no cycle.
        appending = map(self._returned.append, iter(weakref.ref(block), None))
        padding = map(
            self._returned.extend, itertools.repeat([None] * ((len(block) - 1) // _BYTES_PER_PLACE))
        )
        return functools.partial(next, zip(appending, padding))

    def _fresh(self, nbytes: int, shape: Shape, dtype: np.dtype[Any]) -> NDArray:
        for _ in range(2):
            try:
                return np.empty(nbytes, np.uint8)
            except (MemoryError, ValueError):
                self.clear()
        raise MemoryError(
            f"cannot allocate {math.prod(shape) * dtype.itemsize:,} bytes for an array of shape {shape} "
            f"and dtype {dtype}."
        )

    def _keep(self, block: Any) -> None:
        nbytes = len(block)
        if self.idle_bytes + nbytes > _MOST_IDLE_BYTES:
            self.idle, self.idle_bytes = {}, 0
        self.idle_bytes += nbytes
        self.idle.setdefault(nbytes, []).append(block)

    def clear(self) -> None:
        self.idle, self.idle_bytes = {}, 0
        self._returned.clear()


POOL = _Pool()


def allocator(shape: Shape, dtype: np.dtype[Any]) -> Callable[[], NDArray]:
    """Makes uninitialised arrays. Sizes are rounded up by at most an eighth, so that similar ones share blocks."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _POOLED_BYTES:
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(POOL.array, shape, dtype, nbytes + -nbytes % (1 << nbytes.bit_length() - 4))


def owns_memory(array: NDArray) -> bool:
    """Whether only references to `array` itself lead to its memory."""
    return array.flags.writeable and (array.base is None or isinstance(array.base, ctypes.Array))
