"""Builds the statements of a kernel that runs as groups of threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.dtypes import DType
from tinyfn.ir.kernel.args import Scratch
from tinyfn.ir.kernel.index import Index, combine, divide, less
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import UOp
from tinyfn.lower.kernel.nests import Ranges, loop
from tinyfn.lower.kernel.rangeify import position_in

GROUP_SIZE = 256
SYNC = UOp(KernelOp.SYNC, dtypes.void)
Statements = Sequence[UOp]


def statement(op: KernelOp, *sources: UOp | Index, arg: object = None) -> UOp:
    return UOp(op, dtypes.void, tuple([x.node if isinstance(x, Index) else x for x in sources]), arg)


def flat(outer: Index, extent: int, inner: Index) -> Index:
    """`outer * extent + inner`."""
    return combine([(outer, extent), (inner, 1)])


def below(index: Index, limit: int, statements: Statements) -> Statements:
    """Runs `statements` only if `index < limit`."""
    if index.bounds[1] < limit or not statements:
        return statements
    return [statement(KernelOp.IF, less(index, Index((), limit)), *statements)]


def at_point(ranges: Sequence[UOp], position: Index, statements: Statements) -> Statements:
    """Runs `statements` at a row-major position in `ranges`, unless that is past their end."""
    if not ranges or not statements:
        return below(position, 1, statements)
    for x in reversed(ranges[1:]):
        position, coordinate = divide(position, x.arg.extent)
        statements = [statement(KernelOp.LET, x, coordinate, *statements)]
    return [statement(KernelOp.LET, ranges[0], position, *statements)]


class Grid(Ranges):
    """Makes the ranges and scratch memory of one kernel. Its ranges are numbered above those of any nest."""

    def __init__(self) -> None:
        super().__init__(first=100)
        self._threads = self.new(GROUP_SIZE)
        self.thread: Index = position_in(self._threads)

    def scratch(self, dtype: DType, size: int, shared: bool = False) -> UOp:
        self.count += 1
        return UOp(KernelOp.SCRATCH, dtype, (), Scratch(self.count, size, shared))

    def item(self, step: Index) -> Index:
        """Where a group works through items `GROUP_SIZE` at a time, the one that this thread takes at `step`."""
        return flat(step, GROUP_SIZE, self.thread)

    def repeat(
        self, count: int, make: Callable[[Index], Statements], kind: RangeKind = RangeKind.UNROLL
    ) -> Statements:
        """A loop of `count` steps, whose body `make` builds from the step's index. One step needs no loop."""
        steps = self.new(count)
        statements = make(position_in(steps))
        return [loop(steps, statements, kind)] if steps else statements

    def launch(self, groups: Sequence[UOp], statements: Statements) -> list[UOp]:
        return [loop(groups, [loop(self._threads, statements, RangeKind.LOCAL)], RangeKind.GROUP)]
