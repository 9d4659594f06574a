"""Loads runtime.ll: once for each pool of threads, for the life of the process."""

from __future__ import annotations

import ctypes
import os
import string
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tinyfn.backends.cpu.compiler import compile_text, keep_forever, load
from tinyfn.backends.cpu.host import HOST, Machine

_SPINS = 8192  # A pause takes 15 to 40 ns. Waking a thread that sleeps takes about 50 us.


class Runtime(NamedTuple):
    run: Callable[..., None]
    parallel: int


def source(machine: Machine, threads: int) -> str:
    pauses = {"x86": "call void @llvm.x86.sse2.pause()", "aar": "call void @llvm.aarch64.hint(i32 1)"}
    return string.Template(Path(__file__).with_suffix(".ll").read_text("utf-8")).substitute(
        threads=threads,
        share_bytes=128 * threads,
        spins=_SPINS,
        pause=pauses.get(machine.triple.replace("arm64", "aarch64")[:3], ""),
        data_offset=object.__basicsize__,  # An ndarray's first field, in every version of NumPy's ABI.
    )


_loaded: dict[tuple[int, int], Runtime] = {}
_loading = threading.Lock()


def runtime(threads: int, pool: int) -> Runtime:
    with _loading:
        if (threads, pool) not in _loaded:
            names = ["tinyfn_run", "tinyfn_reset", "tinyfn_parallel"]
            run, reset, parallel = map(
                keep_forever(load(compile_text(source(HOST, threads), HOST), names, {})).__getitem__, names
            )
            forget_workers = ctypes.PYFUNCTYPE(None)(reset)
            forget_workers()
            os.register_at_fork(after_in_child=forget_workers)
            signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
            _loaded[threads, pool] = Runtime(signature(run), parallel)
    return _loaded[threads, pool]
