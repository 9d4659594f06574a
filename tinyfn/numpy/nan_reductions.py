"""Reductions that treat NaN as a missing value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build
from tinyfn.ir.dtypes import Scalar
from tinyfn.ir.ops import Op
from tinyfn.numpy import moments, reductions, selection
from tinyfn.numpy.logic import isnan
from tinyfn.numpy.operands import Axis, number, reject_out
from tinyfn.numpy.reductions import to_mask


def _replaced(caller: str, a: ArrayLike, value: Scalar) -> Array:
    a = number(caller, a)
    return selection.where(isnan(a), value, a) if a._aval.dtype.is_inexact else a


def _present(caller: str, a: ArrayLike, where: ArrayLike | None) -> Array:
    return ~isnan(a) if where is None else ~isnan(a) & to_mask(caller, where)


def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`sum`, with NaN taken as 0."""
    return reductions.sum(_replaced("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`prod`, with NaN taken as 1."""
    return reductions.prod(_replaced("nanprod", a, 1), axis, dtype, out, keepdims, initial, where)


def _extreme(
    caller: str,
    combiner: Op,
    a: ArrayLike,
    axis: Axis,
    out: None,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
) -> Array:
    reject_out(caller, out)
    a = number(caller, a)
    numbers = _replaced(caller, a, build.identity(combiner, a._aval.dtype))
    result = reductions.reduce(caller, combiner, numbers, axis, a._aval.dtype, keepdims, initial, where)
    if initial is not None or not result._aval.dtype.is_inexact:
        return result
    return selection.where(reductions.all(isnan(a), axis, keepdims=keepdims), math.nan, result)


def nanmax(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The largest element that is not NaN; NaN if there is none.

    The arguments are those of `max`.
    """
    return _extreme("nanmax", Op.MAX, a, axis, out, keepdims, initial, where)


def nanmin(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The smallest element that is not NaN; NaN if there is none.

    The arguments are those of `min`.
    """
    return _extreme("nanmin", Op.MIN, a, axis, out, keepdims, initial, where)


def _position(
    caller: str, extreme: Callable[..., Array], a: ArrayLike, axis: int | None, out: None, keepdims: Any
) -> Array:
    """Looks for the extreme itself, as any value that stood in for NaN could tie with it."""
    a = number(caller, a)
    found = reductions.argmax(a == extreme(a, axis, keepdims=True), axis, out, keepdims)
    return selection.where(reductions.all(isnan(a), axis, keepdims=keepdims), -1, found)


def nanargmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the largest element that is not NaN; -1 if there is none."""
    return _position("nanargmax", nanmax, a, axis, out, keepdims)


def nanargmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the smallest element that is not NaN; -1 if there is none."""
    return _position("nanargmin", nanmin, a, axis, out, keepdims)


def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The mean of the elements that are not NaN.

    The arguments are those of `mean`.

    Examples:
        >>> fnp.nanmean(fnp.array([1.0, fnp.nan, 3.0]))
        Array(2., dtype=float32)
    """
    return reductions.mean(a, axis, dtype, out, keepdims, where=_present("nanmean", a, where))


def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """`var` of the elements that are not NaN."""
    return moments.var(a, axis, dtype, out, ddof, keepdims, where=_present("nanvar", a, where), mean=mean)


def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """`std` of the elements that are not NaN."""
    return moments.std(a, axis, dtype, out, ddof, keepdims, where=_present("nanstd", a, where), mean=mean)


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """`cumsum`, with NaN taken as 0."""
    return reductions.cumsum(_replaced("nancumsum", a, 0), axis, dtype, out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """`cumprod`, with NaN taken as 1."""
    return reductions.cumprod(_replaced("nancumprod", a, 1), axis, dtype, out)
