"""Runs a case as AArch64 code, with the thread pool, under qemu-user."""

import functools
import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import native
import numpy as np

from tinyfn.backends.cpu import runtime
from tinyfn.backends.cpu.compiler import compile_text
from tinyfn.backends.cpu.host import Machine

QEMU, COMPILER, LINKER = "qemu-aarch64", "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-ld"
MISSING = [tool for tool in (QEMU, COMPILER, LINKER) if not shutil.which(tool)]
MACHINES = [Machine("aarch64-unknown-linux-gnu", cpu, "+neon") for cpu in ("generic", "apple-m1")]
_ALIGNMENT = 64


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@functools.cache
def _host():
    """A folder that lasts as long as the process, and the command that starts the host program in it."""
    folder = tempfile.TemporaryDirectory(prefix="tinyfn-arm-")
    host, source = Path(folder.name, "host"), Path(__file__).with_name("arm_host.c")
    _run(
        COMPILER,
        f"-DDATA_OFFSET={object.__basicsize__}",
        "-rdynamic",
        source,
        "-Wl,--no-as-needed",
        "-lm",
        "-o",
        host,
    )
    root = Path(_run(COMPILER, "-print-file-name=libc.so.6")).resolve().parents[1]
    return folder, [QEMU, "-L", root, host]


@functools.cache
def _runtime(machine, threads):
    return compile_text(runtime.source(machine, threads), machine)


class _Emulated:
    """In place of `Native`."""

    def __init__(self, machine, code, functions, threads):
        self._arena = functools.partial(np.empty, code.arena_bytes, np.uint8)
        self._objects = [*code.objects, _runtime(machine, threads)]

    def __call__(self, buffers):
        folder, host = _host()
        library, memory = Path(folder.name, "program.so"), Path(folder.name, "memory")
        objects = [Path(folder.name, f"{number}.o") for number in range(len(self._objects))]
        for path, code in zip(objects, self._objects):
            path.write_bytes(code)
        _run(LINKER, "-shared", *objects, "-o", library)
        parts = [x.tobytes() + bytes(_ALIGNMENT - x.nbytes % _ALIGNMENT) for x in (*buffers, self._arena())]
        offsets = [0, *itertools.accumulate(map(len, parts[:-1]))]
        memory.write_bytes(b"".join(parts))
        _run(*host, memory, library, *offsets)
        written = memory.read_bytes()
        for x, offset in zip(buffers, offsets):
            x[...] = np.frombuffer(written, x.dtype, x.size, offset).reshape(x.shape)


def emulating(machine):
    """A context in which `run_native` runs its code under qemu."""
    return mock.patch.object(native, "Native", functools.partial(_Emulated, machine))


def check(case):
    machine = MACHINES[case.seed % len(MACHINES)]
    with emulating(machine), mock.patch.dict(native.MACHINES, {case.schedule.machine: machine}):
        case.check()
