"""Interpolates values that are given on a rectangular grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir.sizes import are_equal, is_dynamic, maximum
from tinyfn.numerics.arguments import floating
from tinyfn.numpy.operands import ArrayOrList, as_inexact, widened
from tinyfn.tree_util import register_pytree_node_class

__all__ = ["RegularGridInterpolator"]

_NAME = "RegularGridInterpolator"


def _checked(method: str) -> str:
    if method not in ("linear", "nearest"):
        raise ValueError(f"{_NAME} supports the methods 'linear' and 'nearest', but got {method!r}.")
    return method


def _check_order(axis: int, ticks: Array) -> None:
    if isinstance(ticks, Tracer):
        return
    known = np.asarray(ticks)
    if not (np.all(known[1:] > known[:-1]) or np.all(known[1:] < known[:-1])):
        raise ValueError(
            f"{_NAME}: as {ticks.dtype}, the points of axis {axis} neither strictly rise nor strictly fall. "
            "Sort them. If they are large and close together, subtract the first from them all."
        )


def _cell(ticks: Array, x: Array) -> tuple[Array, Array, Array]:
    """The indices of the ticks below and above `x`, and how far it is between them, from 0 to 1."""
    last, falls = ticks.size - 1, ticks[0] > ticks[-1]
    rising = fnp.where(falls, ticks[::-1], ticks)
    below = fnp.clip(fnp.searchsorted(rising, x) - 1, 0, maximum(last - 1, 0))
    above = fnp.minimum(below + 1, last)
    gap = rising[above] - rising[below]
    if is_dynamic(last):  # There may be only one tick.
        x, gap = fnp.where(above > below, x, rising[below]), fnp.where(above > below, gap, 1)
    share = (x - rising[below]) / gap if last else fnp.zeros_like(x)
    return fnp.where(falls, last - below, below), fnp.where(falls, last - above, above), share


@register_pytree_node_class
class RegularGridInterpolator:
    """A function that interpolates `values`, by the `method` "linear" or "nearest". It is a pytree.

    `points` has a rising or falling vector of coordinates for each leading axis of `values`. The spacing need not
    be even. Outside the grid the result is `fill_value`, or is extrapolated if that is None. With `bounds_error`,
    such a point raises instead, which is possible only outside `jit` and other transforms.

    Examples:
        >>> from tinyfn.scipy.interpolate import RegularGridInterpolator
        >>> height = RegularGridInterpolator(([0.0, 1.0], [0.0, 4.0]), [[0.0, 4.0], [10.0, 14.0]])
        >>> height([[0.5, 1.0], [2.0, 0.0]])
        Array([ 6., nan], dtype=float32)
    """

    method: str
    bounds_error: bool
    grid: tuple[Array, ...]
    values: Array
    fill_value: Array | None

    def __init__(
        self,
        points: Sequence[ArrayOrList],
        values: ArrayOrList,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        self.method, self.bounds_error = _checked(method), bounds_error
        self.grid = tuple(widened(*floating(_NAME, fnp.asarray(ticks))) for ticks in points)
        (self.values,) = as_inexact(_NAME, fnp.asarray(values))
        self.fill_value = None if fill_value is None else fnp.asarray(fill_value)
        shapes, sizes = [ticks.shape for ticks in self.grid], self.values.shape[: len(self.grid)]
        if not shapes or 0 in sizes or shapes != [(size,) for size in sizes]:
            raise ValueError(
                f"{_NAME} needs a vector of points for each leading axis of values, of its size, but the points "
                f"have shapes {shapes} and values has shape {self.values.shape}."
            )
        if self.fill_value is not None and fnp.iscomplexobj(self.fill_value) > fnp.iscomplexobj(self.values):
            raise ValueError(f"{_NAME}: fill_value is complex, but values has dtype {self.values.dtype}.")
        for axis, ticks in enumerate(self.grid):
            _check_order(axis, ticks)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[str, bool]]:
        return (self.grid, self.values, self.fill_value), (self.method, self.bounds_error)

    @classmethod
    def tree_unflatten(cls, options: tuple[str, bool], children: Sequence[Any]) -> RegularGridInterpolator:
        self = object.__new__(cls)
        (self.method, self.bounds_error), (self.grid, self.values, self.fill_value) = options, children
        return self

    def _coordinates(self, xi: Any) -> list[Array]:
        """An array for each axis of the grid, all of one shape."""
        rank = len(self.grid)
        if isinstance(xi, tuple) and len(xi) == 1:
            xi = xi[0]
        if isinstance(xi, tuple):
            xi = fnp.stack(fnp.broadcast_arrays(*map(fnp.asarray, xi)), axis=-1)
        elif (xi := fnp.asarray(xi)).ndim < 2 and are_equal(xi.size % rank, 0):
            xi = xi.reshape((xi.size // rank, rank) if xi.ndim else (1,))
        if xi.shape[-1:] != (rank,):
            raise ValueError(
                f"{_NAME}: the grid has {rank} axes, so xi needs shape (..., {rank}), not {xi.shape}."
            )
        return list(fnp.unstack(widened(*floating(_NAME, xi)), axis=-1))

    def _refuse(self, outside: Array) -> None:
        if isinstance(outside, Tracer):
            raise NotImplementedError(
                f"{_NAME}: bounds_error=True needs the values, which a traced array lacks. Use fill_value."
            )
        if fnp.any(outside):
            raise ValueError(f"{_NAME}: {fnp.sum(outside)} of the points lie outside the grid.")

    def __call__(self, xi: ArrayOrList, method: str | None = None) -> Array:
        """The values at `xi`: points along its last axis, or a tuple of coordinates that broadcast."""
        method, coordinates = _checked(self.method if method is None else method), self._coordinates(xi)
        outside = unknown = fnp.zeros(coordinates[0].shape, bool)
        for ticks, x in zip(self.grid, coordinates):
            outside, unknown = outside | (x < ticks.min()) | (x > ticks.max()), unknown | fnp.isnan(x)
        if self.bounds_error:
            self._refuse(outside | unknown)
        # A point whose result is replaced moves onto the grid, so that it cannot put NaN into a gradient.
        replaced = unknown if self.fill_value is None else unknown | outside
        cells = [_cell(ticks, fnp.where(replaced, ticks[0], x)) for ticks, x in zip(self.grid, coordinates)]
        per_value = (..., *[None] * (self.values.ndim - len(self.grid)))
        if method == "nearest":
            result = self.values[
                tuple(fnp.where(share <= 0.5, below, above) for below, above, share in cells)
            ]
        else:
            terms = []
            for corner in itertools.product(*([(below, 1 - t), (above, t)] for below, above, t in cells)):
                indices, weights = zip(*corner)
                terms.append(self.values[indices] * math.prod(weights[1:], start=weights[0])[per_value])
            result = sum(terms[1:], terms[0])
        if self.fill_value is not None:
            result = fnp.where(outside[per_value], fnp.asarray(self.fill_value, result.dtype), result)
        return fnp.where(unknown[per_value], math.nan, result)


_publish(globals())
