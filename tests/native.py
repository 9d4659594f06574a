"""Runs bodies as native code on the default device, or for a lesser CPU that this one can stand in for."""

import contextlib
import copy
import ctypes
import mmap
import os
import sys
from dataclasses import replace
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

from tinyfn.backends.cpu import host, modules
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.executable import Native
from tinyfn.backends.cpu.host import HOST, THREADS
from tinyfn.core.devices import current_device, processor_of
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.lower.pipeline import Options, compile
from tinyfn.lower.target import Knobs

EVERYTHING = bool(os.environ.get("TINYFN_TEST_ALL"))
PROCESSOR = processor_of(current_device())
ON_GPU = current_device().platform == "gpu"
HAS_FLOAT64 = PROCESSOR.backend.target.has_float64
MACHINES = {"host": HOST} | ({} if ON_GPU else {k: x for k, x in host.MACHINES.items() if k != "host"})
DEFAULT_KNOBS = Knobs()
_FILLER = 0xA5


def _forbid(page):
    address, nbytes = ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(page.nbytes)
    if sys.platform == "win32":  # 1 is PAGE_NOACCESS.
        assert ctypes.windll.kernel32.VirtualProtect(address, nbytes, 1, ctypes.byref(ctypes.c_uint()))
    else:
        assert ctypes.CDLL(None).mprotect(address, nbytes, 0) == 0


class _Guarded:
    """A copy of an array between two pages that may not be touched. It ends at one, or starts at the other."""

    def __init__(self, x, at_start):
        page = mmap.PAGESIZE
        block = np.frombuffer(mmap.mmap(-1, x.nbytes + -x.nbytes % page + 2 * page), np.uint8)
        _forbid(block[:page])
        _forbid(block[-page:])
        usable = block[page:-page]
        usable[:] = _FILLER
        parts = np.split(usable, [x.nbytes if at_start else usable.size - x.nbytes])
        inside, self.beside = parts if at_start else parts[::-1]
        self.array = inside.view(x.dtype).reshape(x.shape)
        self.array[...] = x


def _built(body, backend, donated=()):
    """Past the cache, so that the verifier sees every stage, and LLVM's verifier the source."""
    compilation = compile(body, backend, Options(donated))
    compiled = compilation.build()
    for module in getattr(compilation.after("source"), "modules", ()):
        with llvm.create_context() as context, llvm.parse_assembly(module.text, context) as parsed:
            parsed.verify()
    return compiled.code, list(compilation.numbering.functions), compiled.outputs


def all_cold():
    """A context in which LLVM optimises only what it must. Otherwise only large programs would have cold code."""
    return mock.patch.multiple(modules, _COLD_SHARE=1e100, _PACE=0)


def _run_on_gpu(gpu, body, arguments, knobs):
    backend = copy.copy(gpu.backend)
    backend.target = replace(backend.target, knobs=knobs)
    code, functions, outputs = _built(body, backend)
    blocks = [gpu.upload(np.array(x, order="C")) for x in arguments] + [
        gpu.allocator(x)() for x in outputs.fresh
    ]
    gpu.load(code, functions)(blocks)
    assert all(x.tobytes() == gpu.download(block).tobytes() for x, block in zip(arguments, blocks))
    return [gpu.download(blocks[k]) for k in outputs.places]


def run_native(
    body,
    arguments,
    machine=HOST,
    threads=THREADS,
    knobs=DEFAULT_KNOBS,
    *,
    cache_bytes=None,
    donate=False,
    guard_start=False,
    cold=False,
):
    """Also checks that the arguments are unchanged, and on the CPU that nothing is touched beside a buffer."""
    if ON_GPU:
        return _run_on_gpu(PROCESSOR, body, arguments, knobs)
    target = machine.target(threads)
    target = replace(target, knobs=knobs, cache_bytes=cache_bytes or target.cache_bytes)
    with all_cold() if cold else contextlib.nullcontext():
        code, functions, outputs = _built(
            body, CpuBackend(machine, target), tuple(range(len(arguments) * donate))
        )
    unset = [np.full(x.nbytes, 0x01, np.uint8).view(x.dtype.storage).reshape(x.shape) for x in outputs.fresh]
    guarded = [_Guarded(x, guard_start) for x in [*arguments, *unset]]
    buffers = [x.array for x in guarded]
    native = Native(code, functions, threads)
    if native._arena:
        guarded.append(_Guarded(np.full_like(native._arena(), 0xFF), guard_start))
        native._arena = lambda: guarded[-1].array
    native(buffers)
    assert all((x.beside == _FILLER).all() for x in guarded)
    assert all(
        x.tobytes() == buffers[k].tobytes()
        for k, x in enumerate(arguments)
        if k not in outputs.reused.values()
    )
    return [buffers[k] for k in outputs.places]


def assert_native_is_exact(body, arguments, machine=HOST):
    """For data that no order of summation rounds."""
    for found, expected in zip(run_native(body, arguments, machine), evaluate(body, arguments), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
