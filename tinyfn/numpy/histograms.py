"""Histograms in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir import sizes
from tinyfn.numpy.arithmetic import maximum
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.creation import meshgrid, zeros
from tinyfn.numpy.editing import diff
from tinyfn.numpy.floats import spacing
from tinyfn.numpy.joining import stack
from tinyfn.numpy.manipulation import ndim
from tinyfn.numpy.operands import ArrayOrList, as_inexact, as_wide, widened
from tinyfn.numpy.scales import linspace
from tinyfn.numpy.searching import searchsorted, static_size
from tinyfn.numpy.selection import where


def _range_of(a: Array) -> tuple[ArrayLike, ArrayLike]:
    """The least and the largest element, or 0 and 1 if there are none."""
    if not sizes.is_dynamic(a.size):
        return (a.min(), a.max()) if a.size else (0, 1)
    low, high = a.min(initial=a._aval.dtype.highest), a.max(initial=a._aval.dtype.lowest)
    return where(a.size, low, 0), where(a.size, high, 1)


def histogram_bin_edges(
    a: ArrayLike,
    bins: ArrayOrList = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The edges that `histogram` uses: `bins` itself, or that many equal bins over `range` or the data.

    `weights` has no effect. Rules that choose the number of bins, such as "auto", are not supported.
    """
    (a,) = as_inexact("histogram_bin_edges", a)
    if isinstance(bins, str):
        raise NotImplementedError(
            f"histograms do not support bins={bins!r}. Pass a number of bins, or edges."
        )
    if not isinstance(bins, int) and asarray(bins).ndim == 1:
        return asarray(bins, a.dtype)
    range = _range_of(a) if range is None else range
    if len(range) != 2:
        raise ValueError(f"the range of a histogram is a pair (low, high), but got {range}.")
    low, high = (asarray(end, a.dtype) for end in range)
    # An empty range gets a width of 1, or more where the floats are further apart than that.
    margin = where(low == high, maximum(0.5, spacing(abs(lax.stop_gradient(low)))), 0)
    return linspace(low - margin, high + margin, static_size(bins, "histogram", "bins") + 1, dtype=a.dtype)


def _weighted(caller: str, data: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array]:
    """The data as floats, and what each point adds to its bin. Counts are integers, which do not stall."""
    if weights is None:
        return as_inexact(caller, data)[0], as_array(1)
    (points, amounts), dtype = as_wide(caller, data, weights)
    return points.astype(dtype), amounts


def _tally(columns: Sequence[Array], edges: Sequence[Array], weights: Array, density: bool | None) -> Array:
    """The total weight in each bin. The last bin of an axis includes its upper edge."""
    shape = tuple([sizes.maximum(each.size - 1, 0) for each in edges])
    cell: Any = 0
    inside: Any = True
    for x, each, n in zip(columns, edges, shape):
        position = where(x == each[-1], n, searchsorted(each, x, "right")) - 1
        cell, inside = cell * n + position, inside & (position >= 0) & (position < n)
    size = math.prod(shape)
    totals = zeros(size, weights.dtype).at[where(inside, cell, size)].add(weights, mode="drop")
    totals = totals.reshape(shape)
    if density:
        totals = totals / totals.sum()
        for widths in meshgrid(*(diff(widened(each)) for each in edges), indexing="ij", sparse=True):
            totals = totals / widths
    return totals


def histogram(
    a: ArrayLike,
    bins: ArrayOrList = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """How many elements of `a` fall in each bin, as floats, and the edges of the bins.

    A bin includes its lower edge, and the last one also its upper edge. Elements outside all bins are left out.

    Args:
        bins: A number of equal bins, which must not be traced, or a rising vector of edges.
        range: The `(low, high)` that equal bins cover. By default, that of the data.
        weights: What each element adds to its bin, in place of 1.
        density: Whether to scale the result so that it integrates to one.

    Examples:
        >>> counts, edges = fnp.histogram(fnp.array([0, 1, 1, 4]), bins=2)
        >>> counts.tolist(), edges.tolist()
        ([3.0, 1.0], [0.0, 2.0, 4.0])
    """
    a, amounts = _weighted("histogram", a, weights)
    if weights is not None and amounts.shape != a.shape:
        raise ValueError(
            f"histogram: the data has shape {a.shape}, but its weights have shape {amounts.shape}."
        )
    edges = histogram_bin_edges(a, bins, range)
    return _tally([a.ravel()], [edges], amounts.ravel(), density).astype(a.dtype), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """A histogram of the rows of `sample`, and the edges along each axis.

    `sample` has a row for each point. `bins` is one number for all axes, or has a number or a vector of edges
    for each. `range` has a pair or None for each axis. `weights` and `density` are as for `histogram`.
    """
    sample, amounts = _weighted("histogramdd", sample, weights)
    if sample.ndim != 2 or (weights is not None and amounts.shape != sample.shape[:1]):
        raise ValueError(
            f"histogramdd needs shapes (n, d) and (n,), but got {sample.shape} and {amounts.shape}."
        )
    columns = list(sample.T)
    bins = bins if isinstance(bins, Sequence) or ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(bins) == len(ranges) == len(columns):
        raise ValueError(f"histogramdd: bins and range need an entry for each of the {len(columns)} columns.")
    edges = [histogram_bin_edges(*each) for each in zip(columns, bins, ranges)]
    totals = _tally(columns, edges, amounts, density)
    return totals if weights is None and not density else totals.astype(sample.dtype), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """A histogram of the points `(x, y)`, and the edges along each axis.

    `x` runs along axis 0 of the result. `bins` is a number or a vector of edges for both axes, or a pair of
    those. The other arguments are as for `histogramdd`.
    """
    if (isinstance(bins, Sequence) or ndim(bins)) and len(bins) != 2:
        bins = [bins, bins]
    totals, (x_edges, y_edges) = histogramdd(stack([x, y], 1), bins, range, weights, density)
    return totals, x_edges, y_edges
