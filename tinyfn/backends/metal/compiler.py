"""What lowering and the renderer know about Apple GPUs."""

from __future__ import annotations

from pathlib import Path

from tinyfn.ir.dtypes import bfloat16, float16
from tinyfn.lower.target import MatrixUnit, Simt, Target

SIMD_GROUP = 32
THREADGROUP_BYTES = 32 << 10
MATRIX_UNITS = (MatrixUnit(float16, 8, 8, 8), MatrixUnit(bfloat16, 8, 8, 8))


class Compiler:
    """For the GPU family "apple7", which is the M1's, or a later one. Metal does not tell the number of cores."""

    def __init__(self, architecture: str = "apple7", cores: int = 16) -> None:
        self.toolchain = f"Metal {architecture}"
        simt = Simt(SIMD_GROUP, cores, THREADGROUP_BYTES, MATRIX_UNITS, atomic_bytes=4)
        self.target = Target.of_gpu(simt, has_float64=False)
        self.prelude = Path(__file__).with_name("prelude.h").read_text()

    def compile(self, source: str) -> bytes:
        """Only a device can compile, so the driver does it on loading. macOS keeps the result on disk."""
        return source.encode()
