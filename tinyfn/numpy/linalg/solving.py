"""Linear systems, inverses and powers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.lax.linalg import direct
from tinyfn.lax.linalg.matrices import as_matrices, identity_like
from tinyfn.numpy.manipulation import broadcast_shapes, broadcast_to, moveaxis, transpose
from tinyfn.numpy.operands import as_inexact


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
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return broadcast_to(a, batch + a.shape[-2:]), broadcast_to(b, batch + b.shape[-2:])


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x == b`. Leading axes broadcast, and only a one-dimensional `b` is a vector.

    `a` is square. A singular one gives infinities or NaN, and does not raise. For a stack of vectors, pass
    `b[..., None]`.

    Examples:
        >>> fnp.linalg.solve(fnp.array([[2.0, 1.0], [0.0, 4.0]]), fnp.array([4.0, 8.0]))
        Array([1., 2.], dtype=float32)
    """
    a, b = as_inexact("solve", a, b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if a.ndim == 2 and b.ndim > 2 and b.shape[-2] == a.shape[-1]:  # One factorisation serves the whole stack.
        columns = moveaxis(b, -2, 0)
        x = solve(a, columns.reshape(columns.shape[0], math.prod(columns.shape[1:])))
        return moveaxis(x.reshape(columns.shape), 0, -2)
    return direct.solve(*broadcast_system("solve", as_matrices(a, "solve"), b))


def inv(a: ArrayLike) -> Array:
    """The inverse of a square matrix. A singular one gives infinities or NaN.

    To multiply by an inverse, `solve` is faster and more accurate.

    Examples:
        >>> fnp.linalg.inv(fnp.array([[2.0, 0.0], [0.0, 4.0]])).diagonal()
        Array([0.5 , 0.25], dtype=float32)
    """
    a = as_matrices(as_inexact("inv", a)[0], "inv", square=True)
    return direct.solve(a, identity_like(a))


def matrix_power(a: ArrayLike, n: int) -> Array:
    """A square matrix to an integer power, by repeated squaring.

    `n` must not be traced. 0 gives the identity, and a negative one a power of the inverse.
    """
    a, n = as_array(a, "matrix_power"), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"matrix_power needs an array of shape (..., n, n), but got shape {a.shape}.")
    if n <= 0:
        return matrix_power(inv(a), -n) if n else identity_like(a)
    if n == 1:
        return a
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` seen as a matrix whose rows are its first `ind` axes."""
    a = as_array(a, "tensorinv")
    rows, columns = a.shape[:ind], a.shape[ind:]
    if ind <= 0 or math.prod(rows) != math.prod(columns):
        raise ValueError(f"tensorinv: ind={ind} must be positive and split shape {a.shape} into equal sizes.")
    return inv(a.reshape(math.prod(rows), math.prod(rows))).reshape(columns + rows)


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` have been moved last."""
    a, b = as_array(a, "tensorsolve"), as_array(b, "tensorsolve")
    moved = [normalize_axis(axis, a.ndim, "tensorsolve") for axis in axes or ()]
    a = transpose(a, [axis for axis in range(a.ndim) if axis not in moved] + moved)
    if a.shape[: b.ndim] != b.shape or a.size != b.size**2:
        raise ValueError(f"tensorsolve: shape {a.shape} must be b's shape {b.shape}, then one of equal size.")
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(a.shape[b.ndim :])
