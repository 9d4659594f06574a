"""Covariance and correlation."""

from __future__ import annotations

from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.promotion import to_dtype
from tinyfn.ir.dtypes import DType
from tinyfn.numpy.arithmetic import clip, maximum
from tinyfn.numpy.creation import ones
from tinyfn.numpy.datatypes import iscomplexobj
from tinyfn.numpy.diagonals import diagonal
from tinyfn.numpy.elementary import sqrt
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.manipulation import atleast_2d
from tinyfn.numpy.moments import unit_of
from tinyfn.numpy.offsets import shifted_floats
from tinyfn.numpy.operands import as_wide, wide_dtype


def _variables(
    caller: str, m: ArrayLike, y: ArrayLike | None, rowvar: bool, dtype: Any
) -> tuple[Array, DType]:
    """One row for each variable, in the dtype to compute in, and the dtype of the result."""
    parts = [as_array(x, caller) for x in ([m] if y is None else [m, y])]
    if any(x.ndim > 2 for x in parts):
        raise ValueError(f"{caller} needs vectors or matrices, but got shapes {[x.shape for x in parts]}.")
    result = as_wide(caller, *parts)[1] if dtype is None else to_dtype(dtype)
    if not result.is_inexact:
        raise ValueError(f"{caller}: dtype must be floating or complex, but got {dtype}.")
    rows = [atleast_2d(x if rowvar else x.T) for x in parts]
    return concatenate([shifted_floats(x, (1,), wide_dtype(result)) for x in rows]), result


def _covariance(data: Array, weights: ArrayLike, freedom: Array, center: Array, result: DType) -> Array:
    centred = data - center
    return convert((centred @ (centred * weights).T.conj() / freedom).squeeze(), result)


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or of their columns without `rowvar`.

    `fweights` counts how often each observation occurred, and `aweights` says how much it matters.

    The sums are divided by the number of observations minus `ddof`, which by default is 1, or 0 with `bias`.
    """
    data, result = _variables("cov", m, y, rowvar, dtype)
    count = data.shape[1]
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        return _covariance(data, 1, maximum(count - ddof, 0), data.mean(1, keepdims=True), result)
    if fweights is not None and as_array(fweights, "cov")._aval.dtype.is_inexact:
        raise TypeError("cov: fweights are counts, and must be integers. For other weights, use aweights.")
    repeats, importance = (
        ones(count, data.real.dtype) if w is None else abs(as_array(w, "cov").astype(data.real.dtype))
        for w in (fweights, aweights)
    )
    if repeats.shape != (count,) or importance.shape != (count,):
        raise RuntimeError(
            f"cov needs {count} weights, but got shapes {repeats.shape} and {importance.shape}."
        )
    weights = repeats * importance
    total = weights.sum()
    freedom = total - ddof * (weights / total * importance).sum()
    return _covariance(data, weights, freedom, (data * (weights / total)).sum(1, keepdims=True), result)


def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike | None = None
) -> Array:
    """Pearson's correlation between each pair of variables, laid out as for `cov`.

    A variable is a row of `x` or `y`, or without `rowvar` a column.
    """
    data, result = _variables("corrcoef", x, y, rowvar, dtype)
    c = cov(data / unit_of(data, (1,)))
    if not c.ndim:
        return convert(c / c, result)
    deviations = sqrt(diagonal(c).real)
    c = c / deviations[:, None] / deviations
    real = clip(c.real, -1, 1)
    return convert(real + 1j * clip(c.imag, -1, 1) if iscomplexobj(c) else real, result)
