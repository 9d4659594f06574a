"""Describes the installation, for a bug report."""

from __future__ import annotations

import os
import platform
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from tinyfn import system
from tinyfn.backends import cache
from tinyfn.backends.cpu.host import HOST
from tinyfn.core.devices import devices, is_present, local_devices, process, process_count

_DEPENDENCIES = "numpy", "llvmlite", "ml_dtypes", "optree", "safetensors", "scipy"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _backend(name: str) -> str:
    if not is_present(name):
        signs = system.GPU_SIGNS[name]
        return f"not available: there is no {' or '.join(signs)}" if signs else "not available on this system"
    kinds = Counter(device.device_kind for device in local_devices(backend=name))
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())


def _default() -> str:
    return f"{len(devices())} of kind {devices()[0].device_kind}, {len(local_devices())} local"


def _or_why_not(describe: Callable[[], str]) -> str:
    """The report is wanted most when something is broken, so a driver's failure becomes a part of it."""
    try:
        return describe()
    except Exception as error:
        return f"not available: {' '.join(str(error).split())}"


def print_environment_info(return_string: bool = False) -> str | None:
    """Prints versions, devices, why a backend is not available, and the environment variables that matter.

    With `return_string` it returns the text instead. `python -m tinyfn` prints the same.
    """
    facts = {"tinyfn": f"{sys.modules['tinyfn'].__version__}, in {Path(__file__).parents[1]}"}
    facts |= {package: _version(package) for package in _DEPENDENCIES}
    facts["python"] = " ".join(sys.version.split())
    facts["platform"] = platform.platform()
    facts["cache"] = str(cache.folder())
    facts["devices"] = _or_why_not(_default)
    facts["process_count"] = str(process_count())
    vector_bits = 8 * HOST.target(process.threads).vector_bytes
    facts["backend cpu"] = f"{HOST.cpu} ({HOST.triple}), {process.threads} threads, {vector_bits}-bit vectors"
    facts |= {f"backend {name}": _or_why_not(partial(_backend, name)) for name in system.GPU_SIGNS}
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith(("TINYFN_", "JAX_", "XLA_")))
    if return_string:
        return "\n".join(lines)
    print(*lines, sep="\n")
    return None
