"""What lowering knows about a machine. A backend fills it in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from tinyfn.ir.dtypes import DType


class MatrixUnit(NamedTuple):
    """An instruction with which a warp adds a (rows x depth) @ (depth x columns) product to float32 sums."""

    dtype: DType  # Of the operands. float32 stands for a shorter format, which `precision=` may allow.
    rows: int
    columns: int
    depth: int


class Simt(NamedTuple):
    """A machine that runs a kernel as groups of many scalar threads."""

    warp: int  # The threads that run in step, and can shuffle values.
    cores: int  # How many groups it takes to give every core one.
    shared_bytes: int  # The memory that the threads of a group share.
    matrix_units: tuple[MatrixUnit, ...] = ()
    atomic_bytes: int = 8  # The widest compare-and-swap.


@dataclass(frozen=True)
class Target:
    vector_bytes: int  # Of a register; on a SIMT machine, of a thread's widest access.
    registers: int  # Vector registers.
    cache_bytes: int  # The largest cache that a core has to itself.
    threads: int
    simt: Simt | None = None
    has_float64: bool = True

    @staticmethod
    def of_gpu(simt: Simt, has_float64: bool = True) -> Target:
        return Target(16, 64, simt.shared_bytes, simt.cores * 1024, simt, has_float64)

    @property
    def lanes(self) -> int:
        """How many neighbouring 32-bit values one instruction should work on."""
        return min(self.simt.warp, 32) if self.simt else self.vector_bytes // 4

    @property
    def one_thread(self) -> Target:
        """The machine as code sees it inside a loop that is already spread over the threads."""
        return replace(self, threads=1, simt=None, vector_bytes=4 if self.simt else self.vector_bytes)
