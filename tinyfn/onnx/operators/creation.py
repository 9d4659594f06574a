"""Operators that make a tensor from a shape, or a shape from a tensor."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.ir.sizes import is_dynamic, maximum
from tinyfn.onnx.formats import (
    DType,
    dtype_of,
    is_integer,
)
from tinyfn.onnx.rules import Flag, Measured, Number, Setting, Static, rule
from tinyfn.onnx.values import (
    Value,
    constant,
    from_sizes,
)


@rule("Shape")
def shape_of(x: Measured, *, start: int = 0, end: int | None = None) -> Value:
    sizes = x.shape[start:end]
    return from_sizes(sizes, (len(sizes),))


@rule("Size")
def size_of(x: Measured) -> Value:
    return from_sizes([math.prod(x.shape)], ())


@rule("ConstantOfShape", grows=True)
def constant_of_shape(shape: Static, *, value: Any = None) -> Array:
    return fnp.broadcast_to(constant(np.float32(0) if value is None else value.reshape(())), tuple(shape))


@rule("Range", grows=True)
def number_range(
    first: Number, last: Number, step: Number, *, input_dtype: DType, stash_type: Literal[1, 11] = 1
) -> Array:
    dtype = input_dtype
    if not step:
        raise ValueError("its step is zero.")
    if is_integer(dtype) or is_dynamic(first, last, step):
        first, last, step = (n if is_dynamic(n) or n % 1 else int(n) for n in (first, last, step))
        count = -((first - last) // step)
    else:
        count = math.ceil((last - first) / step)
    wide = dtype if dtype.itemsize >= 4 or is_integer(dtype) else dtype_of(stash_type)
    return (first + lax.iota(wide, maximum(count, 0)) * step).astype(dtype)


@rule("EyeLike", grows=True)
def eye_like(x: Measured, *, k: int, dtype: int = 0) -> Array:
    rows, columns = x.shape
    return fnp.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@rule("OneHot", grows=True)
def one_hot(indices: Array, depth: Number, values: Setting, *, axis: int) -> Array:
    """An index that is out of range gives a line with no hot element, as ONNX says."""
    depth = depth if is_dynamic(depth) else int(depth)
    axis, indices = normalize_axis(axis, indices.ndim + 1), indices.astype(np.int64)
    indices = fnp.expand_dims(fnp.where(indices < 0, indices + depth, indices), axis)
    places = lax.broadcasted_iota(np.int64, (1,) * axis + (depth,) + (1,) * (indices.ndim - axis - 1), axis)
    return fnp.where(indices == places, values[1], values[0])


@rule("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: Flag) -> Array:
    rows, columns = x.shape[-2:]
    diagonals, first = fnp.arange(columns) - fnp.arange(rows)[:, None], 0 if k is None else k.reshape(())
    return fnp.where(diagonals >= first if upper else diagonals <= first, x, fnp.zeros((), x.dtype))
