"""Building index arrays and grids, and converting between flat and per-axis indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, promote
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.trace import known
from tinyfn.lax.positions import at_least_32_bits, saturated
from tinyfn.numpy.searching import nonzero, static_size

s_ = np.s_
index_exp = np.index_exp


def _points(span: slice) -> Array:
    """An imaginary step counts points, and then the stop is included."""
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    return (
        fnp.linspace(start, span.stop, int(abs(step)))
        if np.iscomplexobj(step)
        else fnp.arange(start, span.stop, step)
    )


class _Grid:
    """Index it with slices, as `mgrid[0:3, 0:1:5j]`, to get the coordinates of a grid."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _points(key)
        if not key:
            return [] if self._sparse else fnp.arange(0)
        grids = fnp.meshgrid(*promote("a grid", *map(_points, key)), indexing="ij", sparse=self._sparse)
        return list(grids) if self._sparse else fnp.stack(grids)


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
            part = _points(item) if isinstance(item, slice) else fnp.asarray(item)
            missing = max(rank - part.ndim, 0)
            before = min(position if position >= 0 else position + missing + 1, missing)
            parts.append(part.reshape((1,) * before + part.shape + (1,) * (missing - before)))
        joined = fnp.concatenate(parts, axis)
        return (
            fnp.expand_dims(joined, int(form == "c")) if form in ("r", "c") and joined.ndim == 1 else joined
        )


mgrid = _Grid(sparse=False)
ogrid = _Grid(sparse=True)
r_ = _Joiner(0, 1, -1)
c_ = _Joiner(-1, 2, 0)


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index vectors, shaped so that together they select their cross product."""
    vectors = [as_array(x, "ix_") for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"ix_ needs vectors, but got shapes {[x.shape for x in vectors]}.")
    if any(x.dtype == bool for x in vectors):
        raise NotImplementedError("ix_ does not support boolean vectors. Pass flatnonzero(mask).")
    shapes = [[len(x) if axis == n else 1 for axis in range(len(vectors))] for n, x in enumerate(vectors)]
    return tuple([(x if x.size else x.astype(int)).reshape(shape) for x, shape in zip(vectors, shapes)])


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    return (fnp.arange(static_size(n, "diag_indices", "n")),) * static_size(ndim, "diag_indices", "ndim")


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of `arr`."""
    shape = as_array(arr, "diag_indices_from").shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"diag_indices_from needs two or more axes of one size, but got shape {shape}.")
    return diag_indices(shape[0], len(shape))


def _triangle(find: Callable[..., Any], n: int, k: int, m: int | None) -> tuple[Array, Array]:
    rows, columns = find(operator.index(n), operator.index(k), None if m is None else operator.index(m))
    return fnp.asarray(rows), fnp.asarray(columns)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns on and below diagonal `k` of an `n` by `m` matrix."""
    return _triangle(np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return _triangle(np.triu_indices, n, k, m)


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
    n: int, mask_func: Callable[..., Array], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The rows and columns of an `n` by `n` matrix that `mask_func(matrix, k)` keeps."""
    return nonzero(mask_func(fnp.ones((n, n)), k), size=size)


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: Any = None,
) -> Array:
    """Flat positions from coordinates. `mode` is "clip", "wrap", "ignore", or (outside jit) "raise"."""
    coordinates, dims = [as_array(x, "ravel_multi_index") for x in multi_index], [*map(operator.index, dims)]
    if len(coordinates) != len(dims):
        raise ValueError(f"ravel_multi_index got {len(coordinates)} coordinates for the shape {dims}.")
    if mode not in ("raise", "clip", "wrap", "ignore") or order not in ("C", "F"):
        raise ValueError(
            f"ravel_multi_index: mode is 'raise', 'clip', 'wrap' or 'ignore', and order is 'C' or 'F'; "
            f"got {mode!r} and {order!r}."
        )
    if not all(x._aval.dtype.is_integer for x in coordinates):
        raise TypeError(f"ravel_multi_index needs integers, but got {[x._aval for x in coordinates]}.")
    flat = fnp.zeros((), int if dtype is None else dtype)
    if math.prod(dims) - 1 > flat._aval.dtype.highest.real:
        raise ValueError(
            f"ravel_multi_index: {flat.dtype} cannot hold every position in the shape {dims}. "
            "Pass a wider dtype, with enable_x64 for 64 bits."
        )
    for x, n in list(zip(map(at_least_32_bits, coordinates), dims))[:: 1 if order == "C" else -1]:
        if mode == "raise":
            outside = known(((x < 0) | (x >= n)).any())
            if outside is None:
                raise ConcretizationTypeError(
                    "ravel_multi_index cannot check traced values. Pass mode='clip'."
                )
            if outside:
                raise ValueError(f"ravel_multi_index: a coordinate lies outside the shape {dims}.")
        x = fnp.clip(x, 0, n - 1) if mode == "clip" else x % n if mode == "wrap" else x
        flat = flat * n + x.astype(flat.dtype)
    return flat


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """Coordinates from flat positions. Negative ones count from the end; those out of bounds are clipped.

    The result has the dtype of `indices` if that holds every coordinate of `shape`, and is otherwise wider.
    """
    given = as_array(saturated(indices), "unravel_index")
    sizes = list(shape) if isinstance(shape, Sequence) or fnp.ndim(shape) else [shape]
    if any(map(fnp.ndim, sizes)):
        raise ValueError(f"unravel_index: shape must be a size or a sequence of sizes, but got {shape}.")
    sizes = [n if isinstance(n, Array) else operator.index(n) for n in sizes]
    rest = at_least_32_bits(given)
    coordinates: list[Array] = []
    for n in reversed(sizes):
        rest, coordinate = fnp.divmod(rest, n)
        coordinates.insert(0, coordinate)
    before = (rest < 0) & (rest != -1)
    coordinates = [fnp.where(rest > 0, n - 1, fnp.where(before, 0, x)) for x, n in zip(coordinates, sizes)]
    _, dtype, weak = given._aval
    if dtype.is_integer and all(type(n) is int and n - 1 <= dtype.highest.real for n in sizes):
        return tuple([convert(x, dtype, weak) for x in coordinates])
    return tuple(coordinates)
