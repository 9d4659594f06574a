"""The QR decomposition of one small matrix as a graph, by Householder's reflections.

The results are those of LAPACK's `geqrf` and `orgqr`, with the same signs. As there, a matrix is held by columns: each
row of these arrays is a column. A reflector is `I - tau * v @ adjoint(v)`, where `v` starts at entry k with a one.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tinyfn.ir import build
from tinyfn.ir.build import conjugate, from_parts, parts_of, where
from tinyfn.ir.linalg.steps import (
    Position,
    filled,
    identity,
    line,
    offsets,
    repeat,
    spread,
)
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const

_UNROLLED = 3  # Every unrolled step is several kernels to compile, so only this many are.


def _reflector(column: UOp, k: Position) -> tuple[UOp, UOp, UOp]:
    """The `v` and `tau` that clear `column` past entry k, and the real entry that they leave there."""
    below, head = offsets(column, 0, k), line(column, 0, k)
    to_clear = [build.reduce(where(below > 0, abs(x), 0), Op.MAX, [0]) for x in parts_of(column)]
    largest = functools.reduce(lambda a, b: a.apply(Op.MAX, b), [*to_clear, *map(abs, parts_of(head)[1:])])
    is_done = largest.eq(0)  # Then the reflector is the identity.
    # The work is done in units of the largest entry, as squares overflow or underflow long before their roots do.
    unit = where(is_done, 1, largest.apply(Op.MAX, abs(parts_of(head)[0])))
    scaled = [where(below >= 0, x, 0) / filled(unit, x) for x in parts_of(column)]
    length = build.reduce(functools.reduce(UOp.__add__, [x * x for x in scaled]), Op.ADD, [0]).apply(Op.SQRT)
    entry = where(build.signed_bits(parts_of(head)[0]) < 0, length, -length)  # This sign avoids cancellation.
    lead = from_parts([x / unit for x in parts_of(head)])
    gap = where(is_done, 1, lead - build.cast(entry, column.dtype))
    vector = where(below.eq(0), 1, from_parts(scaled) / filled(gap, column))
    tau = where(is_done, 0, from_parts([-x / entry for x in parts_of(gap)]))
    return vector, tau, where(is_done, head, build.cast(entry * unit, column.dtype))


def _reflected(columns: UOp, vector: UOp, tau: UOp) -> UOp:
    overlaps = build.reduce(columns * spread(conjugate(vector), columns, 1), Op.ADD, [1])
    return columns - spread(overlaps * filled(tau, overlaps), columns, 0) * spread(vector, columns, 1)


def factored(columns: UOp) -> Sequence[UOp]:
    """The columns of `r` with the reflectors below its diagonal, and the reflectors' scales."""

    def clear(k: Position, columns: UOp, taus: UOp) -> list[UOp]:
        column = line(columns, 0, k)
        vector, tau, entry = _reflector(column, k)
        below, beside = offsets(column, 0, k), offsets(columns, 0, k)
        packed = where(below < 0, column, where(below.eq(0), entry, vector))
        rest = where(beside > 0, _reflected(columns, vector, conjugate(tau)), columns)
        return [
            where(beside.eq(0), spread(packed, columns, 1), rest),
            where(offsets(taus, 0, k).eq(0), tau, taus),
        ]

    steps = min(columns.shape) if columns.size else 0
    return repeat(
        clear, range(steps), [columns, const(0, columns.dtype, (steps,))], unroll=steps <= _UNROLLED
    )


def orthonormal(packed: UOp, taus: UOp, count: int) -> UOp:
    """The first `count` columns of the product of the reflectors."""

    def reflect(k: Position, columns: UOp, packed: UOp, taus: UOp) -> list[UOp]:
        column = line(packed, 0, k)
        below = offsets(column, 0, k)
        vector = where(below > 0, column, build.cast(below.eq(0), column.dtype))
        return [_reflected(columns, vector, line(taus, 0, k))]

    start, steps = identity((count, packed.shape[1]), packed.dtype), taus.shape[0]
    return repeat(reflect, range(steps), [start], [packed, taus], reverse=True, unroll=steps <= _UNROLLED)[0]
