"""Turns tensors into expressions for one element. Movement becomes arithmetic on the element's position."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence
from typing import TypeVar

from tinyfn.ir import dtypes
from tinyfn.ir.kernel.args import Range
from tinyfn.ir.kernel.index import (
    Index,
    bounded,
    clamped,
    combine,
    divide,
    less,
    restrided,
    row_major,
    unwrapped,
)
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import ELEMENTWISE, Op
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.views import view_strides

T = TypeVar("T")


def new_range(number: int, extent: int) -> UOp:
    return UOp(KernelOp.RANGE, dtypes.index, (), Range(number, extent))


def position_in(ranges: Sequence[UOp]) -> Index:
    """The row-major position of the point that `ranges` are at."""
    return Index(tuple(zip(ranges, row_major(x.arg.extent for x in ranges))))


def all_of(conditions: Sequence[UOp]) -> list[UOp]:
    """A mask, or nothing if there is no condition."""
    return [functools.reduce(UOp.__and__, conditions)] if conditions else []


def store(
    buffer: UOp, offset: Index, value: UOp, mask: Sequence[UOp] = (), combiner: Op | None = None
) -> UOp:
    return UOp(KernelOp.STORE, dtypes.void, (buffer, offset.node, value, *mask), combiner)


def load(buffer: UOp, offset: Index) -> UOp:
    """An offset that went through padding may lie outside the buffer, so its bounds become the mask."""
    conditions: list[UOp] = []
    pending, seen = [atom for atom, _ in offset.terms], set()
    while pending:
        if (atom := pending.pop()) in seen:
            continue
        seen.add(atom)
        if atom.op is KernelOp.BOUNDED:
            conditions += bounded(Index.of(atom.src[0]), atom.arg)[1]
        if atom.op in (KernelOp.BOUNDED, KernelOp.FLOORDIV, KernelOp.MOD):
            pending += atom.src[0].src
    return UOp(KernelOp.LOAD, buffer.dtype, (buffer, unwrapped(offset).node, *all_of(conditions)))


class _Split(Exception):
    """Asks for a range to be split in two, the inner one with so many steps."""


class Elements:
    """The elements of tensors, as expressions over ranges."""

    def __init__(self, splittable: Container[UOp]) -> None:
        self._splittable = splittable
        self._known: dict[Index, dict[UOp, UOp]] = {}

    def straddled(self, atom: UOp, factor: int) -> None:
        """Told that an index needs a division, which splitting the range `atom` at `factor` would avoid."""
        if atom in self._splittable:
            raise _Split(atom, factor)

    def define(self, node: UOp, position: Index, value: UOp) -> None:
        self._known.setdefault(position, {})[node] = value

    def at(self, root: UOp, position: Index) -> UOp:
        """The element of `root` at a row-major position. This recurses only on views, which fusion bounds."""
        known = self._known.setdefault(position, {})
        stack = [root]
        while stack:
            node = stack.pop()
            if node in known:
                continue
            if node.op not in ELEMENTWISE and node.op is not Op.RESHAPE:
                known[node] = self._moved(node, position)
            elif missing := [x for x in node.src if x not in known]:
                stack += [node, *missing]
            else:
                operands = tuple([known[x] for x in node.src])
                known[node] = operands[0] if node.op is Op.RESHAPE else node.with_src(operands)
        return known[root]

    def _moved(self, node: UOp, position: Index) -> UOp:
        if node.op is Op.PARAM:
            return load(node, position)
        if node.op is Op.CONST:
            return const(node.arg.value, node.dtype)
        if node.op is Op.IOTA:
            return UOp(Op.CAST, node.dtype, (position.node,))
        if node.op is Op.PAD:
            return self._padded(node, position)
        if node.op is Op.GATHER:
            return self._gathered(node, position)
        start, strides = view_strides(node)
        return self.at(node.src[0], restrided(position, node.shape, strides, self.straddled).plus(start))

    def _padded(self, node: UOp, position: Index) -> UOp:
        x, filler = node.src
        strides = row_major(x.shape)
        plain = [0 if any(padding) else stride for padding, stride in zip(node.arg, strides)]
        parts, conditions = [(restrided(position, node.shape, plain, self.straddled), 1)], []
        for axis, padding in enumerate(node.arg):
            if any(padding):
                only = [int(each == axis) for each in range(node.ndim)]
                along = restrided(position, node.shape, only, self.straddled).plus(-padding.low)
                if padding.interior:
                    along, gap = divide(along, padding.interior + 1, self.straddled)
                    conditions.append(less(gap, Index((), 1)))
                inside, within = bounded(along, x.shape[axis])
                parts.append((inside, strides[axis]))
                conditions += within
        value = self.at(x, combine(parts))
        if not conditions:
            return value
        return UOp(Op.WHERE, x.dtype, (*all_of(conditions), value, self.at(filler, Index())))

    def _gathered(self, node: UOp, position: Index) -> UOp:
        x, *starts = node.src
        axes, sizes = node.arg
        strides = row_major(x.shape)
        block, within = divide(position, math.prod(sizes), self.straddled)
        parts = [(restrided(within, sizes, strides, self.straddled), 1)]
        for axis, start in zip(axes, starts):
            parts.append((clamped(self.at(start, block), x.shape[axis] - sizes[axis] + 1), strides[axis]))
        return self.at(x, combine(parts))


def over_ranges(extents: Sequence[int], make: Callable[[Elements, list[list[UOp]]], T], first: int = 0) -> T:
    """Calls `make` with a list of nested ranges for each of `extents`.

    Each starts as one range. Whenever an index would need a division, that range is split, and `make` starts over.
    """
    factors = [[extent] if extent > 1 else [] for extent in extents]
    while True:
        numbers = iter(range(first, first + sum(map(len, factors))))
        axes = [[new_range(next(numbers), extent) for extent in each] for each in factors]
        places = {x: (each, k) for each, ranges in zip(factors, axes) for k, x in enumerate(ranges)}
        try:
            return make(Elements(places), axes)
        except _Split as split:
            (each, k), inner = places[split.args[0]], split.args[1]
            each[k : k + 1] = each[k] // inner, inner
