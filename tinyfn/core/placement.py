"""Moves pytrees of arrays between the host and the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.convert import as_array, aval_of
from tinyfn.core.devices import Device
from tinyfn.core.pytree import broadcast_prefix, flatten_sorted
from tinyfn.core.sharding import SingleDeviceSharding
from tinyfn.ir import dtypes


def device_put(x: Any, device: Any = None) -> Any:
    """The leaves of `x` as arrays on `device`, which may be a prefix of the tree."""
    leaves, structure = flatten_sorted(x)
    for place in broadcast_prefix(device, structure, "device_put: device"):
        if place is not None and not isinstance(place, Device | SingleDeviceSharding):
            raise ValueError(f"device_put: device must be one of tinyfn.devices(), but is {place!r}.")
    return structure.unflatten([as_array(leaf, "device_put") for leaf in leaves])


def device_get(x: Any) -> Any:
    """`x` with its arrays as NumPy arrays. Random keys and other leaves stay as they are."""
    leaves, structure = flatten_sorted(x)
    numeric = [isinstance(leaf, Array) and leaf._aval.dtype is not dtypes.key for leaf in leaves]
    return structure.unflatten([np.asarray(leaf) if flag else leaf for leaf, flag in zip(leaves, numeric)])


def block_until_ready(x: Any) -> Any:
    """Waits until every array in `x` is computed, and returns `x`. On the CPU they always are."""
    return x


def typeof(x: Any) -> ShapeDtypeStruct:
    """The shape, dtype and weakness of an array or a scalar."""
    return ShapeDtypeStruct._of(aval_of(x, "typeof"))
