"""Reductions and running reductions along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis
from tinyfn.core.promotion import default_dtype, inexact_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import bits_of
from tinyfn.lax.indexed import ON_BOOLEANS
from tinyfn.lax.reductions import running
from tinyfn.numpy.conversion import astype
from tinyfn.numpy.manipulation import broadcast_to, reshaped
from tinyfn.numpy.operands import (
    Axis,
    DTypeLike,
    along,
    as_wide,
    number,
    reject_out,
    to_axes,
    truth,
    wide_dtype,
    widened_integer,
)

Maybe = ArrayLike | None


def _kept(shape: Shape, axes: Axes) -> Shape:
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def _reduced(
    x: UOp, combiner: Op, axes: Axes, dtype: DType, keepdims: bool, where: UOp | None, initial: UOp | None
) -> UOp:
    if dtype.is_bool:
        combiner = ON_BOOLEANS.get(combiner, combiner)
    x = build.cast(x, wide_dtype(dtype) if combiner in (Op.ADD, Op.MUL) else dtype)
    if where is not None:
        x = build.where(where, x, build.identity(combiner, x.dtype))
    result = build.reduce(x, combiner, axes)
    if initial is not None:
        result = build.elementwise(combiner, build.cast(initial, x.dtype), result)
    result = build.cast(result, dtype)
    return build.reshape(result, _kept(x.shape, axes)) if keepdims else result


def to_mask(caller: str, where: Any) -> Array:
    mask = as_array(where, caller)
    if not mask._aval.dtype.is_bool:
        raise ValueError(f"{caller}: `where` must be boolean, got {mask._aval}. Use astype(bool).")
    return mask


def reduce(
    caller: str,
    combiner: Op,
    x: Array,
    axis: Axis,
    dtype: DType,
    keepdims: bool = False,
    initial: Maybe = None,
    where: Maybe = None,
) -> Array:
    """Combines the elements along `axis` that `where` selects, and `initial`, in `dtype`."""
    shape = x._aval.shape
    axes = to_axes(caller, axis, len(shape))
    if initial is not None:
        initial = as_array(initial, caller)
        if initial.ndim:
            raise ValueError(f"{caller}: `initial` must be a scalar, got shape {initial.shape}.")
    elif combiner is Op.MAX or combiner is Op.MIN:
        if where is not None or (0 in shape and 0 in [shape[each] for each in axes]):
            reason = (
                f"shape {shape} has no elements along axes {axes}" if where is None else "`where` is given"
            )
            raise ValueError(f"{caller} has no identity, and {reason}. Pass `initial`.")
    if where is not None:
        where = to_mask(caller, where)
        if where.ndim > len(shape):
            where = broadcast_to(where, shape)
    return apply(_reduced, x, combiner, axes, dtype, bool(keepdims), where, initial)


def _total_dtype(x: Array, dtype: DTypeLike, promote_integers: bool) -> DType:
    if dtype is not None:
        return to_dtype(dtype)
    return widened_integer(x._aval.dtype) if promote_integers or x._aval.dtype.is_bool else x._aval.dtype


def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: Maybe = None,
    where: Maybe = None,
    promote_integers: bool = True,
) -> Array:
    """The sum along `axis`, or of everything. Booleans and small integers are widened first."""
    reject_out("sum", out)
    a = number("sum", a)
    return reduce("sum", Op.ADD, a, axis, _total_dtype(a, dtype, promote_integers), keepdims, initial, where)


def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: Maybe = None,
    where: Maybe = None,
    promote_integers: bool = True,
) -> Array:
    """The product along `axis`, or of everything. Booleans and small integers are widened first."""
    reject_out("prod", out)
    a = number("prod", a)
    return reduce("prod", Op.MUL, a, axis, _total_dtype(a, dtype, promote_integers), keepdims, initial, where)


def max(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Maybe = None,
    where: Maybe = None,
) -> Array:
    """The largest element along `axis`, or NaN if there is one. Ties share the gradient."""
    reject_out("max", out)
    a = number("max", a)
    return reduce("max", Op.MAX, a, axis, a._aval.dtype, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Maybe = None,
    where: Maybe = None,
) -> Array:
    """The smallest element along `axis`, or NaN if there is one. Ties share the gradient."""
    reject_out("min", out)
    a = number("min", a)
    return reduce("min", Op.MIN, a, axis, a._aval.dtype, keepdims, initial, where)


amax, amin = max, min


def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    """The largest element along `axis` minus the smallest."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def all(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, *, where: Maybe = None
) -> Array:
    """Whether every element along `axis` is nonzero."""
    reject_out("all", out)
    return reduce("all", Op.AND, number("all", a), axis, dtypes.bool_, keepdims, None, where)


def any(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, *, where: Maybe = None
) -> Array:
    """Whether some element along `axis` is nonzero."""
    reject_out("any", out)
    return reduce("any", Op.OR, number("any", a), axis, dtypes.bool_, keepdims, None, where)


def count_nonzero(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Array:
    """How many elements along `axis` are nonzero."""
    return sum(truth("count_nonzero", a), axis, keepdims=keepdims)


def _count(x: Array, axes: Axes, keepdims: bool, where: Maybe) -> Any:
    """How many elements each result is made from, in the real dtype that goes with `x`."""
    if where is None:
        return float(math.prod([x.shape[axis] for axis in axes]))
    dtype = dtypes.REAL_PART.get(x._aval.dtype, x._aval.dtype)
    return convert(sum(broadcast_to(where, x.shape), axes, keepdims=keepdims), dtype)


def _averaged(x: UOp, axes: Axes, dtype: DType, keepdims: bool) -> UOp:
    total = _reduced(x, Op.ADD, axes, wide_dtype(inexact_dtype(dtype)), keepdims, None, None)
    return build.cast(total / math.prod([x.shape[axis] for axis in axes]), dtype)


def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Maybe = None,
) -> Array:
    """The arithmetic mean along `axis`, or of everything."""
    reject_out("mean", out)
    a = number("mean", a)
    axes = to_axes("mean", axis, a.ndim)
    result = inexact_dtype(a._aval.dtype) if dtype is None else to_dtype(dtype)
    if where is None:
        return apply(_averaged, a, axes, result, bool(keepdims))
    a = convert(a, wide_dtype(inexact_dtype(result)))
    return convert(sum(a, axes, keepdims=keepdims, where=where) / _count(a, axes, keepdims, where), result)


_mean = mean  # `var` has a parameter of that name.


def average(
    a: ArrayLike, axis: Axis = None, weights: Maybe = None, returned: bool = False, keepdims: bool = False
) -> Any:
    """The weighted mean along `axis`, and with `returned` also the sum of the weights."""
    a = number("average", a)
    axes = to_axes("average", axis, a.ndim)
    if weights is None:
        result = mean(a, axes, keepdims=keepdims)
        total: Array = Literal(_count(a, axes, keepdims, None), result._aval.dtype, False)
        return (result, broadcast_to(total, result.shape)) if returned else result
    (a, weights), dtype = as_wide("average", a, weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple([a.shape[each] for each in axes]):
            raise ValueError(
                f"average: weights of shape {weights.shape} fit neither shape {a.shape} nor its axes {axis}."
            )
        weights = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        weights = reshaped(weights, tuple([n if each in axes else 1 for each, n in enumerate(a.shape)]))
    total = sum(weights, axes, keepdims=keepdims)
    result = convert(sum(a * weights, axes, keepdims=keepdims) / total, dtype)
    return (result, broadcast_to(convert(total, dtype), result.shape)) if returned else result


def _binade(x: UOp) -> UOp:
    """The power of two at or below `x`, which it is exact to divide by.

    It stays clear of the ends of the range, to leave room for the gradients that it multiplies.
    """
    info = np.finfo(x.dtype.storage)
    largest = 2.0 ** (info.maxexp * 3 // 4)
    bits = bits_of(build.clamp(build.where(x.eq(x), x, 1), 1 / largest, largest))
    return build.bitcast(bits & -(1 << info.nmant), x.dtype)


def unit_of(x: Array, axes: Axes, where: Maybe = None) -> Array:
    """A power of two near the largest magnitude along `axes`, which are kept. In that unit, sums of `x` and of
    its squares neither overflow nor vanish. It has no derivative."""
    return apply(_binade, max(abs(lax.stop_gradient(x)), axes, keepdims=True, initial=0, where=where))


def _degrees_lost(caller: str, ddof: Any, correction: float | None) -> Any:
    if correction is not None and (not isinstance(ddof, int) or ddof):
        raise ValueError(f"{caller}: ddof and correction are the same thing. Pass only one.")
    return ddof if correction is None else correction


def _spread_operand(caller: str, a: ArrayLike, dtype: DTypeLike) -> tuple[Array, DType]:
    """The data of `var` or `std` in the dtype to compute in, and the dtype of the result."""
    a = number(caller, a)
    source = inexact_dtype(a._aval.dtype)
    result = dtypes.REAL_PART.get(source, source) if dtype is None else inexact_dtype(to_dtype(dtype))
    if source.is_complex and not result.is_complex and dtype is not None:
        raise ValueError(
            f"{caller}: dtype={result} would discard the imaginary part of {source}. Leave dtype out."
        )
    return convert(a, wide_dtype(source if dtype is None else result)), result


def _mean_square(away: Array, axes: Axes, ddof: Any, keepdims: bool, where: Maybe) -> Array:
    if where is not None:  # Masked first, so that what is left out cannot put NaN in a gradient.
        away = apply(build.where, to_mask("var", where), away, 0)
    squares = (away * away.conj()).real if away._aval.dtype.is_complex else away * away
    total, freedom = sum(squares, axes, keepdims=keepdims), _count(away, axes, keepdims, where) - ddof
    if not isinstance(freedom, Array):
        return total / (freedom if freedom > 0 else math.nan)
    defined = freedom > 0
    return apply(build.where, defined, total / apply(build.where, defined, freedom, 1), math.nan)


def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Maybe = None,
    mean: Maybe = None,
    correction: float | None = None,
) -> Array:
    """The sum of squared distances from the mean, over the count minus `ddof` (or `correction`)."""
    reject_out("var", out)
    ddof = _degrees_lost("var", ddof, correction)
    a, result = _spread_operand("var", a, dtype)
    axes = to_axes("var", axis, a.ndim)
    center = _mean(a, axes, keepdims=True, where=where) if mean is None else astype(mean, a._aval.dtype)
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
    dtype: DTypeLike = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Maybe = None,
    mean: Maybe = None,
    correction: float | None = None,
) -> Array:
    """The standard deviation: the square root of `var`, even where that is out of the dtype's range.

    Constant data has a gradient of 0.
    """
    reject_out("std", out)
    if dtype is not None and not to_dtype(dtype).is_inexact:
        raise ValueError(f"std: dtype must be floating or complex, got {to_dtype(dtype)}.")
    ddof = _degrees_lost("std", ddof, correction)
    a, result = _spread_operand("std", a, dtype)
    axes = to_axes("std", axis, a.ndim)
    if mean is not None:
        a = a - astype(mean, a._aval.dtype)
    unit = unit_of(a, axes, where)
    a = a * (1 / unit)
    away = a - _mean(a, axes, keepdims=True, where=where) if mean is None else a
    deviation = apply(_root, _mean_square(away, axes, ddof, keepdims, where))
    return convert(deviation * (unit if keepdims else unit.squeeze(axes)), result)


def _position(
    caller: str, find: Any, a: ArrayLike, axis: int | None, out: None, keepdims: bool | None
) -> Array:
    reject_out(caller, out)
    a = number(caller, a)
    x, position = along(caller, a, axis)
    if not x.shape[position]:
        raise ValueError(f"{caller}: shape {a.shape} has no elements along axis {axis}.")
    found = find(x, position, default_dtype(int))
    return reshaped(found, _kept(a.shape, to_axes(caller, axis, a.ndim))) if keepdims else found


def argmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first largest element, or of the first NaN. Without an axis, in `ravel(a)`."""
    return _position("argmax", lax.argmax, a, axis, out, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first smallest element, or of the first NaN. Without an axis, in `ravel(a)`."""
    return _position("argmin", lax.argmin, a, axis, out, keepdims)


def _running(x: UOp, combiner: Op, axis: int, dtype: DType, include_initial: bool) -> UOp:
    if dtype.is_bool:
        combiner = ON_BOOLEANS.get(combiner, combiner)
    result = running(build.cast(x, dtype), combiner, axis)
    return build.pad_axis(result, build.identity(combiner, dtype), axis, 1, 0) if include_initial else result


def cumulate(
    caller: str, combiner: Op, a: ArrayLike, axis: int | None, dtype: DTypeLike, include_initial: bool = False
) -> Array:
    a, axis = along(caller, number(caller, a), axis)
    return apply(_running, a, combiner, axis, _total_dtype(a, dtype, False), include_initial)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Array:
    """The running sum along `axis`, or of `ravel(a)`."""
    reject_out("cumsum", out)
    return cumulate("cumsum", Op.ADD, a, axis, dtype)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Array:
    """The running product along `axis`, or of `ravel(a)`."""
    reject_out("cumprod", out)
    return cumulate("cumprod", Op.MUL, a, axis, dtype)


def _array_api_cumulate(
    caller: str, combiner: Op, x: ArrayLike, axis: int | None, dtype: DTypeLike, initial: bool
) -> Array:
    x = number(caller, x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"{caller} needs `axis` for anything but a vector, got shape {x.shape}.")
    axis = normalize_axis(axis or 0, x.ndim, caller)
    return cumulate(caller, combiner, x, axis, _total_dtype(x, dtype, combiner is Op.ADD), bool(initial))


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Array:
    """The running sum of the array API standard: small integers widen, and it may start with 0."""
    return _array_api_cumulate("cumulative_sum", Op.ADD, x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Array:
    """The running product of the array API standard, which may start with 1."""
    return _array_api_cumulate("cumulative_prod", Op.MUL, x, axis, dtype, include_initial)
