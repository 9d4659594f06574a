"""Assembles an array on a mesh from the blocks that this process holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.devices import processor_of
from tinyfn.core.devices.shardings import Sharding, SingleDeviceSharding, to_sharding
from tinyfn.core.devices.storage import Placed, moved, to_host
from tinyfn.core.placement import placed
from tinyfn.core.promotion import canonical, exact_dtype
from tinyfn.core.pytree import broadcast_prefix, flatten_sorted


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[ArrayLike], *, dtype: DTypeLike | None = None
) -> Array:
    """An array from its block on each of this process's devices. A `dtype` must be that of the blocks."""
    sharding = to_sharding(sharding, "make_array_from_single_device_arrays: sharding")
    if not isinstance(arrays, list | tuple):
        raise TypeError(
            f"make_array_from_single_device_arrays needs a list of arrays, but got {type(arrays).__name__}."
        )
    devices, expected = sharding.mesh.local_devices, sharding.shard_shape(tuple(shape))
    if not devices:
        raise ValueError(f"none of the devices of {sharding} belongs to this process.")
    blocks = {x.device: x for x in map(as_array, arrays)}
    types = {x._aval[:2] for x in blocks.values()}
    if set(blocks) != set(devices) or types != {(expected, blocks[devices[0]]._aval.dtype)}:
        raise ValueError(
            f"an array of shape {tuple(shape)} with {sharding} needs a block of shape {expected} and of one dtype on "
            f"each of {devices}, but got {[(x._aval, x.device) for x in blocks.values()]}."
        )
    buffers = [moved(blocks[device]._stored(), SingleDeviceSharding(device)).blocks[0] for device in devices]
    aval = blocks[devices[0]]._aval._replace(shape=tuple(shape))
    if dtype is not None and canonical(exact_dtype(dtype)) is not aval.dtype:
        raise ValueError(
            f"an array was to be assembled with the dtype {dtype}, but its blocks have {aval.dtype}."
        )
    return Array(aval, Placed(sharding, aval.shape, buffers))


def make_array_from_callback(
    shape: Sequence[int],
    sharding: Sharding,
    data_callback: Callable[[tuple[slice, ...]], ArrayLike],
    dtype: DTypeLike | None = None,
) -> Array:
    """Builds an array of `shape` with this `sharding`, from one block at a time.

    `data_callback(index)` gets a tuple of slices, and returns that part of the whole array. A process asks only for the
    blocks of its own devices. A `dtype` must be that of the blocks.
    """
    sharding = to_sharding(sharding, "make_array_from_callback: sharding")
    indices = sharding.addressable_devices_indices_map(tuple(shape))
    blocks = [placed(as_array(data_callback(index)), device, "a block") for device, index in indices.items()]
    return make_array_from_single_device_arrays(shape, sharding, blocks, dtype=dtype)


@overload
def make_array_from_process_local_data(
    sharding: Any, local_data: ArrayLike, global_shape: Sequence[int] | None = None
) -> Array: ...
@overload
def make_array_from_process_local_data(
    sharding: Any, local_data: object, global_shape: Any = None
) -> Any: ...
def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Builds arrays that span processes, from the part that each process has loaded. Every process calls it.

    Args:
        sharding: The layout of the result, or a pytree with one for each part of `local_data`.
        local_data: A pytree of arrays. Along each axis, one holds the blocks of this process's devices in order, or
            else the whole axis.
        global_shape: The shape of the result. By default, `local_data` is taken to hold only this process's blocks.
    """
    caller = "make_array_from_process_local_data"
    leaves, structure = flatten_sorted(local_data)
    shapes = broadcast_prefix(global_shape, structure, f"{caller}: global_shape", _is_shape)
    places = broadcast_prefix(sharding, structure, f"{caller}: sharding")
    shardings = [to_sharding(x, f"{caller}: sharding") for x in places]
    return structure.unflatten(map(_from_local, shardings, map(as_array, leaves), shapes))


def _is_shape(x: Any) -> bool:
    return x is None or (isinstance(x, tuple | list) and all(hasattr(size, "__index__") for size in x))


def _from_local(sharding: Sharding, x: Array, shape: Sequence[int] | None) -> Array:
    """A global array from this process's data. Along each axis, `x` holds all of it or only the local parts."""
    data, probe = to_host(x._stored()), (sharding.num_devices,) * x.ndim
    indices = sharding.addressable_devices_indices_map(probe).values()
    # For each axis: where this process's parts start, and how many parts there are in all.
    starts = [sorted({index[axis].start or 0 for index in indices}) for axis in range(x.ndim)]
    parts = [sharding.num_devices // size for size in sharding.shard_shape(probe)]
    inferred = [n * count // len(own) for n, count, own in zip(x.shape, parts, starts)]
    whole = tuple(inferred if shape is None else shape)
    fits = all(n in (local, guess) for n, local, guess in zip(whole, x.shape, inferred))
    if len(whole) != x.ndim or not fits:
        raise ValueError(
            f"local data of shape {x.shape} does not fit the global shape {whole} under {sharding}."
        )
    sharding._constraint(whole, f"local data of shape {x.shape} makes an array that")
    sizes, blocks = sharding.shard_shape(whole), []
    for device, index in zip(sharding.mesh.local_devices, indices):
        numbers = [
            (part.start or 0) * count // sharding.num_devices if n == local else own.index(part.start or 0)
            for part, count, own, n, local in zip(index, parts, starts, whole, x.shape)
        ]
        block = np.asarray(data[tuple([slice(k * size, (k + 1) * size) for k, size in zip(numbers, sizes)])])
        blocks.append(processor_of(device).upload(block.copy()))
    return Array(x._aval._replace(shape=whole), Placed(sharding, whole, blocks))
