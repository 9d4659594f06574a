"""Some of this machine's cores, as a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tinyfn.backends.cpu.backend import CpuBackend, CpuCode
from tinyfn.backends.cpu.buffers import POOL, allocator, owns_memory
from tinyfn.backends.cpu.compiler import unload_unused
from tinyfn.backends.cpu.daemons import guard_exit
from tinyfn.backends.cpu.executable import Native
from tinyfn.backends.cpu.host import HOST
from tinyfn.ir.args import HostFunction, Type
from tinyfn.ir.eval.numpy_ops import NDArray

guard_exit()


class Cpu:
    name = "cpu"

    def __init__(self, threads: int, pool: int) -> None:
        self.backend, self._pool = CpuBackend(HOST, HOST.target(threads)), pool

    def upload(self, data: NDArray) -> NDArray:
        return data

    download = read = upload

    def allocator(self, type: Type) -> Callable[[], NDArray]:
        return allocator(type.shape, type.dtype.storage)

    def clone(self, buffer: NDArray) -> NDArray:
        return buffer.copy()

    def can_overwrite(self, buffer: NDArray) -> bool:
        return owns_memory(buffer)

    def load(self, code: CpuCode, functions: Sequence[HostFunction]) -> Native:
        return Native(code, functions, self.backend.target.threads, self._pool)

    def copy(self, destination: NDArray, source: NDArray) -> None:
        np.copyto(destination, source)

    def receive(self, span: NDArray, fill: Callable[[NDArray], None]) -> None:
        fill(span)

    def synchronize(self) -> None:
        """A program returns only when it is done."""

    def release(self) -> None:
        POOL.clear()
        unload_unused()


@functools.cache
def cpu(threads: int, pool: int) -> Cpu:
    """Processors that run at the same time need separate pools of threads."""
    return Cpu(threads, pool) if threads > 1 or not pool else cpu(1, 0)
