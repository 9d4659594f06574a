"""Memory for results. Large blocks are aligned and reused: fresh pages cost several times what filling them does."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyfn.ir.args import Shape
from tinyfn.ir.numpy_ops import NDArray

_POOLED_BYTES = 8 << 10
_MOST_IDLE_BYTES = 512 << 20
_ALIGNMENT = 64


class _Pool:
    """A block is a ctypes array, so every view of an array on it keeps that array alive, and with it the loan.

    Each step is one atomic operation on a list or a dict, so threads and finalisers need no lock.
    """

    def __init__(self) -> None:
        self.idle: dict[int, list[Any]] = {}
        self.idle_bytes = 0
        self.lent: dict[int, tuple[Any, Any]] = {}

    def array(self, shape: Shape, dtype: np.dtype[Any], nbytes: int) -> NDArray:
        try:
            block = self.idle[nbytes].pop()
            self.idle_bytes -= nbytes
        except LookupError:
            raw = self._fresh(nbytes + _ALIGNMENT, shape, dtype)
            block = (ctypes.c_char * nbytes).from_buffer(raw, -raw.ctypes.data % _ALIGNMENT)  # type: ignore[arg-type]
        array = np.ndarray(shape, dtype, block)
        loan = weakref.ref(array, self.returned)
        self.lent[id(loan)] = loan, block
        return array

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

    def returned(self, loan: Any) -> None:
        block = self.lent.pop(id(loan))[1]
        nbytes = len(block)
        if self.idle_bytes + nbytes > _MOST_IDLE_BYTES:
            self.clear()
        if nbytes <= _MOST_IDLE_BYTES:
            self.idle.setdefault(nbytes, []).append(block)
            self.idle_bytes += nbytes

    def clear(self) -> None:
        self.idle, self.idle_bytes = {}, 0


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
