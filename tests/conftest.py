"""Gives each run an empty compile cache, so that it neither reads nor fills the user's."""

import tempfile

import pytest


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # An xdist worker inherits the cache of the run.
        return
    cache, environment = tempfile.TemporaryDirectory(prefix="tinyfn-cache-"), pytest.MonkeyPatch()
    environment.setenv("TINYFN_CACHE_DIR", cache.name)
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)
