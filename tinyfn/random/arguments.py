"""Checks the shapes, dtypes and parameters that samplers take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyfn.core.annotations import ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, convert
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.promotion import default_dtype, to_dtype
from tinyfn.core.trace import known
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.sizes import as_size, is_valid_shape


def to_shape(shape: Any, caller: str) -> Shape:
    """One size or a sequence of sizes, as a tuple."""
    sizes = shape if isinstance(shape, Sequence) or getattr(shape, "shape", ()) != () else (shape,)
    if not all(hasattr(size, "__index__") for size in sizes):
        raise TypeError(f"{caller} needs a shape of integers, but got {shape!r}.")
    result = tuple(map(as_size, sizes))
    if not is_valid_shape(result):
        raise TypeError(f"{caller}: the shape {result} has a negative size.")
    return result


def static_size(size: Any, name: str, caller: str) -> int:
    """An integer that decides a result's shape."""
    if isinstance(size, Array) and known(size) is None:
        raise ConcretizationTypeError(
            f"{caller}: {name} decides a shape, so it cannot be traced. Make it static."
        )
    return as_size(size)


def sample_shape(caller: str, shape: ShapeLike | None, *parameter_shapes: Shape) -> Shape:
    """The shape that was asked for, which the parameters must broadcast to. None takes theirs."""
    wanted = () if shape is None else to_shape(shape, caller)
    try:
        common = build.broadcast_shapes(caller, wanted, *parameter_shapes)
    except TypeError as error:
        raise ValueError(*error.args) from None
    if shape is not None and common != wanted:
        raise ValueError(
            f"{caller}: parameters of shape {', '.join(map(str, parameter_shapes))} do not broadcast to "
            f"shape={wanted}. Ask for shape={common}."
        )
    return common


def float_dtype(dtype: Any, caller: str) -> DType:
    result = default_dtype(float) if dtype is None else to_dtype(dtype)
    if not result.is_float:
        raise ValueError(f"{caller} draws floats, but got dtype={result}.")
    return result


def integer_dtype(dtype: Any, caller: str) -> DType:
    result = default_dtype(int) if dtype is None else to_dtype(dtype)
    if not result.is_integer:
        raise TypeError(f"{caller} draws integers, but got dtype={result}.")
    return result


def working_dtype(dtype: DType) -> DType:
    """The dtype in which a sample is computed, before it is rounded once to `dtype`."""
    return dtypes.float32 if dtype.is_narrow_float else dtype


def float_parameters(
    caller: str, shape: ShapeLike | None, dtype: Any, *parameters: Any
) -> tuple[Shape, DType, list[Array]]:
    """The shape and floating dtype of a sample, and the distribution's parameters in its working dtype."""
    result = float_dtype(dtype, caller)
    arrays = [convert(as_array(x, caller), working_dtype(result)) for x in parameters]
    return sample_shape(caller, shape, *(x.shape for x in arrays)), result, arrays
