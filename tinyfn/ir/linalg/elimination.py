"""Cholesky, LU and triangular solves of one matrix, as graphs of primitives.

Each step is a masked rank-one update of the whole matrix, so all steps have one shape and each is one
kernel. The steps are unrolled for a tiny matrix and looped for a larger one. A large matrix comes here only on a
GPU. It is worked through in panels, which moves nearly all of the arithmetic into matrix products.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.build import conjugate, where
from tinyfn.ir.linalg.steps import (
    Position,
    band,
    diagonal,
    filled,
    in_order,
    line,
    offsets,
    or_nan,
    product,
    repeat,
    spread,
    transposed,
    with_band,
)
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import Dim
from tinyfn.ir.uop import UOp, const

UNROLLED = 4  # Every unrolled step is a kernel to compile, so only this many are.
UNBLOCKED = 64  # A matrix up to this size stays in the first-level cache between steps.
PANEL = 32  # Wide enough for a matrix product to run near its peak.


def _padded(x: UOp, axes: tuple[int, ...]) -> UOp:
    """`x` with zeros added, so that `axes` hold whole panels."""
    return build.pad(x, 0, [(0, -n % PANEL if axis in axes else 0, 0) for axis, n in enumerate(x.shape)])


def _padded_with_identity(a: UOp) -> UOp:
    n, a = a.shape[0], _padded(a, (0, 1))
    return a if a.shape[0] == n else where((offsets(a, 0) >= n) & offsets(a, 0).eq(offsets(a, 1)), 1, a)


# Triangular solves


def solve_triangle(a: UOp, b: UOp, *, lower: bool, unit: bool) -> list[UOp]:
    """Solves `a @ x = b`, reading one triangle of `a`."""
    n = a.shape[0]
    if n <= UNBLOCKED:
        return [_substitute(a, b, lower, unit, unroll=n <= UNROLLED)]

    def solve_panel(k: UOp, x: UOp, a: UOp, b: UOp) -> list[UOp]:
        rows = band(a, 0, k, PANEL)
        solved = offsets(rows, 1, k) < 0 if lower else offsets(rows, 1, k) >= PANEL
        rest = band(b, 0, k, PANEL) - product(where(solved, rows, 0), x)
        return [with_band(x, 0, k, _substitute(band(rows, 1, k, PANEL), rest, lower, unit))]

    shared = [_padded_with_identity(a), _padded(b, (0,))]
    (x,) = repeat(solve_panel, range(0, n, PANEL), [build.zeros(shared[1])], shared, reverse=not lower)
    return [build.corner(x, b.shape)]


def _substitute(a: UOp, b: UOp, lower: bool, unit: bool, unroll: bool = False) -> UOp:
    """Dividing the columns by the diagonal beforehand keeps division out of the chain of steps."""

    def eliminate(k: Position, x: UOp, columns: UOp) -> list[UOp]:
        rows = offsets(x, 0)
        pending = rows > filled(k, x) if lower else rows < filled(k, x)
        return [where(pending, x - spread(line(columns, 0, k), x, 0) * spread(line(x, 0, k), x, 1), x)]

    n = a.shape[0]
    columns = transposed(a) if unit else transposed(a) / spread(diagonal(a), a, 0)
    steps = range(n - 1) if lower else range(1, n)
    (x,) = repeat(eliminate, steps, [b], [columns], reverse=not lower, unroll=unroll)
    return x if unit else x / spread(diagonal(a), x, 0)


# Cholesky


def cholesky(a: UOp) -> list[UOp]:
    """The lower factor, from the lower triangle. It is all NaN unless `a` is positive definite."""
    n = a.shape[0]
    if n <= UNBLOCKED:
        factor = _cholesky_unblocked(a, unroll=n <= UNROLLED)
    else:
        (factor,) = repeat(_cholesky_panel, range(0, n, PANEL), [_padded_with_identity(a)])
        factor = build.corner(factor, a.shape)
    return [lower_factor(factor, const(True, dtypes.bool_))]


def lower_factor(factor: UOp, succeeded: UOp) -> UOp:
    """Clears the upper triangle of a Cholesky factor. It is NaN unless the factoring succeeded with positive roots."""
    roots = build.cast(diagonal(factor), dtypes.REAL_PART.get(factor.dtype, factor.dtype))
    definite = build.reduce(roots > 0, Op.AND, [0]) & succeeded
    return where(offsets(factor, 0) >= offsets(factor, 1), or_nan(definite, factor), 0)


def _cholesky_unblocked(a: UOp, unroll: bool = False) -> UOp:
    """What lies above the diagonal of the result means nothing."""
    real = dtypes.REAL_PART.get(a.dtype, a.dtype)

    def eliminate(k: Position, u: UOp) -> list[UOp]:
        row = line(u, 0, k)
        pivot = build.cast(build.cast(line(row, 0, k), real), u.dtype)
        update = spread(conjugate(row) / filled(pivot, row), u, 0) * spread(row, u, 1)
        return [where(offsets(u, 0) > filled(k, u), u - update, u)]

    # On the transpose, each step reads a row, which is contiguous.
    (u,) = repeat(eliminate, range(a.shape[0] - 1), [transposed(a)], unroll=unroll)
    roots = build.cast(build.cast(diagonal(u), real).apply(Op.SQRT), a.dtype)
    roots = spread(roots, u, 1)
    return where(offsets(u, 0).eq(offsets(u, 1)), roots, transposed(u) / roots)


def _cholesky_panel(k: UOp, a: UOp) -> list[UOp]:
    """The columns before `k` hold the factor. This finishes the next panel of them."""
    rows = band(a, 0, k, PANEL)
    finished = where(offsets(a, 1, k) < 0, a, 0)
    beside = conjugate(where(offsets(rows, 1, k) < 0, rows, 0))
    panel = band(a, 1, k, PANEL) - product(finished, transposed(beside))
    top = _cholesky_unblocked(band(panel, 0, k, PANEL))
    below = transposed(_substitute(conjugate(top), transposed(panel), lower=True, unit=False))
    return [with_band(a, 1, k, with_band(below, 0, k, top))]


# LU


def lu(a: UOp) -> Sequence[UOp]:
    """Both factors in one matrix, the row that each step swapped in, and the final order of the rows."""
    m, steps = a.shape[0], min(a.shape)
    if steps <= UNBLOCKED:
        return _lu_unblocked(a, 0, unroll=steps <= UNROLLED)
    padded = _padded(a, (0, 1))  # Zeros are never chosen as pivots, and eliminate nothing.
    order = build.iota(dtypes.int32, padded.shape[:1], 0)
    factors, pivots, order = repeat(_lu_panel, range(0, steps, PANEL), [padded, order, order])
    return build.corner(factors, a.shape), build.corner(pivots, [steps]), build.corner(order, [m])


def _lu_unblocked(a: UOp, first: Position, unroll: bool = False) -> Sequence[UOp]:
    """Factors columns whose diagonal starts in row `first`."""
    steps = min(a.shape)
    carries = [a, const(0, dtypes.int32, (steps,)), build.iota(dtypes.int32, a.shape[:1], 0)]
    if isinstance(first, int):
        return repeat(functools.partial(_lu_step, first=None), range(steps), carries, unroll=unroll)
    return repeat(_lu_step, range(steps), carries, [first])


def _lu_step(k: Position, a: UOp, pivots: UOp, order: UOp, first: UOp | None) -> list[UOp]:
    top = k if first is None else first + k
    column = line(a, 1, k)
    chosen = _largest(column, top)
    pivot = line(column, 0, chosen)
    multipliers = spread(_swapped(column, top, chosen) / filled(where(pivot.eq(0), 1, pivot), column), a, 0)
    row, a = spread(line(a, 0, chosen), a, 1), _swapped(a, top, chosen)
    columns, here = offsets(a, 1), filled(k, a)
    reduced = where(columns > here, a - multipliers * row, where(columns.eq(here), multipliers, a))
    pivots = where(offsets(pivots, 0).eq(filled(k, pivots)), chosen, pivots)
    return [where(offsets(a, 0) > filled(top, a), reduced, a), pivots, _swapped(order, top, chosen)]


def _swapped(x: UOp, top: Position, chosen: UOp) -> UOp:
    rows = offsets(x, 0)
    moved_down = where(rows.eq(filled(chosen, x)), line(x, 0, top), x)
    return where(rows.eq(filled(top, x)), line(x, 0, chosen), moved_down)


def _largest(column: UOp, top: Position) -> UOp:
    """The first row from `top` on with the largest entry, measured as LAPACK does. With a NaN, `top`."""
    if column.dtype.is_complex:
        size = abs(build.elementwise(Op.REAL, column)) + abs(build.elementwise(Op.IMAG, column))
    else:
        size = abs(column)
    rows = offsets(column, 0)
    eligible = rows >= filled(top, column)
    best = filled(build.reduce(where(eligible, size, 0), Op.MAX, [0]), column)
    return build.reduce(where(eligible & ~(size < best), rows, column.shape[0] - 1), Op.MIN, [0])


def _lu_panel(k: UOp, a: UOp, pivots: UOp, order: UOp) -> list[UOp]:
    panel, chosen, moves = _lu_unblocked(band(a, 1, k, PANEL), k)
    a, order = in_order(a, moves), in_order(order, moves)
    rows = band(a, 0, k, PANEL)
    upper = _substitute(band(panel, 0, k, PANEL), rows, lower=True, unit=True)
    trailing = (offsets(a, 0, k) >= PANEL) & (offsets(a, 1, k) >= PANEL)
    a = where(trailing, a - product(panel, upper), a)
    a = with_band(a, 0, k, where(offsets(rows, 1, k) >= PANEL, upper, rows))
    return [with_band(a, 1, k, panel), with_band(pivots, 0, k, chosen), order]


def order_after_swaps(pivots: UOp, size: int) -> Sequence[UOp]:
    """`pivots` is a vector, or a matrix of one column."""

    def swap(k: Position, order: UOp, pivots: UOp) -> list[UOp]:
        return [_swapped(order, k, line(pivots, 0, k))]

    count = pivots.shape[0]
    return repeat(
        swap,
        count if isinstance(count, Dim) else range(count),
        [build.iota(dtypes.int32, (size,), 0)],
        [build.reshape(pivots, (count,))],
    )


# General solves


def solve(a: UOp, b: UOp) -> list[UOp]:
    """Solves `a @ x = b` with partial pivoting. Eliminating in both at once saves the forward substitution."""
    n, width = b.shape
    (both,) = repeat(_eliminate_below, range(n - 1), [build.concat([a, b], 1)])
    return solve_triangle(band(both, 1, 0, n), band(both, 1, n, width), lower=False, unit=False)


def _eliminate_below(k: Position, a: UOp) -> list[UOp]:
    """A step of LU that leaves rubbish where the lower factor would be."""
    chosen = _largest(line(a, 1, k), k)
    row, a = line(a, 0, chosen), _swapped(a, k, chosen)
    column = line(a, 1, k)
    multipliers = column / filled(line(row, 0, k), column)
    return [where(offsets(a, 0) > filled(k, a), a - spread(multipliers, a, 0) * spread(row, a, 1), a)]
