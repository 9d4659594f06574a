"""A program as native code in this process."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyfn.backends.cpu.buffers import allocator
from tinyfn.backends.cpu.compiler import compile_text, load
from tinyfn.backends.cpu.host import HOST, Machine
from tinyfn.backends.cpu.programs import render
from tinyfn.backends.cpu.runtime import runtime
from tinyfn.backends.interface import Exchanger
from tinyfn.ir.args import Exchange, Type
from tinyfn.ir.evaluate import call_host
from tinyfn.ir.numpy_ops import NDArray
from tinyfn.lower.program import Program
from tinyfn.lower.target import Target

_Callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p))


def _viewed(address: int, type: Type) -> NDArray:
    memory = memoryview((ctypes.c_char * type.nbytes).from_address(address))
    return np.ndarray(type.shape, type.dtype.storage, memory)


_rendered = functools.lru_cache(maxsize=1)(
    render
)  # The devices of a mesh load one program, one after another.


class Native:
    def __init__(self, program: Program, target: Target, machine: Machine = HOST, pool: int = 0) -> None:
        text, arena_bytes, self._host_calls = _rendered(program, target)
        self._run, parallel = runtime(target.threads, pool)
        self._library = load(compile_text(text, machine), ["tinyfn_main"], {"tinyfn_parallel": parallel})
        self._main = self._library["tinyfn_main"]
        self._arena = allocator((arena_bytes,), np.dtype(np.uint8))

    def __call__(self, buffers: Sequence[NDArray], exchanger: Exchanger | None = None) -> None:
        """Runs on the program's external buffers. Each call has its own arena, so calls may overlap or nest."""
        if not self._host_calls:
            return self._run(self._main, [*buffers, self._arena()], None)
        raised: list[BaseException] = []

        def callback(number: int, pointers: Any) -> int:
            try:
                step = self._host_calls[number]
                arrays = [
                    _viewed(pointers[k], type) for k, type in enumerate([*step.operands, *step.host.results])
                ]
                if isinstance(step.host, Exchange):
                    assert exchanger
                    exchanger(step.host, *(x.reshape(-1).view(np.uint8) for x in arrays))
                else:
                    count = len(step.operands)
                    for array, result in zip(arrays[count:], call_host(step.host, arrays[:count])):
                        array[...] = result
            except BaseException as error:  # It cannot unwind through native code.
                raised.append(error)
            return len(raised)

        self._run(self._main, [*buffers, self._arena()], _Callback(callback))
        if raised:
            raise raised.pop()
