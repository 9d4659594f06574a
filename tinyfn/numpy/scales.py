"""Points that are evenly spaced on a linear or a logarithmic scale."""

from __future__ import annotations

import math
import typing
from typing import Any, overload

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis, promote
from tinyfn.core.placement import placing
from tinyfn.core.promotion import inexact_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.math import complex_math
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, is_dynamic, is_valid_shape, maximum, surely_less
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import broadcast_together
from tinyfn.numpy.arithmetic import sign
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.elementary import log10
from tinyfn.numpy.manipulation import moveaxis
from tinyfn.numpy.operands import unary, wide_dtype


def _real_points(start: UOp, stop: UOp, steps: int) -> UOp:
    """`start + (stop - start) * i / steps` for each `i` along the first axis. The points never turn back.

    The whole part of a step is multiplied apart from the rest, so whole steps are exact, and ten steps from 0 to 1
    give the floats nearest to the tenths. Ends whose distance overflows are halved first.
    """
    scale = build.where(abs(stop - start) < math.inf, start.like(1), 0.5)
    distance = stop * scale - start * scale
    whole = complex_math.signed(abs(distance / steps).apply(Op.FLOOR), distance)
    i = build.iota(start.dtype, start.shape, 0)
    return (start * scale + (whole * i + (distance - whole * steps) * i / steps)) / scale


def _with_ends(points: UOp, start: UOp, stop: UOp, endpoint: bool) -> UOp:
    """The first and last of `points` are replaced, since they may be off by rounding."""
    i = build.iota(dtypes.int32, points.shape, 0)
    points = build.where(i.eq(points.shape[0] - 1), stop, points) if endpoint else points
    return build.where(i.eq(0), start, points)


def _spaced(start: UOp, stop: UOp, num: int, endpoint: bool) -> UOp:
    start, stop = (build.broadcast(end, (num, *end.shape)) for end in broadcast_together(start, stop))
    if surely_less(num - endpoint, 1):
        return start
    steps = maximum(num - endpoint, 1)
    if start.dtype.is_complex:
        points = complex_math.of_parts(
            lambda a, b, c, d: (_real_points(a, c, steps), _real_points(b, d, steps)), start, stop
        )
    else:
        points = _real_points(start, stop, steps)
    return _with_ends(points, start, stop, endpoint)


def _to_ends(caller: str, start: Any, stop: Any, dtype: DTypeLike | None) -> tuple[Array, Array, DType]:
    """Both ends in the dtype to compute in, and the result's dtype."""
    result = inexact_dtype(promote(caller, start, stop)[0]._aval.dtype) if dtype is None else to_dtype(dtype)
    working = wide_dtype(inexact_dtype(result))
    return asarray(start, working), asarray(stop, working), result


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: typing.Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Placement | None = None,
) -> Array: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    retstep: typing.Literal[True],
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Placement | None = None,
) -> tuple[Array, Array]: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Placement | None = None,
) -> Array | tuple[Array, Array]: ...
@placing  # type: ignore[misc]  # It is declared for one array, but places both of a pair.
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Placement | None = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`.

    Whole steps are exact, so the result can be rounded up or down. An integer `dtype` rounds it down.

    Args:
        endpoint: Whether `stop` is the last number. If not, it is one step past the last.
        retstep: Whether to return a pair of the numbers and their spacing.
        axis: Where the new axis goes, if `start` and `stop` are arrays.

    Examples:
        >>> fnp.linspace(0, 1, 5)
        Array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    num = as_size(num)
    if not is_valid_shape([num]):
        raise ValueError(f"linspace: num must not be negative, got {num}.")
    start, stop, result = _to_ends("linspace", start, stop, dtype)
    points = apply(_spaced, start, stop, num, bool(endpoint))
    points = moveaxis(points, 0, normalize_axis(axis, points.ndim, "linspace"))
    points = convert(unary(Op.FLOOR, points) if result.is_integer else points, result)
    if not retstep:
        return points
    steps = num - bool(endpoint)
    if surely_less(steps, 1):
        return points, Literal(math.nan, inexact_dtype(result), False)
    step = (stop - start) / maximum(steps, 1)
    if is_dynamic(steps):
        step = apply(build.where, as_array(steps) > 0, step, math.nan)
    return points, convert(step, inexact_dtype(result))


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`base` raised to each of `linspace(start, stop, num)`.

    So `start` and `stop` are exponents. To give the ends themselves, use `geomspace`.
    """
    start, stop, result = _to_ends("logspace", start, stop, dtype)
    return convert(as_array(base, "logspace") ** linspace(start, stop, num, endpoint, axis=axis), result)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`num` numbers from `start` to `stop`, each a constant multiple of the one before.

    Real ends must be nonzero, and have one sign. `endpoint` and `axis` are as for `linspace`.
    """
    start, stop, result = _to_ends("geomspace", start, stop, dtype)
    direction = sign(start)
    points = direction * logspace(log10(start / direction), log10(stop / direction), num, endpoint)
    points = apply(_with_ends, points, start, stop, bool(endpoint))
    return convert(moveaxis(points, 0, axis), result)
