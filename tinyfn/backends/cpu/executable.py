"""A program as native code in this process."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from tinyfn.backends import timeline
from tinyfn.backends.cpu.buffers import allocator
from tinyfn.backends.cpu.compiler import compile_text, load
from tinyfn.backends.cpu.host import HOST, Machine
from tinyfn.backends.cpu.programs import render
from tinyfn.backends.cpu.runtime import runtime
from tinyfn.backends.interface import Exchanger
from tinyfn.ir.args import Exchange, Type
from tinyfn.ir.eval.evaluate import call_host
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lower.analysis import launches
from tinyfn.lower.program import HostCall, Program
from tinyfn.lower.target import Target

# The devices of a mesh load one program, one after another.
_rendered = functools.lru_cache(maxsize=1)(render)


def _viewed(address: int, type: Type, owners: Sequence[NDArray]) -> NDArray:
    """The view keeps `owners` alive. After a failure, another device or MPI may still be using it."""
    memory = (ctypes.c_char * type.nbytes).from_address(address)
    vars(memory)["owners"] = owners
    return np.ndarray(type.shape, type.dtype.storage, memoryview(memory))


def _call(step: HostCall, table: int, owners: Sequence[NDArray], exchanger: Exchanger | None) -> None:
    """`table` is the address of the pointers to the operands and results."""
    types = [*step.operands, *step.host.results]
    pointers = (ctypes.c_size_t * len(types)).from_address(table)
    arrays = [_viewed(address, type, owners) for address, type in zip(pointers, types)]
    if isinstance(step.host, Exchange):
        assert exchanger
        return exchanger(step.host, *(x.reshape(-1).view(np.uint8) for x in arrays))
    count = len(step.operands)
    for array, result in zip(arrays[count:], call_host(step.host, arrays[:count])):
        array[...] = result


class Native:
    """Each call has its own arena, so calls may overlap or nest."""

    def __init__(self, program: Program, target: Target, machine: Machine = HOST, pool: int = 0) -> None:
        text, arena_bytes, self._host_calls, self._timed = _rendered(program, target)
        self._run, symbols = runtime(target.threads, pool)
        self._library = load(compile_text(text, machine), ["tinyfn_main"], symbols)
        self._header = np.array([self._library["tinyfn_main"], 0, 0], np.uint64)
        self._arena = allocator((arena_bytes,), np.dtype(np.uint8)) if arena_bytes else None
        made = [x.type for launch in launches(program.steps) for x in launch.kernel.body.results]
        self._shortage = (
            f"cannot allocate {arena_bytes:,} bytes for a compiled function's intermediate arrays. "
            f"The largest array that it makes is {max(made, key=lambda x: x.nbytes, default=None)}."
        )
        self._is_plain = not self._host_calls and not program.timed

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
                _call(self._host_calls[number], table, owners, exchanger)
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
