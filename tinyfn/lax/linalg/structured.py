"""Routines that sweep once over a structured matrix: tridiagonal solves, rank-one updates and reflectors."""

from __future__ import annotations

from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.lax.control_flow import scan
from tinyfn.lax.creation import full_like, iota
from tinyfn.lax.linalg.lengths import length
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, choose, identity_like, lower_part, upper_part
from tinyfn.lax.movement import concatenate, transpose
from tinyfn.lax.operands import unsupported


def _to_front(x: Array, axis: int) -> Array:
    axis %= x.ndim
    return transpose(x, (axis, *range(axis), *range(axis + 1, x.ndim)))


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solves `a @ x = b` with partial pivoting, where row i of `a` holds `dl[i]`, `d[i]` and `du[i]`."""
    unsupported("tridiagonal_solve", perturb_singular=perturb_singular)
    b = as_matrices(b, "tridiagonal_solve")
    bands = [as_array(x, "tridiagonal_solve") for x in (dl, d, du)]
    if any(x.shape != b.shape[:-1] or x.dtype != b.dtype for x in bands):
        raise TypeError(
            f"tridiagonal_solve: for b {b._aval}, each diagonal must be {b.dtype}{list(b.shape[:-1])}, "
            f"but they are {[x._aval for x in bands]}."
        )
    if not b.size:
        return b
    last = b.ndim - 2
    dl, d, du = (x[..., None] for x in bands)
    rows = _to_front(concatenate([dl, d, du.at[..., -1, :].set(0), b], last + 1), -2)

    def advanced(row: Array) -> Array:
        """A row holds three coefficients, then its right side. This drops the first coefficient."""
        return concatenate([row[..., 1:3], full_like(row[..., :1], 0), row[..., 3:]], last)

    def eliminate(held: Array, row: Array) -> tuple[Array, Array]:
        swap = abs(row[..., :1]) > abs(held[..., :1])
        pivot, other = choose(swap, row, held), choose(swap, held, row)
        return advanced(other - other[..., :1] / pivot[..., :1] * pivot), pivot

    def substitute(later: tuple[Array, Array], row: Array) -> tuple[Any, Array]:
        x = (row[..., 3:] - row[..., 1:2] * later[0] - row[..., 2:3] * later[1]) / row[..., :1]
        return (x, later[0]), x

    final, upper = scan(eliminate, advanced(rows[0]), rows[1:])
    zeros = full_like(final[..., 3:], 0)
    _, x = scan(substitute, (zeros, zeros), concatenate([upper, final[None]], 0), reverse=True)
    return transpose(x, (*range(1, last + 1), 0, last + 1))


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`, in time quadratic in the size."""
    r, w = as_matrices(r_matrix, "cholesky_update", square=True), as_array(w_vector, "cholesky_update")
    if r.shape[:-1] != w.shape or r.dtype != w.dtype or r._aval.dtype.is_complex:
        raise ValueError(
            f"cholesky_update needs a real matrix and a vector to match, got {r._aval} and {w._aval}."
        )
    if not r.size:
        return r

    def rotate(w: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        k, row = step
        a, b = row[..., k, None], w[..., k, None]
        a = choose((a == 0) & (b == 0), 1, a)  # With nothing to eliminate, the rotation is the identity.
        radius = length([a, b], ())
        cosine, sine = a / radius, b / radius
        return cosine * w - sine * row, cosine * row + sine * w

    _, rows = scan(rotate, w, (iota("int32", w.shape[-1]), _to_front(r, -2)))
    return upper_part(transpose(rows, (*range(1, w.ndim), 0, w.ndim)))


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The leading columns of the product of the reflectors that lie below the diagonal of `a`."""
    a, taus = as_matrices(a, "householder_product"), as_array(taus, "householder_product")
    if taus.shape[:-1] != a.shape[:-2] or not taus.ndim or not taus.shape[-1] <= a.shape[-1] <= a.shape[-2]:
        raise ValueError(
            f"householder_product needs shapes (..., m, n) and (..., k) with k <= n <= m, "
            f"but got {a.shape} and {taus.shape}."
        )

    def reflect(q: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        vector, tau = step[0][..., None], step[1][..., None, None]
        return q - tau * vector * (adjoint(vector) @ q), None

    vectors = (lower_part(a, -1) + identity_like(a))[..., : taus.shape[-1]]
    return scan(reflect, identity_like(a), (_to_front(vectors, -1), _to_front(taus, -1)), reverse=True)[0]
