"""Eigenvalues, singular values and QR, with their derivatives. LAPACK computes them on the host."""

from __future__ import annotations

import functools
from typing import Any, Literal, overload

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.lax.linalg import lapack
from tinyfn.lax.linalg.direct import solve, triangular_solve
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    diagonal_of,
    diagonal_part,
    hermitian_part,
    identity_like,
    lower_part,
    resized,
    rows_in_order,
)
from tinyfn.lax.operands import unsupported
from tinyfn.transforms import custom_jvp


def _real(x: Array) -> DType:
    return dtypes.REAL_PART.get(x._aval.dtype, x._aval.dtype)


def _complex(x: Array) -> DType:
    return dtypes.COMPLEX_OF[_real(x)]


def _inverse_gaps(values: Array) -> Array:
    """`1 / (values[j] - values[i])` at (i, j), and zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    identity = identity_like(gaps)
    return 1 / (gaps + identity) - identity


def _whole_range(subset: tuple[int, int] | None, count: int, caller: str) -> None:
    if subset is not None and tuple(subset) != (0, count):
        raise NotImplementedError(f"{caller} does not support subset_by_index={subset}. Slice the results.")


# Hermitian eigenproblems


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of a Hermitian matrix, as columns, and then its eigenvalues, which always ascend."""
    x = as_matrices(x, "eigh", square=True)
    unsupported("eigh", implementation=implementation)
    _whole_range(subset_by_index, x.shape[-1], "eigh")
    values, vectors = _eigh(_lower_triangle_holding(x, lower, symmetrize_input))
    return vectors, values


def eigvalsh(x: Array, lower: bool = True, symmetrize_input: bool = True) -> Array:
    """The eigenvalues alone, which cost less."""
    return _eigvalsh(
        _lower_triangle_holding(as_matrices(x, "eigvalsh", square=True), lower, symmetrize_input)
    )


def _lower_triangle_holding(x: Array, lower: bool, symmetrize: bool) -> Array:
    return hermitian_part(x) if symmetrize else x if lower else adjoint(x)


@custom_jvp
def _eigh(a: Array) -> list[Array]:
    return lapack.call(lapack.eigh, a, (a.shape[-1:], _real(a)), (a.shape[-2:], a._aval.dtype))


@_eigh.defjvp
def _eigh_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    values, vectors = _eigh(*primals)
    change = adjoint(vectors) @ tangents[0] @ vectors
    return [values, vectors], [diagonal_of(change).real, vectors @ (_inverse_gaps(values) * change)]


@custom_jvp
def _eigvalsh(a: Array) -> Array:
    return lapack.call(lapack.eigvalsh, a, (a.shape[-1:], _real(a)))[0]


@_eigvalsh.defjvp
def _eigvalsh_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, vectors = _eigh(*primals)
    return values, (vectors.conj() * (tangents[0] @ vectors)).sum(-2).real


# General eigenproblems


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The complex eigenvalues, then the left and the right eigenvectors that were asked for.

    Each vector has unit length and a real largest entry. Its derivative assumes distinct eigenvalues,
    and so needs `enable_eigvec_derivs`.
    """
    x = as_matrices(x, "eig", square=True)
    unsupported("eig", implementation=implementation, use_magma=use_magma)
    if not compute_left_eigenvectors and not compute_right_eigenvectors:
        return [_eigvals(x)]
    values, right = _eig(bool(enable_eigvec_derivs), x)
    results = [values]
    if compute_left_eigenvectors:
        left = adjoint(solve(right, identity_like(right)))
        left = left / _largest_entries(left, left)
        results.append(left / lax.sqrt((left * left.conj()).real.sum(-2, keepdims=True)))
    return [*results, right] if compute_right_eigenvectors else results


def _largest_entries(x: Array, vectors: Array) -> Array:
    """From each column of `x`, the entry in the row where that column of `vectors` is largest."""
    if not x.size:
        return x
    rows = lax.broadcasted_iota("int32", x.shape, x.ndim - 2)
    return (x * (rows == abs(vectors).argmax(-2, keepdims=True))).sum(-2, keepdims=True)


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _eig(differentiable: bool, a: Array) -> list[Array]:
    return lapack.call(lapack.eig, a, (a.shape[-1:], _complex(a)), (a.shape[-2:], _complex(a)))


@_eig.defjvp
def _eig_jvp(differentiable: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    if not differentiable:
        raise NotImplementedError(
            "eig: eigenvectors have a derivative only where the eigenvalues are distinct. Use eigvals or "
            "eigh, or call lax.linalg.eig with enable_eigvec_derivs=True."
        )
    values, vectors = _eig(True, *primals)
    change = solve(vectors, tangents[0] @ vectors)
    moved = vectors @ (_inverse_gaps(values) * change)
    stretch = (vectors.conj() * moved).real.sum(-2, keepdims=True)
    turn = (_largest_entries(moved, vectors) / _largest_entries(vectors, vectors)).imag
    return [values, vectors], [diagonal_of(change), moved - vectors * lax.complex(stretch, turn)]


@custom_jvp
def _eigvals(a: Array) -> Array:
    return lapack.call(lapack.eigvals, a, (a.shape[-1:], _complex(a)))[0]


@_eigvals.defjvp
def _eigvals_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, vectors = _eig(True, *primals)
    return values, diagonal_of(solve(vectors, tangents[0] @ vectors))


def complex_schur(a: Array) -> list[Array]:
    """Upper triangular `t` and unitary `z` with `a == z @ t @ adjoint(z)`. They have no derivative."""
    return lapack.call(lapack.complex_schur, a, *[(a.shape[-2:], _complex(a))] * 2)


def principal_root(a: Array) -> Array:
    """The complex square root whose eigenvalues have no negative real part. It has no derivative."""
    return lapack.call(lapack.principal_root, a, (a.shape[-2:], _complex(a)))[0]


# Singular values


@overload
def svd(x: ArrayLike, *, compute_uv: Literal[False], **options: Any) -> Array: ...
@overload
def svd(x: ArrayLike, *, compute_uv: Literal[True] = True, **options: Any) -> tuple[Array, Array, Array]: ...
def svd(  # type: ignore[misc]
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: None = None,
) -> Array | tuple[Array, Array, Array]:
    """`u`, the descending singular values `s`, and `vh`; or only `s`, without `compute_uv`."""
    x = as_matrices(x, "svd")
    unsupported("svd", algorithm=algorithm)
    _whole_range(subset_by_index, min(x.shape[-2:]), "svd")
    if not compute_uv:
        return _singular_values(x)
    u, s, vh = _svd(bool(full_matrices) and x.shape[-1] != x.shape[-2], x)
    return u, s, vh


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _svd(full: bool, a: Array) -> list[Array]:
    (m, n), k, dtype = a.shape[-2:], min(a.shape[-2:]), a._aval.dtype
    if full:
        return lapack.call(lapack.full_svd, a, ((m, m), dtype), ((k,), _real(a)), ((n, n), dtype))
    return lapack.call(lapack.reduced_svd, a, ((m, k), dtype), ((k,), _real(a)), ((k, n), dtype))


@_svd.defjvp
def _svd_jvp(full: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    if full:
        raise NotImplementedError(
            "svd: the extra vectors of full_matrices=True have no derivative. Pass False."
        )
    (u, s, vh), (da,) = _svd(False, *primals), tangents
    v, across, down = adjoint(vh), s[..., None, :], s[..., :, None]
    change = adjoint(u) @ da @ v
    gaps = 2 * _inverse_gaps(s * s)
    vanishes = across == 0
    inverse = ~vanishes / (across + vanishes)
    du = u @ (
        gaps * hermitian_part(change * across) + diagonal_part(change - hermitian_part(change)) * inverse
    )
    dv = v @ (gaps * hermitian_part(down * change))
    if da.shape[-2] > da.shape[-1]:
        du = du + (da @ v - u @ change) * inverse
    if da.shape[-2] < da.shape[-1]:
        dv = dv + (adjoint(da) @ u - v @ adjoint(change)) * inverse
    return [u, s, vh], [du, diagonal_of(change).real, adjoint(dv)]


@custom_jvp
def _singular_values(a: Array) -> Array:
    return lapack.call(lapack.singular_values, a, ((min(a.shape[-2:]),), _real(a)))[0]


@_singular_values.defjvp
def _singular_values_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    u, s, vh = _svd(False, *primals)
    return s, (u.conj() * (tangents[0] @ adjoint(vh))).sum(-2).real


@custom_jvp
def nearest_isometry(a: Array) -> Array:
    """`u @ vh`. Unlike its factors, it has a derivative where singular values repeat."""
    u, _, vh = _svd(False, a)
    return u @ vh


@nearest_isometry.defjvp
def _nearest_isometry_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (u, s, vh), (da,) = _svd(False, *primals), tangents
    across, down = s[..., None, :], s[..., :, None]
    change = adjoint(u) @ da @ adjoint(vh)
    turn = u @ ((change - adjoint(change)) / (across + down)) @ vh
    if da.shape[-2] > da.shape[-1]:
        turn = turn + ((da @ adjoint(vh) - u @ change) / across) @ vh
    if da.shape[-2] < da.shape[-1]:
        turn = turn + u @ ((adjoint(u) @ da - change @ vh) / down)
    return nearest_isometry(*primals), turn


# QR


def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]:
    """Orthonormal `q` and upper triangular `r`; with `pivoting`, also the order of their columns."""
    x = as_matrices(x, "qr")
    unsupported("qr", use_magma=use_magma)
    full = bool(full_matrices) and x.shape[-2] > x.shape[-1]
    if not pivoting:
        return tuple(_qr(full, x))
    (order,) = lapack.call(lapack.column_pivots, lax.stop_gradient(x), (x.shape[-1:], dtypes.int32))
    return *_qr(full, rows_in_order(x.mT, order).mT), order


def raw_qr(a: Array) -> list[Array]:
    """LAPACK's packed reflectors, transposed, and their scales. They have no derivative."""
    (m, n), dtype = a.shape[-2:], a._aval.dtype
    return lapack.call(lapack.raw_qr, a, ((n, m), dtype), ((min(m, n),), dtype))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _qr(full: bool, a: Array) -> list[Array]:
    (m, n), dtype = a.shape[-2:], a._aval.dtype
    k = m if full else min(m, n)
    return lapack.call(lapack.full_qr if full else lapack.reduced_qr, a, ((m, k), dtype), ((k, n), dtype))


@_qr.defjvp
def _qr_jvp(full: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    results, (da,) = _qr(full, *primals), tangents
    k = min(da.shape[-2:])
    q, r = results[0][..., :k], results[1][..., :k, :]
    scaled = triangular_solve(r[..., :k], da[..., :k])
    change = adjoint(q) @ scaled
    below = lower_part(change, -1)
    rotation = below - adjoint(below) + diagonal_part(change - hermitian_part(change))
    dq, dr = q @ (rotation - change) + scaled, (change - rotation) @ r[..., :k]
    if da.shape[-1] > k:
        dr = lax.concatenate([dr, adjoint(q) @ da[..., k:] - rotation @ r[..., k:]], da.ndim - 1)
    if full:
        dq = lax.concatenate([dq, _extra_columns_change(q, dq)], da.ndim - 1)
        dr = resized(dr, *da.shape[-2:])
    return results, [dq, dr]


def _extra_columns_change(q: Array, dq: Array) -> Array:
    """The tangent of the columns that complete the k columns `q`, as Householder's reflections choose them.

    k reflections differ from the identity by a matrix of rank k. So if `moved` is that difference in the
    first k columns, it is `moved @ z` in the others, where the adjoint of `z` takes the top k rows of
    `moved` to the rest.
    """
    k, moved = q.shape[-1], q - identity_like(q)
    top = adjoint(moved[..., :k, :])
    z = solve(top, adjoint(moved[..., k:, :]))
    dz = solve(top, adjoint(dq[..., k:, :]) - adjoint(dq[..., :k, :]) @ z)
    return dq @ z + moved @ dz
