"""Where an array's elements are, and how they get from one place to another through the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyfn.backends.dlpack import stand_in
from tinyfn.backends.interface import Buffer
from tinyfn.core.devices import processor_of
from tinyfn.core.devices.shardings import Sharding
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray


@dataclass(eq=False, slots=True)
class Placed:
    """Arrays share these, so none is changed once it is made."""

    sharding: Sharding
    shape: Shape
    blocks: Sequence[Buffer]  # One for each of this process's devices, in the order of the mesh.
    committed: bool = True  # If so, operations on it run where it is. If not, it moves to where they run.


# A NumPy array is uncommitted and belongs to the first device. If that is a GPU, its first use uploads it.
Storage = NDArray | Placed


def _key(index: tuple[slice, ...]) -> tuple[int | None, ...]:
    return tuple([part.start for part in index])


def to_host(storage: Storage) -> NDArray:
    if not isinstance(storage, Placed):
        return storage
    sharding, shape, blocks = storage.sharding, storage.shape, storage.blocks
    if sharding.is_fully_replicated:
        return processor_of(sharding.mesh.local_devices[0]).download(blocks[0])
    indices = sharding.addressable_devices_indices_map(shape)
    distinct = {_key(index): (device, block) for (device, index), block in zip(indices.items(), blocks)}
    if len(distinct) < len(set(map(_key, sharding.devices_indices_map(shape).values()))):
        raise RuntimeError(
            f"parts of this array of shape {shape} are in other processes. Read its addressable_shards, or first "
            "give every process all of it with device_put(x, NamedSharding(mesh, P()))."
        )
    whole = np.empty(shape, blocks[0].dtype)
    for device, block in distinct.values():
        whole[indices[device]] = processor_of(device).download(block)
    return whole


def from_host(data: NDArray, sharding: Sharding, committed: bool = True) -> Placed:
    """Uploads each local device's block of `data`. Blocks are copies, so that none keeps the whole array alive."""
    if sharding.is_fully_replicated:
        parts = dict.fromkeys(sharding.mesh.local_devices, data)
    else:
        indices = sharding.addressable_devices_indices_map(data.shape)
        parts = {device: data[index].copy() for device, index in indices.items()}
    if not parts:
        raise ValueError(f"none of the devices of {sharding} belongs to this process.")
    blocks = [processor_of(device).upload(x) for device, x in parts.items()]
    return Placed(sharding, data.shape, blocks, committed)


def moved(storage: Storage, sharding: Sharding, committed: bool = True) -> Placed:
    """The array under `sharding`. Blocks in place are shared, and a whole array goes straight from GPU to GPU."""
    if isinstance(storage, Placed):
        before, ndim = storage.sharding, len(storage.shape)
        old, new = before.mesh.local_devices, sharding.mesh.local_devices
        if old == new and (before == sharding or before.is_equivalent_to(sharding, ndim)):
            return Placed(sharding, storage.shape, storage.blocks, committed)
        is_whole = before.is_fully_replicated and sharding.is_fully_replicated
        if is_whole and new and old[0].backend == new[0].backend != "cpu":
            held = dict(zip(old, storage.blocks))
            blocks = [held.get(device) or processor_of(device).clone(storage.blocks[0]) for device in new]
            return Placed(sharding, storage.shape, blocks, committed)
    return from_host(to_host(storage), sharding, committed)


def copied(storage: Storage) -> Storage:
    if not isinstance(storage, Placed):
        return storage.copy()
    devices = storage.sharding.mesh.local_devices
    return replace(storage, blocks=[processor_of(d).clone(x) for d, x in zip(devices, storage.blocks)])


def wait_for(storage: Storage | None) -> None:
    if isinstance(storage, Placed):
        for device in storage.sharding.mesh.local_devices:
            processor_of(device).synchronize()


class _Sealed:
    """Describes memory to NumPy as read-only, by a capsule that keeps its owner alive and out of reach."""

    __slots__ = ("__array_struct__",)

    def __init__(self, data: NDArray) -> None:
        self.__array_struct__ = data.__array_struct__


def read_only(data: NDArray, dtype: DType) -> NDArray:
    """A view of `data` that `setflags` cannot make writable, and whose `base` does not lead to `data`."""
    plain = stand_in(dtype)
    view = data.view(plain.storage)
    view.setflags(write=False)
    sealed = np.asarray(_Sealed(view))
    return sealed if plain is dtype else sealed.view(dtype.storage)
