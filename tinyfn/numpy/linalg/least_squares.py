"""Rank, the pseudoinverse and least squares, from the singular value decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ml_dtypes import finfo

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.sizes import is_dynamic, maximum, typical
from tinyfn.lax.linalg.lengths import power_below
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, hermitian_part, identity_like, resized
from tinyfn.lax.linalg.singular import factors_of
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.creation import zeros
from tinyfn.numpy.linalg.decompositions import svd
from tinyfn.numpy.manipulation import expand_dims
from tinyfn.numpy.operands import as_inexact
from tinyfn.numpy.selection import where
from tinyfn.transforms.custom.functions import custom_jvp


def _rounding(a: Array) -> float:
    """The error of a singular value, as a share of the largest."""
    return maximum(*a.shape[-2:]) * float(finfo(a.dtype).eps)


def _largest(s: Array) -> Array:
    """The first singular value, along an axis that broadcasts with theirs."""
    return s.max(-1, initial=0, keepdims=True) if is_dynamic(s.shape[-1]) else s[..., :1]


def matrix_rank(
    M: ArrayLike, rtol: ArrayLike | None = None, *, hermitian: bool = False, tol: ArrayLike | None = None
) -> Array:
    """How many singular values exceed `tol`, or `rtol` times the largest: by default, its rounding error.

    In JAX, `rtol` is an absolute bound too. `hermitian` promises that the matrix is, which is faster.
    """
    (a,) = as_inexact("matrix_rank", M)
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank takes rtol or tol, but got both.")
    if a.ndim < 2:
        return (a != 0).any().astype("int32")
    s = svd(lax.stop_gradient(a), compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s.max(-1, initial=0) * (_rounding(a) if rtol is None else rtol)
    return (s > expand_dims(tol, -1)).sum(-1)


def pinv(
    a: ArrayLike, rtol: ArrayLike | None = None, hermitian: bool = False, *, rcond: ArrayLike | None = None
) -> Array:
    """The pseudoinverse. Singular values up to `rtol` (or `rcond`) times the largest count as zero.

    By default, `rtol` is the dtype's epsilon times ten times the longer side. `hermitian` promises that the
    matrix is, which is faster. Unlike in JAX, the derivative is that of the truncated inverse, if any values
    are dropped.
    """
    a = as_matrices(as_inexact("pinv", a)[0], "pinv")
    if rtol is not None and rcond is not None:
        raise ValueError("pinv takes rtol or its other name, rcond, but got both.")
    rtol = rcond if rtol is None else rtol
    if not a.size:
        return a.mT
    a = hermitian_part(a) if hermitian else a
    u, s, vh = svd(lax.stop_gradient(a), full_matrices=False, hermitian=hermitian)
    cutoff = asarray(10 * _rounding(a) if rtol is None else rtol)[..., None] * _largest(s)
    return _pseudoinverse(a, (u, s, vh), s > cutoff)


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `|a @ x - b|`, the squared residuals, the rank and the singular values.

    With `numpy_resid`, the residuals are empty unless `a` is tall and of full rank; that cannot be traced.

    `a` is one matrix, and `b` a vector or a matrix with a column for each problem. Singular values below
    `rcond` times the largest count as zero. By default, that is the dtype's epsilon times the longer side.

    Examples:
        >>> fnp.linalg.lstsq(fnp.ones((2, 1)), fnp.array([1.0, 3.0]))[0].round(3)
        Array([2.], dtype=float32)
    """
    a, b = as_inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(
            f"lstsq needs a matrix, and a vector or matrix, but got shapes {a.shape} and {b.shape}."
        )
    if a.shape[0] != b.shape[0]:
        raise ValueError(f"lstsq: a and b need equally many rows, but have shapes {a.shape} and {b.shape}.")
    (m, n), eps = a.shape, float(finfo(a.dtype).eps)
    columns = b[:, None] if b.ndim == 1 else b
    u, s, vh = svd(lax.stop_gradient(a), full_matrices=False)
    cutoff = _rounding(a) if rcond is None else where(rcond < 0, eps, rcond)
    kept = (s > 0) & (s >= cutoff * _largest(s))
    x = _shortest(a, columns, (u, s, vh), kept)
    rank, misfit = kept.sum(), columns - a @ x
    residuals = zeros(0) if numpy_resid and (m <= n or rank < n) else (misfit * misfit.conj()).real.sum(0)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, factors_of(a, (u, s, vh))[1]


def _pseudoinverse(a: Array, factors: Sequence[Array], kept: Array) -> Array:
    """It solves for the identity of the shorter side, so that nothing is as large as the longer one squared."""
    u, s, vh = factors
    if typical(a.shape[-2]) > typical(a.shape[-1]):
        return _pseudoinverse(a.mT, (vh.mT, s, u.mT), kept).mT
    return _shortest(a, identity_like(resized(u, u.shape[-2], u.shape[-2])), (u, s, vh), kept)


@custom_jvp
def _shortest(a: Array, b: Array, factors: Sequence[Array], kept: Array) -> Array:
    """The shortest `x` that minimises `|a @ x - b|`, given `svd(a)` and which singular values count."""
    u, s, vh = factors
    return adjoint(vh) @ ((adjoint(u) @ b) * where(kept, 1 / s, 0)[..., None])


@_shortest.defjvp
def _shortest_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Golub and Pereyra (1973). It never differentiates the factors, so singular values may repeat.
    (a, b, factors, kept), (da, db), x = primals, tangents[:2], _shortest(*primals)
    da = da + _turn_of_the_kept_part(a, da, factors, kept)
    p, rank = _pseudoinverse(a, factors, kept), kept.sum(-1)[..., None, None]
    # A product of two inverses would leave the range of floats twice as early, so one is made unitless.
    size = power_below(factors[1].max(-1, initial=0))[..., None, None]
    unitless = adjoint(p) * size
    from_residual = unitless @ (adjoint(da) @ ((b - a @ x) / size))
    sideways = adjoint(da) @ (unitless @ x) / size
    dx = p @ (db - da @ x + where(rank < a.shape[-2], from_residual, 0))
    return x, dx + where(rank < a.shape[-1], sideways - p @ (a @ sideways), 0)


def _turn_of_the_kept_part(a: Array, da: Array, factors: Sequence[Array], kept: Array) -> Array:
    """What the part of `a` that is inverted gains over `da`, where dropped singular values are not zero.

    Each kept vector mixes with each dropped one, the more the closer their singular values are.
    """
    s = factors[1]
    truncated = (~kept & (s > _rounding(a) * _largest(s))).any(-1)[..., None, None]
    u, s, vh = factors_of(where(truncated, a, lax.stop_gradient(a)), factors)
    ratio = where(kept, 0, s)[..., None, :] / where(kept, s, 1)[..., :, None] * kept[..., :, None]
    ratio = ratio + ratio.mT
    change = adjoint(u) @ da @ adjoint(vh)
    return u @ ((ratio * change + adjoint(change)) * (ratio / (1 - ratio * ratio))) @ vh
