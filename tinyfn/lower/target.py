"""What lowering knows about a machine. A backend fills it in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from tinyfn.ir.dtypes import DType


class MatrixUnit(NamedTuple):
    """An instruction with which a warp adds a (rows x depth) @ (depth x columns) product to 32-bit sums."""

    dtype: DType  # Of the operands. float32 stands for a shorter format, which `precision=` may allow.
    rows: int
    columns: int
    depth: int


class Simt(NamedTuple):
    """A machine that runs a kernel as groups of many scalar threads."""

    warp: int  # The threads that run in step.
    cores: int  # How many groups it takes to give every core one.
    shared_bytes: int  # The memory that the threads of a group share.
    matrix_units: tuple[MatrixUnit, ...] = ()
    atomic_bytes: int = 8  # The widest compare-and-swap.
    shuffles: bool = True  # Without them, a warp is only the threads whose accesses to memory are combined.
    copies_in_background: bool = False  # From global to shared memory, without passing through registers.
    nests_barriers: bool = True  # Whether whole kernels, barriers and all, may go in a loop or a branch.
    routines: tuple[str, ...] = ()  # The names of the `Routine`s that its vendor's libraries run on it.
    sums_across: bool = False  # Whether the library that links such devices also adds up their arrays.

    def unit_for(self, dtype: DType) -> MatrixUnit | None:
        return next((unit for unit in self.matrix_units if unit.dtype is dtype), None)


class Knobs(NamedTuple):
    """The choices of a schedule that a timed search may vary. Zero leaves one to the cost model."""

    parts: int = 0  # How many shares of the kernel there are for each thread. -1 uses a single thread.
    vector: int = 0  # Which loop is vectorised, counted from the innermost. -1 is none.
    registers: int = 0  # How many vectors a step of that loop works on.
    depth: int = 0  # These three are the sides of a matrix product's cache block.
    rows: int = 0
    columns: int = 0
    height: int = 0  # The rows of its register tile.
    tile: int = 0  # SIMT: the longest side of a product's tile,
    sharing: int = 0  # and how many threads share each result of a reduction.


_SIMD_SETTINGS = {
    "parts": (0, -1, 1, 4, 16),
    "vector": (0, 1, 2, 3),
    "registers": (0, 1, 2, 4),
    "depth": (0, 128, 512, 1024),
    "rows": (0, 32, 64, 256),
    "columns": (0, 128, 256, 1024),
    "height": (0, 4, 6, 8),
}
_SIMT_SETTINGS = {"tile": (0, 32, 64, 128), "sharing": (0, 1, 8, 32, 256)}


def neighbours(knobs: Knobs, target: Target) -> list[Knobs]:
    """The schedules that differ from `knobs` in one choice."""
    settings = _SIMT_SETTINGS if target.simt else _SIMD_SETTINGS
    return [knobs._replace(**{name: value}) for name, values in settings.items() for value in values]


@dataclass(frozen=True)
class Target:
    vector_bytes: int  # Of a register; on a SIMT machine, of a thread's widest access.
    registers: int  # Vector registers.
    cache_bytes: int  # The largest cache that a core has to itself.
    threads: int
    simt: Simt | None = None  # Set for a GPU. A CPU is SIMD instead: a few threads, with vector registers.
    has_float64: bool = True
    multiplies_pairs: bool = False  # One instruction adds two bfloat16 products to each float32 lane.
    knobs: Knobs = Knobs()  # noqa: RUF009

    @staticmethod
    def of_gpu(simt: Simt, has_float64: bool = True) -> Target:
        return Target(16, 64, simt.shared_bytes, simt.cores * 1024, simt, has_float64)

    @property
    def lanes(self) -> int:
        """How many neighbouring 32-bit values one instruction should work on."""
        return min(self.simt.warp, 32) if self.simt else self.vector_bytes // 4

    @property
    def tile_vectors(self) -> int:
        """How many vectors wide a product's register tile is. Six rows of them fill three quarters of the registers."""
        return max(self.registers // 8, 1)

    @property
    def one_thread(self) -> Target:
        """The machine as code sees it inside a loop that is already spread over the threads."""
        return replace(self, threads=1, simt=None, vector_bytes=4 if self.simt else self.vector_bytes)
