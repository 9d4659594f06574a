"""DLPack. An array on one NVIDIA GPU stays there, and any other passes through the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tinyfn.core.devices import Device, local_devices, processor_of
from tinyfn.core.sharding import SingleDeviceSharding
from tinyfn.core.storage import Placed, copied, moved
from tinyfn.ir import dtypes

if TYPE_CHECKING:
    from tinyfn.backends.nv.dlpack import Borrowed
    from tinyfn.core.array import Array

HOST = (1, 0)
ON_NVIDIA = (2, 13)  # Device memory, and managed memory.


def _nvidia_device(x: Array) -> Device | None:
    """A tracer, a deleted array and a random key are left to the host's way, which knows their errors."""
    if x._buffer is None or x._aval.dtype is dtypes.key or x.sharding.num_devices > 1:
        return None
    return x.device if x.device.backend == "nv" else None


def dlpack_device(x: Array) -> tuple[int, int]:
    device = _nvidia_device(x)
    if device is None:
        return HOST
    from tinyfn.backends.nv import dlpack

    return dlpack.CUDA, dlpack.driver_of(processor_of(device)).ordinal


def gpu_capsule(x: Array, stream: int | None, wanted: tuple[int, int] | None, copy: bool | None) -> Any:
    """None if the array has to pass through the host."""
    device, own = _nvidia_device(x), dlpack_device(x)
    if device is None or (wanted == HOST and copy is not False):
        return None
    if wanted not in (None, own):
        raise BufferError(f"this array is on DLPack's device {own}, not {wanted}. Move it with device_put.")
    from tinyfn.backends.nv import dlpack

    if not isinstance(storage := x._stored(), Placed):
        storage = x._buffer = moved(storage, x.sharding, committed=False)
    shared = copied(storage) if copy else storage
    assert isinstance(shared, Placed)
    return dlpack.capsule_of(processor_of(device), shared.blocks[0], x._aval.dtype, stream)


def gpu_copy(source: Any) -> tuple[Placed, Borrowed]:
    """A copy of another library's tensor, on the NVIDIA GPU that holds it."""
    from tinyfn.backends.nv import dlpack

    _, ordinal = source.__dlpack_device__()
    for device in local_devices(backend="nv"):
        if dlpack.driver_of(gpu := processor_of(device)).ordinal == ordinal:
            borrowed = dlpack.copy_of(gpu, source)
            return Placed(SingleDeviceSharding(device), borrowed.block.shape, [borrowed.block]), borrowed
    raise ValueError(f"from_dlpack: the tensor is on NVIDIA GPU {ordinal}, which this process does not use.")
