"""Ways to run an example as a user would, and to import one."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments, succeeds=True):
        command = [sys.executable, EXAMPLES / f"{name}.py", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode == 0) == succeeds and "Traceback" not in done.stderr, done.stderr[-2000:]
        return done

    return run


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module
