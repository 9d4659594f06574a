"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert, normalize_axis
from tinyfn.ir.args import Axes
from tinyfn.lax.linalg.lengths import length
from tinyfn.lax.linalg.matrices import as_matrices, real_dtype
from tinyfn.lax.operands import provided
from tinyfn.numpy.linalg.decompositions import svdvals
from tinyfn.numpy.linalg.solving import inv
from tinyfn.numpy.logic import isnan
from tinyfn.numpy.manipulation import expand_dims, moveaxis
from tinyfn.numpy.operands import Axis, as_inexact, to_axes, widened
from tinyfn.numpy.selection import where

Order = int | float | str


def norm(
    x: ArrayLike, ord: Order | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> Array:
    """A vector norm along one axis, or a matrix norm over two. By default, the flattened array's length.

    `ord` is as for `vector_norm` or `matrix_norm`. With an `ord` and no `axis`, `x` must be a vector or a
    matrix. Unlike in JAX, the gradient of the Euclidean norm at zero is 0.

    Examples:
        >>> fnp.linalg.norm(fnp.array([3.0, 4.0])).round(3)
        Array(5., dtype=float32)
        >>> fnp.linalg.norm(fnp.array([[1.0, -2.0], [0.0, 5.0]]), ord=1, axis=1)
        Array([3., 5.], dtype=float32)
    """
    (x,) = as_inexact("norm", x)
    if ord is None and axis is None:
        return vector_norm(x, keepdims=keepdims)
    given: Any = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else (axis,)
    axes = tuple([normalize_axis(each, x.ndim, "norm") for each in given])
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm works over one axis or two, but got axes {axes} of shape {x.shape}.")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord="fro" if ord is None else ord)
    return expand_dims(result, axes) if keepdims else result


def vector_norm(x: ArrayLike, /, *, axis: Axis = None, keepdims: bool = False, ord: Order = 2) -> Array:
    """The norm `sum(abs(x) ** ord) ** (1 / ord)` of the elements along `axis`, which may be several, or all.

    An `ord` of `inf` or `-inf` gives the largest or smallest magnitude, and 0 counts the nonzero elements. The
    result is finite and nonzero whenever the exact one is in range. Unlike in JAX, the 2-norm's gradient at
    zero is 0.
    """
    (x,) = as_inexact("vector_norm", x)
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is not a vector norm. Use a number, such as 2 or tinyfn.numpy.inf.")
    axes = tuple(sorted(to_axes("vector_norm", axis, x.ndim)))
    result = length([x], axes) if ord is None or ord == 2 else _norm_of_sizes(abs(widened(x)), axes, ord)
    result = convert(result, real_dtype(x))
    return expand_dims(result, axes) if keepdims else result


def _norm_of_sizes(size: Array, axes: Axes, ord: float) -> Array:
    if ord == 0:
        return (size != 0).sum(axes)
    if ord == 1:
        return size.sum(axes)
    if abs(ord) == math.inf:
        return size.max(axes, initial=0) if ord > 0 else size.min(axes)
    # In units of the element with the largest power, no power overflows and their sum is at least one.
    known = lax.stop_gradient(size)
    unit = known.max(axes, initial=0) if ord > 0 else known.min(axes, initial=math.inf)
    usual = (unit > 0) & (unit < math.inf)
    ratios = size / expand_dims(where(usual, unit, 1), axes)
    total = (where(expand_dims(usual, axes), ratios, 1) ** float(ord)).sum(axes)
    return where(usual, unit * total ** (1 / ord), unit)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """A norm of the matrices in the last two axes.

    `ord` is "fro" for the root of the sum of squares, or "nuc" for the sum of the singular values. 2 gives the
    largest singular value, and 1 and `inf` the largest sum of magnitudes in a column and in a row. -2, -1 and
    `-inf` give the smallest of each.
    """
    (x,) = as_inexact("matrix_norm", x)
    if x.ndim < 2:
        raise ValueError(f"matrix_norm needs an array of shape (..., m, n), but got shape {x.shape}.")
    if ord in ("fro", "f"):
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord == "nuc":
        result = svdvals(x).sum(-1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        sizes = svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
        result = sizes.max(-1, initial=0) if ord > 0 else sizes.min(-1)
    else:
        raise ValueError(f"ord={ord!r} is not a matrix norm. Use 'fro', 'nuc', or plus or minus 1, 2 or inf.")
    return result[..., None, None] if keepdims else result


def cond(x: ArrayLike, p: Order | None = None) -> Array:
    """The norm of a matrix times that of its inverse; infinite if it is singular.

    `p` is the `ord` of `matrix_norm`, and by default 2. Any but 2 and -2 needs a square matrix.
    """
    x = as_matrices(as_inexact("cond", x)[0], "cond", square=p not in (None, 2, -2))
    x = provided(
        x,
        [(1, n) for n in x.shape[-2:]],
        ValueError,
        lambda: f"cond is not defined for empty matrices, but got shape {x.shape}.",
    )
    if p is None or p in (2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return where(isnan(ratio) & ~isnan(x).any((-2, -1)), math.inf, ratio)
