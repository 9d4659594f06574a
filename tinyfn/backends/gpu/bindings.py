"""What the nv and amd backends share, since CUDA and HIP and their bindings differ in little but spelling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

Binding = Callable[..., tuple[Any, ...]]
OUT_OF_MEMORY = ("CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory", "hipErrorMemoryAllocation")

# The calls that take the same arguments in CUDA and in HIP, with the name that each gives them.
_SPELLINGS = {
    "allocate": {"cuda": "cuMemAlloc", "hip": "hipMalloc"},
    "free": {"cuda": "cuMemFree", "hip": "hipFree"},
    "allocate_pinned": {"cuda": "cuMemHostAlloc", "hip": "hipHostMalloc"},
    "copy_in": {"cuda": "cuMemcpyHtoDAsync", "hip": "hipMemcpyHtoDAsync"},
    "copy_out": {"cuda": "cuMemcpyDtoHAsync", "hip": "hipMemcpyDtoHAsync"},
    "copy_within": {"cuda": "cuMemcpyDtoDAsync", "hip": "hipMemcpyDtoDAsync"},
    "copy_between": {"cuda": "cuMemcpyPeerAsync", "hip": "hipMemcpyPeerAsync"},
    "create_stream": {"cuda": "cuStreamCreate", "hip": "hipStreamCreateWithFlags"},
    "synchronize_stream": {"cuda": "cuStreamSynchronize", "hip": "hipStreamSynchronize"},
    "synchronize_device": {"cuda": "cuCtxSynchronize", "hip": "hipDeviceSynchronize"},
    "wait_for_event": {"cuda": "cuStreamWaitEvent", "hip": "hipStreamWaitEvent"},
    "create_event": {"cuda": "cuEventCreate", "hip": "hipEventCreateWithFlags"},
    "record_event": {"cuda": "cuEventRecord", "hip": "hipEventRecord"},
    "synchronize_event": {"cuda": "cuEventSynchronize", "hip": "hipEventSynchronize"},
    "destroy_event": {"cuda": "cuEventDestroy", "hip": "hipEventDestroy"},
    "load_module": {"cuda": "cuModuleLoadData", "hip": "hipModuleLoadData"},
    "find_function": {"cuda": "cuModuleGetFunction", "hip": "hipModuleGetFunction"},
    "unload_module": {"cuda": "cuModuleUnload", "hip": "hipModuleUnload"},
    "launch": {"cuda": "cuLaunchKernel", "hip": "hipModuleLaunchKernel"},
    "begin_capture": {"cuda": "cuStreamBeginCapture", "hip": "hipStreamBeginCapture"},
    "end_capture": {"cuda": "cuStreamEndCapture", "hip": "hipStreamEndCapture"},
    "instantiate_graph": {"cuda": "cuGraphInstantiate", "hip": "hipGraphInstantiateWithFlags"},
    "destroy_graph": {"cuda": "cuGraphDestroy", "hip": "hipGraphDestroy"},
    "launch_graph": {"cuda": "cuGraphLaunch", "hip": "hipGraphLaunch"},
    "destroy_instance": {"cuda": "cuGraphExecDestroy", "hip": "hipGraphExecDestroy"},
}


def stream_api(module: Any, vendor: str) -> SimpleNamespace:
    """The functions of the "cuda" or "hip" bindings, under the names that `StreamDriver` calls them by."""
    return SimpleNamespace(**{name: getattr(module, each[vendor]) for name, each in _SPELLINGS.items()})


def checked(function: Binding, *arguments: Any) -> Any:
    """Calls a binding, which returns a status and then its results. Gives a lone result bare, else the tuple."""
    returned = function(*arguments)
    if status := returned[0]:
        error = MemoryError if status.name in OUT_OF_MEMORY else RuntimeError
        raise error(f"{function.__name__} failed with {status.name}")
    return returned[1] if len(returned) == 2 else returned[1:]


def text_of(characters: bytes | bytearray) -> str:
    """The C string at the start of a buffer."""
    return characters.partition(b"\0")[0].decode(errors="replace")


def prelude_of(backend: str) -> str:
    """The C++ that precedes the kernels of the "nv" or "amd" backend."""
    here = Path(__file__).parent
    return (here / "cuda_hip.h").read_text() + (here.parent / backend / "prelude.h").read_text()


def build_with(rtc: Any, prefix: str, source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """Compiles with the bindings `rtc` of "nvrtc" or "hiprtc". Returns the binary and the compiler's log."""

    def call(name: str, *arguments: Any) -> Any:
        return checked(getattr(rtc, prefix + name), *arguments)

    is_hip, flags = prefix == "hiprtc", [option.encode() for option in options]
    name, file, output = ("hiprtc", b"kernels.hip", "Code") if is_hip else ("NVRTC", b"kernels.cu", "CUBIN")
    program = call("CreateProgram", source.encode(), file, 0, [], [])
    try:
        (status,) = getattr(rtc, f"{prefix}CompileProgram")(program, len(flags), flags)
        call("GetProgramLog", program, log := bytearray(call("GetProgramLogSize", program) + 1))
        if status:
            raise RuntimeError(f"{name} failed with {status.name}:\n{text_of(log)}")
        call(f"Get{output}", program, binary := bytearray(call(f"Get{output}Size", program)))
        return bytes(binary), text_of(log)
    finally:
        call("DestroyProgram", program.createRef() if is_hip else program)
