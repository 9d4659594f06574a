"""Starts the emulator as each architecture, for the other tests in this folder."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toolchains import missing

from emulator.settings import ARCHITECTURES

HERE = Path(__file__).parent
BINDINGS = {"nv": "cuda", "amd": "hip"}
OVERRUN = """
import numpy as np
from emulator.by_hand import run
from tinyfn.backends.{vendor}.driver import drivers
body = "SHARED_ARRAY(int, tile, 64); PRIVATE_ARRAY(int, own, 64); SYNC(); ({array} + {shift})[THREAD_ID] = 1;"
run(drivers()[0], body, 1, 64, x=np.zeros(64, np.int32))
"""


def emulated(vendor, *python_arguments, options=()):
    if sys.platform != "linux" or not shutil.which("g++"):
        missing("the emulator needs Linux and g++")
    if vendor in BINDINGS and not importlib.util.find_spec(BINDINGS[vendor]):
        missing(f"the emulator needs the real bindings: pip install '.[{vendor}]'")
    command = [sys.executable, HERE / "run", *options, vendor, sys.executable, *python_arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=HERE)
    if "--asan needs" in result.stderr:
        missing(result.stderr.strip())
    return result


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name != "sm_70"])
def test_kernels_drivers_and_faults(architecture):
    options = ["--architecture", architecture, "--devices", "2", "--memory", str(1 << 27)]
    vendor = ARCHITECTURES[architecture].vendor
    result = emulated(vendor, "-m", "pytest", "-q", "-p", "no:cacheprovider", ".", options=options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("vendor", "array", "where"), [("nv", "x", "heap"), ("amd", "tile", "global"), ("metal", "own", "stack")]
)
def test_address_sanitizer_catches_an_overrun_by_one(vendor, array, where):
    sound, planted = (
        emulated(vendor, "-c", OVERRUN.format(vendor=vendor, array=array, shift=shift), options=["--asan"])
        for shift in (0, 1)
    )
    assert (sound.returncode, sound.stderr) == (0, "")
    assert planted.returncode and f"AddressSanitizer: {where}-buffer-overflow" in planted.stderr


@pytest.mark.parametrize("vendor", ["nv", "amd", "metal"])
def test_a_machine_with_no_gpu_gets_advice(vendor):
    program = f"from tinyfn.backends.{vendor}.driver import drivers; drivers()"
    assert "TINYFN_PLATFORMS=cpu" in emulated(vendor, "-c", program, options=["--devices", "0"]).stderr


def test_a_gpu_that_is_too_old_is_passed_over_with_a_warning():
    program = """
import os, tinyfn as fn
del os.environ["TINYFN_PLATFORMS"]
fn.system.GPU_SIGNS["nv"] = ["/"]
print(fn.default_backend(), fn.numpy.ones(3).sum())"""
    result = emulated("nv", "-c", program, options=["--architecture", "sm_70"])
    assert result.stdout == "cpu 3.0\n" and "is sm_70" in result.stderr


def test_metal_frees_its_buffers():
    program = """
import numpy as np, tinyfn as fn
for _ in range(40):  # Each upload has a buffer of its own.
    fn.device_put(np.ones(1 << 18, np.float32)).block_until_ready()"""
    result = emulated("metal", "-c", program, options=["--memory", str(8 << 20)])
    assert result.returncode == 0, result.stderr


def test_metal_flushes_subnormals_but_not_those_of_narrow_floats():
    program = """
import numpy as np, tinyfn as fn, tinyfn.numpy as fnp
assert fn.jit(lambda x: x * 3e30)(np.float32(1e-40)) == 0
for dtype in (fnp.float16, fnp.float8_e4m3fn, fnp.float8_e5m2):
    x = np.arange(8, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)
    assert (np.asarray(fn.jit(lambda x: x.astype("float32"))(x)) == x.astype("float32")).all()"""
    result = emulated("metal", "-c", program)
    assert result.returncode == 0, result.stderr


def test_the_key_of_cached_amd_code_has_the_version_of_rocm():
    program = "from tinyfn.backends.amd.compiler import Compiler; print(Compiler('gfx942').toolchain)"
    assert "60342134" in emulated("amd", "-c", program).stdout


def test_the_commands_status_is_passed_on():
    assert emulated("metal", "-c", "raise SystemExit(7)").returncode == 7
