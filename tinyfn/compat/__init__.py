"""Makes `import jax` give tinyfn, so that unchanged scripts and libraries run on it.

Nothing changes until a program is started with `python -m tinyfn.compat`, or calls `install()`.
"""

from __future__ import annotations

import importlib
import logging
import os
import sys

import tinyfn
from tinyfn.compat.modules import Finder
from tinyfn.compat.runtime import as_runtime_error
from tinyfn.core.compile.log import logger
from tinyfn.transforms import callbacks

__all__ = ["install"]


def install() -> None:
    """From now on, in this process, `import jax` gives tinyfn. Call it before anything imports JAX."""
    if (loaded := sys.modules.get("jax")) is not None:
        if getattr(loaded, "Array", None) is tinyfn.Array:
            return
        raise RuntimeError(
            "compat.install: JAX is already imported, and the two cannot be mixed. Call install() "
            "before the first import of JAX, or start the program with `python -m tinyfn.compat`."
        )
    for setting in ("enable_x64", "disable_jit"):
        if value := os.environ.get(f"JAX_{setting.upper()}"):
            tinyfn.config.update(setting, value.lower() in ("1", "true", "t", "yes", "y", "on"))
    if value := os.environ.get("JAX_TRACEBACK_FILTERING"):
        tinyfn.config.update("traceback_filtering", value.lower())
    logger.parent = logging.getLogger("jax")  # Where programs written for JAX listen.
    callbacks.translators.append(as_runtime_error)
    sys.meta_path.insert(0, Finder())
    importlib.import_module("jax")
