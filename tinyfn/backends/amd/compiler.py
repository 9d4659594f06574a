"""HIP to a code object, through hiprtc."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

from tinyfn.backends.gpu.bindings import build_with, checked, prelude_of
from tinyfn.backends.workers import uninterrupted
from tinyfn.ir.dtypes import bfloat16, float16
from tinyfn.lower.target import MatrixUnit, Simt, Target

SHARED_BYTES = 64 << 10
MATRIX_UNITS = (MatrixUnit(float16, 16, 16, 16), MatrixUnit(bfloat16, 16, 16, 16))

WITH_MFMA = ("gfx90a", "gfx940", "gfx941", "gfx942", "gfx950")
WITH_WMMA = ("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151")
WITHOUT_MATRIX_UNITS = ("gfx900", "gfx906", "gfx908", "gfx1030", "gfx1031", "gfx1032", "gfx1200", "gfx1201")
# hiprtc ends the process when it is given an architecture that it does not know.
ARCHITECTURES = WITH_MFMA + WITH_WMMA + WITHOUT_MATRIX_UNITS


@cache
def _hiprtc() -> tuple[Any, int]:
    """With the version of HIP, since hiprtc's own is the same in every release of ROCm."""
    try:
        bindings = importlib.import_module("hip")
        checked(bindings.hiprtc.hiprtcVersion)  # Loads the library.
        return bindings.hiprtc, checked(bindings.hip.hipRuntimeGetVersion)
    except (ImportError, OSError, RuntimeError) as error:
        raise RuntimeError(
            "AMD's compiler, hiprtc, is missing. Install ROCm, put its lib folder on LD_LIBRARY_PATH, set "
            "ROCM_PATH if it is not in /opt/rocm, and run: pip install 'tinyfn[amd]'"
        ) from error


class Compiler:
    """For an architecture such as "gfx942". The default number of cores is that of one half of an MI250."""

    def __init__(self, architecture: str, cores: int = 104) -> None:
        if architecture not in ARCHITECTURES:
            raise ValueError(f"tinyfn compiles for {', '.join(ARCHITECTURES)}, and not for {architecture!r}")
        wave = 64 if architecture.startswith("gfx9") else 32
        units = () if architecture in WITHOUT_MATRIX_UNITS else MATRIX_UNITS
        self.target = Target.of_gpu(Simt(wave, cores, SHARED_BYTES, units))
        self.prelude = prelude_of("amd")
        self._options = (f"--offload-arch={architecture}", "-std=c++17", "-O3", "-ffp-contract=off")

    @property
    def toolchain(self) -> str:
        return f"hiprtc {_hiprtc()[1]} {self._options}"

    def compile(self, source: str) -> bytes:
        return uninterrupted(lambda: self.build(source)[0])

    def build(self, source: str, *more_options: str) -> tuple[bytes, str]:
        """The code object and the compiler's log."""
        return build_with(_hiprtc()[0], "hiprtc", source, self._options + more_options)
