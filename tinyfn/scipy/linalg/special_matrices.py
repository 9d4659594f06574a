"""Matrices with a pattern."""

from __future__ import annotations

import math
import operator

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, promote
from tinyfn.ir import build
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.sizes import as_size, is_dynamic, minimum
from tinyfn.numpy.operands import ArrayOrList, as_inexact


def block_diag(*arrs: ArrayLike) -> Array:
    """The arrays along the diagonal of a matrix of zeros. A scalar or a vector is one row.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> linalg.block_diag(fnp.array([[1, 2]]), fnp.array([[3], [4]]))
        Array([[1, 2, 0],
               [0, 0, 3],
               [0, 0, 4]], dtype=int32)
    """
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
    if is_dynamic(width):  # A window cannot be empty.
        return joined[..., fnp.arange(first.shape[-1])[:, None] + fnp.arange(width)]
    return apply(build.window, joined, len(batch), width)


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant antidiagonals, first column `c` and last row `r` (zeros by default).

    The corner that they share comes from `c`. Leading axes are batches.
    """
    column, row = map(fnp.atleast_1d, promote("hankel", c, fnp.zeros_like(c) if r is None else r))
    return _antidiagonals(column, row[..., 1:], row.shape[-1])


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with constant diagonals, first column `c` and first row `r` (by default, `c` conjugated).

    The corner that they share comes from `c`. Leading axes are batches.
    """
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


def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of 1 and -1 with orthogonal rows. `n` is a power of two."""
    if operator.index(n) < 1 or n & n - 1:
        raise ValueError(f"hadamard: n must be a power of two, but got {n}.")
    k = fnp.arange(n)
    return fnp.where(fnp.bitwise_count(k[:, None] & k) & 1, -1, 1).astype(dtype)


def hilbert(n: int) -> Array:
    """The `n` by `n` matrix of `1 / (i + j + 1)`."""
    k = fnp.arange(as_size(n), dtype=float)
    return 1 / (k[:, None] + k + 1)


def _order(caller: str, n: int, least: int = 0) -> int:
    if operator.index(n) < least:
        raise ValueError(f"{caller}: n must be at least {least}, but got {n}.")
    return operator.index(n)


def _rounded(x: NDArray) -> Array:
    """In the default floating dtype, where entries that are too large become infinite."""
    with np.errstate(over="ignore"):
        return fnp.asarray(x.astype(fnp.result_type(float)))


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, from the formula for its entries, which are integers."""
    k = np.arange(_order("invhilbert", n))
    sizes = [min(len(k) * math.comb(n + i, i) * math.comb(n - 1, i), 2**1023) for i in range(n)]
    factors = np.array(sizes, float) * (-1) ** k
    with np.errstate(over="ignore"):
        return _rounded(np.outer(factors, factors) / (k[:, None] + k + 1))


def _pascal(caller: str, n: int, kind: str | None, inverse: bool) -> Array:
    if kind not in (None, "symmetric", "lower", "upper"):
        raise ValueError(f"{caller}: kind must be 'symmetric', 'lower' or 'upper', but got {kind!r}.")
    k, lower = np.arange(_order(caller, n)), np.eye(n)
    lower[:, :1] = 1
    with np.errstate(over="ignore"):
        for i in range(2, n):
            lower[i, 1:] = lower[i - 1, 1:] + lower[i - 1, :-1]
        if kind in ("lower", "upper"):
            matrix = lower if kind == "lower" else lower.T
        else:
            # An infinite entry would give NaN against the zeros.
            finite = np.nan_to_num(lower)
            matrix = finite.T @ finite if inverse else finite @ finite.T
    return _rounded(np.where((k[:, None] + k) % 2, 0 - matrix, matrix) if inverse else matrix)


def pascal(n: int, kind: str | None = None) -> Array:
    """The `n` by `n` matrix of binomial coefficients, as floats.

    By default, or for the `kind` "symmetric", it holds `comb(i + j, i)`. "lower" holds `comb(i, j)`, and "upper" is
    the transpose of that.
    """
    return _pascal("pascal", n, kind, inverse=False)


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`, from the formula for its entries, which are integers."""
    return _pascal("invpascal", n, kind, inverse=True)


def helmert(n: int, full: bool = False) -> Array:
    """`n - 1` orthonormal rows, each contrasting an element with those before it. `full` puts a constant row first."""
    j = fnp.arange(_order("helmert", n, 1), dtype=float)
    i = j[1:, None]
    contrasts = fnp.where(j == i, -i, j < i) / fnp.sqrt(i * (i + 1))
    return fnp.concatenate([fnp.full((1, n), n**-0.5, j.dtype), contrasts]) if full else contrasts


def dft(n: int, scale: str | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """The complex `n` by `n` matrix of the discrete Fourier transform.

    `scale="sqrtn"` divides it by `sqrt(n)`, which makes it unitary, and "n" divides it by `n`.
    """
    powers = {None: 0, "sqrtn": 0.5, "n": 1}
    if scale not in powers:
        raise ValueError(f"dft: scale must be None, 'sqrtn' or 'n', but got {scale!r}.")
    if dtype is not None and not fnp.issubdtype(dtype, fnp.complexfloating):
        raise ValueError(f"dft: dtype must be complex, but got {dtype}.")
    k = np.arange(_order("dft", n))
    # Whole turns are dropped exactly, so that large angles lose no accuracy.
    roots = np.exp(-2j * np.pi * k / n) / n ** powers[scale]
    return fnp.asarray(roots[np.outer(k, k) % n], dtype)


def convolution_matrix(a: ArrayOrList, n: int, mode: str = "full") -> Array:
    """The matrix with `n` columns whose product with `v` is `convolve(a, v, mode)`."""
    a, n = fnp.asarray(a), _order("convolution_matrix", n, 1)
    if not a.ndim or a.shape[-1] < 1:
        raise ValueError(f"convolution_matrix needs at least one coefficient, but got shape {a.shape}.")
    overlap = minimum(n, a.shape[-1]) - 1
    dropped = {"full": (0, 0), "same": (overlap // 2, overlap - overlap // 2), "valid": (overlap, overlap)}
    if mode not in dropped:
        raise ValueError(f"convolution_matrix: mode must be 'full', 'same' or 'valid', but got {mode!r}.")
    padded = fnp.pad(a, [(0, 0)] * (a.ndim - 1) + [[n - 1 - rows for rows in dropped[mode]]])
    return apply(build.window, padded, a.ndim - 1, n)[..., ::-1]


def fiedler(a: ArrayOrList) -> Array:
    """The matrix of distances `abs(a[i] - a[j])`."""
    a = fnp.atleast_1d(fnp.asarray(a))
    x, y = a[..., None], a[..., None, :]
    return fnp.maximum(x, y) - fnp.minimum(x, y) if a.dtype.kind == "u" else abs(x - y)


def fiedler_companion(a: ArrayOrList) -> Array:
    """A matrix with five diagonals whose eigenvalues are the roots of the polynomial `a`, highest power first."""
    (a,) = as_inexact("fiedler_companion", fnp.atleast_1d(fnp.asarray(a)))
    if a.shape[-1] < 1:
        raise ValueError(f"fiedler_companion needs at least one coefficient, but got shape {a.shape}.")
    j = fnp.arange(a.shape[-1] - 1)
    i, coefficients = j[:, None], -a[..., 1:] / a[..., :1]
    # An even row holds two coefficients around the diagonal, and then a one. An odd row holds only a one.
    is_even = i % 2 == 0
    matrix = (j == fnp.where(is_even, i + 2, fnp.maximum(i - 2, 0))).astype(a.dtype)
    matrix = fnp.where(is_even & (j == i + 1), coefficients[..., None, :], matrix)
    return fnp.where(is_even & (j == fnp.maximum(i - 1, 0)), coefficients[..., None], matrix)


def leslie(f: ArrayOrList, s: ArrayOrList) -> Array:
    """A population's matrix: fecundities `f` in the first row, and survival rates `s` below the diagonal."""
    f, s = map(fnp.atleast_1d, promote("leslie", fnp.asarray(f), fnp.asarray(s)))
    n = f.shape[-1]
    if n < 2 or s.shape[-1] != n - 1:
        raise ValueError(
            f"leslie needs shapes (..., n) and (..., n - 1) with n >= 2, got {f.shape} and {s.shape}."
        )
    rates = fnp.pad(s, [(0, 0)] * (s.ndim - 1) + [(0, 1)])[..., None, :]
    below = fnp.where(fnp.eye(n, k=-1, dtype=bool), rates, fnp.zeros((), s.dtype))
    return fnp.where(fnp.arange(n)[:, None] == 0, f[..., None, :], below)
