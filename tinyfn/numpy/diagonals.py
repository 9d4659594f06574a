"""Diagonals and triangles of matrices."""

from __future__ import annotations

import functools
import math
import operator

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, is_dynamic, is_valid_shape, maximum, minimum
from tinyfn.ir.uop import UOp
from tinyfn.numpy import reductions
from tinyfn.numpy.creation import arange, band, to_offset
from tinyfn.numpy.manipulation import moveaxis, ravel, resize
from tinyfn.numpy.operands import numeric, reject_out
from tinyfn.numpy.selection import require_copy


def _matrices(caller: str, m: ArrayLike) -> Array:
    m = as_array(m, caller)
    if m.ndim < 2:
        raise ValueError(f"{caller} needs at least two axes, got shape {m.shape}.")
    return m


def _triangle(x: UOp, k: int | UOp, lower: bool) -> UOp:
    return build.where(band(x.shape, Op.LE, k), x, 0) if lower else build.where(band(x.shape, Op.LT, k), 0, x)


def tril(m: ArrayLike, k: int | Array = 0) -> Array:
    """Zeroes the elements above diagonal `k` of each matrix.

    The matrices lie in the last two axes. Diagonal 0 is the main one, and a positive `k` lies above it.

    Examples:
        >>> fnp.tril(fnp.ones((2, 3), int))
        Array([[1, 0, 0],
               [1, 1, 0]], dtype=int32)
    """
    m = _matrices("tril", m)
    return apply(_triangle, m, to_offset("tril", k), True, weak=m._aval.weak)


def triu(m: ArrayLike, k: int | Array = 0) -> Array:
    """Zeroes the elements below diagonal `k` of each matrix.

    The matrices lie in the last two axes. Diagonal 0 is the main one, and a positive `k` lies above it.
    """
    m = _matrices("triu", m)
    return apply(_triangle, m, to_offset("triu", k), False, weak=m._aval.weak)


def along_diagonal(x: UOp, corner: Shape, length: int) -> UOp:
    """`length` elements from `corner`, a position in the last axes of `x`, each one further along all of those.

    They are a strided slice of the flattened axes. A stride must be static, so with dynamic sizes they are gathered.
    """
    rank = x.ndim - len(corner)
    batch, extents = x.shape[:rank], x.shape[rank:]
    if length and is_dynamic(*extents, *corner):
        positions = build.iota(dtypes.int32, (length,), 0)
        starts = [positions + first if first else positions for first in corner]
        found = build.gather(x, starts, tuple(range(rank, x.ndim)), batch + (1,) * len(corner))
        return build.moveaxis(build.reshape(found, (length, *batch)), 0, rank)
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    start, step = (sum(map(operator.mul, corner, strides)), sum(strides)) if length else (0, 1)
    return build.shrink_axis(build.reshape(x, (*batch, math.prod(extents))), rank, start, length, step)


def _corner(k: int) -> Shape:
    """The row and the column at which diagonal `k` starts."""
    return maximum(-k, 0), maximum(k, 0)


def _diagonal(x: UOp, k: int) -> UOp:
    (row, column), (rows, columns) = _corner(k), x.shape[-2:]
    return along_diagonal(x, (row, column), minimum(maximum(rows - row, 0), maximum(columns - column, 0)))


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements `[i, i + offset]` over two axes, which become the last axis of the result."""
    a = moveaxis(_matrices("diagonal", a), (axis1, axis2), (-2, -1))
    return apply(_diagonal, a, as_size(offset))


def trace(
    a: ArrayLike,
    offset: ArrayLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The sum of the elements `[i, i + offset]` over `axis1` and `axis2`.

    These are by default the first two axes; `linalg.trace` uses the last two. `offset` may be traced.

    Examples:
        >>> fnp.trace(fnp.array([[1, 2], [3, 4]]))
        Array(5, dtype=int32)
    """
    reject_out("trace", out)
    a, k = moveaxis(_matrices("trace", a), (axis1, axis2), (-2, -1)), to_offset("trace", offset)
    if isinstance(k, Array):
        return reductions.sum(a, (-2, -1), dtype, where=apply(band, a.shape, Op.EQ, k))
    return reductions.sum(apply(_diagonal, a, k), -1, dtype)


def _on_diagonal(v: UOp, k: int) -> UOp:
    row, column = _corner(k)
    n, columns = v.size + row + column, build.pad_axis(v, 0, 0, column, row)
    return build.where(band((n, n), Op.EQ, k), columns, 0)


def diag(v: ArrayLike, k: int = 0) -> Array:
    """Diagonal `k` of a matrix; or, from a vector, the matrix that has it as diagonal `k`.

    Diagonal 0 is the main one, and a positive `k` lies above it.

    Examples:
        >>> fnp.diag(fnp.array([1, 2]))
        Array([[1, 0],
               [0, 2]], dtype=int32)
    """
    v = as_array(v, "diag")
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, got shape {v.shape}.")
    return diagonal(v, k) if v.ndim == 2 else apply(_on_diagonal, v, as_size(k))


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has `ravel(v)` as diagonal `k`."""
    return diag(ravel(v), k)


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Array:
    """`a` with `val`, repeated as needed, at `[i, i, ...]`. Needs `inplace=False`.

    That is because arrays are immutable: the result is a new one. `wrap=True` is not supported.
    """
    require_copy("fill_diagonal", inplace, NotImplementedError)
    if wrap:
        raise NotImplementedError("fill_diagonal: wrap=True is not supported.")
    a = _matrices("fill_diagonal", a)
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError(f"fill_diagonal: beyond two axes, all must have one size, got shape {a.shape}.")
    count = functools.reduce(minimum, a.shape) * minimum(1, ravel(val).size)
    if not count:
        return a
    positions = arange(count, dtype=dtypes.int32)
    return a.at[(positions,) * a.ndim].set(resize(val, positions.shape), unique_indices=True)


def _powers(x: UOp, count: int, increasing: bool) -> UOp:
    copies = build.expand(x, (x.size, maximum(count - 1, 0)), (0,))
    powers = build.pad_axis(build.cumulate(copies, Op.MUL, 1), 1, 1, minimum(1, count), 0)
    powers = build.shrink_axis(powers, 1, 0, count)
    return powers if increasing else build.flip(powers, (1,))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The Vandermonde matrix: its columns are the first `N` powers of `x`, by default the highest first."""
    x = numeric("vander", x)
    if x.ndim != 1 or (N is not None and not is_valid_shape([N])):
        raise ValueError(f"vander needs a vector and N >= 0, got shape {x.shape} and N={N}.")
    return apply(_powers, x, x.size if N is None else as_size(N), bool(increasing), weak=x._aval.weak)
