"""Factorisations, with NumPy's conventions for their arguments and results."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.linalg import direct, orthogonal, singular, spectral
from tinyfn.lax.linalg.matrices import adjoint, as_matrices
from tinyfn.numpy.manipulation import flip
from tinyfn.numpy.operands import as_inexact
from tinyfn.numpy.selection import take_along_axis, where
from tinyfn.numpy.sorting import argsort


class EigResult(NamedTuple):
    """The result of `eig`. Column `i` of `eigenvectors` belongs to eigenvalue `i`."""

    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    """The result of `eigh`. Column `i` of `eigenvectors` belongs to eigenvalue `i`."""

    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    """The result of `qr`: the matrix is `Q @ R`."""

    Q: Array
    R: Array


class SVDResult(NamedTuple):
    """The result of `svd`. Without `full_matrices`, a matrix is `(U * S) @ Vh`."""

    U: Array
    S: Array
    Vh: Array


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangular `L` with `L @ L.conj().T == a`, or NaN if `a` is not positive definite.

    With `upper`, it gives the conjugate transpose of `L`. `symmetrize_input` first averages `a` with its
    conjugate transpose; without it, only the lower triangle is read.

    Examples:
        >>> fnp.linalg.cholesky(fnp.array([[4.0, 2.0], [2.0, 10.0]])).round(3)
        Array([[2., 0.],
               [1., 3.]], dtype=float32)
    """
    factor = direct.cholesky(*as_inexact("cholesky", a), symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues and right eigenvectors of a square matrix, always complex.

    The eigenvectors are columns, and the eigenvalues are in no particular order. For a symmetric or Hermitian
    matrix, `eigh` is faster and more accurate.
    """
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
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    `symmetrize_input` first averages `a` with its conjugate transpose. Without it, only the triangle that
    `UPLO` names is read: "L" (the default) or "U".

    A vector of a small matrix may have the other sign than in JAX. Unlike there, a vector's gradient is finite
    when other eigenvalues are equal.

    Examples:
        >>> fnp.linalg.eigh(fnp.array([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.round(3)
        Array([1., 3.], dtype=float32)
    """
    (a,) = as_inexact("eigh", a)
    vectors, values = spectral.eigh(a, lower=_is_lower(UPLO, "eigh"), symmetrize_input=symmetrize_input)
    return EighResult(values, vectors)


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of a Hermitian matrix.

    The arguments are those of `eigh`.
    """
    return spectral.eigvalsh(as_inexact("eigvalsh", a)[0], _is_lower(UPLO, "eigvalsh"), symmetrize_input)


@overload
def qr(a: ArrayLike, mode: Literal["r"]) -> Array: ...  # type: ignore[overload-overlap]
@overload
def qr(a: ArrayLike, mode: str = "reduced") -> QRResult: ...
def qr(a: ArrayLike, mode: str = "reduced") -> Array | QRResult:
    """Factors a matrix into `Q`, with orthonormal columns, and an upper triangular `R`.

    For `m` rows and `n` columns, `Q` has `min(m, n)` columns if `mode` is "reduced", and `m` if it is
    "complete". "r" returns only `R`. "raw" returns the Householder reflectors and their scales, in NumPy's
    layout.

    Examples:
        >>> q, r = fnp.linalg.qr(fnp.ones((5, 2)))
        >>> q.shape, r.shape
        ((5, 2), (2, 2))
    """
    (a,) = as_inexact("qr", a)
    if mode == "raw":
        return QRResult(*orthogonal.raw_qr(as_matrices(a, "qr")))
    if mode not in ("reduced", "complete", "r", "full"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', but got {mode!r}.")
    q, r = orthogonal.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> SVDResult: ...
@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Array: ...
@overload
def svd(
    a: ArrayLike,
    full_matrices: bool,
    compute_uv: Literal[False],
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Array: ...
@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Array | SVDResult: ...
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Array | SVDResult:
    """The singular value decomposition: `U`, the descending singular values `S`, and `Vh`.

    A vector of a small matrix may have the other sign than in JAX. Unlike there, a vector's gradient is finite
    when other singular values are equal.

    Args:
        full_matrices: Whether `U` and `Vh` are square. If not, they have one vector for each singular value,
            and `(U * S) @ Vh` is the matrix. Only that form has a derivative when `a` is not square.
        compute_uv: If False, the result is `S` alone.
        hermitian: A promise that `a` is Hermitian, so that `eigh` can do the work.
        subset_by_index: Must be None, or a range that covers every singular value.

    Examples:
        >>> fnp.linalg.svd(fnp.array([[0.0, 2.0], [3.0, 0.0]])).S.round(3)
        Array([3., 2.], dtype=float32)
    """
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
