"""The devices that arrays live on: which there are, and which one is the default."""

from __future__ import annotations

import functools
import importlib
import os
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tinyfn import system
from tinyfn.backends.cpu import host
from tinyfn.backends.cpu.processor import cpu
from tinyfn.backends.interface import Processor
from tinyfn.core.config import on_update, settings
from tinyfn.core.tracebacks import warn

if TYPE_CHECKING:
    from tinyfn.backends.mpi import Job

# The backends that are used without being named. An OpenCL device may be a CPU, or a small GPU that is slower than one.
_USUAL_GPUS = ("nv", "amd", "metal")
_ALIASES = {"cuda": "nv", "rocm": "amd"}


@dataclass(frozen=True)
class Device:
    """One place where arrays are stored and computed."""

    backend: str  # "cpu", "nv", "amd", "metal" or "opencl".
    id: int
    process_index: int
    local_hardware_id: int  # Among the devices of its process and backend.
    device_kind: str = field(compare=False)

    @property
    def platform(self) -> str:
        return "cpu" if self.backend == "cpu" else "gpu"

    @property
    def host_id(self) -> int:
        """Another name for `process_index`."""
        return self.process_index

    task_id = host_id

    def default_memory(self) -> Memory:
        """The memory that holds its arrays."""
        return Memory(self)

    def addressable_memories(self) -> list[Memory]:
        return [self.default_memory()]

    def memory(self, kind: str) -> Memory:
        if kind != Memory.kind:
            raise ValueError(f"{self} has no memory of kind {kind!r}. Its only kind is {Memory.kind!r}.")
        return self.default_memory()

    def memory_stats(self) -> None:
        """None, which says that no statistics are kept. `live_arrays` lists what holds memory."""
        return None

    def __repr__(self) -> str:
        return f"{self.backend.capitalize()}Device(id={self.id})"


@dataclass(frozen=True)
class Memory:
    """A device's own memory."""

    device: Device
    kind = "device"

    @property
    def platform(self) -> str:
        return self.device.platform

    @property
    def process_index(self) -> int:
        return self.device.process_index

    def addressable_by_devices(self) -> list[Device]:
        return [self.device]


class _Process:
    """This process's place in its job."""

    job: Job | None = None
    has_gpus = False  # Whether it has opened any GPU.
    threads: int = host.THREADS
    gpu_share: slice = slice(None)  # Which of the machine's GPUs are its own.
    # Asked for the number of CPU devices if neither the setting nor tinyfn's variable gives it.
    cpu_devices_otherwise: Callable[[], int | None] | None = None


process: _Process = _Process()
_found: dict[str, list[Device]] = {}


@functools.cache
def _gpus(backend: str) -> Sequence[Processor]:
    from tinyfn.backends.gpu.processor import Gpu

    try:
        module = importlib.import_module(f"tinyfn.backends.{backend}.driver")
    except ImportError as error:
        where = "macOS, and " if backend == "metal" and sys.platform != "darwin" else ""
        raise RuntimeError(
            f"the {backend} backend needs {where}its extra ({error}). Run: pip install 'tinyfn[{backend}]'"
        ) from error
    drivers, process.has_gpus = module.drivers(), True
    return [Gpu(driver) for driver in drivers[process.gpu_share] or drivers]


def _named(backend: str, where: str) -> str:
    name = _ALIASES.get(backend, backend)
    if name != "cpu" and name not in system.GPU_SIGNS:
        raise RuntimeError(
            f"Unknown backend: {where} is {backend!r}, but there are only cpu, {', '.join(system.GPU_SIGNS)}."
        )
    return name


def _backends_in(platforms: str) -> list[str]:
    """The backends in a list such as "cuda,cpu", in which "gpu" stands for the usual ones."""
    names = platforms.lower().replace(",", " ").split()
    return [x for name in names for x in (_USUAL_GPUS if name == "gpu" else [_ALIASES.get(name, name)])]


def is_present(backend: str) -> bool:
    """Whether the machine shows signs of such a device. No driver is loaded."""
    return backend == "cpu" or any(map(os.path.exists, system.GPU_SIGNS.get(backend, ())))


def _first_of(platforms: str, where: str) -> str:
    """The first of these backends that the machine has. Failing that the first of all, which will say what it lacks."""
    backends = _backends_in(platforms) or [platforms]
    present = [x for x in backends if is_present(x)]
    return _named((present or backends)[0], where)


@functools.cache
def _default_backend() -> str:
    """A GPU that is present but cannot be used is reported, and never passed over in silence."""
    if chosen := settings.platform_name or settings.platforms:
        return _first_of(
            chosen, "the setting " + ("platform_name" if settings.platform_name else "platforms")
        )
    if chosen := os.environ.get("TINYFN_PLATFORMS", "").strip():
        return _first_of(chosen, "TINYFN_PLATFORMS")
    for backend in filter(is_present, _USUAL_GPUS):
        try:
            _gpus(backend)
            return backend
        except RuntimeError as error:
            warn(f"using the CPU, as {error}\nTo choose the CPU, set TINYFN_PLATFORMS=cpu.")
    return "cpu"


def _cpu_count() -> int:
    if settings.num_cpu_devices > 0:
        return settings.num_cpu_devices
    otherwise = process.cpu_devices_otherwise
    return host.whole_number("TINYFN_NUM_CPU_DEVICES") or (otherwise and otherwise()) or 1


def _check_cpu_count(count: int) -> None:
    if count < 1 and count != -1:
        raise ValueError(f"num_cpu_devices must be at least 1, or -1 for the default, but is {count}.")
    if "cpu" in _found and count not in (-1, present := local_device_count("cpu")):
        raise RuntimeError(
            f"num_cpu_devices cannot become {count}, as {present} are in use. Set it before anything that "
            "lists or uses devices."
        )


def _check_platforms(platforms: str | None) -> None:
    is_chosen = _default_backend.cache_info().currsize
    if is_chosen and platforms and _default_backend() not in _backends_in(platforms):
        warn(
            f"the platform stays {_default_backend()}, and does not become {platforms!r}. Set it before anything "
            "that lists or uses devices."
        )


on_update.update(num_cpu_devices=_check_cpu_count, platforms=_check_platforms, platform_name=_check_platforms)


def _listed(backend: str) -> list[Device]:
    if backend not in _found:
        kinds = ["cpu"] * _cpu_count() if backend == "cpu" else [gpu.name for gpu in _gpus(backend)]
        by_process = process.job.everyones(kinds) if process.job else [kinds]
        if process.job:
            process.job.check_device_count(max(map(len, by_process)))
        places = [(index, k, kind) for index, each in enumerate(by_process) for k, kind in enumerate(each)]
        _found[backend] = [Device(backend, number, *place) for number, place in enumerate(places)]
    return _found[backend]


def join(job: Job) -> None:
    """Lists the devices of every process. Processes on one machine share out its cores and its GPUs."""
    if _found:
        raise RuntimeError("distributed.initialize() must come before anything that lists or uses devices.")
    places = job.everyones((platform.node(), host.cores()))
    own = places[job.index]
    here = [index for index, place in enumerate(places) if place[0] == own[0]]
    process.job, process.gpu_share = job, slice(here.index(job.index), None, len(here))
    process.threads = host.whole_number("TINYFN_NUM_THREADS") or max(host.THREADS // places.count(own), 1)
    _listed("cpu")
    _listed(_default_backend())


def processor_of(device: Device, among: Sequence[Device] = ()) -> Processor:
    """What runs programs for `device`. CPU devices that run one together (`among`) divide the cores between them."""
    if device.process_index != (own := process_index()):
        raise ValueError(f"{device} belongs to process {device.process_index}, and this is {own}.")
    if device.backend != "cpu":
        return _gpus(device.backend)[device.local_hardware_id]
    if len(among) <= 1:
        return cpu(process.threads, 0)
    return cpu(max(process.threads // len(among), 1), 1 + among.index(device))


def processors() -> list[Processor]:
    """The CPU's processor, and those of each GPU backend that has been used."""
    return [cpu(process.threads, 0), *(gpu for name in _found if name != "cpu" for gpu in _gpus(name))]


@functools.cache
def first_device() -> Device:
    return local_devices()[0]


def current_device() -> Device:
    """Where operations run when no operand is committed to a device."""
    chosen = settings.default_device
    if chosen is None:
        return first_device()
    return local_devices(backend=chosen)[0] if type(chosen) is str else chosen


def is_on_host() -> bool:
    """Whether the current device is the first device and a CPU, whose arrays are plain NumPy arrays."""
    chosen = settings.default_device
    return _default_backend() == "cpu" and (chosen is None or current_device() == first_device())


def devices(backend: str | None = None) -> list[Device]:
    """The devices of every process: those of `backend`, or of the default one.

    A backend is "cpu", "nv" (or "cuda"), "amd" (or "rocm"), "metal" or "opencl", and "gpu" is the one in use.

    Examples:
        >>> tinyfn.devices("cpu")[0]
        CpuDevice(id=0)
    """
    if backend == "gpu" and _default_backend() == "cpu":
        raise RuntimeError(
            "Unknown backend: there is no GPU in use. To learn why, set TINYFN_PLATFORMS to nv, amd, metal or opencl."
        )
    return list(_listed(_default_backend() if backend in (None, "gpu") else _named(str(backend), "backend")))


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """Those of `devices(backend)` that belong to one process; by default, this one."""
    index = _own_index() if process_index is None else process_index
    return [device for device in devices(backend) if device.process_index == index]


def device_count(backend: str | None = None) -> int:
    """How many devices `backend`, or the default one, has in all processes together."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """How many devices `backend`, or the default one, has in this process."""
    return len(local_devices(backend=backend))


def default_backend() -> str:
    """The platform of the default devices: "cpu" or "gpu"."""
    return first_device().platform


def process_index(backend: Any = None) -> int:
    """This process's number in its job. Every backend has the same processes."""
    return process.job.index if process.job else 0


def process_count(backend: Any = None) -> int:
    """How many processes the job has. It is 1 until `distributed.initialize` joins others."""
    return process.job.count if process.job else 1


def process_indices(backend: Any = None) -> list[int]:
    """The number of every process in the job."""
    return list(range(process_count()))


_own_index = process_index  # For `local_devices`, whose parameter hides that name.
