"""Index arithmetic. An index is a weighted sum of *atoms*: RANGE, FLOORDIV, MOD, CLAMP and BOUNDED nodes.

Every atom has known bounds, so most quotients and remainders of an index can be written with no division.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp

Terms = tuple[tuple[UOp, int], ...]
# Called with a RANGE and a factor of its extent, when splitting that loop in two there would avoid a division.
SuggestSplit = Callable[[UOp, int], None]


class Index(NamedTuple):
    """`sum(atom * weight for atom, weight in terms) + offset`. Every atom counts from 0."""

    terms: Terms = ()
    offset: int = 0

    @staticmethod
    def of(node: UOp) -> Index:
        if node.op is not KernelOp.AFFINE:
            return Index(((node, 1),))
        weights, offset = node.arg
        return Index(tuple(zip(node.src, weights)), offset)

    @property
    def node(self) -> UOp:
        atoms, weights = zip(*self.terms) if self.terms else ((), ())
        return UOp(KernelOp.AFFINE, dtypes.index, atoms, (weights, self.offset))

    @property
    def bounds(self) -> tuple[int, int]:
        low = high = self.offset
        for atom, weight in self.terms:
            if weight > 0:
                high += weight * highest(atom)
            else:
                low += weight * highest(atom)
        return low, high

    def plus(self, offset: int) -> Index:
        return Index(self.terms, self.offset + offset)

    def times(self, factor: int) -> Index:
        return combine([(self, factor)])


def highest(atom: UOp) -> int:
    if atom.op is KernelOp.RANGE:
        return atom.arg.extent - 1
    if atom.op is KernelOp.FLOORDIV:
        return Index.of(atom.src[0]).bounds[1] // atom.arg
    return atom.arg - 1  # MOD, CLAMP and BOUNDED stay below their argument.


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """A weighted sum of indices."""
    weights: dict[UOp, int] = {}
    for part, factor in parts:
        offset += part.offset * factor
        for atom, weight in part.terms:
            weights[atom] = weights.get(atom, 0) + weight * factor
    terms = sorted([term for term in weights.items() if term[1]], key=lambda term: -abs(term[1]))
    return Index(tuple(terms), offset)


def _atom(op: KernelOp, source: UOp, arg: int) -> Index:
    return Index(((UOp(op, dtypes.index, (source,), arg), 1),))


def clamped(value: UOp, extent: int) -> Index:
    """An integer or index value, moved into `range(extent)`."""
    if value.op is Op.CONST:
        return Index((), min(max(value.arg.value, 0), extent - 1))
    if value.op is Op.CAST and value.src[0].dtype is dtypes.index:
        if Index.of(value.src[0]).bounds[1] <= value.dtype.highest.real:
            value = value.src[0]
    if value.dtype is dtypes.index:
        low, high = Index.of(value).bounds
        if low >= 0 and high < extent:
            return Index.of(value)
        if low >= extent - 1 or high <= 0:
            return Index((), extent - 1 if low > 0 else 0)
    return _atom(KernelOp.CLAMP, value, extent) if extent > 1 else Index()


def bounded(index: Index, extent: int) -> tuple[Index, list[UOp]]:
    """`index` on the assumption that it is in `range(extent)`, and the conditions that a mask must test for that."""
    low, high = index.bounds
    conditions = []
    if low < 0:
        conditions.append(less(Index((), -1), index))
    if high >= extent:
        conditions.append(less(index, Index((), extent)))
    if not conditions:
        return index, []
    return _atom(KernelOp.BOUNDED, index.node, extent) if extent > 1 else Index(), conditions


def less(a: Index, b: Index) -> UOp:
    return UOp(Op.LT, dtypes.bool_, (a.node, b.node))


def unwrapped(index: Index) -> Index:
    """The same value with no BOUNDED term, so that its strides show."""
    while any(atom.op is KernelOp.BOUNDED for atom, _ in index.terms):
        parts = [(Index.of(a.src[0] if a.op is KernelOp.BOUNDED else a), weight) for a, weight in index.terms]
        index = combine(parts, index.offset)
    return index


def _separate(index: Index, divisor: int) -> tuple[Index, Index]:
    """`(q, r)` with `index == q * divisor + r`, where the lowest value of `r` is in `range(divisor)`."""
    rest = Index(tuple([term for term in index.terms if term[1] % divisor]), index.offset)
    shift = rest.bounds[0] // divisor
    whole = tuple([(atom, weight // divisor) for atom, weight in index.terms if not weight % divisor])
    return Index(whole, shift), rest.plus(-shift * divisor)


def divide(index: Index, divisor: int, suggest_split: SuggestSplit | None = None) -> tuple[Index, Index]:
    """The floored quotient and the remainder."""
    quotient, rest = _separate(index, divisor)
    if rest.bounds[1] < divisor:
        return quotient, rest
    if suggest_split:
        for atom, weight in rest.terms:
            factor = divisor // math.gcd(divisor, weight)
            if atom.op is KernelOp.RANGE and atom.arg.extent > factor and not atom.arg.extent % factor:
                suggest_split(atom, factor)
    # Terms that together stay below a factor of the divisor cannot carry into the quotient.
    factor = divisor
    for _, weight in rest.terms:
        factor = math.gcd(factor, weight)
        coarse, fine = _separate(rest, factor)
        if factor > 1 and fine.bounds[1] < factor:
            more, remainder = divide(coarse, divisor // factor)
            return combine([(quotient, 1), (more, 1)]), combine([(remainder, factor), (fine, 1)])
    more = _atom(KernelOp.FLOORDIV, rest.node, divisor)
    return combine([(quotient, 1), (more, 1)]), _atom(KernelOp.MOD, rest.node, divisor)


def row_major(shape: Iterable[int]) -> tuple[int, ...]:
    """The strides of a dense array, in elements."""
    strides, step = [], 1
    for extent in reversed(list(shape)):
        strides.append(step)
        step *= extent
    return tuple(strides[::-1])


def restrided(
    flat: Index, shape: Iterable[int], strides: Iterable[int], suggest_split: SuggestSplit | None
) -> Index:
    """From a row-major position in `shape`, to the offset of that element under other strides."""
    merged: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides):
        if merged and merged[-1][1] == extent * stride:
            merged[-1] = merged[-1][0] * extent, stride
        elif extent > 1:
            merged.append((extent, stride))
    parts = []
    for extent, stride in reversed(merged[1:]):
        flat, coordinate = divide(flat, extent, suggest_split)
        parts.append((coordinate, stride))
    return combine([*parts, (flat, merged[0][1])]) if merged else Index()
