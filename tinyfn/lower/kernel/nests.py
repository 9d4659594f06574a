"""Nests of loops, before a schedule has decided how they run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.args import RangeKind, Strided
from tinyfn.ir.kernel.args import Looping
from tinyfn.ir.kernel.index import Index, combine
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.kernel.rangeify import new_range, position_in

Outputs = Sequence[tuple[UOp, UOp]]  # Each result of a kernel, and its buffer.


class Nest(NamedTuple):
    """For each point of `parallel`: `inner` at each point of `serial`, and then `outer`."""

    parallel: Sequence[UOp]
    serial: Sequence[UOp]
    inner: Sequence[UOp]
    outer: Sequence[UOp] = ()
    in_order: Sequence[UOp] = ()  # The ranges whose steps cannot run at once.


class Ranges:
    """Numbers the ranges of one nest."""

    def __init__(self, first: int = 0) -> None:
        self.count: int = first

    def new(self, extent: int) -> list[UOp]:
        self.count += 1
        return [new_range(self.count - 1, extent)] if extent > 1 else []

    def strided(self, loops: Sequence[Strided]) -> tuple[list[UOp], list[Index]]:
        """Ranges for `loops`, and the offsets that they give in each operand and in the result."""
        ranges = [self.new(each.extent) for each in loops]
        offsets = [combine([(position_in(x), each[k]) for x, each in zip(ranges, loops)]) for k in (1, 2, 3)]
        return [x for each in ranges for x in each], offsets


def points(ranges: Sequence[UOp]) -> int:
    return math.prod(x.arg.extent for x in ranges)


def loop(
    ranges: Sequence[UOp],
    statements: Sequence[UOp],
    kind: RangeKind,
    lanes: int = 1,
    count: Index | None = None,
) -> UOp:
    count = count or Index((), points(ranges))
    sources = (UOp(Op.TUPLE, dtypes.void, tuple(ranges)), count.node, *statements)
    return UOp(KernelOp.LOOP, dtypes.void, sources, Looping(kind, lanes))
