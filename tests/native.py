"""Runs bodies as native code on the default device, or for a lesser CPU that this one can stand in for."""

import os
from dataclasses import replace

import numpy as np

from tinyfn.backends.cpu.executable import Native
from tinyfn.backends.cpu.host import HOST, THREADS
from tinyfn.core.devices import current_device, processor_of
from tinyfn.ir.evaluate import evaluate
from tinyfn.lower import lower
from tinyfn.lower.target import Knobs

EVERYTHING = bool(os.environ.get("TINYFN_TEST_ALL"))
PROCESSOR = processor_of(current_device())
ON_GPU = current_device().platform == "gpu"
HAS_FLOAT64 = PROCESSOR.target.has_float64
MACHINES = {"host": HOST}
if "+avx2" in HOST.features.split(",") and not ON_GPU:
    MACHINES["avx2"] = HOST._replace(cpu="haswell", features="+avx,+avx2,+fma")
    MACHINES["sse2"] = HOST._replace(cpu="x86-64", features="")
DEFAULT_KNOBS = Knobs()
_GUARD = 64  # Bytes on each side of every buffer, which nothing may write.


def _guarded(x):
    block = np.full(x.nbytes + 2 * _GUARD, 0xA5, np.uint8)
    inside = block[_GUARD:-_GUARD].view(x.dtype).reshape(x.shape)
    inside[...] = x
    return block, inside


def _run_on_gpu(gpu, body, arguments, knobs):
    blocks = [gpu.upload(np.array(x, order="C")) for x in arguments]
    results = [gpu.allocator(x.type)() for x in body.results]
    gpu.load(lower(body, replace(gpu.target, knobs=knobs), {}))(blocks + results)
    assert all(x.tobytes() == gpu.download(block).tobytes() for x, block in zip(arguments, blocks))
    return [gpu.download(block) for block in results]


def run_native(body, arguments, machine=HOST, threads=THREADS, knobs=DEFAULT_KNOBS):
    """Also checks that the arguments are unchanged, and on the CPU that nothing is written beside a buffer."""
    if ON_GPU:
        return _run_on_gpu(PROCESSOR, body, arguments, knobs)
    target = replace(machine.target(threads), knobs=knobs)
    unset = [
        np.full(x.type.nbytes, 0x01, np.uint8).view(x.dtype.storage).reshape(x.shape) for x in body.results
    ]
    blocks, buffers = zip(*map(_guarded, [*arguments, *unset]))
    Native(lower(body, target, {}), target, machine)(buffers)
    assert all((block[:_GUARD] == 0xA5).all() and (block[-_GUARD:] == 0xA5).all() for block in blocks)
    assert all(a.tobytes() == b.tobytes() for a, b in zip(arguments, buffers))
    return buffers[len(arguments) :]


def assert_native_is_exact(body, arguments, machine=HOST):
    """For data that no order of summation rounds."""
    for found, expected in zip(run_native(body, arguments, machine), evaluate(body, arguments), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
