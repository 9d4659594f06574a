"""Weighted means, variances and standard deviations."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert, scalar
from tinyfn.core.promotion import default_dtype, inexact_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.numpy import reductions
from tinyfn.numpy.conversion import astype
from tinyfn.numpy.manipulation import broadcast_to, reshaped
from tinyfn.numpy.offsets import shifted_floats
from tinyfn.numpy.operands import Axis, as_wide, number, reject_out, to_axes, wide_dtype
from tinyfn.numpy.reductions import count_along, to_mask


def _unit(x: UOp, axes: Axes) -> UOp:
    """The largest exponent is found among the bits: a maximum of integers need not look for NaN.

    It stays clear of the ends of the range, to leave room for the gradients that it multiplies.
    """
    real = dtypes.REAL_PART.get(x.dtype, x.dtype)
    info, integer = np.finfo(real.storage), dtypes.SIGNED[real.itemsize]
    mask = 2 * info.maxexp - 1 << info.nmant
    parts = [build.bitcast(y, integer) & mask for y in build.parts_of(x)]
    exponents = parts[0].apply(Op.MAX, parts[1]) if x.dtype.is_complex else parts[0]
    largest = build.bitcast(build.reduce(exponents, Op.MAX, axes).apply(Op.MAX, 0), real)
    limit = 2.0 ** (info.maxexp * 3 // 4)
    kept = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    return build.reshape(build.clamp(largest, 1 / limit, limit), kept)


def unit_of(x: Array, axes: Axes) -> Array:
    """A power of two near the largest magnitude along `axes`, which are kept. In that unit, sums of `x` and of
    its squares neither overflow nor vanish. It has no derivative."""
    return apply(_unit, x, tuple(sorted(axes)))


@overload
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: Literal[False] = False,
    keepdims: bool = False,
) -> Array: ...
@overload
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    *,
    returned: Literal[True],
    keepdims: bool = False,
) -> tuple[Array, Array]: ...
@overload
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Array | tuple[Array, Array]: ...
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Array | tuple[Array, Array]:
    """The weighted mean along `axis`, and with `returned` also the sum of the weights.

    `weights` has the shape of `a`, or that of the axes in `axis`. Without weights, it is `mean`.

    Examples:
        >>> fnp.average(fnp.array([1.0, 5.0]), weights=fnp.array([3.0, 1.0]))
        Array(2., dtype=float32)
    """
    a = number("average", a)
    axes = to_axes("average", axis, a.ndim)
    if weights is None:
        result = reductions.mean(a, axes, keepdims=keepdims)
        count = math.prod([a.shape[each] for each in axes])
        return (result, broadcast_to(scalar(count, result._aval.dtype), result.shape)) if returned else result
    (a, weights), dtype = as_wide("average", a, weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple([a.shape[each] for each in axes]):
            raise ValueError(
                f"average: weights of shape {weights.shape} fit neither shape {a.shape} nor its axes {axis}."
            )
        weights = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        weights = reshaped(weights, tuple([n if each in axes else 1 for each, n in enumerate(a.shape)]))
    unit = unit_of(weights, axes)
    weights = weights / unit
    total = reductions.sum(weights, axes, keepdims=keepdims)
    result = convert(reductions.sum(a * weights, axes, keepdims=keepdims) / total, dtype)
    if not returned:
        return result
    return result, broadcast_to(convert(total * reshaped(unit, total.shape), dtype), result.shape)


def _degrees_lost(caller: str, ddof: Any, correction: float | None) -> Any:
    if correction is not None and (not isinstance(ddof, int) or ddof):
        raise ValueError(f"{caller}: ddof and correction are the same thing. Pass only one.")
    return ddof if correction is None else correction


def _spread_operand(
    caller: str,
    a: ArrayLike,
    axis: Axis,
    dtype: DTypeLike | None,
    where: ArrayLike | None,
    mean: ArrayLike | None,
) -> tuple[Array, Axes, DType]:
    """The data of `var` or `std` in the dtype to compute in, its axes, and the dtype of the result."""
    a = number(caller, a)
    source = inexact_dtype(a._aval.dtype)
    result = dtypes.REAL_PART.get(source, source) if dtype is None else inexact_dtype(to_dtype(dtype))
    if source.is_complex and not result.is_complex and dtype is not None:
        raise ValueError(
            f"{caller}: dtype={result} would discard the imaginary part of {source}. Leave dtype out."
        )
    axes, working = to_axes(caller, axis, a.ndim), wide_dtype(source if dtype is None else result)
    if mean is not None or dtype is not None:
        return convert(a, working), axes, result
    return shifted_floats(a, axes, working, None if where is None else to_mask(caller, where)), axes, result


def _mean_square(away: Array, axes: Axes, ddof: Any, keepdims: bool, where: ArrayLike | None) -> Array:
    if where is not None:  # Masked first, so that what is left out cannot put NaN in a gradient.
        away = apply(build.where, to_mask("var", where), away, 0)
    squares = (away * away.conj()).real if away._aval.dtype.is_complex else away * away
    total, freedom = (
        reductions.sum(squares, axes, keepdims=keepdims),
        count_along(away, axes, keepdims, where) - ddof,
    )
    if not isinstance(freedom, Array):
        return total / (freedom if freedom > 0 else math.nan)
    defined = freedom > 0
    return apply(build.where, defined, total / apply(build.where, defined, freedom, 1), math.nan)


def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The variance along `axis`: the sum of squared distances from the mean, over the count minus `ddof`.

    Unlike in JAX, large integers such as timestamps are subtracted exactly before they become floats.

    Args:
        ddof: 0 for the variance of these elements, and 1 for an unbiased estimate of their population's.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A boolean array that says which elements count.
        mean: The mean, if it is already known, in the shape that `keepdims=True` gives.
        correction: Another name for `ddof`.

    Examples:
        >>> fnp.var(fnp.array([1.0, 3.0])), fnp.var(fnp.array([1.0, 3.0]), ddof=1)
        (Array(1., dtype=float32), Array(2., dtype=float32))
    """
    reject_out("var", out)
    ddof = _degrees_lost("var", ddof, correction)
    a, axes, result = _spread_operand("var", a, axis, dtype, where, mean)
    center = (
        reductions.mean(a, axes, keepdims=True, where=where) if mean is None else astype(mean, a._aval.dtype)
    )
    whole = dtype is not None and not to_dtype(dtype).is_inexact
    away = a - (astype(center, dtype) if whole and mean is None else center)
    variance = _mean_square(away, axes, ddof, keepdims, where)
    if whole:  # Rounded as an integer would be, but in a type that can hold NaN.
        return convert(apply(build.elementwise, Op.FLOOR, variance), default_dtype(float), weak=True)
    return convert(variance, result)


def _root(x: UOp) -> UOp:
    """The square root, with a slope of 0 at 0."""
    return build.where(x.eq(0), 0, build.where(x.eq(0), 1, x).apply(Op.SQRT))


def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The standard deviation: the square root of `var`, even where that is out of the dtype's range.

    The arguments are those of `var`. Unlike in JAX, constant data has a gradient of 0.

    Examples:
        >>> fnp.std(fnp.array([1.0, 5.0]))
        Array(2., dtype=float32)
    """
    reject_out("std", out)
    if dtype is not None and not to_dtype(dtype).is_inexact:
        raise ValueError(f"std: dtype must be floating or complex, got {to_dtype(dtype)}.")
    ddof = _degrees_lost("std", ddof, correction)
    a, axes, result = _spread_operand("std", a, axis, dtype, where, mean)
    if mean is not None:
        a = a - astype(mean, a._aval.dtype)
    unit = unit_of(a if where is None else apply(build.where, to_mask("std", where), a, 0), axes)
    a = a * (1 / unit)
    away = a - reductions.mean(a, axes, keepdims=True, where=where) if mean is None else a
    deviation = apply(_root, _mean_square(away, axes, ddof, keepdims, where))
    return convert(deviation * (unit if keepdims else unit.squeeze(axes)), result)
