"""Factorisations, with NumPy's conventions for their arguments and results."""

from __future__ import annotations

from typing import Any, NamedTuple

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.linalg import direct, orthogonal, singular, spectral
from tinyfn.lax.linalg.matrices import adjoint, as_matrices
from tinyfn.numpy.manipulation import flip
from tinyfn.numpy.operands import as_inexact
from tinyfn.numpy.selection import take_along_axis, where
from tinyfn.numpy.sorting import argsort


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The triangular square root of a positive definite matrix, or NaN if it is not one."""
    factor = direct.cholesky(*as_inexact("cholesky", a), symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues and right eigenvectors of a square matrix, always complex."""
    return EigResult(*spectral.eig(*as_inexact("eig", a), compute_left_eigenvectors=False))


def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of a square matrix, always complex."""
    (a,) = as_inexact("eigvals", a)
    return spectral.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def _is_lower(triangle: str | None, caller: str) -> bool:
    if triangle not in (None, "L", "U"):
        raise ValueError(f"{caller}: UPLO must be 'L' or 'U', but got {triangle!r}.")
    return triangle != "U"


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    (a,) = as_inexact("eigh", a)
    vectors, values = spectral.eigh(a, lower=_is_lower(UPLO, "eigh"), symmetrize_input=symmetrize_input)
    return EighResult(values, vectors)


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return spectral.eigvalsh(as_inexact("eigvalsh", a)[0], _is_lower(UPLO, "eigvalsh"), symmetrize_input)


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R`. `mode` is "reduced", "complete", "r" (only `R`) or "raw"."""
    (a,) = as_inexact("qr", a)
    if mode == "raw":
        return QRResult(*orthogonal.raw_qr(as_matrices(a, "qr")))
    if mode not in ("reduced", "complete", "r", "full"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', but got {mode!r}.")
    q, r = orthogonal.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`U`, the descending singular values `S`, and `Vh`; or only `S`, without `compute_uv`."""
    (a,) = as_inexact("svd", a)
    if not hermitian:
        if not compute_uv:
            return singular.svd(a, compute_uv=False, subset_by_index=subset_by_index)
        return SVDResult(*singular.svd(a, full_matrices=full_matrices, subset_by_index=subset_by_index))
    vectors, values = spectral.eigh(a, subset_by_index=subset_by_index)
    order = flip(argsort(abs(values)), -1)
    values = take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(where(values[..., None, :] < 0, -u, u)))


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, from the largest down."""
    return singular.svd(*as_inexact("svdvals", x), compute_uv=False)
