"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, normalize_axis
from tinyfn.lax.linalg.matrices import as_matrices
from tinyfn.numpy.linalg.decompositions import svdvals
from tinyfn.numpy.linalg.solving import inv
from tinyfn.numpy.operands import as_inexact

Order = int | float | str


def norm(
    x: ArrayLike, ord: Order | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> Array:
    """A vector norm along one axis, or a matrix norm over two. By default, the flattened array's length."""
    (x,) = as_inexact("norm", x, keep_weak=True)
    if ord is None and axis is None:
        return vector_norm(x, keepdims=keepdims)
    given: Any = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else (axis,)
    axes = tuple([normalize_axis(each, x.ndim, "norm") for each in given])
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm works over one axis or two, but got axes {axes} of shape {x.shape}.")
    result = matrix_norm(fnp.moveaxis(x, axes, (-2, -1)), ord="fro" if ord is None else ord)
    return fnp.expand_dims(result, axes) if keepdims else result


def vector_norm(
    x: ArrayLike, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, ord: Order = 2
) -> Array:
    """The `ord`-norm of the elements along `axis`, which may be several."""
    (x,) = as_inexact("vector_norm", x, keep_weak=True)
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is not a vector norm. Use a number, such as 2 or tinyfn.numpy.inf.")
    if ord is None or ord == 2:
        return fnp.sqrt((x * x.conj()).real.sum(axis, keepdims=keepdims))
    size = abs(x)
    if ord == math.inf:
        return size.max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return size.min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, dtype=size.dtype, keepdims=keepdims)
    if ord == 1:
        return size.sum(axis, keepdims=keepdims)
    return (size ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / ord)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """A norm over the last two axes: "fro", "nuc", or plus or minus 1, 2 or infinity."""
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
    """The norm of a matrix times that of its inverse; infinite if it is singular."""
    x = as_matrices(as_inexact("cond", x)[0], "cond", square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise ValueError(f"cond is not defined for empty matrices, but got shape {x.shape}.")
    if p is None or p in (2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return fnp.where(fnp.isnan(ratio) & ~fnp.isnan(x).any((-2, -1)), math.inf, ratio)
