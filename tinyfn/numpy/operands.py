"""Checks and converts the arguments that the functions of `tinyfn.numpy` have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis, promote
from tinyfn.core.promotion import FLOAT0, default_dtype, inexact_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import Size, as_size, is_valid_shape
from tinyfn.lax.operands import provided

Axis = (
    SupportsIndex | Sequence[SupportsIndex] | None
)  # As a user gives them. `Axes` are checked, and in a tuple.
ArrayOrList = ArrayLike | Sequence[Any]  # For the few arguments that may also be nested lists.

_SURELY_FITS = 2**31  # Larger Python integers take the slow path, which checks their range.


def pair(caller: str, x: Any, y: Any) -> tuple[Array, Array, DType, bool]:
    """Two operands in their common dtype, that dtype, and whether a result is weak.

    Nearly every traced operation comes through here, so the usual cases avoid the lattice.
    """
    if isinstance(x, Array):
        _, dtype, weak = x._aval
        if isinstance(y, Array):
            if y._aval.dtype is dtype:
                return x, y, dtype, weak and y._aval.weak
        elif _defers(y, dtype):
            return x, Literal(y, dtype, True), dtype, weak
    elif isinstance(y, Array) and _defers(x, dtype := y._aval.dtype):
        return Literal(x, dtype, True), y, dtype, y._aval.weak
    x, y = promote(caller, x, y)
    return x, y, x._aval.dtype, x._aval.weak


def _defers(value: Any, dtype: DType) -> bool:
    """Whether `value` is a Python number that takes on `dtype`."""
    if dtype.is_inexact:
        return type(value) is float or type(value) is int
    return dtype.is_integer and type(value) is int and -_SURELY_FITS <= value < _SURELY_FITS


def numeric_pair(caller: str, x: Any, y: Any) -> tuple[Array, Array, DType, bool]:
    """As `pair`, but booleans become integers."""
    x, y, dtype, weak = pair(caller, x, y)
    if dtype.is_inexact or dtype.is_integer:
        return x, y, dtype, weak
    return numeric(caller, x), numeric(caller, y), dtypes.int32, weak


def inexact_pair(caller: str, x: Any, y: Any) -> tuple[Array, Array, DType, bool]:
    """As `pair`, but booleans and integers become floats."""
    x, y, dtype, weak = pair(caller, x, y)
    if dtype.is_inexact:
        return x, y, dtype, weak
    return inexact(caller, x), inexact(caller, y), inexact_dtype(dtype), weak


def number(caller: str, x: Any) -> Array:
    """An array of booleans or numbers, as opposed to keys and float0."""
    x = as_array(x, caller)
    if x._aval.dtype is dtypes.key:
        raise wrong_dtype(caller, dtypes.key, "To get a key's words, use random.key_data.")
    if x._aval.dtype is FLOAT0:
        raise wrong_dtype(caller, FLOAT0, "It holds no numbers. For zeros, convert it with astype.")
    return x


def numeric(caller: str, x: Any) -> Array:
    """An array of numbers: booleans become integers."""
    x = number(caller, x)
    return convert(x, dtypes.int32) if x._aval.dtype.is_bool else x


def inexact(caller: str, x: Any) -> Array:
    """An array of real or complex floats."""
    if isinstance(x, Array) and x._aval.dtype.is_inexact:
        return x
    x = number(caller, x)
    return convert(x, inexact_dtype(x._aval.dtype), x._aval.weak)


def as_inexact(caller: str, *operands: Any, keep_weak: bool = False) -> list[Array]:
    """The operands in their common dtype, with integers and booleans made floats."""
    arrays = promote(caller, *operands)
    return [convert(x, inexact_dtype(x._aval.dtype), keep_weak and x.weak_type) for x in arrays]


def as_wide(caller: str, *operands: Any) -> tuple[list[Array], DType]:
    """The operands in a dtype of at least 32 bits to compute in, and their common inexact dtype for the result.

    They do not pass through the latter, which a count or a Python number may not fit.
    """
    arrays = as_inexact(caller, *operands)
    dtype = arrays[0]._aval.dtype
    return [in_float32(caller, x) for x in operands] if dtype.is_narrow_float else arrays, dtype


def in_float32(caller: str, x: Any) -> Array:
    return (
        Literal(x, dtypes.float32, False) if type(x) is int else convert(as_array(x, caller), dtypes.float32)
    )


def floating(caller: str, x: Any) -> Array:
    """An array of real floats."""
    x = inexact(caller, x)
    if x._aval.dtype.is_complex:
        raise wrong_dtype(caller, x._aval.dtype, "Apply it to the real and imaginary parts.")
    return x


def truth(caller: str, x: Any) -> Array:
    """Whether each element is nonzero."""
    return convert(number(caller, x), dtypes.bool_)


def wide_dtype(dtype: DType) -> DType:
    """The dtype to compute in. Narrow floats lose too much when every step is rounded."""
    return dtypes.float32 if dtype.is_narrow_float else dtype


def widened(x: Array) -> Array:
    """`x` in at least 32 bits, for formulas of many steps."""
    return convert(x, dtypes.float32) if x._aval.dtype.is_narrow_float else x


def strong(x: Array) -> Array:
    """`x`, no longer weakly typed."""
    return convert(x, x._aval.dtype)


def unary(op: Op, x: Array) -> Array:
    return apply(build.elementwise, op, x, weak=x._aval.weak)


def wrong_dtype(caller: str, dtype: DType, advice: str = "Convert it with astype.") -> TypeError:
    return TypeError(f"{caller} does not accept dtype {dtype}. {advice}")


def widened_integer(dtype: DType) -> DType:
    """The dtype in which booleans and small integers are summed."""
    default = default_dtype(int)
    if dtype.is_inexact or dtype.itemsize >= default.itemsize:
        return dtype
    return dtypes.UNSIGNED[default.itemsize] if dtype.is_unsigned else default


def to_sizes(caller: str, sizes: Any) -> Shape:
    """An integer or a sequence of them, as a tuple."""
    if type(sizes) is int:
        return (sizes,)
    several = isinstance(sizes, tuple | list | range) or np.ndim(sizes) > 0
    each = sizes if several else (sizes,)
    try:
        return tuple(map(as_size, each))
    except TypeError as error:
        raise type(error)(f"{caller} needs integers known while tracing, got {sizes!r}: {error}") from None


def to_shape(caller: str, shape: Any) -> Shape:
    sizes = to_sizes(caller, shape)
    if not is_valid_shape(sizes):
        raise TypeError(f"{caller}: the shape {sizes} has a negative size.")
    return sizes


def to_axes(caller: str, axis: Any, ndim: int) -> Axes:
    """One axis or several, in the order given and counted from the start. None is all of them."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    axes = tuple([normalize_axis(each, ndim, caller) for each in to_sizes(caller, axis)])
    if len(axes) > 1 and len(set(axes)) < len(axes):
        raise ValueError(f"{caller}: an axis is repeated in {axis}.")
    return axes


def along(caller: str, a: Any, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes. Without an axis, the array is flattened."""
    a = as_array(a, caller)
    if axis is None:
        return apply(build.reshape, a, (a.size,), weak=a._aval.weak), 0
    return a, normalize_axis(axis, a.ndim, caller)


def required(x: Array, least: Size, size: Size, error: type[Exception], message: str) -> Array:
    """`x`, provided that `least <= size`. If a size is counted at run time, so is the check."""
    return provided(x, [(least, size)], error, lambda: message)


def reject_out(caller: str, out: Any) -> None:
    if out is not None:
        raise NotImplementedError(
            f"{caller}: `out` is not supported, as arrays are immutable. Use the result."
        )
