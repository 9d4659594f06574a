"""Reads JAX's environment variables, and sets those that make child processes run on tinyfn too."""

from __future__ import annotations

import os
import re
import sys

from tinyfn.backends.cpu.host import whole_number
from tinyfn.core.config import config
from tinyfn.core.config_table import OPTIONS, from_text

# Where tinyfn's own variable has another name. If that is set, it wins.
_OWN_NAMES = {
    "platform_name": "PLATFORMS",
    "compilation_cache_dir": "CACHE_DIR",
    "compilation_cache_max_size": "CACHE_MEGABYTES",
}
# JAX lacks the first two, and `cpu_devices` reads the third later.
_SKIPPED = ("checked", "profiling", "num_cpu_devices")
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def read_settings() -> None:
    """Applies each `JAX_NAME` to the setting `name`."""
    for name in OPTIONS:
        variable, own = f"JAX_{name.upper()}", f"TINYFN_{_OWN_NAMES.get(name, name.upper())}"
        if (text := os.environ.get(variable)) and not os.environ.get(own) and name not in _SKIPPED:
            config.update(name, from_text(name, text, variable))


def cpu_devices() -> int | None:
    """How many CPU devices JAX's variables ask for. Programs set them at any time before they first use a device."""
    if os.environ.get("JAX_NUM_CPU_DEVICES", "") not in ("", "-1"):
        return whole_number("JAX_NUM_CPU_DEVICES")
    counts = re.findall(r"xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(counts[-1]) if counts else None


def extend_to_children() -> None:
    """Makes each Python that this process starts run `startup/sitecustomize.py`."""
    others = [x for x in os.environ.get("PYTHONPATH", "").split(os.pathsep) if x != _STARTUP]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *others] if others != [""] else [_STARTUP])
    os.environ["TINYFN_COMPAT"] = sys.prefix
