"""NVIDIA GPUs, through the CUDA driver API."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from cuda.bindings import driver as cuda

from tinyfn.backends.gpu.bindings import checked, stream_api, text_of
from tinyfn.backends.gpu.driver import Driver
from tinyfn.backends.gpu.streams import StreamDriver
from tinyfn.backends.nv.compiler import Compiler
from tinyfn.backends.nv.products import Products
from tinyfn.backends.nv.solvers import ROUTINES, Solvers
from tinyfn.ir.args import Routine

OLDEST_DRIVER = 13000  # CUDA 13.0: an older driver cannot load what NVRTC 13 makes.
OLDEST_GPU = 75  # A compute capability: NVRTC 13 compiles for none before it.
NAME_BYTES = 256


def _bindings(name: str) -> Any:
    return importlib.import_module(f"nvmath.bindings.{name}")


@cache
def _routines() -> tuple[str, ...]:
    """Those whose libraries are installed. Asking for a library's version loads it."""
    found: tuple[str, ...] = ()
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        _bindings("cublasLt").get_version()
        found = ("gemm",)
        _bindings("cusolver").get_version()
        found += ROUTINES
    return found


class CudaDriver(StreamDriver):
    """Works in the GPU's primary context, which other libraries share."""

    api = stream_api(cuda, "cuda")
    relaxed_capture = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED

    def __init__(self, ordinal: int) -> None:
        self._device = checked(cuda.cuDeviceGet, ordinal)
        names = "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT"
        attributes = [getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in names]
        major, minor, cores = (checked(cuda.cuDeviceGetAttribute, x, self._device) for x in attributes)
        name = text_of(checked(cuda.cuDeviceGetName, NAME_BYTES, self._device))
        self._peers: set[StreamDriver] = set()
        self.capability = 10 * major + minor
        super().__init__(ordinal, name, Compiler(f"sm_{major}{minor}", cores, _routines()))

    @cached_property
    def _identity(self) -> Any:
        return checked(cuda.cuDevicePrimaryCtxRetain, self._device)

    @cached_property
    def _products(self) -> Products:
        return Products(_bindings("cublasLt"))

    @cached_property
    def _solvers(self) -> Solvers:
        return Solvers(_bindings("cusolverDn"), _bindings("cublas"), int(self.stream))

    def run_routine(
        self, routine: Routine, addresses: Sequence[int], workspace: Callable[[int], int]
    ) -> None:
        with self._lock, self.current():
            if routine.name == "gemm":
                return self._products.run(routine, addresses, workspace, int(self.stream))
            first_result = addresses[-len(routine.results)]
            checked(self.api.copy_within, first_result, addresses[0], routine.results[0].nbytes, self.stream)
            self._solvers.run(routine, addresses, workspace)

    def _connect(self, peer: StreamDriver) -> None:
        """Until a context is given access to its peer's memory, a copy between them passes through the host."""
        assert isinstance(peer, CudaDriver)
        if peer not in self._peers and checked(cuda.cuDeviceCanAccessPeer, self._device, peer._device):
            with self.current():
                # It is no fault if another library has done this already, or if the GPU has too many peers.
                cuda.cuCtxEnablePeerAccess(peer._identity, 0)
        self._peers.add(peer)

    def _enter(self) -> None:
        checked(cuda.cuCtxPushCurrent, self._identity)

    def _leave(self, previous: None) -> None:
        checked(cuda.cuCtxPopCurrent)


def drivers() -> list[Driver]:
    """A GPU that is too old is left out."""
    try:
        checked(cuda.cuInit, 0)
    except RuntimeError as error:
        raise RuntimeError(
            f"no NVIDIA GPU can be used ({error}). Check that `nvidia-smi` lists one, and that "
            "CUDA_VISIBLE_DEVICES does not hide it; or set TINYFN_PLATFORMS=cpu."
        ) from error
    if (version := checked(cuda.cuDriverGetVersion)) < OLDEST_DRIVER:
        raise RuntimeError(
            f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, and tinyfn needs "
            "13.0. Install driver 580 or later, or set TINYFN_PLATFORMS=cpu."
        )
    gpus = [CudaDriver(ordinal) for ordinal in range(checked(cuda.cuDeviceGetCount))]
    usable: list[Driver] = [gpu for gpu in gpus if gpu.capability >= OLDEST_GPU]
    if not usable:
        found = ", ".join(f"{gpu.name} is sm_{gpu.capability}" for gpu in gpus)
        raise RuntimeError(f"tinyfn needs sm_{OLDEST_GPU} or later, and {found}. Set TINYFN_PLATFORMS=cpu.")
    return usable
