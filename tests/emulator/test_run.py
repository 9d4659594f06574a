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


@pytest.mark.parametrize("architecture", ARCHITECTURES)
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


def test_the_commands_status_is_passed_on():
    assert emulated("metal", "-c", "raise SystemExit(7)").returncode == 7
