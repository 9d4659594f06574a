"""Makes `import jax` give tinyfn, so that unchanged scripts and libraries run on it.

Nothing changes until a program is started with `python -m tinyfn.compat`, or calls `install()`.
"""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tinyfn
from tinyfn.core.compile.log import logger

__all__ = ["install"]

_JAX_VERSION = "0.10.2"  # The release whose API tinyfn follows.


def _ours(name: str) -> str:
    return "tinyfn" + name.removeprefix("jax")


class _Submodules:
    """Finds and loads `jax.x` as the very module `tinyfn.x`, so that nothing is defined twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("jax.") and importlib.util.find_spec(_ours(name)):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_ours(module.__name__))


def _top_level() -> ModuleType:
    """A module of its own, because its version differs from tinyfn's."""
    module = importlib.util.module_from_spec(ModuleSpec("jax", None, is_package=True))
    vars(module).update(
        __all__=tinyfn.__all__,
        __dir__=tinyfn.__dir__,
        __file__=tinyfn.__file__,
        __getattr__=lambda name: getattr(tinyfn, name),
        __version__=_JAX_VERSION,
        __version_info__=tuple(map(int, _JAX_VERSION.split("."))),
    )
    return module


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
    sys.modules["jax"] = _top_level()
    sys.meta_path.insert(0, _Submodules())
