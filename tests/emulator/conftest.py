"""test_run.py starts the emulator. The other files run inside it, and all but test_faults.py on a real GPU too."""

import importlib
import os

import pytest

from emulator.settings import VARIABLE

PLATFORM = os.environ.get("TINYFN_PLATFORMS")
if VARIABLE in os.environ:
    collect_ignore = ["test_run.py"]
elif PLATFORM in ("nv", "amd", "metal", "opencl"):
    collect_ignore = ["test_run.py", "test_faults.py"]
else:
    collect_ignore = ["test_drivers.py", "test_faults.py", "test_kernels.py"]


@pytest.fixture(scope="session")
def drivers():
    return importlib.import_module(f"tinyfn.backends.{PLATFORM}.driver").drivers()


@pytest.fixture
def driver(drivers):
    return drivers[0]


@pytest.fixture
def peers(drivers):
    if len(drivers) < 2:
        pytest.skip("there is only one GPU")
    return drivers[:2]
