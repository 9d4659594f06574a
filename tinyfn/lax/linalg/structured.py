"""Routines for matrices with a structure: tridiagonal solves, and updates of low rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir.sizes import surely_less
from tinyfn.lax.control_flow import scan
from tinyfn.lax.creation import full_like, iota
from tinyfn.lax.linalg.lengths import length
from tinyfn.lax.linalg.matrices import as_matrices, choose, lower_part, resized, to_front, upper_part
from tinyfn.lax.movement import concatenate, pad, transpose
from tinyfn.lax.operands import is_empty


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solves `a @ x = b` with partial pivoting, where row i of `a` holds `dl[i]`, `d[i]` and `du[i]`.

    Those are the entries left of the diagonal, on it and right of it. Each has the shape `(..., n)`, so `dl[0]` and
    `du[-1]` lie outside the matrix. `b` is `(..., n, k)`.

    With `perturb_singular`, a pivot too small to divide by is raised to the size of the rounding errors. So a
    singular system gives a large but finite solution, as inverse iteration needs.
    """
    b = as_matrices(b, "tridiagonal_solve")
    bands = [as_array(x, "tridiagonal_solve") for x in (dl, d, du)]
    if any(x.shape != b.shape[:-1] or x.dtype != b.dtype for x in bands):
        raise TypeError(
            f"tridiagonal_solve: for b {b._aval}, each diagonal must be {b.dtype}{list(b.shape[:-1])}, "
            f"but they are {[x._aval for x in bands]}."
        )
    if is_empty(b):
        return b
    (n, width), last = b.shape[-2:], b.ndim - 2
    if not surely_less(0, n):  # There may be no equation to start from, so one is added whose solution is 0.
        bands[2] = choose(iota("int32", n) < n - 1, bands[2], 0)
        ends = [(0, 0, 0)] * last + [(0, 1, 0)]
        dl, d, du = (pad(x, fill, ends) for x, fill in zip(bands, (0, 1, 0)))
        x = tridiagonal_solve(dl, d, du, resized(b, n + 1, width), perturb_singular=perturb_singular)
        return resized(x, n, width)
    dl, d, du = (x[..., None] for x in bands)
    rows = to_front(concatenate([dl, d, du.at[..., -1, :].set(0), b], last + 1), -2)

    def advanced(row: Array) -> Array:
        """A row holds three coefficients, then its right side. This drops the first coefficient."""
        return concatenate([row[..., 1:3], full_like(row[..., :1], 0), row[..., 3:]], last)

    def eliminate(held: Array, row: Array) -> tuple[Array, Array]:
        swap = abs(row[..., :1]) > abs(held[..., :1])
        pivot, other = choose(swap, row, held), choose(swap, held, row)
        divisor = choose(pivot[..., :1] == 0, 1, pivot[..., :1]) if perturb_singular else pivot[..., :1]
        return advanced(other - other[..., :1] / divisor * pivot), pivot

    def substitute(later: tuple[Array, Array], row: Array) -> tuple[Any, Array]:
        rest, pivot = row[..., 3:] - row[..., 1:2] * later[0] - row[..., 2:3] * later[1], row[..., :1]
        x = rest / (_raised(pivot, rest, largest) if perturb_singular else pivot)
        return (x, later[0]), x

    final, upper = scan(eliminate, advanced(rows[0]), rows[1:])
    zeros, upper = full_like(final[..., 3:], 0), concatenate([upper, final[None]], 0)
    largest = abs(upper[..., :3]).max((0, -1))[..., None] if perturb_singular else zeros
    _, x = scan(substitute, (zeros, zeros), upper, reverse=True)
    return transpose(x, (*range(1, last + 1), 0, last + 1))


def _raised(pivot: Array, dividend: Array, largest: Array) -> Array:
    """`pivot`; or where dividing by it would overflow, the rounding error of `largest` with its sign."""
    info = np.finfo(pivot.dtype)
    least = choose(largest == 0, 1, largest) * float(info.eps)
    overflows = (abs(pivot) <= abs(dividend) * float(info.tiny)) & (abs(pivot) < least)
    return choose(overflows, choose(pivot.real < 0, -least, least), pivot)


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`, in time quadratic in the size.

    `r_matrix` is the real upper triangular factor `r`, and `w_vector` is `w`.
    """
    r, w = as_matrices(r_matrix, "cholesky_update", square=True), as_array(w_vector, "cholesky_update")
    if r.shape[:-1] != w.shape or r.dtype != w.dtype or r._aval.dtype.is_complex:
        raise ValueError(
            f"cholesky_update needs a real matrix and a vector to match, got {r._aval} and {w._aval}."
        )
    if is_empty(r):
        return r

    def rotate(w: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        k, row = step
        a, b = row[..., k, None], w[..., k, None]
        a = choose((a == 0) & (b == 0), 1, a)  # With nothing to eliminate, the rotation is the identity.
        radius = length([a, b], ())
        cosine, sine = a / radius, b / radius
        return cosine * w - sine * row, cosine * row + sine * w

    _, rows = scan(rotate, w, (iota("int32", w.shape[-1]), to_front(r, -2)))
    return upper_part(transpose(rows, (*range(1, w.ndim), 0, w.ndim)))


def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha * a @ a.mT + beta * c`. With `symmetrize_output`, the lower triangle is mirrored into the upper."""
    a, c = (as_matrices(x, "symmetric_product", narrow=True) for x in (a_matrix, c_matrix))
    if c.shape != a.shape[:-1] + a.shape[-2:-1] or a.dtype != c.dtype:
        raise ValueError(
            f"symmetric_product needs shapes (..., m, n) and (..., m, m) and one dtype, "
            f"but got {a._aval} and {c._aval}."
        )
    total = alpha * (a @ a.mT) + beta * c
    return lower_part(total) + lower_part(total, -1).mT if symmetrize_output else total
