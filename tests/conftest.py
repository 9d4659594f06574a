"""Verifies every stage of everything that is compiled, and gives each run its own empty compile cache."""

import os
import tempfile

import pytest

from tinyfn.lower import pipeline
from tinyfn.lower.verify import verify_stage

os.environ.setdefault("TINYFN_NUM_CPU_DEVICES", "4")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
pipeline.observers.append(verify_stage)


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # An xdist worker inherits the cache of the run.
        return
    cache, environment = tempfile.TemporaryDirectory(prefix="tinyfn-cache-"), pytest.MonkeyPatch()
    environment.setenv("TINYFN_CACHE_DIR", cache.name)
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)
