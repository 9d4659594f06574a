"""The structured arguments of the ops in `ir/kernel/ops.py`. Sizes and strides count elements."""

from __future__ import annotations

from typing import NamedTuple

from tinyfn.ir.args import RangeKind, Runs, Strided
from tinyfn.ir.ops import Op


class Range(NamedTuple):
    number: int  # For RANGE: tells it apart from the kernel's other counters.
    extent: int  # It counts from 0 to below this.


class Looping(NamedTuple):
    kind: RangeKind  # For LOOP: whether its steps run in order, on threads, and so on.
    lanes: int = 1  # On a CPU, how many steps run at once, as a vector.


class Scratch(NamedTuple):
    number: int  # For SCRATCH: tells it apart from the kernel's other scratch buffers.
    size: int
    shared: bool = False  # On a GPU, the threads of a group share one buffer. Otherwise each has its own.


class Accumulator(NamedTuple):
    number: int  # For ACCUMULATOR: tells it apart from the kernel's others.
    combiner: Op  # The op by which ACCUMULATE takes in a value.


class Fragments(NamedTuple):
    number: int  # For FRAGMENTS: tells them apart from the kernel's others.
    role: str  # "Left" or "Right" for a matrix instruction's operands, or "Sums".
    blocks: int


class Tile(NamedTuple):
    """For TILE: its size, and the strides of `out[row, :]`, `lhs[row, depth]` and `rhs[depth, :]`."""

    height: int  # How many rows of sums are in registers at a time.
    columns: int
    out_row: int
    lhs_row: int
    lhs_depth: int
    rhs_depth: int
    taps: tuple[Strided, ...] = ()  # Loops around the depth, through which the sums stay in registers.
    # The innermost loop, which is unrolled: each step of the depth has so many terms. They are adjacent in `lhs`.
    unrolled: int = 1
    rhs_term: int = 0  # How far apart they are in `rhs`.
    runs: Runs | None = None


class Stage(NamedTuple):
    side: int  # For STAGE: how many rows and columns the square has.
    out_row: int  # The stride between the rows that are written,
    in_row: int  # and between those that are read.
