"""AMD GPUs, through the HIP runtime."""

from __future__ import annotations

from typing import Any

from hip import hip

from tinyfn.backends.amd.compiler import ARCHITECTURES, Compiler
from tinyfn.backends.gpu.bindings import checked, stream_api, text_of
from tinyfn.backends.gpu.driver import Driver
from tinyfn.backends.gpu.streams import StreamDriver


class HipDriver(StreamDriver):
    api = stream_api(hip, "hip")
    relaxed_capture = hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed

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
