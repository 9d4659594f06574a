"""Covariance and correlation."""

from __future__ import annotations

from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.numpy.operands import as_inexact


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: Any = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or of their columns without `rowvar`.

    `fweights` counts how often each observation occurred, and `aweights` says how much it matters.
    """
    parts = as_inexact("cov", *([m] if y is None else [m, y]))
    if any(x.ndim > 2 for x in parts):
        raise ValueError(f"cov needs vectors or matrices, but got shapes {[x.shape for x in parts]}.")
    if dtype is not None and not fnp.issubdtype(dtype, fnp.inexact):
        raise ValueError(f"cov: dtype must be floating or complex, but got {dtype}.")
    data = fnp.concatenate([fnp.atleast_2d(x if rowvar else x.T) for x in parts], dtype=dtype)
    count = data.shape[1]
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = data - data.mean(1, keepdims=True)
        return (centred @ centred.T.conj() / fnp.maximum(count - ddof, 0)).squeeze()
    if fweights is not None and as_array(fweights, "cov")._aval.dtype.is_inexact:
        raise TypeError("cov: fweights are counts, and must be integers. For other weights, use aweights.")
    repeats, importance = (
        fnp.ones(count) if w is None else abs(as_array(w, "cov")) for w in (fweights, aweights)
    )
    if repeats.shape != (count,) or importance.shape != (count,):
        raise RuntimeError(
            f"cov needs {count} weights, but got shapes {repeats.shape} and {importance.shape}."
        )
    weights = (repeats * importance).astype(data.real.dtype)
    total = weights.sum()
    centred = data - (data * weights).sum(1, keepdims=True) / total
    freedom = total - ddof * (weights * importance.astype(weights.dtype)).sum() / total
    return (centred @ (centred * weights).T.conj() / freedom).squeeze()


def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: Any = None) -> Array:
    """Pearson's correlation between each pair of variables, laid out as for `cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = fnp.sqrt(fnp.diagonal(c).real)
    c = c / deviations[:, None] / deviations
    real = fnp.clip(c.real, -1, 1)
    return real + 1j * fnp.clip(c.imag, -1, 1) if fnp.iscomplexobj(c) else real
