"""CUDA C++ to a cubin, through NVRTC."""

from __future__ import annotations

import importlib
import re
from functools import cache
from typing import Any

from tinyfn.backends.gpu.bindings import build_with, checked, prelude_of
from tinyfn.backends.workers import uninterrupted
from tinyfn.ir.dtypes import bfloat16, float16, float32, int8
from tinyfn.lower.target import MatrixUnit, Simt, Target

WARP = 32
STATIC_SHARED_BYTES = 48 << 10  # Shared memory beyond this is dynamic: each kernel has to ask for it.
FIRST_WITH_MATRIX_UNITS = 80  # A compute capability. It also brings copies in the background.
UNUSED_IS_FINE = "--diag-suppress=177"  # Warnings about the prelude's unused functions would bury an error.
MATRIX_UNITS = (
    MatrixUnit(float16, 16, 8, 16),
    MatrixUnit(bfloat16, 16, 8, 16),
    MatrixUnit(float32, 16, 8, 8),
    MatrixUnit(int8, 16, 8, 32),
)


@cache
def _nvrtc() -> tuple[Any, tuple[int, int]]:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        return nvrtc, checked(nvrtc.nvrtcVersion)
    except (ImportError, RuntimeError) as error:
        raise RuntimeError("NVIDIA's compiler, NVRTC, is missing. Run: pip install 'tinyfn[nv]'") from error


class Compiler:
    """For an architecture such as "sm_90". The default number of cores is an A100's."""

    def __init__(self, architecture: str, cores: int = 108, routines: tuple[str, ...] = ()) -> None:
        if not re.fullmatch(r"sm_\d+", architecture):
            raise ValueError(f"{architecture!r} is not an NVIDIA architecture, such as 'sm_90'")
        self.architecture, self._capability = architecture, int(architecture.removeprefix("sm_"))
        units = MATRIX_UNITS if self._capability >= FIRST_WITH_MATRIX_UNITS else ()
        simt = Simt(WARP, cores, STATIC_SHARED_BYTES, units, routines=routines, sums_across=True)
        self.target = Target.of_gpu(simt._replace(copies_in_background=bool(units)))
        self.prelude = prelude_of("nv")
        # Division and square root are exact, and subnormals are kept, unless an option says otherwise.
        self._options = (f"--gpu-architecture={architecture}", "--std=c++17", "--fmad=false", UNUSED_IS_FINE)

    @property
    def toolchain(self) -> str:
        return f"NVRTC {_nvrtc()[1]} {self._options}"

    def compile(self, source: str) -> bytes:
        return uninterrupted(lambda: self.build(source)[0])

    def build(self, source: str, *more_options: str) -> tuple[bytes, str]:
        """The cubin and the compiler's log."""
        nvrtc, (major, minor) = _nvrtc()
        known = checked(nvrtc.nvrtcGetSupportedArchs)
        if self._capability not in known:
            raise RuntimeError(
                f"NVRTC {major}.{minor} compiles for sm_{min(known)} to sm_{max(known)}, and not for "
                f"{self.architecture}. For a newer GPU, upgrade nvidia-cuda-nvrtc; for an older one, set "
                "TINYFN_PLATFORMS=cpu."
            )
        return build_with(nvrtc, "nvrtc", source, self._options + more_options)
