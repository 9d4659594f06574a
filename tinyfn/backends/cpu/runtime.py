"""The LLVM IR that is written by hand. It is loaded once for each pool of threads, for the life of the process."""

from __future__ import annotations

import ctypes
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tinyfn import system
from tinyfn.backends.cache import cached
from tinyfn.backends.cpu.compiler import compile_text, keep_forever, load, toolchain
from tinyfn.backends.cpu.host import HOST, Machine
from tinyfn.ir.eval.numpy_ops import NDArray

_SPINS = 8192  # A pause takes 15 to 40 ns. Waking a thread that sleeps takes about 50 us.
_POLL_NANOSECONDS = 100_000_000  # Taking the GIL may wait 5 ms for another thread.
_STACK_BYTES = 4 << 20  # Of a worker. The default is as little as 128 KiB on some systems.
_FOR_PROGRAMS = ["tinyfn_parallel", "tinyfn_run_tasks", "tinyfn_host", "tinyfn_poll", "tinyfn_mark"]
_CLOCKS = {"linux": 1, "macos": 8}  # The numbers of CLOCK_MONOTONIC and CLOCK_UPTIME_RAW.
_ONE_ARGUMENT = 8  # CPython's METH_O.


class Runtime(NamedTuple):
    run: Callable[[list[NDArray]], None]
    symbols: dict[str, int]


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _builtin(address: int) -> Callable[[list[NDArray]], None]:
    """Calling it takes a tenth of the time of a call through ctypes."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.c_void_p, ctypes.c_void_p)
    method = keep_forever(_Method(b"run", address, _ONE_ARGUMENT, None))
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))(method, None, None)


def source(machine: Machine, threads: int, files: Sequence[str] = ("pool.ll", "tasks.ll", "entry.ll")) -> str:
    """The IR in some files of this folder, with the blanks filled in. The system's own comes with the pool."""
    pauses = {"x86": "call void @llvm.x86.sse2.pause()", "aar": "call void @llvm.aarch64.hint(i32 1)"}
    paths = [Path(__file__).with_name(name) for name in files]
    if "pool.ll" in files:
        paths.insert(
            0, Path(system.__file__).with_name("posix.ll" if machine.system in _CLOCKS else "windows.ll")
        )
    return string.Template("\n".join(path.read_text("utf-8") for path in paths)).substitute(
        threads=threads,
        spins=_SPINS,
        stack_bytes=_STACK_BYTES,
        pause=pauses.get(machine.triple.replace("arm64", "aarch64")[:3], ""),
        data_offset=object.__basicsize__,  # An ndarray's first field, in every version of NumPy's ABI.
        clock=_CLOCKS.get(machine.system),
        poll_nanoseconds=_POLL_NANOSECONDS,
    )


_loaded: dict[tuple[int, int], Runtime] = {}


def runtime(threads: int, pool: int) -> Runtime:
    """If two threads load one at the same time, both get the first."""
    return _loaded.get((threads, pool)) or _loaded.setdefault((threads, pool), _load(threads))


def _load(threads: int) -> Runtime:
    names = ["tinyfn_run", "tinyfn_reset", *_FOR_PROGRAMS]
    text = source(HOST, threads)
    code = cached(toolchain(HOST) + text, lambda: compile_text(text, HOST))
    library = keep_forever(load([code], names, {}))
    forget_workers = ctypes.PYFUNCTYPE(None)(library["tinyfn_reset"])
    forget_workers()
    system.at_fork(after_in_child=forget_workers)
    return Runtime(_builtin(library["tinyfn_run"]), {name: library[name] for name in _FOR_PROGRAMS})
