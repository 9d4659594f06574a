"""Reads an array between its elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir.sizes import maximum
from tinyfn.numpy.operands import floating, widened

__all__ = ["map_coordinates"]


def _folded(index: Array, period: int, turn: int) -> Array:
    index = index % period
    return fnp.minimum(index, turn - index)


# From any index and the size of its axis, to the element that is read.
_EDGES: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, n: fnp.clip(index, 0, n - 1),
    "nearest": lambda index, n: fnp.clip(index, 0, n - 1),
    "wrap": lambda index, n: index % n,
    "mirror": lambda index, n: _folded(index, maximum(2 * n - 2, 1), 2 * n - 2),
    "reflect": lambda index, n: _folded(index, 2 * n, 2 * n - 1),
}


def _nearby(place: Array, n: int, mode: str) -> Array:
    """A place that reads the same value, and whose index fits in 32 bits."""
    if mode in ("constant", "nearest"):
        return fnp.where(place < -2, -2, fnp.where(place > n + 1, n + 1, place))
    return fnp.fmod(place, maximum({"wrap": n, "mirror": 2 * n - 2, "reflect": 2 * n}[mode], 1))


def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike | Sequence[float]] | Array | np.ndarray,
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """Reads `input` at fractional indices. The result has the dtype of `input`.

    Args:
        input: The array to read.
        coordinates: An array of indices for each axis of `input`. Together they broadcast to the result's shape.
        order: 0 takes the nearest element, and 1 interpolates linearly along each axis.
        mode: What lies beyond the edges: "constant" for `cval`, "nearest", "wrap", "mirror" (about the last
            element) or "reflect" (about the edge). "constant" and "wrap" are SciPy's "grid-constant" and "grid-
            wrap".
        cval: The value beyond the edges for "constant".

    Examples:
        >>> from tinyfn.scipy import ndimage
        >>> ndimage.map_coordinates(fnp.array([0.0, 10.0, 30.0]), [fnp.array([0.5, 1.25])], order=1)
        Array([ 5., 15.], dtype=float32)
    """
    x, places = (
        fnp.asarray(input),
        [widened(floating("map_coordinates", fnp.asarray(c))) for c in coordinates],
    )
    if len(places) != x.ndim:
        raise ValueError(f"map_coordinates: shape {x.shape} needs {x.ndim} coordinates, got {len(places)}.")
    if mode not in _EDGES:
        raise NotImplementedError(f"map_coordinates does not support mode={mode!r}. Use {', '.join(_EDGES)}.")
    if order not in (0, 1):
        raise NotImplementedError(f"map_coordinates does not support order={order}. Use 0 or 1.")
    places = [_nearby(place, n, mode) for place, n in zip(places, x.shape)]

    def element(indices: Sequence[Array]) -> Array:
        value = x[tuple(_EDGES[mode](index, n) for index, n in zip(indices, x.shape))]
        if mode == "constant":
            for index, n in zip(indices, x.shape):
                value = fnp.where((index >= 0) & (index < n), value, fnp.asarray(cval).astype(x.dtype))
        return value

    def blended(*indices: Array) -> Array:
        """The interpolation along the axes that have no index yet."""
        if len(indices) == x.ndim:
            return element(indices)
        place = places[len(indices)]
        below = fnp.floor(place)
        low, high = (blended(*indices, below.astype("int32") + step) for step in (0, 1))
        share = place - below
        # On an element, its neighbour has no say even if that is NaN or infinite, as `cval` often is.
        high = fnp.where((share == 0) & ~fnp.isfinite(high), 0, high)
        return low * (1 - share) + high * share

    if order == 1:
        result = blended()
        return (lax.round(result) if x._aval.dtype.is_integer else result).astype(x.dtype)
    result = element([lax.round(place).astype("int32") for place in places]).astype(x.dtype)
    for place in places if x._aval.dtype.is_inexact else ():
        result = fnp.where(fnp.isnan(place), math.nan, result)
    return result


_publish(globals())
