"""Memory for results. Large blocks are aligned and reused: fresh pages cost several times what filling them does."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyfn.ir.args import Shape
from tinyfn.ir.eval.numpy_ops import NDArray

_POOLED_BYTES = 8 << 10
_MOST_IDLE_BYTES = 512 << 20
_ALIGNMENT = 64


class _Pool:
    """A block is a ctypes array, so every view of an array on it keeps that array alive, and with it the loan.

    When the array dies, its block becomes idle, or is freed if the pool is full. The next size that a full pool
    lacks empties it, so that blocks which nobody wants do not keep the others out.

    Each step is one atomic operation, so threads and finalisers need no lock.
    """

    def __init__(self) -> None:
        self.idle: dict[int, list[Any]] = {}  # By size. The lists stay, since lent blocks return to them.
        self.idle_bytes = 0
        self.was_full = False

    def array(self, shape: Shape, dtype: np.dtype[Any], nbytes: int) -> NDArray:
        try:
            block: Any = self.idle[nbytes].pop()
            self.idle_bytes -= nbytes
        except LookupError:
            if self.was_full:
                self.clear()
            raw = self._fresh(nbytes + _ALIGNMENT, shape, dtype)
            block = (ctypes.c_char * nbytes).from_buffer(raw, -raw.ctypes.data % _ALIGNMENT)  # type: ignore[arg-type]
            block.give_back = self._returning(block)
        array = np.ndarray(shape, dtype, block)
        block.loan = weakref.ref(array, block.give_back)
        return array

    def _returning(self, block: Any) -> Callable[[Any], Any]:
        """The finaliser of the arrays on `block`. It ignores its argument, and does this:

            if self.idle_bytes + len(block) <= _MOST_IDLE_BYTES:
                self.idle_bytes += len(block)
                self.idle[len(block)].append(block)
            else:
                self.was_full = True

        Python drops a KeyboardInterrupt that is raised in a finaliser, so no Python code may run in one. Each call
        therefore takes one step of iterators that are written in C. They refer to the block weakly, or it would leak.
        """
        totals = map(len(block).__add__, iter(functools.partial(getattr, self, "idle_bytes"), None))
        fitting = itertools.takewhile(_MOST_IDLE_BYTES.__ge__, totals)
        counting = map(functools.partial(setattr, self, "idle_bytes"), fitting)
        keeping = map(self.idle.setdefault(len(block), []).append, iter(weakref.ref(block), None))
        refusing = map(functools.partial(setattr, self, "was_full"), [True])
        return functools.partial(next, itertools.chain(zip(counting, keeping), refusing))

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

    def clear(self) -> None:
        for blocks in list(self.idle.values()):
            blocks.clear()
        self.idle_bytes, self.was_full = 0, False


POOL = _Pool()


def allocator(shape: Shape, dtype: np.dtype[Any]) -> Callable[[], NDArray]:
    """Makes uninitialised arrays. Sizes are rounded up by at most an eighth, so that similar ones share blocks."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _POOLED_BYTES:
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(POOL.array, shape, dtype, nbytes + -nbytes % (1 << nbytes.bit_length() - 4))


def aligned_copy(x: Any, dtype: np.dtype[Any] | None = None) -> NDArray:
    """A NumPy array or scalar, in row-major order. A large one starts a cache line, so that no vector straddles two."""
    if x.nbytes < _POOLED_BYTES:
        return np.array(x, dtype, order="C")
    copy = allocator(x.shape, x.dtype if dtype is None else dtype)()
    copy[...] = x
    return copy


def owns_memory(array: NDArray) -> bool:
    """Whether only references to `array` itself lead to its memory."""
    return array.flags.writeable and (array.base is None or isinstance(array.base, ctypes.Array))
