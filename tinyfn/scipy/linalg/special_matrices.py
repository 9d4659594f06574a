"""Matrices with a pattern."""

from __future__ import annotations

import operator
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, promote
from tinyfn.ir import build
from tinyfn.numpy.operands import as_inexact


def block_diag(*arrs: ArrayLike) -> Array:
    """The arrays along the diagonal of a matrix of zeros. A scalar or a vector is one row."""
    if not arrs:
        return fnp.zeros((1, 0))
    blocks = [fnp.atleast_2d(x) for x in promote("block_diag", *arrs)]
    if any(x.ndim > 2 for x in blocks):
        raise ValueError(
            f"block_diag needs at most two axes each, but got shapes {[x.shape for x in blocks]}."
        )
    rows, before, width = [], 0, sum(x.shape[1] for x in blocks)
    for block in blocks:
        rows.append(fnp.pad(block, [(0, 0), (before, width - before - block.shape[1])]))
        before += block.shape[1]
    return fnp.concatenate(rows)


def _antidiagonals(first: Array, rest: Array, width: int) -> Array:
    """Row i holds the `width` elements from i on, of two vectors joined. Leading axes broadcast."""
    batch = fnp.broadcast_shapes(first.shape[:-1], rest.shape[:-1])
    joined = fnp.concatenate([fnp.broadcast_to(x, batch + x.shape[-1:]) for x in (first, rest)], -1)
    if not first.size or not width:
        return fnp.zeros((*batch, first.shape[-1], width), joined.dtype)
    return apply(build.window, joined, len(batch), width)


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant antidiagonals, first column `c` and last row `r` (zeros by default)."""
    column, row = map(fnp.atleast_1d, promote("hankel", c, fnp.zeros_like(c) if r is None else r))
    return _antidiagonals(column, row[..., 1:], row.shape[-1])


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, first column `c` and first row `r` (by default, `c` conjugated)."""
    column, row = map(
        fnp.atleast_1d, promote("toeplitz", c, as_array(c, "toeplitz").conj() if r is None else r)
    )
    return _antidiagonals(column[..., ::-1], row[..., 1:], row.shape[-1])[..., ::-1, :]


def circulant(c: ArrayLike) -> Array:
    """The matrix whose column j is `c` rolled down by j."""
    column = fnp.atleast_1d(as_array(c, "circulant"))
    return toeplitz(column, fnp.roll(column[..., ::-1], 1, -1))


def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of the polynomial `a`, highest power first."""
    (a,) = as_inexact("companion", a)
    if not a.ndim or a.shape[-1] < 2:
        raise ValueError(f"companion needs at least two coefficients, but got shape {a.shape}.")
    n = a.shape[-1] - 1
    top = -a[..., None, 1:] / a[..., None, :1]
    return fnp.where(fnp.arange(n)[:, None] == 0, top, fnp.eye(n, k=-1, dtype=a.dtype))


def hadamard(n: int, dtype: Any = int) -> Array:
    """Sylvester's matrix of 1 and -1 with orthogonal rows. `n` is a power of two."""
    if operator.index(n) < 1 or n & n - 1:
        raise ValueError(f"hadamard: n must be a power of two, but got {n}.")
    k = fnp.arange(n)
    return fnp.where(fnp.bitwise_count(k[:, None] & k) & 1, -1, 1).astype(dtype)


def hilbert(n: int) -> Array:
    """The `n` by `n` matrix of `1 / (i + j + 1)`."""
    k = fnp.arange(operator.index(n), dtype=float)
    return 1 / (k[:, None] + k + 1)
