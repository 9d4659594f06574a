"""Runs a small program for each of JAX's libraries through `tinyfn.compat`: `make test-libraries`.

Each program checks its own results, and passes on JAX too: `python tests/libraries/programs/use_haiku.py`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))

# Runs the program that it is given, and then looks at what was imported.
DRIVER = """
import runpy, sys, tinyfn

runpy.run_path(sys.argv.pop(), run_name="__main__")
assert sys.modules["jax"].Array is tinyfn.Array, "the program ran on JAX"
loaded = [name for name in sys.modules if name.partition(".")[0] == "jaxlib"]
assert not loaded, f"jaxlib was loaded: {loaded}"
print("checked")
"""


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem.removeprefix("use_"))
def test_program_is_right_and_never_loads_jaxlib(program, tmp_path):
    driver = tmp_path / "driver.py"
    driver.write_text(DRIVER)
    # A user's environment, without the CPU devices that the other tests ask for.
    environment = {name: x for name, x in os.environ.items() if not name.endswith("_NUM_CPU_DEVICES")}
    command = [sys.executable, "-m", "tinyfn.compat", driver, program]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("checked\n")
