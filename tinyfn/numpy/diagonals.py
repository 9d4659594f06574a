"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.numpy import reductions
from tinyfn.numpy.creation import arange, band, to_offset
from tinyfn.numpy.manipulation import moveaxis, ravel, resize
from tinyfn.numpy.operands import DTypeLike, numeric, reject_out
from tinyfn.numpy.selection import require_copy


def _matrices(caller: str, m: ArrayLike) -> Array:
    m = as_array(m, caller)
    if m.ndim < 2:
        raise ValueError(f"{caller} needs at least two axes, got shape {m.shape}.")
    return m


def _triangle(x: UOp, k: int | UOp, lower: bool) -> UOp:
    return build.where(band(x.shape, Op.LE, k), x, 0) if lower else build.where(band(x.shape, Op.LT, k), 0, x)


def tril(m: ArrayLike, k: int = 0) -> Array:
    """Zeroes the elements above diagonal `k` of each matrix."""
    m = _matrices("tril", m)
    return apply(_triangle, m, to_offset("tril", k), True, weak=m._aval.weak)


def triu(m: ArrayLike, k: int = 0) -> Array:
    """Zeroes the elements below diagonal `k` of each matrix."""
    m = _matrices("triu", m)
    return apply(_triangle, m, to_offset("triu", k), False, weak=m._aval.weak)


def _diagonal(x: UOp, k: int) -> UOp:
    """A strided slice of the flattened matrices."""
    *batch, rows, columns = x.shape
    length = max(0, min(rows + min(k, 0), columns - max(k, 0)))
    start = (k if k > 0 else -k * columns) if length else 0
    return build.shrink_axis(
        build.reshape(x, (*batch, rows * columns)), len(batch), start, length, columns + 1
    )


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements `[i, i + offset]` over two axes, which become the last axis of the result."""
    a = moveaxis(_matrices("diagonal", a), (axis1, axis2), (-2, -1))
    return apply(_diagonal, a, operator.index(offset))


def trace(
    a: ArrayLike,
    offset: ArrayLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike = None,
    out: None = None,
) -> Array:
    """The sum of a diagonal."""
    reject_out("trace", out)
    a, k = moveaxis(_matrices("trace", a), (axis1, axis2), (-2, -1)), to_offset("trace", offset)
    if isinstance(k, Array):
        return reductions.sum(a, (-2, -1), dtype, where=apply(band, a.shape, Op.EQ, k))
    return reductions.sum(apply(_diagonal, a, k), -1, dtype)


def _on_diagonal(v: UOp, k: int) -> UOp:
    n = v.size + abs(k)
    columns = build.pad_axis(v, 0, 0, max(k, 0), max(-k, 0))
    return build.where(band((n, n), Op.EQ, k), columns, 0)


def diag(v: ArrayLike, k: int = 0) -> Array:
    """Diagonal `k` of a matrix; or, from a vector, the matrix that has it as diagonal `k`."""
    v = as_array(v, "diag")
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, got shape {v.shape}.")
    return diagonal(v, k) if v.ndim == 2 else apply(_on_diagonal, v, operator.index(k))


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has `ravel(v)` as diagonal `k`."""
    return diag(ravel(v), k)


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Array:
    """`a` with `val`, repeated as needed, at `[i, i, ...]`. Needs `inplace=False`."""
    require_copy("fill_diagonal", inplace, NotImplementedError)
    if wrap:
        raise NotImplementedError("fill_diagonal: wrap=True is not supported.")
    a = _matrices("fill_diagonal", a)
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError(f"fill_diagonal: beyond two axes, all must have one size, got shape {a.shape}.")
    if not ravel(val).size:
        return a
    positions = arange(min(a.shape), dtype=dtypes.int32)
    return a.at[(positions,) * a.ndim].set(resize(val, positions.shape), unique_indices=True)


def _powers(x: UOp, count: int, increasing: bool) -> UOp:
    copies = build.expand(x, (x.size, max(count - 1, 0)), (0,))
    powers = build.pad_axis(build.cumulate(copies, Op.MUL, 1), 1, 1, min(count, 1), 0)
    return powers if increasing else build.flip(powers, (1,))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The Vandermonde matrix: its columns are the first `N` powers of `x`, by default the highest first."""
    x = numeric("vander", x)
    if x.ndim != 1 or (N is not None and N < 0):
        raise ValueError(f"vander needs a vector and N >= 0, got shape {x.shape} and N={N}.")
    return apply(_powers, x, len(x) if N is None else operator.index(N), bool(increasing), weak=x._aval.weak)
