"""Builds index arrays and grids."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, promote
from tinyfn.ir.sizes import as_size, is_dynamic
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.creation import arange, meshgrid, ones, tri
from tinyfn.numpy.joining import concatenate, stack
from tinyfn.numpy.manipulation import expand_dims
from tinyfn.numpy.scales import linspace
from tinyfn.numpy.searching import nonzero, static_size

G = TypeVar("G")  # What a grid gives for several slices.


def _points(span: slice) -> Array:
    """An imaginary step counts points, and then the stop is included."""
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    return (
        linspace(start, span.stop, int(abs(step)))
        if np.iscomplexobj(step)
        else arange(start, span.stop, step)
    )


class _Grid(Generic[G]):
    """Index it with slices, as `mgrid[0:3, 0:1:5j]`, to get the coordinates of a grid."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    @overload
    def __getitem__(self, key: slice) -> Array: ...
    @overload
    def __getitem__(self, key: tuple[slice, ...]) -> G: ...
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _points(key)
        if not key:
            return [] if self._sparse else arange(0)
        grids = meshgrid(*promote("a grid", *map(_points, key)), indexing="ij", sparse=self._sparse)
        return list(grids) if self._sparse else stack(grids)


class _Joiner:
    """Index it with arrays, scalars and slices, as `r_[0, x, 1:4]`, to concatenate them.

    A leading string "axis,rank,position" gives the axis to join along, the least rank of the parts, and
    where the axes of a smaller part start. "r" and "c" make the result a row or a column.
    """

    def __init__(self, *layout: int) -> None:
        self._layout = layout

    def __getitem__(self, key: Any) -> Array:
        items, layout, form = list(key) if isinstance(key, tuple) else [key], self._layout, None
        if items and isinstance(items[0], str):
            form = items.pop(0)
            fields = [] if form in ("r", "c") else form.split(",")
            if len(fields) > 3 or not all(field.strip().lstrip("-").isdigit() for field in fields):
                raise ValueError(
                    f"r_ and c_ take 'r', 'c' or up to three integers as a directive, but got {form!r}."
                )
            layout = (*map(int, fields), *layout[len(fields) :])
        if any(isinstance(item, str) for item in items):
            raise ValueError("r_ and c_ take a string only as their first item.")
        axis, rank, position = layout
        parts = []
        for item in items:
            part = _points(item) if isinstance(item, slice) else asarray(item)
            missing = max(rank - part.ndim, 0)
            before = min(position if position >= 0 else position + missing + 1, missing)
            parts.append(part.reshape((1,) * before + part.shape + (1,) * (missing - before)))
        joined = concatenate(parts, axis)
        return expand_dims(joined, int(form == "c")) if form in ("r", "c") and joined.ndim == 1 else joined


mgrid: _Grid[Array] = _Grid(sparse=False)
"""Index it with a slice for each axis, as `mgrid[0:3, 0:1:5j]`, to get a grid's coordinates, stacked along axis 0.

An imaginary step such as `5j` is a number of points, and then the stop is included.
"""
ogrid: _Grid[list[Array]] = _Grid(sparse=True)
"""Like `mgrid`, but it gives a list of arrays that broadcast to the grid, each with one long axis."""
r_: _Joiner = _Joiner(0, 1, -1)
"""Index it with arrays, scalars and slices, as `r_[0, x, 1:4]`, to concatenate them along axis 0.

A slice stands for its range of numbers, as in `mgrid`. A leading string "axis,rank,position" gives the axis to join
along, the least rank of the parts, and where the axes of a smaller part start. "r" and "c" make a row or a column.
"""
c_: _Joiner = _Joiner(-1, 2, 0)
"""Like `r_`, but it joins along the last axis, and takes vectors as columns."""


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index vectors, shaped so that together they select their cross product.

    So `x[ix_(rows, columns)]` is the submatrix with those rows and columns. Boolean vectors are refused.
    """
    vectors = [as_array(x, "ix_") for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"ix_ needs vectors, but got shapes {[x.shape for x in vectors]}.")
    if any(x.dtype == bool for x in vectors):
        raise NotImplementedError("ix_ does not support boolean vectors. Pass flatnonzero(mask).")
    shapes = [[x.size if axis == n else 1 for axis in range(len(vectors))] for n, x in enumerate(vectors)]
    return tuple([(x if x.size else x.astype(int)).reshape(shape) for x, shape in zip(vectors, shapes)])


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    return (arange(static_size(n, "diag_indices", "n")),) * static_size(ndim, "diag_indices", "ndim")


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of `arr`."""
    shape = as_array(arr, "diag_indices_from").shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"diag_indices_from needs two or more axes of one size, but got shape {shape}.")
    return diag_indices(shape[0], len(shape))


def _triangle(n: int, k: int, m: int | None, lower: bool) -> tuple[Array, Array]:
    n, k, m = as_size(n), as_size(k), as_size(n if m is None else m)
    if is_dynamic(n, k, m):
        rows, columns = nonzero(tri(n, m, k, bool) if lower else ~tri(n, m, k - 1, bool))
        return rows, columns
    rows, columns = (np.tril_indices if lower else np.triu_indices)(n, k, m)  # type: ignore[assignment]
    return asarray(rows), asarray(columns)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns on and below diagonal `k` of an `n` by `m` matrix."""
    return _triangle(n, k, m, lower=True)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return _triangle(n, k, m, lower=False)


def _matrix_shape(arr: ArrayLike, caller: str) -> tuple[int, ...]:
    shape = as_array(arr, caller).shape
    if len(shape) != 2:
        raise ValueError(f"{caller} needs a matrix, but got shape {shape}.")
    return shape


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`tril_indices` for the shape of `arr`."""
    n, m = _matrix_shape(arr, "tril_indices_from")
    return tril_indices(n, k, m)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`triu_indices` for the shape of `arr`."""
    n, m = _matrix_shape(arr, "triu_indices_from")
    return triu_indices(n, k, m)


def mask_indices(
    n: int, mask_func: Callable[[Array, int], ArrayLike], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The rows and columns of an `n` by `n` matrix that `mask_func(matrix, k)` keeps.

    `mask_func` is a function such as `triu`. `size` fixes the number of results, as for `nonzero`.
    """
    return nonzero(mask_func(ones((n, n)), k), size=size)
