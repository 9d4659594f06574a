"""Linear systems, inverses, determinants and least squares."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.lax.linalg import direct
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, diagonal_of, identity_like
from tinyfn.numpy.linalg.decompositions import qr, svd
from tinyfn.numpy.operands import as_inexact
from tinyfn.transforms import custom_jvp


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def broadcast_system(caller: str, a: Array, b: Array) -> tuple[Array, Array]:
    """A square `a` and a matrix `b` with as many rows, with equal leading axes."""
    a = as_matrices(a, caller, square=True, narrow=True)
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ValueError(
            f"{caller}: a has shape {a.shape}, so b needs {a.shape[-1]} rows, but as a matrix it has shape "
            f"{b.shape}. For a stack of vectors, pass b[..., None]."
        )
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    batch = fnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return fnp.broadcast_to(a, batch + a.shape[-2:]), fnp.broadcast_to(b, batch + b.shape[-2:])


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x == b`. Leading axes broadcast, and only a one-dimensional `b` is a vector."""
    a, b = as_inexact("solve", a, b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if a.ndim == 2 and b.ndim > 2 and b.shape[-2] == a.shape[-1]:  # One factorisation serves the whole stack.
        columns = fnp.moveaxis(b, -2, 0)
        x = solve(a, columns.reshape(len(columns), math.prod(columns.shape[1:])))
        return fnp.moveaxis(x.reshape(columns.shape), 0, -2)
    return direct.solve(*broadcast_system("solve", as_matrices(a, "solve"), b))


def inv(a: ArrayLike) -> Array:
    """The inverse of a square matrix. A singular one gives infinities or NaN."""
    a = as_matrices(as_inexact("inv", a)[0], "inv", square=True)
    return direct.solve(a, identity_like(a))


def det(a: ArrayLike) -> Array:
    """The determinant. Its derivative is right for singular matrices too."""
    (a,) = as_inexact("det", a, keep_weak=True)
    if a.shape[-2:] == (2, 2):
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    if a.shape[-2:] == (3, 3):
        return (a[..., 0, :] * fnp.cross(a[..., 1, :], a[..., 2, :])).sum(-1)
    return _det(as_matrices(a, "det", square=True))


def _parity(pivots: Array, like: Array) -> Array:
    """The sign of the permutation that LU's swaps make."""
    swaps = (pivots != lax.iota("int32", pivots.shape[-1])).sum(-1)
    return (1 - 2 * (swaps & 1)).astype(like.dtype)


@custom_jvp
def _det(a: Array) -> Array:
    factors, pivots, _ = direct.lu(a)
    return _parity(pivots, a) * diagonal_of(factors).prod(-1)


@_det.defjvp
def _det_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The determinant times the inverse is an accurate adjugate however small a pivot is, unless it is zero.
    (a,), identity = primals, identity_like(primals[0])
    factors, pivots, order = direct.lu(a)
    sizes = abs(lax.stop_gradient(diagonal_of(factors)))
    scale = abs(lax.stop_gradient(a)).max((-2, -1), initial=0)[..., None]
    least = fnp.where(sizes == 0, scale, sizes).min(-1, initial=math.inf)[..., None, None]
    nudge = fnp.where(least == 0, 1, least) * float(fnp.finfo(a.dtype).eps)
    factors = factors + identity * fnp.where(factors == 0, nudge, 0)
    determinant = (_parity(pivots, a) * diagonal_of(factors).prod(-1))[..., None, None]
    adjugate = fnp.where(determinant == 0, 0, determinant * direct.lu_solve(factors, order, identity))
    return _det(a), (adjugate.mT * tangents[0]).sum((-2, -1))


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its size, by "lu" or by "qr"."""
    a = as_matrices(as_inexact("slogdet", a)[0], "slogdet", square=True)
    if method == "qr":
        q, r = qr(a)
        return SlogdetResult(*_signed_log(_slogdet(q)[0], diagonal_of(r)))
    if method not in (None, "lu"):
        raise ValueError(f"slogdet: method must be 'lu' or 'qr', but got {method!r}.")
    return SlogdetResult(*_slogdet(a))


def _signed_log(sign: Array, diagonal: Array) -> tuple[Array, Array]:
    singular = (diagonal == 0).any(-1)
    sign = fnp.where(singular, 0, sign * fnp.sign(diagonal).prod(-1))
    return sign, fnp.where(singular, -math.inf, fnp.log(abs(diagonal)).sum(-1))


@custom_jvp
def _slogdet(a: Array) -> tuple[Array, Array]:
    factors, pivots, _ = direct.lu(a)
    return _signed_log(_parity(pivots, a), diagonal_of(factors))


@_slogdet.defjvp
def _slogdet_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    sign, size = _slogdet(*primals)
    change = (inv(*primals).mT * tangents[0]).sum((-2, -1))
    turn = sign * (change - change.real) if fnp.iscomplexobj(sign) else fnp.zeros_like(sign)
    return (sign, size), (turn, change.real)


def matrix_power(a: ArrayLike, n: int) -> Array:
    """A square matrix to an integer power, by repeated squaring."""
    a, n = as_array(a, "matrix_power"), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"matrix_power needs an array of shape (..., n, n), but got shape {a.shape}.")
    if n <= 0:
        return matrix_power(inv(a), -n) if n else identity_like(a)
    if n == 1:
        return a
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def matrix_rank(
    M: ArrayLike, rtol: ArrayLike | None = None, *, hermitian: bool = False, tol: ArrayLike | None = None
) -> Array:
    """How many singular values exceed `tol`, which by default is the rounding error of the largest.

    As in JAX, and despite its name, `rtol` is the same absolute threshold.
    """
    (a,) = as_inexact("matrix_rank", M)
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank takes rtol or tol, but got both.")
    if a.ndim < 2:
        return (a != 0).any().astype("int32")
    s = svd(lax.stop_gradient(a), compute_uv=False, hermitian=hermitian)
    tol = rtol if tol is None else tol
    if tol is None:
        tol = s.max(-1, initial=0) * (max(a.shape[-2:]) * float(fnp.finfo(s.dtype).eps))
    return (s > fnp.expand_dims(tol, -1)).sum(-1)


def pinv(
    a: ArrayLike, rtol: ArrayLike | None = None, hermitian: bool = False, *, rcond: ArrayLike | None = None
) -> Array:
    """The pseudoinverse. Singular values up to `rtol` (or `rcond`) times the largest count as zero."""
    a = as_matrices(as_inexact("pinv", a)[0], "pinv")
    if rtol is not None and rcond is not None:
        raise ValueError("pinv takes rtol or its other name, rcond, but got both.")
    rtol = rcond if rtol is None else rtol
    rtol = 10 * max(a.shape[-2:]) * float(fnp.finfo(a.dtype).eps) if rtol is None else rtol
    return _pinv(bool(hermitian), a, fnp.asarray(rtol)) if a.size else a.mT


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _pinv(hermitian: bool, a: Array, rtol: Array) -> Array:
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    kept = fnp.where(s > rtol[..., None] * s[..., :1], s, math.inf)
    return adjoint(vh) @ (adjoint(u) / kept[..., None])


@_pinv.defjvp
def _pinv_jvp(hermitian: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Golub and Pereyra's formula holds at constant rank, also where singular values repeat.
    a, p = primals[0], _pinv(hermitian, *primals)
    da = (tangents[0] + adjoint(tangents[0])) / 2 if hermitian else tangents[0]
    rows, columns = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
    return p, rows - rows @ a @ p + columns - p @ a @ columns - p @ da @ p


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `|a @ x - b|`, the squared residuals, the rank and the singular values.

    With `numpy_resid`, the residuals are empty unless `a` is tall and of full rank; that cannot be traced.
    """
    a, b = as_inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(
            f"lstsq needs a matrix, and a vector or matrix, but got shapes {a.shape} and {b.shape}."
        )
    if len(a) != len(b):
        raise ValueError(f"lstsq: a and b need equally many rows, but have shapes {a.shape} and {b.shape}.")
    (m, n), eps = a.shape, float(fnp.finfo(a.dtype).eps)
    columns = b[:, None] if b.ndim == 1 else b
    u, s, vh = svd(a, full_matrices=False)
    cutoff = eps * max(m, n) if rcond is None else fnp.where(rcond < 0, eps, rcond)
    kept = (s > 0) & (s >= cutoff * s[:1])
    x = adjoint(vh) @ (fnp.where(kept, 1 / fnp.where(kept, s, 1), 0)[:, None] * (adjoint(u) @ columns))
    rank, misfit = kept.sum(), columns - a @ x
    residuals = fnp.zeros(0) if numpy_resid and (m <= n or rank < n) else (misfit * misfit.conj()).real.sum(0)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` seen as a matrix whose rows are its first `ind` axes."""
    a = as_array(a, "tensorinv")
    rows, columns = a.shape[:ind], a.shape[ind:]
    if ind <= 0 or math.prod(rows) != math.prod(columns):
        raise ValueError(f"tensorinv: ind={ind} must be positive and split shape {a.shape} into equal sizes.")
    return inv(a.reshape(math.prod(rows), math.prod(rows))).reshape(columns + rows)


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: tuple[int, ...] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` have been moved last."""
    a, b = as_array(a, "tensorsolve"), as_array(b, "tensorsolve")
    moved = [normalize_axis(axis, a.ndim, "tensorsolve") for axis in axes or ()]
    a = fnp.transpose(a, [axis for axis in range(a.ndim) if axis not in moved] + moved)
    if a.shape[: b.ndim] != b.shape or a.size != b.size**2:
        raise ValueError(f"tensorsolve: shape {a.shape} must be b's shape {b.shape}, then one of equal size.")
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(a.shape[b.ndim :])
