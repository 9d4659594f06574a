"""AMD GPUs, through the HIP runtime."""

from __future__ import annotations

from typing import Any

from hip import hip

from tinyfn.backends.amd.compiler import ARCHITECTURES, Compiler
from tinyfn.backends.gpu.bindings import checked, text_of
from tinyfn.backends.gpu.driver import Driver
from tinyfn.backends.gpu.streams import Api, StreamDriver


class HipDriver(StreamDriver):
    api = Api(
        allocate=hip.hipMalloc,
        free=hip.hipFree,
        allocate_pinned=hip.hipHostMalloc,
        copy_in=hip.hipMemcpyHtoDAsync,
        copy_out=hip.hipMemcpyDtoHAsync,
        copy_within=hip.hipMemcpyDtoDAsync,
        copy_between=hip.hipMemcpyPeerAsync,
        create_stream=hip.hipStreamCreateWithFlags,
        synchronize_stream=hip.hipStreamSynchronize,
        synchronize_device=hip.hipDeviceSynchronize,
        wait_for_event=hip.hipStreamWaitEvent,
        create_event=hip.hipEventCreateWithFlags,
        record_event=hip.hipEventRecord,
        synchronize_event=hip.hipEventSynchronize,
        destroy_event=hip.hipEventDestroy,
        load_module=hip.hipModuleLoadData,
        find_function=hip.hipModuleGetFunction,
        unload_module=hip.hipModuleUnload,
        launch=hip.hipModuleLaunchKernel,
        begin_capture=hip.hipStreamBeginCapture,
        end_capture=hip.hipStreamEndCapture,
        instantiate_graph=hip.hipGraphInstantiateWithFlags,
        destroy_graph=hip.hipGraphDestroy,
        launch_graph=hip.hipGraphLaunch,
        destroy_instance=hip.hipGraphExecDestroy,
        relaxed_capture=hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed,
    )

    @property
    def _identity(self) -> int:
        return self.ordinal

    def _enter(self) -> int:
        previous: int = checked(hip.hipGetDevice)
        checked(hip.hipSetDevice, self.ordinal)
        return previous

    def _leave(self, previous: int) -> None:
        if previous != self.ordinal:
            checked(hip.hipSetDevice, previous)


def _properties(ordinal: int) -> Any:
    """hip-python 6 and 7 fill in a struct, and later versions return one."""
    try:
        return checked(hip.hipGetDeviceProperties, ordinal)
    except TypeError:
        properties = hip.hipDeviceProp_t()
        checked(hip.hipGetDeviceProperties, properties, ordinal)
        return properties


def _text(field: str | bytes) -> str:
    return field if isinstance(field, str) else text_of(field)


def drivers() -> list[Driver]:
    """A GPU of an architecture that tinyfn does not know, such as one built into the CPU, is left out."""
    try:
        count = checked(hip.hipGetDeviceCount)
    except (OSError, RuntimeError) as error:
        raise RuntimeError(
            f"no AMD GPU can be used ({error}). Check that `rocminfo` lists one, and that ROCm's lib folder "
            "is on LD_LIBRARY_PATH; or set TINYFN_PLATFORMS=cpu."
        ) from error
    gpus = [_properties(ordinal) for ordinal in range(count)]
    # Features follow the name, as in "gfx942:sramecc+:xnack-". Code that names none runs under any.
    architectures = [_text(gpu.gcnArchName).partition(":")[0] for gpu in gpus]
    usable: list[Driver] = [
        HipDriver(ordinal, _text(gpu.name), Compiler(architecture, gpu.multiProcessorCount))
        for ordinal, (gpu, architecture) in enumerate(zip(gpus, architectures))
        if architecture in ARCHITECTURES
    ]
    if not usable:
        raise RuntimeError(
            f"the AMD GPUs here are {architectures}, and tinyfn compiles for {', '.join(ARCHITECTURES)}. "
            "Set TINYFN_PLATFORMS=cpu."
        )
    return usable
