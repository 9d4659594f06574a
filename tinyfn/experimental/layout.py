"""The order of an array's elements in memory. It is always row-major, and asking for another changes no value."""

from tinyfn.core.devices.shardings import ElementOrder as Layout
from tinyfn.core.devices.shardings import Format

__all__ = ["Format", "Layout"]
