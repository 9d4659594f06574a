"""Stands in for the HIP runtime and hiprtc, under hip-python."""

import ctypes
import struct

from emulator.compiler import Compiler
from emulator.library import Int, Status, Word, provide, put_int, require
from emulator.streams import Streams

# hipDeviceProp_tR0600, with only name, warpSize, multiProcessorCount and gcnArchName.
_PROPERTIES = struct.Struct("256s52xi76xi768x256s56x")
_VERSION = 60342134
_FEATURES = {"gfx942": ":sramecc+:xnack-"}


class Hip(Streams):
    """A thread has a current device, which starts as the first."""

    @property
    def device(self) -> int:
        return getattr(self.thread, "device", 0)

    def device_named(self, name: int) -> int:
        device = ctypes.c_int(name).value
        self.check_device(device)
        return device

    def check_grid(self, groups: int, threads: int) -> None:
        require(groups * threads < 1 << 32, Status.INVALID_CONFIGURATION)

    def version(self, out: Word) -> None:
        put_int(out, _VERSION)

    def get_device(self, out: Word) -> None:
        put_int(out, self.device)

    def set_device(self, device: Int) -> None:
        self.thread.device = self.device_named(device)

    def properties(self, out: Word, device: Int) -> None:
        self.check_device(device)
        name, gpu = self.settings.architecture, self.settings.gpu
        fields = f"Emulated {name}".encode(), gpu.warp, gpu.cores, (name + _FEATURES.get(name, "")).encode()
        ctypes.memmove(out, _PROPERTIES.pack(*fields), _PROPERTIES.size)


def install() -> None:
    hip, hiprtc = Hip(), Compiler((9, 0), "--offload-arch")
    provide(
        "libamdhip64.so",
        {
            "hipRuntimeGetVersion": hip.version,
            "hipGetDeviceCount": hip.count_devices,
            "hipGetDevicePropertiesR0600": hip.properties,
            "hipGetDevice": hip.get_device,
            "hipSetDevice": hip.set_device,
            "hipDeviceSynchronize": hip.synchronize_device,
            "hipMalloc": hip.allocate,
            "hipFree": hip.free,
            "hipHostMalloc": hip.allocate_pinned,
            "hipMemcpyHtoDAsync": hip.copy_in,
            "hipMemcpyDtoHAsync": hip.copy_out,
            "hipMemcpyDtoDAsync": hip.copy_within,
            "hipMemcpyPeerAsync": hip.copy_between,
            "hipStreamCreateWithFlags": hip.create_stream,
            "hipStreamSynchronize": hip.synchronize_stream,
            "hipStreamWaitEvent": hip.wait_for_event,
            "hipEventCreateWithFlags": hip.create_event,
            "hipEventRecord": hip.record_event,
            "hipEventSynchronize": hip.synchronize_event,
            "hipEventDestroy": hip.destroy_event,
            "hipModuleLoadData": hip.load_module,
            "hipModuleGetFunction": hip.find_function,
            "hipModuleUnload": hip.unload_module,
            "hipModuleLaunchKernel": hip.launch,
            "hipStreamBeginCapture": hip.begin_capture,
            "hipStreamEndCapture": hip.end_capture,
            "hipGraphInstantiateWithFlags": hip.instantiate_graph,
            "hipGraphDestroy": hip.destroy_graph,
            "hipGraphLaunch": hip.launch_graph,
            "hipGraphExecDestroy": hip.destroy_instance,
        },
    )
    provide(
        "libhiprtc.so",
        {
            "hiprtcVersion": hiprtc.version,
            "hiprtcCreateProgram": hiprtc.create,
            "hiprtcDestroyProgram": hiprtc.destroy,
            "hiprtcCompileProgram": hiprtc.compile,
            "hiprtcGetProgramLogSize": hiprtc.log_size,
            "hiprtcGetProgramLog": hiprtc.log,
            "hiprtcGetCodeSize": hiprtc.code_size,
            "hiprtcGetCode": hiprtc.code,
        },
    )
