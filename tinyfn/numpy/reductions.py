"""Reductions and running reductions along axes."""

from __future__ import annotations

import math
from typing import Any

from tinyfn import lax
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis, scalar
from tinyfn.core.promotion import default_dtype, inexact_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.requirements import chosen
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lax.indexed import ON_BOOLEANS
from tinyfn.lax.reductions import running
from tinyfn.numpy.manipulation import broadcast_to, reshaped
from tinyfn.numpy.operands import (
    Axis,
    along,
    number,
    reject_out,
    to_axes,
    truth,
    wide_dtype,
    widened_integer,
)


def _kept(shape: Shape, axes: Axes) -> Shape:
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def _reduced(
    x: UOp, combiner: Op, axes: Axes, dtype: DType, keepdims: bool, where: UOp | None, initial: UOp | None
) -> UOp:
    is_extreme = combiner in (Op.MAX, Op.MIN)
    if dtype.is_bool:
        combiner = ON_BOOLEANS.get(combiner, combiner)
    x = build.cast(x, wide_dtype(dtype) if combiner in (Op.ADD, Op.MUL) else dtype)
    if where is not None:
        x = build.where(where, x, build.identity(combiner, x.dtype))
    result = build.reduce(x, combiner, axes)
    if initial is not None:
        result = build.elementwise(combiner, build.cast(initial, x.dtype), result)
    elif is_extreme:
        result = chosen(result, x.shape, axes, combiner.name.lower())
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
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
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


def _total_dtype(x: Array, dtype: DTypeLike | None, promote_integers: bool) -> DType:
    if dtype is not None:
        return to_dtype(dtype)
    if x._aval.dtype.is_inexact:
        return x._aval.dtype
    return widened_integer(x._aval.dtype) if promote_integers or x._aval.dtype.is_bool else x._aval.dtype


def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The sum along `axis`, or of everything.

    Floats narrower than 32 bits are summed in float32, and rounded once.

    Args:
        axis: One axis, several, or None for all.
        dtype: The dtype of the result, which the elements are converted to.
        out: Must be None, as arrays are immutable.
        keepdims: Whether the reduced axes stay, with size 1, so that the result broadcasts against `a`.
        initial: A scalar that counts as one more element of each result.
        where: A boolean array that says which elements count. It broadcasts to the shape of `a`.
        promote_integers: Whether small integers are widened to the default size, if there is no `dtype`.
            Booleans always are.

    Examples:
        >>> x = fnp.array([[1, 2], [3, 4]])
        >>> fnp.sum(x, axis=0)
        Array([4, 6], dtype=int32)
        >>> fnp.sum(x, where=x > 1)
        Array(9, dtype=int32)
    """
    reject_out("sum", out)
    a = number("sum", a)
    return reduce("sum", Op.ADD, a, axis, _total_dtype(a, dtype, promote_integers), keepdims, initial, where)


def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The product along `axis`, or of everything. Booleans and small integers are widened first.

    The arguments are those of `sum`.

    Examples:
        >>> fnp.prod(fnp.array([2, 3, 4]))
        Array(24, dtype=int32)
    """
    reject_out("prod", out)
    a = number("prod", a)
    return reduce("prod", Op.MUL, a, axis, _total_dtype(a, dtype, promote_integers), keepdims, initial, where)


def max(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The largest element along `axis`, or NaN if there is one. Ties share the gradient.

    The arguments are as for `sum`, but `where` or an empty axis needs `initial`. To compare two arrays element
    by element, use `maximum`.

    Examples:
        >>> fnp.max(fnp.array([[1, 5], [3, 2]]), axis=1)
        Array([5, 3], dtype=int32)
    """
    reject_out("max", out)
    a = number("max", a)
    return reduce("max", Op.MAX, a, axis, a._aval.dtype, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The smallest element along `axis`, or NaN if there is one. Ties share the gradient.

    The arguments are as for `sum`, but `where` or an empty axis needs `initial`. To compare two arrays element
    by element, use `minimum`.

    Examples:
        >>> fnp.min(fnp.array([[1, 5], [3, 2]]), axis=1)
        Array([1, 2], dtype=int32)
    """
    reject_out("min", out)
    a = number("min", a)
    return reduce("min", Op.MIN, a, axis, a._aval.dtype, keepdims, initial, where)


amax = max
amin = min


def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    """The largest element along `axis` minus the smallest."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def all(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether every element along `axis` is nonzero.

    It is true of no elements. `axis`, `keepdims` and `where` are as for `sum`.

    Examples:
        >>> fnp.all(fnp.array([[1, 0], [2, 3]]), axis=1)
        Array([False,  True], dtype=bool)
    """
    reject_out("all", out)
    return reduce("all", Op.AND, number("all", a), axis, dtypes.bool_, keepdims, None, where)


def any(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether some element along `axis` is nonzero.

    It is false of no elements. `axis`, `keepdims` and `where` are as for `sum`.

    Examples:
        >>> fnp.any(fnp.array([1, 2]) > 1)
        Array(True, dtype=bool)
    """
    reject_out("any", out)
    return reduce("any", Op.OR, number("any", a), axis, dtypes.bool_, keepdims, None, where)


def count_nonzero(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Array:
    """How many elements along `axis` are nonzero."""
    return sum(truth("count_nonzero", a), axis, keepdims=keepdims)


def count_along(x: Array, axes: Axes, keepdims: bool, where: ArrayLike | None) -> Any:
    """How many elements each result is made from, in the real dtype that goes with `x`."""
    if where is None:
        count = math.prod([x.shape[axis] for axis in axes])
        return scalar(count, default_dtype(float), weak=True) if is_dynamic(count) else float(count)
    dtype = dtypes.REAL_PART.get(x._aval.dtype, x._aval.dtype)
    return convert(sum(broadcast_to(where, x.shape), axes, keepdims=keepdims), dtype)


def _averaged(x: UOp, axes: Axes, dtype: DType, keepdims: bool) -> UOp:
    total = _reduced(x, Op.ADD, axes, wide_dtype(inexact_dtype(dtype)), keepdims, None, None)
    return build.cast(total / math.prod([x.shape[axis] for axis in axes]), dtype)


def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The arithmetic mean along `axis`, or of everything.

    Integers and booleans give a float, and no elements give NaN. The arguments are as for `sum`.

    Examples:
        >>> fnp.mean(fnp.array([[1, 2], [3, 5]]), axis=0)
        Array([2. , 3.5], dtype=float32)
    """
    reject_out("mean", out)
    a = number("mean", a)
    axes = to_axes("mean", axis, a.ndim)
    result = inexact_dtype(a._aval.dtype) if dtype is None else to_dtype(dtype)
    if where is None:
        return apply(_averaged, a, axes, result, bool(keepdims))
    a = convert(a, wide_dtype(inexact_dtype(result)))
    return convert(
        sum(a, axes, keepdims=keepdims, where=where) / count_along(a, axes, keepdims, where), result
    )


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
    """The position of the first largest element, or of the first NaN. Without an axis, in `ravel(a)`.

    Examples:
        >>> fnp.argmax(fnp.array([[1, 7, 7], [9, 0, 2]]), axis=1)
        Array([1, 0], dtype=int32)
    """
    return _position("argmax", lax.argmax, a, axis, out, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The position of the first smallest element, or of the first NaN. Without an axis, in `ravel(a)`.

    Examples:
        >>> fnp.argmin(fnp.array([4, 1, 1]))
        Array(1, dtype=int32)
    """
    return _position("argmin", lax.argmin, a, axis, out, keepdims)


def _running(x: UOp, combiner: Op, axis: int, dtype: DType, include_initial: bool) -> UOp:
    if dtype.is_bool:
        combiner = ON_BOOLEANS.get(combiner, combiner)
    result = running(build.cast(x, dtype), combiner, axis)
    return build.pad_axis(result, build.identity(combiner, dtype), axis, 1, 0) if include_initial else result


def cumulate(
    caller: str,
    combiner: Op,
    a: ArrayLike,
    axis: int | None,
    dtype: DTypeLike | None,
    include_initial: bool = False,
) -> Array:
    a, axis = along(caller, number(caller, a), axis)
    return apply(_running, a, combiner, axis, _total_dtype(a, dtype, False), include_initial)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Array:
    """The running sum along `axis`, or of `ravel(a)`.

    Unlike `sum`, it does not widen small integers: for that, pass a `dtype`.

    Examples:
        >>> fnp.cumsum(fnp.array([1, 2, 3]))
        Array([1, 3, 6], dtype=int32)
    """
    reject_out("cumsum", out)
    return cumulate("cumsum", Op.ADD, a, axis, dtype)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Array:
    """The running product along `axis`, or of `ravel(a)`.

    Unlike `prod`, it does not widen small integers: for that, pass a `dtype`.
    """
    reject_out("cumprod", out)
    return cumulate("cumprod", Op.MUL, a, axis, dtype)


def _array_api_cumulate(
    caller: str, combiner: Op, x: ArrayLike, axis: int | None, dtype: DTypeLike | None, initial: bool
) -> Array:
    x = number(caller, x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"{caller} needs `axis` for anything but a vector, got shape {x.shape}.")
    axis = normalize_axis(axis or 0, x.ndim, caller)
    return cumulate(caller, combiner, x, axis, _total_dtype(x, dtype, combiner is Op.ADD), bool(initial))


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """The running sum along `axis`, which only a vector may leave out. Small integers are widened.

    With `include_initial` the result starts with 0, and is one longer.
    """
    return _array_api_cumulate("cumulative_sum", Op.ADD, x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """The running product along `axis`, which only a vector may leave out.

    With `include_initial` the result starts with 1, and is one longer.
    """
    return _array_api_cumulate("cumulative_prod", Op.MUL, x, axis, dtype, include_initial)
