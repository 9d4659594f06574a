"""Exchanges arrays with other libraries through DLPack.

A consumer gets a copy, as it must have no way to change an array: DLPack's first version has no read-only flag,
and PyTorch and others ignore the one in later versions. The copy of an array on one NVIDIA GPU stays there, and
any other is on the host.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tinyfn.backends.dlpack import host_capsule
from tinyfn.core.array import Array
from tinyfn.core.devices import Device, local_devices, processor_of
from tinyfn.core.devices.shardings import SingleDeviceSharding
from tinyfn.core.devices.storage import Placed, moved
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.promotion import FLOAT0
from tinyfn.ir import dtypes

if TYPE_CHECKING:
    from tinyfn.backends.nv.dlpack import Borrowed

HOST: tuple[int, int] = (1, 0)
ON_NVIDIA: tuple[int, ...] = (2, 13)  # Device memory, and managed memory.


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


def capsule(x: Array, options: dict[str, Any]) -> Any:
    """`x.__dlpack__(**options)`."""
    if options.get("copy") is False:
        raise BufferError(
            "an Array is exported as a copy, since DLPack cannot stop a consumer from writing to it, but "
            "copy=False. Use copy=None, or numpy.asarray for a read-only view."
        )
    if x._aval.dtype is FLOAT0:
        raise BufferError("DLPack has no type for float0, which holds no numbers.")
    if on_gpu := _gpu_capsule(x, options.get("stream"), options.get("dl_device")):
        return on_gpu
    data = x._read(ConcretizationTypeError, "through DLPack")
    return host_capsule(data if options.get("copy") else data.copy(), x._aval.dtype, options)


def _gpu_capsule(x: Array, stream: int | None, wanted: tuple[int, int] | None) -> Any:
    """None if the array has to pass through the host."""
    device, own = _nvidia_device(x), dlpack_device(x)
    if device is None or wanted == HOST:
        return None
    if wanted not in (None, own):
        raise BufferError(f"this array is on DLPack's device {own}, not {wanted}. Move it with device_put.")
    from tinyfn.backends.nv import dlpack

    if not isinstance(storage := x._stored(), Placed):
        storage = x._buffer = moved(storage, x.sharding, committed=False)
    gpu = processor_of(device)
    return dlpack.capsule_of(gpu, gpu.clone(storage.blocks[0]), x._aval.dtype, stream)


def gpu_copy(source: Any) -> tuple[Placed, Borrowed]:
    """A copy of another library's tensor, on the NVIDIA GPU that holds it."""
    from tinyfn.backends.nv import dlpack

    _, ordinal = source.__dlpack_device__()
    for device in local_devices(backend="nv"):
        if dlpack.driver_of(gpu := processor_of(device)).ordinal == ordinal:
            borrowed = dlpack.copy_of(gpu, source)
            return Placed(SingleDeviceSharding(device), borrowed.block.shape, [borrowed.block]), borrowed
    raise ValueError(f"from_dlpack: the tensor is on NVIDIA GPU {ordinal}, which this process does not use.")
