"""Factorisations, with SciPy's conventions for their arguments and results."""

from __future__ import annotations

from typing import Literal, overload

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.linalg.steps import shorter_side
from tinyfn.lax.linalg import direct, orthogonal, singular, spectral
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    hermitian_part,
    identity_like,
    inverse_order,
    lower_part,
    resized,
    rows_in_order,
    upper_part,
)
from tinyfn.lax.operands import unsupported
from tinyfn.numpy.operands import as_inexact


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The Cholesky factor of a Hermitian positive definite matrix, or of each in a stack.

    By default it is the upper triangular `u` with `a == u.conj().T @ u`, unlike in `numpy.linalg`. With `lower` it
    is the lower triangular `l` with `a == l @ l.conj().T`. Only that triangle of `a` is read, and the gradient lies
    in it. A matrix that is not positive definite gives NaN.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> print(linalg.cholesky(fnp.array([[4.0, 2.0], [2.0, 10.0]]), lower=True).round(3))
        [[2. 0.]
         [1. 3.]]
    """
    a = as_matrices(as_inexact("cholesky", a)[0], "cholesky", square=True)
    factor = direct.cholesky(a if lower else adjoint(a), symmetrize_input=False)
    return factor if lower else adjoint(factor)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The pair `(cholesky(a, lower), lower)`, with which `cho_solve` can solve many systems in `a`."""
    return cholesky(a, lower), lower


def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """The LU decomposition of `a`, with which `lu_solve` can solve many systems in it.

    It is a pair. One matrix holds both triangular factors, without the lower one's diagonal of ones. A vector holds
    the row that was swapped in at each step.
    """
    return direct.lu(*as_inexact("lu_factor", a))[:2]


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """Factors with `a == p @ l @ u`: a permutation matrix, a lower triangle with a unit diagonal, and an upper one.

    With `permute_l` there are two results, `p @ l` and `u`.
    """
    factors, _, order = direct.lu(*as_inexact("lu", a))
    k = shorter_side(factors.shape)
    left, right = lower_part(factors[..., :k], -1), upper_part(factors[..., :k, :])
    left = left + identity_like(left)
    if permute_l:
        return rows_in_order(left, inverse_order(order)), right
    return (fnp.arange(order.shape[-1])[:, None] == order[..., None, :]).astype(left.real.dtype), left, right


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`q` with orthonormal columns and upper triangular `r`, with `a == q @ r`.

    With `mode="full"`, `q` is square. With "economic" it has no more columns than `a`, and "r" leaves it out of the
    tuple. With `pivoting`, a last result is the order `p` of the columns, and `a[:, p] == q @ r`. `lwork` is not
    supported.
    """
    unsupported("qr", lwork=lwork)
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"qr: mode must be 'full', 'economic' or 'r', but got {mode!r}.")
    (a,) = as_inexact("qr", a)
    results = orthogonal.qr(a, pivoting=pivoting, full_matrices=mode == "full")
    return (resized(results[1], *a.shape[-2:]), *results[2:]) if mode == "r" else results


def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """The economic `qr` of `a`, with `c @ q` in the place of `q`; or for `mode="left"`, `q @ c`.

    With `conjugate`, the entries of `q` are conjugated first.
    """
    if mode not in ("left", "right"):
        raise ValueError(f"qr_multiply: mode must be 'left' or 'right', but got {mode!r}.")
    a, c = as_inexact("qr_multiply", a, c)
    q, *rest = qr(as_matrices(a, "qr_multiply"), mode="economic", pivoting=pivoting)
    if not c.ndim or (c.shape[-2:][0] != q.shape[-1] if mode == "left" else c.shape[-1] != q.shape[-2]):
        raise ValueError(
            f"qr_multiply: a of shape {a.shape} has q of shape {q.shape}, which cannot be on the {mode} "
            f"of c of shape {c.shape}."
        )
    q = q.conj() if conjugate else q
    product = q @ c if mode == "left" else c @ q
    batch = fnp.broadcast_shapes(a.shape[:-2], c.shape[:-2])
    return product, *(fnp.broadcast_to(x, batch + x.shape[a.ndim - 2 :]) for x in rest)


@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> tuple[Array, Array, Array]: ...
@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array: ...
@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array | tuple[Array, Array, Array]: ...
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array | tuple[Array, Array, Array]:
    """The singular value decomposition `u, s, vh`, or without `compute_uv` only `s`, which descends.

    With `full_matrices`, `u` and `vh` are square. Without, they have a vector for each value, and
    `a == (u * s) @ vh`. A small matrix's vectors may have the other sign than in JAX. Either `lapack_driver`,
    "gesdd" or "gesvd", gives the same result.
    """
    if lapack_driver not in ("gesdd", "gesvd"):  # Both ask for the same factors.
        raise ValueError(f"svd: lapack_driver must be 'gesdd' or 'gesvd', but got {lapack_driver!r}.")
    (a,) = as_inexact("svd", a)
    return singular.svd(a, full_matrices=full_matrices) if compute_uv else singular.svd(a, compute_uv=False)


@overload
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: Literal[False] = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> tuple[Array, Array]: ...
@overload
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    *,
    eigvals_only: Literal[True],
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Array: ...
@overload
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Array | tuple[Array, Array]: ...
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Array | tuple[Array, Array]:
    """The ascending eigenvalues of the Hermitian part of `a`, and unless `eigvals_only` its eigenvectors.

    The vectors are the columns of a matrix. A small matrix's may have the other sign than in JAX. `b`, `eigvals`
    and another `type` are not supported, and `turbo` changes nothing.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> values, vectors = linalg.eigh(fnp.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> print(values.round(3))
        [1. 3.]
    """
    unsupported("eigh", b=b, eigvals=eigvals, type=None if type == 1 else type)
    (a,) = as_inexact("eigh", a)
    return spectral.eigvalsh(a, lower) if eigvals_only else spectral.eigh(a, lower=lower)[::-1]


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """An isometry `u` and a positive semidefinite `p` with `a == u @ p`, or `p @ u` for `side="left"`.

    Either `method`, "qdwh" or "svd", gets them from the singular value decomposition. So `eps` and `max_iterations`
    are not supported.
    """
    unsupported("polar", eps=eps, max_iterations=max_iterations)
    if side not in ("left", "right") or method not in ("qdwh", "svd"):
        raise ValueError(
            f"polar: side is 'left' or 'right' and method 'qdwh' or 'svd', got {side!r} and {method!r}."
        )
    a = as_matrices(as_inexact("polar", a)[0], "polar")
    u = singular.nearest_isometry(a)
    return u, hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))
