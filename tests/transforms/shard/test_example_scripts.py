"""The examples of training on many devices learn the same however they are launched."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from checks import close
from meshes import mpiexec
from native import EVERYTHING

EXAMPLES = Path(__file__).parents[3] / "examples"


def launch(script, processes, devices):
    if processes == 2:
        return mpiexec(script, devices=devices)
    environment = os.environ | {"TINYFN_PLATFORMS": "cpu", "TINYFN_NUM_CPU_DEVICES": str(devices)}
    return subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(("name", "usual"), [("data_parallel", (2, 1)), ("fsdp", (1, 4))])
def test_the_example_learns_the_same_on_any_devices(name, usual):
    starts = []
    for processes, devices in [(1, 1), (1, 4), (2, 1), (2, 2)] if EVERYTHING else [usual]:
        done = launch(EXAMPLES / f"{name}.py", processes, devices)
        assert done.returncode == 0, done.stderr[-2000:]
        assert done.stdout.startswith(f"devices: {processes * devices}, processes: {processes}\n")
        assert name != "fsdp" or f"holds {1 / (processes * devices):.0%} of" in done.stdout
        assert float(re.search(r"test accuracy: ([\d.]+)%", done.stdout)[1]) >= 95
        starts.append([*map(float, re.findall(r"loss ([\d.]+)", done.stdout)[:2])])
    close(starts, [starts[0]] * len(starts), 0.02, 1e-3)
