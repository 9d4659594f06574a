"""Makes `import jax` give tinyfn, so that unchanged scripts and libraries run on it.

Nothing changes until a program is started with `python -m tinyfn.compat`, or calls `install()`.
"""

from __future__ import annotations

import logging
import sys
from types import ModuleType

from tinyfn.compat import variables
from tinyfn.compat.modules import Finder
from tinyfn.compat.runtime import as_runtime_error
from tinyfn.core.compile.log import logger
from tinyfn.core.devices import process
from tinyfn.transforms import callbacks

__all__ = ["install"]


class _Finder(Finder):
    def exec_module(self, module: ModuleType) -> None:
        # Not before, as a script may set variables in the lines above its import.
        if module.__name__ == "jax":
            variables.read_settings()
        super().exec_module(module)


def install(*, children: bool = True) -> None:
    """From now on, `import jax` gives tinyfn. Call it before anything imports JAX.

    With `children`, it does so too in the Python processes that this one starts.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("jax") is not None:
        raise RuntimeError(
            "compat.install: JAX is already imported, and the two cannot be mixed. Call install() "
            "before the first import of JAX, or start the program with `python -m tinyfn.compat`."
        )
    if children:
        variables.extend_to_children()
    process.cpu_devices_otherwise = variables.cpu_devices
    logger.parent = logging.getLogger("jax")  # Where programs written for JAX listen.
    callbacks.translators.append(as_runtime_error)
    sys.meta_path.insert(0, _Finder())
