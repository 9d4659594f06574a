"""Chooses the folder in which compiled code is kept."""

from __future__ import annotations

import os

from tinyfn.core.config import config
from tinyfn.core.tracebacks import publish as _publish

__all__ = ["reset_cache", "set_cache_dir"]


def set_cache_dir(path: str | os.PathLike[str]) -> None:
    """From now on, compiled code is stored in and loaded from `path`."""
    config.update("compilation_cache_dir", path)


def reset_cache() -> None:
    """Has nothing to do, since a change of the cache's settings takes effect at once. No file is deleted."""


_publish(globals())
