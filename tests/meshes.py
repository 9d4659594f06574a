"""What the tests of sharding share: meshes, MPI jobs, and a look at the programs that are lowered."""

import contextlib
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tinyfn as fn
from tinyfn.ir.args import Exchange
from tinyfn.lower import pipeline
from tinyfn.lower.program import HostCall, all_steps


def mesh_of(m=fn, **sizes):
    """A mesh of the library `m`, whose axes are all Auto."""
    devices = np.array(m.devices()[: math.prod(sizes.values())])
    return m.sharding.Mesh(devices.reshape(*sizes.values()), tuple(sizes))


def on(mesh, *spec):
    return fn.NamedSharding(mesh, fn.P(*spec))


def place(x, mesh, *spec):
    return fn.device_put(x, on(mesh, *spec))


def block_shapes(x):
    return {shard.data.shape for shard in x.addressable_shards}


def mpiexec(*arguments, devices=1):
    """Runs Python in two processes, with so many CPU devices each. The timeout only turns a hang into a failure."""
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if launcher is None:
        pytest.skip("there is no mpiexec")
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), os.fspath(Path(__file__).parent)]))
    settings = {"TINYFN_PLATFORMS": "cpu", "TINYFN_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": paths}
    command = [launcher, "-n", "2", sys.executable, *arguments]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 300}
    return subprocess.run(command, env=os.environ | settings | {"MPIEXEC_TIMEOUT": "240"}, **options)


@contextlib.contextmanager
def lowered_programs():
    programs = []
    pipeline.observers.append(lambda stage, result: programs.extend([result] * (stage == "plan")))
    try:
        with mock.patch.dict(os.environ, TINYFN_CACHE_MEGABYTES="0"):  # A cached program is not lowered.
            yield programs
    finally:
        pipeline.observers.pop()


def exchanges(steps):
    """The steps that move bytes between devices, with those in loops and branches."""
    return (x for x in all_steps(steps) if isinstance(x, HostCall) and isinstance(x.host, Exchange))
