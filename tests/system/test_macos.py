"""What would run on a Mac is compiled and linked here. It is not run."""

import glob
import re
import subprocess

import numpy as np
import pytest
from toolchains import missing

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.backends.cpu import runtime
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.compiler import compile_text
from tinyfn.backends.cpu.host import Machine
from tinyfn.lower.pipeline import compile
from tinyfn.transforms.jit.lowered import trace_completely

MACS = {
    "arm64": Machine("arm64-apple-macosx11.0.0", "apple-m1", "+neon"),
    "x86_64": Machine("x86_64-apple-macosx11.0.0", "haswell", "+avx,+avx2,+fma"),
}
INPUTS = np.zeros((70, 70), np.float32), np.zeros((3, 33, 70), np.float32)
IN_LIBSYSTEM = (
    r"pthread_\w+|sched_yield|clock_gettime|malloc|free|mem(cpy|set)|(__)?bzero|(sin|cos|nearbyint)f"
)


@fn.grad
def slopes(w, x):
    step = lambda h, row: (fnp.sin(h @ w + row).astype(fnp.bfloat16).astype(h.dtype), h.T)
    return (fnp.pad(fn.lax.scan(step, x[0], x)[1], 1)[:, ::2].max(1) * w.round()[0, 0]).sum()


def needed_by(objects, architecture, folder):
    """Links them into a library, and gives the symbols that it has to find elsewhere."""
    if not (linkers := glob.glob("/usr/bin/ld64.lld*")):
        missing("needs lld")
    paths = [folder / f"{number}.o" for number in range(len(objects))]
    for path, code in zip(paths, objects):
        path.write_bytes(code)
    command = [
        linkers[0],
        "-dylib",
        "-arch",
        architecture,
        "-platform_version",
        "macos",
        "11.0",
        "11.0",
        *paths,
    ]
    link = lambda *options: subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
    done = link("-undefined", "dynamic_lookup")
    assert (done.returncode, done.stderr) == (0, "")
    return set(re.findall(r"undefined symbol: _(\w+)", link("--error-limit=0").stderr))


@pytest.mark.parametrize("architecture", MACS)
def test_a_program_and_the_runtime_need_only_python_and_libsystem(architecture, tmp_path):
    machine, body = MACS[architecture], trace_completely(slopes, INPUTS, {}).staged.body
    objects = compile(body, CpuBackend(machine, machine.target(threads=4))).build().code.objects
    needed = needed_by([*objects, compile_text(runtime.source(machine, 4), machine)], architecture, tmp_path)
    assert {"pthread_create", "PyErr_CheckSignals"} <= needed
    assert [x for x in needed if not re.fullmatch(rf"_?Py\w+|{IN_LIBSYSTEM}", x)] == []


@pytest.mark.parametrize("architecture", MACS)
def test_an_export_needs_only_libsystem(architecture, tmp_path):
    done = fn.export.to_c(slopes, *INPUTS, path=tmp_path, name="f", target=f"{architecture}-macos", threads=2)
    needed = needed_by([done.object_file.read_bytes()], architecture, tmp_path)
    assert "cosf" in needed and [x for x in needed if not re.fullmatch(IN_LIBSYSTEM, x)] == []
