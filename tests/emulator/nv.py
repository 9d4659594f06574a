"""Stands in for the CUDA driver and NVRTC, under cuda-bindings."""

import ctypes
from collections.abc import Callable

from emulator import cublas, cusolver, nccl
from emulator.compiler import Compiler
from emulator.library import Int, Status, Text, Unsigned, Word, callback, provide, put_int, put_word, require
from emulator.settings import ARCHITECTURES
from emulator.streams import Streams

_FIRST_CONTEXT = 0x100
_MOST_GROUPS = (1 << 31) - 1
_CAPABILITIES = sorted(
    int(name[3:]) for name, gpu in ARCHITECTURES.items() if gpu.vendor == "nv" and name != "sm_70"
)


class Cuda(Streams):
    """A thread has a stack of contexts, which starts empty."""

    def __init__(self) -> None:
        super().__init__()
        self.initialised = False
        self.peers: set[tuple[int, int]] = set()  # Each a device, and one whose memory it may reach.

    @property
    def _contexts(self) -> list[int]:
        return vars(self.thread).setdefault("contexts", [])

    @property
    def device(self) -> int:
        require(self._contexts, Status.INVALID_CONTEXT)
        return self._contexts[-1] - _FIRST_CONTEXT

    def device_named(self, name: int) -> int:
        require(0 <= name - _FIRST_CONTEXT < len(self.heaps), Status.INVALID_CONTEXT)
        return name - _FIRST_CONTEXT

    def check_grid(self, groups: int, threads: int) -> None:
        require(groups <= _MOST_GROUPS)

    def check_device(self, device: int) -> None:
        require(self.initialised, Status.NOT_INITIALIZED)
        super().check_device(device)

    def initialise(self, flags: Unsigned) -> None:
        require(not flags)
        require(self.heaps, Status.NO_DEVICE)
        self.initialised = True

    def version(self, out: Word) -> None:
        put_int(out, 13000)

    def get_device(self, out: Word, ordinal: Int) -> None:
        self.check_device(ordinal)
        put_int(out, ordinal)

    def name(self, out: Word, size: Int, device: Int) -> None:
        self.check_device(device)
        name = f"Emulated {self.settings.architecture}".encode()[: size - 1] + b"\0"
        ctypes.memmove(out, name, len(name))

    def attribute(self, out: Word, number: Int, device: Int) -> None:
        self.check_device(device)
        major, minor = divmod(int(self.settings.architecture[3:]), 10)
        attributes = {16: self.settings.gpu.cores, 75: major, 76: minor}  # Numbered as in cuda.h.
        require(number in attributes)
        put_int(out, attributes[number])

    def can_access_peer(self, out: Word, device: Int, peer: Int) -> None:
        self.check_device(device)
        self.check_device(peer)
        put_int(out, device != peer)

    def enable_peer_access(self, context: Word, flags: Unsigned) -> None:
        pair = self.device, self.device_named(context)
        require(not flags and pair[0] != pair[1])
        require(pair not in self.peers, Status.PEER_ACCESS_ALREADY_ENABLED)
        self.peers.add(pair)

    def copy_between(
        self, to: Word, taker: Word, source: Word, giver: Word, nbytes: Word, stream: Word
    ) -> None:
        """A real driver would go slowly through the host. This one refuses, so that a test notices."""
        require(
            (self.device_named(taker), self.device_named(giver)) in self.peers, Status.PEER_ACCESS_NOT_ENABLED
        )
        super().copy_between(to, taker, source, giver, nbytes, stream)

    def retain_context(self, out: Word, device: Int) -> None:
        self.check_device(device)
        put_word(out, _FIRST_CONTEXT + device)

    def push_context(self, context: Word) -> None:
        self.device_named(context)
        self._contexts.append(context)

    def pop_context(self, out: Word) -> None:
        put_word(out, _FIRST_CONTEXT + self.device)
        self._contexts.pop()


def _count_architectures(out: Word) -> None:
    put_int(out, len(_CAPABILITIES))


def _list_architectures(out: Word) -> None:
    for k, capability in enumerate(_CAPABILITIES):
        put_int(out + 4 * k, capability)


def install() -> None:
    cuda, nvrtc = Cuda(), Compiler((13, 0), "--gpu-architecture")
    driver: dict[bytes, Callable[..., None]] = {
        b"cuInit": cuda.initialise,
        b"cuDriverGetVersion": cuda.version,
        b"cuDeviceGetCount": cuda.count_devices,
        b"cuDeviceGet": cuda.get_device,
        b"cuDeviceGetName": cuda.name,
        b"cuDeviceGetAttribute": cuda.attribute,
        b"cuDevicePrimaryCtxRetain": cuda.retain_context,
        b"cuDeviceCanAccessPeer": cuda.can_access_peer,
        b"cuCtxEnablePeerAccess": cuda.enable_peer_access,
        b"cuCtxPushCurrent": cuda.push_context,
        b"cuCtxPopCurrent": cuda.pop_context,
        b"cuCtxSynchronize": cuda.synchronize_device,
        b"cuMemAlloc": cuda.allocate,
        b"cuMemFree": cuda.free,
        b"cuMemHostAlloc": cuda.allocate_pinned,
        b"cuMemcpyHtoDAsync": cuda.copy_in,
        b"cuMemcpyDtoHAsync": cuda.copy_out,
        b"cuMemcpyDtoDAsync": cuda.copy_within,
        b"cuMemcpyPeerAsync": cuda.copy_between,
        b"cuStreamCreate": cuda.create_stream,
        b"cuStreamSynchronize": cuda.synchronize_stream,
        b"cuStreamWaitEvent": cuda.wait_for_event,
        b"cuEventCreate": cuda.create_event,
        b"cuEventRecord": cuda.record_event,
        b"cuEventSynchronize": cuda.synchronize_event,
        b"cuEventDestroy": cuda.destroy_event,
        b"cuModuleLoadData": cuda.load_module,
        b"cuModuleGetFunction": cuda.find_function,
        b"cuModuleUnload": cuda.unload_module,
        b"cuLaunchKernel": cuda.launch,
        b"cuStreamBeginCapture": cuda.begin_capture,
        b"cuStreamEndCapture": cuda.end_capture,
        b"cuGraphInstantiateWithFlags": cuda.instantiate_graph,
        b"cuGraphDestroy": cuda.destroy_graph,
        b"cuGraphLaunch": cuda.launch_graph,
        b"cuGraphExecDestroy": cuda.destroy_instance,
    }

    def find(name: Text, out: Word, version: Int, flags: Word, outcome: Word) -> None:
        put_word(out, callback(driver[name]) if name in driver else 0)

    provide("libcuda.so.1", {"cuGetProcAddress_v2": find, "cuDriverGetVersion": cuda.version})
    for library in (nccl, cublas, cusolver):
        library.install(cuda)
    provide(
        "libnvrtc.so.13",
        {
            "nvrtcVersion": nvrtc.version,
            "nvrtcGetNumSupportedArchs": _count_architectures,
            "nvrtcGetSupportedArchs": _list_architectures,
            "nvrtcCreateProgram": nvrtc.create,
            "nvrtcDestroyProgram": nvrtc.destroy,
            "nvrtcCompileProgram": nvrtc.compile,
            "nvrtcGetProgramLogSize": nvrtc.log_size,
            "nvrtcGetProgramLog": nvrtc.log,
            "nvrtcGetCUBINSize": nvrtc.code_size,
            "nvrtcGetCUBIN": nvrtc.code,
        },
    )
