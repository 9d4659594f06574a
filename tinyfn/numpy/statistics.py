"""Covariance, correlation and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.numpy.operands import as_inexact
from tinyfn.numpy.searching import searchsorted, static_size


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


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Sequence[ArrayLike] | None = None, weights: ArrayLike | None = None
) -> Array:
    """The edges that `histogram` uses: `bins` itself, or that many equal bins over `range` or the data."""
    (a,) = as_inexact("histogram_bin_edges", a)
    if isinstance(bins, str):
        raise NotImplementedError(
            f"histograms do not support bins={bins!r}. Pass a number of bins, or edges."
        )
    if not isinstance(bins, int) and fnp.asarray(bins).ndim == 1:
        return fnp.asarray(bins, a.dtype)
    if range is None:
        range = (a.min(), a.max()) if a.size else (0, 1)
    if len(range) != 2:
        raise ValueError(f"the range of a histogram is a pair (low, high), but got {range}.")
    low, high = (fnp.asarray(end, a.dtype) for end in range)
    margin = fnp.where(low == high, 0.5, 0)
    return fnp.linspace(
        low - margin, high + margin, static_size(bins, "histogram", "bins") + 1, dtype=a.dtype
    )


def _tally(columns: Sequence[Array], edges: Sequence[Array], weights: Array, density: bool | None) -> Array:
    """The total weight in each bin. The last bin of an axis includes its upper edge."""
    shape = tuple([len(each) - 1 for each in edges])
    cell: Any = 0
    inside: Any = True
    for x, each, n in zip(columns, edges, shape):
        position = fnp.where(x == each[-1], n, searchsorted(each, x, "right")) - 1
        cell, inside = cell * n + position, inside & (position >= 0) & (position < n)
    size = math.prod(shape)
    totals = fnp.zeros(size, weights.dtype).at[fnp.where(inside, cell, size)].add(weights, mode="drop")
    totals = totals.reshape(shape)
    if density:
        totals = totals / totals.sum()
        for widths in fnp.meshgrid(*map(fnp.diff, edges), indexing="ij", sparse=True):
            totals = totals / widths
    return totals


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """The count or total weight in each bin, or a density that integrates to one; and the edges."""
    a, amounts = as_inexact("histogram", a, 1 if weights is None else weights)
    if weights is not None and amounts.shape != a.shape:
        raise ValueError(
            f"histogram: the data has shape {a.shape}, but its weights have shape {amounts.shape}."
        )
    edges = histogram_bin_edges(a, bins, range)
    return _tally([a.ravel()], [edges], amounts.ravel(), density), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """A histogram of the rows of `sample`, and the edges along each axis."""
    if weights is None:
        (sample,), amounts = as_inexact("histogramdd", sample), as_array(1)
    else:
        sample, amounts = as_inexact("histogramdd", sample, weights)
    if sample.ndim != 2 or (weights is not None and amounts.shape != sample.shape[:1]):
        raise ValueError(
            f"histogramdd needs shapes (n, d) and (n,), but got {sample.shape} and {amounts.shape}."
        )
    columns = list(sample.T)
    bins = bins if isinstance(bins, Sequence) or fnp.ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(bins) == len(ranges) == len(columns):
        raise ValueError(f"histogramdd: bins and range need an entry for each of the {len(columns)} columns.")
    edges = [histogram_bin_edges(*each) for each in zip(columns, bins, ranges)]
    return _tally(columns, edges, amounts, density), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """A histogram of the points `(x, y)`, and the edges along each axis."""
    if (isinstance(bins, Sequence) or fnp.ndim(bins)) and len(bins) != 2:
        bins = [bins, bins]
    totals, (x_edges, y_edges) = histogramdd(fnp.stack([x, y], 1), bins, range, weights, density)
    return totals, x_edges, y_edges
