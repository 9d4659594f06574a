"""Histograms in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.numpy.operands import as_inexact
from tinyfn.numpy.searching import searchsorted, static_size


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
