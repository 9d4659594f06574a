"""Linear systems, from a matrix or from its factors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.lax.linalg import direct
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, diagonal_of, identity_like, mirrored
from tinyfn.lax.linalg.schur_form import complex_schur
from tinyfn.lax.operands import is_empty, unsupported
from tinyfn.numpy.linalg.solving import broadcast_system
from tinyfn.numpy.operands import as_inexact
from tinyfn.scipy.linalg.decompositions import cholesky

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _transpose_kind(trans: int | str, caller: str) -> str:
    if trans not in _TRANSPOSES:
        raise ValueError(f"{caller}: trans must be 0 or 'N', 1 or 'T', or 2 or 'C', but got {trans!r}.")
    return _TRANSPOSES[trans]


def _solved(caller: str, a: ArrayLike, b: ArrayLike, solver: Callable[[Array, Array], Array]) -> Array:
    """Gives `solver` two stacks of matrices. `b` holds vectors if it has one axis, or one fewer than `a`."""
    a, b = as_inexact(caller, a, b)
    vectors = b.ndim == 1 or (b.ndim == a.ndim - 1 > 0 and b.shape[-1] == a.shape[-1])
    x = solver(*broadcast_system(caller, a, b[..., None] if vectors else b))
    return x[..., 0] if vectors else x


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solves `a @ x = b` for an upper or `lower` triangular `a`. The other triangle is not read.

    `trans` 1 or "T" solves with the transpose of `a`, and 2 or "C" with its conjugate transpose. `unit_diagonal`
    takes the diagonal to be ones. `b` is a vector, or a matrix with a right side in each column. Leading axes are
    batches.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> linalg.solve_triangular(fnp.array([[2.0, 0.0], [1.0, 1.0]]), fnp.array([2.0, 4.0]), lower=True)
        Array([1., 3.], dtype=float32)
    """
    unsupported("solve_triangular", debug=debug)
    kind = _transpose_kind(trans, "solve_triangular")

    def solver(a: Array, b: Array) -> Array:
        return direct.triangular_solve(
            a,
            b,
            left_side=True,
            lower=lower,
            transpose_a=kind != "N",
            conjugate_a=kind == "C",
            unit_diagonal=unit_diagonal,
        )

    return _solved("solve_triangular", a, b, solver)


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solves `a @ x = b` for a positive definite `a`, given the pair that `cho_factor(a)` returns.

    `b` is a vector, or a matrix with a right side in each column.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> factor = linalg.cho_factor(fnp.array([[4.0, 2.0], [2.0, 10.0]]))
        >>> print(linalg.cho_solve(factor, fnp.array([8.0, 22.0])).round(3))
        [1. 2.]
    """
    factor, lower = c_and_lower

    def solver(factor: Array, b: Array) -> Array:
        left = factor if lower else adjoint(factor)
        half = direct.triangular_solve(left, b, left_side=True, lower=True)
        return direct.triangular_solve(adjoint(left), half, left_side=True, lower=False)

    return _solved("cho_solve", factor, b, solver)


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solves `a @ x = b`, given `lu_factor(a)`. `trans` 1 transposes `a`, and 2 also conjugates it."""
    (factors, pivots), kind = lu_and_piv, _transpose_kind(trans, "lu_solve")

    def solver(factors: Array, b: Array) -> Array:
        order = direct.lu_pivots_to_permutation(
            as_array(pivots, "lu_solve").astype("int32"), factors.shape[-1]
        )
        order = fnp.broadcast_to(order, factors.shape[:-1])
        return direct.lu_solve(factors.conj() if kind == "C" else factors, order, b, transposed=kind != "N")

    return _solved("lu_solve", factors, b, solver)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solves `a @ x = b` for a square `a`. `b` is a vector, or a matrix with a right side in each column.

    `assume_a="pos"` promises that `a` is positive definite. Only its upper or `lower` triangle is then read, and a
    Cholesky decomposition saves work. "gen", "sym" and "her" all read the whole matrix, and use LU. A singular
    matrix does not raise, but gives values that are not finite.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> print(linalg.solve(fnp.array([[1.0, 2.0], [3.0, 1.0]]), fnp.array([5.0, 5.0])).round(3))
        [1. 2.]
    """
    unsupported("solve", debug=debug)
    if assume_a not in ("gen", "sym", "her", "pos"):
        raise ValueError(f"solve: assume_a must be 'gen', 'sym', 'her' or 'pos', but got {assume_a!r}.")
    if assume_a != "pos":
        return fnp.linalg.solve(a, b)

    def solver(a: Array, b: Array) -> Array:
        factor = cholesky(lax.stop_gradient(a), lower)

        def plain(_: Any, b: Array) -> Array:
            return cho_solve((factor, lower), b)

        whole = mirrored(a) if lower else mirrored(adjoint(a))
        return lax.custom_linear_solve(lambda x: whole @ x, b, plain, lambda _, b: plain(_, b.conj()).conj())

    return _solved("solve", a, b, solver)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of a square matrix, or of each in a stack. To apply it to a vector, `solve` is more accurate."""
    return fnp.linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant of a square matrix, or of each in a stack."""
    return fnp.linalg.det(a)


def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The `X` with `A @ X + X @ B == C`; NaN if an eigenvalue of `A` is within `tol` of minus one of `B`.

    `tol` shrinks with the eigenvalues if all are below one. Either `method` works on the Schur forms, which
    all matrices have.
    """
    a, b, c = as_inexact("solve_sylvester", A, B, C)
    a, b = (as_matrices(x, "solve_sylvester", square=True) for x in (a, b))
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(
            f"solve_sylvester needs (m, m), (n, n) and (m, n), got {a.shape}, {b.shape} and {c.shape}."
        )
    if method not in ("schur", "eigen"):
        raise ValueError(f"solve_sylvester: method must be 'schur' or 'eigen', but got {method!r}.")

    def one(a: Array, b: Array, c: Array) -> Array:
        left, right = lax.stop_gradient((a, b))
        return lax.custom_linear_solve(
            lambda x: a @ x + x @ b,
            c,
            lambda _, c: _bartels_stewart(left, right, c, tol),
            lambda _, c: _bartels_stewart(left.T, right.T, c, tol),
        )

    return fnp.vectorize(one, signature="(m,m),(n,n),(m,n)->(m,n)")(a, b, c)


def _bartels_stewart(a: Array, b: Array, c: Array, tol: float) -> Array:
    """With both matrices triangular, each column follows from the earlier ones by a triangular solve."""
    if is_empty(c):
        return c
    (s, u), (t, v) = complex_schur(a), complex_schur(b)
    given = adjoint(u) @ c @ v

    def next_column(j: Array, y: Array) -> Array:
        return y.at[:, j].set(solve_triangular(s + t[j, j] * identity_like(s), given[:, j] - y @ t[:, j]))

    x = u @ lax.fori_loop(0, t.shape[0], next_column, fnp.zeros_like(given)) @ adjoint(v)
    sums = abs(diagonal_of(s)[:, None] + diagonal_of(t))
    largest = (abs(diagonal_of(s))[:, None] + abs(diagonal_of(t))).max(initial=0)
    singular = (sums < tol * fnp.minimum(largest, 1)).any()
    return fnp.where(singular, math.nan, x if fnp.iscomplexobj(c) else x.real)
