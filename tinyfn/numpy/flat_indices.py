"""Converts between flat positions and coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.trace import known
from tinyfn.ir.sizes import as_size, is_dynamic
from tinyfn.lax.positions import at_least_32_bits, saturated
from tinyfn.numpy import arithmetic, manipulation
from tinyfn.numpy.arithmetic import clip
from tinyfn.numpy.creation import zeros
from tinyfn.numpy.selection import where


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The positions in a flattened array of shape `dims` that some coordinates name.

    Args:
        multi_index: An array of integers for each axis.
        mode: What becomes of a coordinate out of bounds: "raise", "clip", "wrap", or "ignore" to use it as it
            is. "raise" needs values, so pass another under `jit`.
        order: "C" if the last axis varies fastest, and "F" if the first does.
        dtype: That of the result, which must hold every position. Unlike in JAX, small integers do not
            overflow.
    """
    coordinates, dims = [as_array(x, "ravel_multi_index") for x in multi_index], [*map(as_size, dims)]
    if len(coordinates) != len(dims):
        raise ValueError(f"ravel_multi_index got {len(coordinates)} coordinates for the shape {dims}.")
    if mode not in ("raise", "clip", "wrap", "ignore") or order not in ("C", "F"):
        raise ValueError(
            f"ravel_multi_index: mode is 'raise', 'clip', 'wrap' or 'ignore', and order is 'C' or 'F'; "
            f"got {mode!r} and {order!r}."
        )
    if not all(x._aval.dtype.is_integer for x in coordinates):
        raise TypeError(f"ravel_multi_index needs integers, but got {[x._aval for x in coordinates]}.")
    flat = zeros((), int if dtype is None else dtype)
    if math.prod([n for n in dims if not is_dynamic(n)]) - 1 > flat._aval.dtype.highest.real:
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
        x = clip(x, 0, n - 1) if mode == "clip" else x % n if mode == "wrap" else x
        flat = flat * n + x.astype(flat.dtype)
    return flat


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """Coordinates from flat positions. Negative ones count from the end; those out of bounds are clipped.

    The result has the dtype of `indices` if that holds every coordinate of `shape`, and is otherwise wider.

    JAX never widens it.

    Examples:
        >>> [int(i) for i in fnp.unravel_index(5, (2, 3))]
        [1, 2]
    """
    given = as_array(saturated(indices), "unravel_index")
    sizes = list(shape) if isinstance(shape, Sequence) or manipulation.ndim(shape) else [shape]
    if any(map(manipulation.ndim, sizes)):
        raise ValueError(f"unravel_index: shape must be a size or a sequence of sizes, but got {shape}.")
    sizes = [n if isinstance(n, Array) else as_size(n) for n in sizes]
    rest = at_least_32_bits(given)
    coordinates: list[Array] = []
    for n in reversed(sizes):
        rest, coordinate = arithmetic.divmod(rest, n)
        coordinates.insert(0, coordinate)
    before = (rest < 0) & (rest != -1)
    coordinates = [where(rest > 0, n - 1, where(before, 0, x)) for x, n in zip(coordinates, sizes)]
    _, dtype, weak = given._aval
    if dtype.is_integer and all(type(n) is int and n - 1 <= dtype.highest.real for n in sizes):
        return tuple([convert(x, dtype, weak) for x in coordinates])
    return tuple(coordinates)
