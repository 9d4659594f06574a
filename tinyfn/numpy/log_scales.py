"""Points that are evenly spaced on a logarithmic scale."""

from __future__ import annotations

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.numpy.arithmetic import sign
from tinyfn.numpy.creation import linspace, to_ends, with_ends
from tinyfn.numpy.elementary import log10
from tinyfn.numpy.manipulation import moveaxis
from tinyfn.numpy.operands import DTypeLike


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`base` raised to each of `linspace(start, stop, num)`."""
    start, stop, result = to_ends("logspace", start, stop, dtype)
    return convert(as_array(base, "logspace") ** linspace(start, stop, num, endpoint, axis=axis), result)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`num` numbers from `start` to `stop`, each a constant multiple of the one before."""
    start, stop, result = to_ends("geomspace", start, stop, dtype)
    direction = sign(start)
    points = direction * logspace(log10(start / direction), log10(stop / direction), num, endpoint)
    points = apply(with_ends, points, start, stop, bool(endpoint))
    return convert(moveaxis(points, 0, axis), result)
