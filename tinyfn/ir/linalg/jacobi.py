"""The eigenvalues or singular values of one small matrix as a graph, by Jacobi's rotations.

A rotation mixes two rows so that one entry of a Hermitian matrix becomes zero. In round r of a *sweep*, row i is paired
with row `(r - i) % n`, and all pairs turn at once. Every pair meets once in a sweep, and a few sweeps suffice. There is
no pivoting, so the matrices of a stack take the same steps, and vectorise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tinyfn.ir import build, dtypes
from tinyfn.ir.build import conjugate, each_part, parts_of, where
from tinyfn.ir.linalg import householder
from tinyfn.ir.linalg.steps import (
    all_finite,
    diagonal,
    filled,
    identity,
    in_order,
    offsets,
    or_nan,
    repeat,
    spread,
    transposed,
)
from tinyfn.ir.nested import while_loop
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const

_MOST_SWEEPS = 30  # Convergence is quadratic, and takes fewer than ten.
_HEADROOM = (
    2.0**48
)  # The SVD scales its matrix to this, so that the squares of short columns do not underflow.


def _size(x: UOp) -> UOp:
    """Within a factor of two of `abs(x)`, and cheaper."""
    return functools.reduce(lambda a, b: a.apply(Op.MAX, b), map(abs, parts_of(x)))


def _squared(x: UOp) -> UOp:
    return functools.reduce(UOp.__add__, [part * part for part in parts_of(x)])


def _unit(x: UOp, axes: Sequence[int]) -> UOp:
    """A power of two near the largest entry, so that dividing by it is exact."""
    largest = build.reduce(_size(x), Op.MAX, axes)
    stored = np.finfo(largest.dtype.storage)
    exponent = build.signed_bits(largest) & -(1 << stored.nmant)
    return build.bitcast(exponent, largest.dtype).apply(Op.MAX, float(stored.tiny))


def _epsilon(x: UOp) -> float:
    return float(np.finfo(x.dtype.storage).eps)


def _negligible(x: UOp) -> float:
    """Beside a largest entry of one. A singular matrix would otherwise be swept until its noise underflowed."""
    return _epsilon(x) ** 4


def _partners(round: UOp, n: int) -> UOp:
    other = build.broadcast(round, (n,)) - build.iota(dtypes.int32, (n,), 0)
    return where(other < 0, other + n, other)


def _tangents(diagonal: UOp, coupling: UOp, partners: UOp) -> UOp:
    """For each row, the tangent of the smaller angle that clears `coupling`, its entry in its partner's column."""
    gap, own = (in_order(diagonal, partners) - diagonal) * 0.5, offsets(partners, 0)
    is_idle = own.eq(partners) | coupling.eq(0)
    unit = where(is_idle, 1, abs(gap).apply(Op.MAX, _size(coupling)))
    gap, coupling = gap / unit, each_part(lambda x: x / unit, coupling)
    reach = abs(gap) + (gap * gap + _squared(coupling)).apply(Op.SQRT)
    reach = where((gap > 0) | (gap.eq(0) & (own < partners)), reach, -reach)
    return where(is_idle, 0, each_part(lambda x: x / reach, coupling))


def _turned(x: UOp, axis: int, tangents: UOp, partners: UOp) -> UOp:
    """Rotates the rows or the columns. Adding a correction to each keeps small turns from changing its length."""
    secants = (_squared(tangents) + 1).apply(Op.SQRT)
    sines = each_part(lambda t: t / secants, tangents)
    shrinking = spread(_squared(tangents) / (secants * (secants + 1)), x, axis)  # One less the cosine.
    others = in_order(x, partners) if axis == 0 else transposed(in_order(transposed(x), partners))
    return x - (spread(sines, x, axis) * others + each_part(lambda part: part * shrinking, x))


def _swept(
    one_round: Callable[..., Sequence[UOp]], is_unfinished: Callable[[UOp], UOp], rows: UOp
) -> list[UOp]:
    """`rows` after enough sweeps, and the product of the rotations."""
    n = rows.shape[0]

    def sweep(_: UOp, count: UOp, *matrices: UOp) -> list[UOp]:
        rows, basis = repeat(lambda r, *xs: one_round(_partners(r, n), *xs), range(n), matrices)
        return [is_unfinished(rows) & (count < _MOST_SWEEPS), count + 1, rows, basis]

    start = [const(True, dtypes.bool_), const(1, dtypes.int32), rows, identity((n, n), rows.dtype)]
    return while_loop(sweep, start, [])[2:]


def _sorted(keys: UOp, *matrices: UOp) -> list[UOp]:
    """The keys in rising order, and the rows of the matrices in that order."""
    n = keys.shape[0]
    i, j = (build.iota(dtypes.int32, (n, n), axis) for axis in (0, 1))
    first, second = spread(keys, i, 0), spread(keys, i, 1)
    ranks = build.reduce(
        build.cast((first < second) | (first.eq(second) & (i < j)), dtypes.int32), Op.ADD, [0]
    )
    order = build.reduce(where(spread(ranks, i, 0).eq(j), i, 0), Op.ADD, [0])
    return [in_order(x, order) for x in (keys, *matrices)]


def eigh(a: UOp) -> list[UOp]:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors."""

    def one_round(partners: UOp, a: UOp, basis: UOp) -> list[UOp]:
        own, values = offsets(partners, 0), parts_of(diagonal(a))[0]
        # Rounding makes the two triangles differ, and both rows of a pair have to find the same angle.
        places = [own.apply(Op.MIN, partners), own.apply(Op.MAX, partners)]
        upper = build.reshape(build.gather(a, places, (0, 1), (1, 1)), own.shape)
        coupling = where(own < partners, upper, conjugate(upper))
        tangents = _tangents(values, coupling, partners)
        turned = _turned(_turned(a, 0, tangents, partners), 1, conjugate(tangents), partners)
        # The pair's own four entries are known more exactly than they were just computed.
        values = build.cast(values - parts_of(tangents * conjugate(coupling))[0], a.dtype)
        turned = where(offsets(a, 1).eq(spread(partners, a, 0)), 0, turned)
        turned = where(offsets(a, 1).eq(offsets(a, 0)), spread(values, a, 0), turned)
        return [turned, _turned(basis, 0, tangents, partners)]

    def is_unfinished(a: UOp) -> UOp:
        """Each entry is measured against its own two eigenvalues, so that small ones are accurate beside large ones."""
        roots = abs(parts_of(diagonal(a))[0]).apply(Op.MAX, _negligible(a)).apply(Op.SQRT)
        allowed = spread(roots, a, 0) * spread(roots, a, 1) * (_epsilon(a) / 4)
        return build.reduce((offsets(a, 0) < offsets(a, 1)) & (_size(a) > allowed), Op.OR, [0, 1])

    finite, unit = all_finite(a), _unit(a, [0, 1])
    rotated, basis = _swept(one_round, is_unfinished, each_part(lambda x: x / filled(unit, x), a))
    values, basis = _sorted(parts_of(diagonal(rotated))[0], basis)
    return [or_nan(finite, x) for x in (values * filled(unit, values), transposed(conjugate(basis)))]


def svd(a: UOp, full: bool) -> list[UOp]:
    """`u`, `s` and `vh`. The columns are rotated until they are orthogonal, and their lengths are then `s`."""
    m, n = a.shape
    if m < n:
        u, s, vh = svd(transposed(a), full)
        return [transposed(vh), s, transposed(u)]

    def overlaps(x: UOp, y: UOp) -> UOp:
        return build.reduce(x * conjugate(y), Op.ADD, [x.ndim - 1])

    def one_round(partners: UOp, columns: UOp, basis: UOp) -> list[UOp]:
        squares = build.reduce(_squared(columns), Op.ADD, [1])
        tangents = _tangents(squares, overlaps(columns, in_order(columns, partners)), partners)
        return [_turned(x, 0, tangents, partners) for x in (columns, basis)]

    def is_unfinished(columns: UOp) -> UOp:
        """An angle between two columns is off by more than rounding, and neither is negligible."""
        gram = overlaps(*(build.expand(columns, (n, n, m), (axis, 2)) for axis in (0, 1)))
        lengths = build.reduce(_squared(columns), Op.ADD, [1]).apply(Op.SQRT)
        lengths = lengths.apply(Op.MAX, _negligible(a) * _HEADROOM)
        allowed = spread(lengths, gram, 0) * spread(lengths, gram, 1) * (_epsilon(a) * m**0.5)
        return build.reduce((offsets(gram, 0) < offsets(gram, 1)) & (_size(gram) > allowed), Op.OR, [0, 1])

    finite, unit = all_finite(a), _unit(a, [0, 1])
    columns, basis = _swept(
        one_round, is_unfinished, each_part(lambda x: x / filled(unit, x) * _HEADROOM, transposed(a))
    )
    own = _unit(columns, [1])
    squares = _squared(each_part(lambda x: x / spread(own, x, 0), columns))
    negated, columns, basis = _sorted(
        -(build.reduce(squares, Op.ADD, [1]).apply(Op.SQRT) * own), columns, basis
    )
    # Dividing by the lengths would fail for a column that is zero, or noise. QR finds a direction for those too.
    packed, taus = householder.factored(columns)
    directions = householder.orthonormal(packed, taus, m if full else n)
    pivots = parts_of(diagonal(build.shrink_axis(packed, 1, 0, n)))[0]
    is_reversed = build.pad_axis(pivots < 0, False, 0, 0, directions.shape[0] - n)
    u = transposed(where(spread(is_reversed, directions, 0), -directions, directions))
    return [
        or_nan(finite, x) for x in (u, negated * (-1 / _HEADROOM) * filled(unit, negated), conjugate(basis))
    ]
