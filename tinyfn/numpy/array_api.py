"""What the Python array API standard lets a program ask about this namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.core import devices
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array_annotations import Placement
from tinyfn.core.devices import Device
from tinyfn.core.devices.shardings import to_sharding
from tinyfn.core.promotion import canonical, default_dtype
from tinyfn.ir import dtypes
from tinyfn.numpy.datatypes import isdtype

__array_api_version__ = "2024.12"


class NamespaceInfo:
    """The standard's inspection interface."""

    def capabilities(self) -> dict[str, bool | int]:
        """Shapes that depend on values work eagerly and under jit, but are not claimed, as vmap cannot batch them."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> Device:
        """The device that new arrays go to."""
        return devices.current_device()

    def devices(self) -> list[Device]:
        """The devices that `tinyfn.devices` lists."""
        return devices.devices()

    def default_dtypes(self, *, device: Placement | None = None) -> dict[str, np.dtype[Any]]:
        """The dtype that each kind of number has by default, which depends on `enable_x64`."""
        to_sharding(device or self.default_device(), "default_dtypes: device")
        kinds = {"real floating": float, "complex floating": complex, "integral": int, "indexing": int}
        return {name: default_dtype(kind).storage for name, kind in kinds.items()}

    def dtypes(
        self, *, device: Placement | None = None, kind: DTypeLike | tuple[DTypeLike, ...] | None = None
    ) -> dict[str, np.dtype[Any]]:
        """The standard's dtypes that are available now, by name: all, or those of `kind`."""
        to_sharding(device or self.default_device(), "dtypes: device")
        usable = [x for x in dtypes.NUMERIC if canonical(x) is x and not x.is_narrow_float]
        return {x.name: x.storage for x in usable if kind is None or isdtype(x.storage, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The capabilities, devices and dtypes of `tinyfn.numpy`."""
    return NamespaceInfo()
