"""A program as native code in this process."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from tinyfn.backends import timeline
from tinyfn.backends.cpu import routines
from tinyfn.backends.cpu.backend import CpuCode
from tinyfn.backends.cpu.buffers import allocator
from tinyfn.backends.cpu.compiler import load
from tinyfn.backends.cpu.runtime import runtime
from tinyfn.backends.interface import Exchanger
from tinyfn.ir.args import Exchange, HostFunction, Type
from tinyfn.ir.eval.callbacks import call_host
from tinyfn.ir.eval.numpy_ops import NDArray


def _viewed(address: int, type: Type, owners: Sequence[NDArray]) -> NDArray:
    """The view keeps `owners` alive. After a failure, another device or MPI may still be using it."""
    memory = (ctypes.c_char * type.nbytes).from_address(address)
    vars(memory)["owners"] = owners
    return np.ndarray(type.shape, type.dtype.storage, memoryview(memory))


class Native:
    """Each call has its own arena, so calls may overlap or nest."""

    def __init__(self, code: CpuCode, functions: Sequence[HostFunction], threads: int, pool: int = 0) -> None:
        self._host_calls, self._functions, self._timed = code.host_calls, functions, code.timed
        self._run, symbols = runtime(threads, pool)
        self._library = load(code.objects, ["tinyfn_main"], symbols | routines.imports(code.routines))
        if code.routines:
            self._run = routines.with_blas_threads(threads if code.routines_use_threads else 1, self._run)
        self._header = np.array([self._library["tinyfn_main"], 0, 0], np.uint64)
        self._arena = allocator((code.arena_bytes,), np.dtype(np.uint8)) if code.arena_bytes else None
        self._shortage = (
            f"cannot allocate {code.arena_bytes:,} bytes for a compiled function's intermediate arrays. "
            f"The largest array that it makes is {code.largest}."
        )
        self._is_plain = not self._host_calls and not self._timed

    def _host_call(
        self, number: int, table: int, owners: Sequence[NDArray], exchanger: Exchanger | None
    ) -> None:
        """`table` is the address of the pointers to the operands and results."""
        host, operands = self._host_calls[number]
        types, count = [*operands, *host.results], len(operands)
        pointers = (ctypes.c_size_t * len(types)).from_address(table)
        arrays = [_viewed(address, type, owners) for address, type in zip(pointers, types)]
        if isinstance(host, Exchange):
            assert exchanger
            return exchanger(host, *(x.reshape(-1).view(np.uint8) for x in arrays))
        for array, result in zip(arrays[count:], call_host(host, arrays[:count], self._functions)):
            array[...] = result

    def new_arena(self) -> NDArray:
        try:
            return self._arena() if self._arena else self._header
        except MemoryError:
            raise MemoryError(self._shortage) from None

    def __call__(
        self, buffers: Sequence[NDArray], exchanger: Exchanger | None = None, arena: NDArray | None = None
    ) -> None:
        """Runs on the program's external buffers."""
        if arena is None:
            arena = self.new_arena() if self._arena else self._header
        if self._is_plain and not exchanger:
            return self._run([*buffers, arena, self._header])
        owners = [*buffers, arena]

        def callback(number: int, table: int) -> None:
            if number >= 0:
                self._host_call(number, table, owners, exchanger)
            elif exchanger:
                exchanger(None, None, None)

        header, log = self._header.copy(), self._log() if self._timed else None
        header[1:] = id(callback), 0 if log is None else log.ctypes.data
        try:
            self._run([*owners, header])
        finally:
            if log is not None:
                self._report(log)

    def _log(self) -> NDArray:
        """Laid out as entry.ll describes."""
        first = 1 + len(self._timed)
        rows = first + max([0, *(recorded.room for recorded in timeline.recording)])
        log = allocator((rows, 3), np.dtype(np.int64))()
        log[:first] = 0
        log[0] = timeline.now(), first, len(log)
        return log

    def _report(self, log: NDArray) -> None:
        first = 1 + len(self._timed)
        for recorded in timeline.recording:
            recorded.add_log(self._timed, log[1:first], log[first : log[0, 1]])
