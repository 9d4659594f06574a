"""How an array is laid out over devices. Every array is whole on one device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tinyfn.core.devices import Device


class _EmptyMesh:
    """The mesh of an array that is not split. Code that supports sharding asks it whether there is any."""

    empty = True
    axis_names = explicit_axes = ()
    are_all_axes_explicit = False


class Sharding:
    """The base class of every layout."""


@dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array is on `device`."""

    device: Device
    mesh: ClassVar[_EmptyMesh] = _EmptyMesh()

    @property
    def device_set(self) -> set[Device]:
        return {self.device}
