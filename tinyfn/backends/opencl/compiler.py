"""What lowering and the renderer know about an OpenCL device."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from tinyfn.lower.target import Simt, Target

ADJACENT_THREADS = 32
LOCAL_BYTES = 32 << 10  # The least that a device may have.


class Compiler:
    """Subgroups are not used: their size is the vendor's compiler's choice, and shuffles are an extension.

    Small kernels are not joined, nor gated. OpenCL allows both, but PoCL 3.1 then gives wrong results, or hangs.
    """

    def __init__(self, extensions: Collection[str] = ("cl_khr_fp64",), cores: int = 32) -> None:
        self.toolchain = "OpenCL C 1.2"
        atomic_bytes = 8 if "cl_khr_int64_base_atomics" in extensions else 4
        simt = Simt(ADJACENT_THREADS, cores, LOCAL_BYTES, atomic_bytes=atomic_bytes, shuffles=False)
        self.target = Target.of_gpu(
            simt._replace(nests_barriers=False), has_float64="cl_khr_fp64" in extensions
        )
        self.prelude = Path(__file__).with_name("prelude.h").read_text()

    def compile(self, source: str) -> bytes:
        """Only a device can compile, so the driver does it on loading. The vendors keep the result on disk."""
        return source.encode()
