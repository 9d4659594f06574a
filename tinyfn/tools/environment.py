"""Describes the installation, for a bug report."""

from __future__ import annotations

import os
import platform
import sys
from importlib import metadata

from tinyfn.core.devices import devices, local_devices, process_count


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed as a package"


def print_environment_info(return_string: bool = False) -> str | None:
    """Prints versions, devices and the environment variables that matter, or with `return_string` returns them."""
    facts = {package: _version(package) for package in ("tinyfn", "numpy", "llvmlite")}
    facts["python"] = " ".join(sys.version.split())
    facts["platform"] = platform.platform()
    facts["devices"] = f"{len(devices())} of kind {devices()[0].device_kind}, {len(local_devices())} local"
    facts["process_count"] = str(process_count())
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith(("TINYFN_", "JAX_", "XLA_")))
    if return_string:
        return "\n".join(lines)
    print(*lines, sep="\n")
    return None
