"""Quantised operators. A quantised value q stands for (q - zero_point) * scale."""

from __future__ import annotations

from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.onnx.formats import (
    DType,
    converted,
    dtype_of,
    highest,
    holder,
    is_float,
    is_integer,
    lowest,
    widened,
)
from tinyfn.onnx.operators.convolution import convolve, with_bias
from tinyfn.onnx.operators.windows import AutoPad
from tinyfn.onnx.rules import Flag, Setting, rule


def _spread(values: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """Scales or zero points, for a whole tensor, each slice along `axis`, or each block, so that they broadcast."""
    if block_size:
        return lax.slice_in_dim(fnp.repeat(values, block_size, axis), 0, x.shape[axis], axis=axis)
    if values.size == 1:
        return values.reshape(())
    return values.reshape([n if k == normalize_axis(axis, x.ndim) else 1 for k, n in enumerate(x.shape)])


def _quantized(x: Array, zero: Any, dtype: DType, saturate: bool = True) -> Array:
    """`x` is already divided by its scale."""
    if not is_integer(dtype):
        return converted(x if zero is None else x + zero.astype(x.dtype), dtype, saturate)
    x = fnp.round(widened(x))
    x = x if zero is None else x + zero.astype(x.dtype)
    return fnp.clip(x, lowest(dtype), highest(dtype)).astype(holder(dtype))


@rule("QuantizeLinear")
def quantize(
    x: Array,
    scale: Setting,
    zero: Setting | None = None,
    *,
    like: DType | None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,
) -> Array:
    """`like` is the zero point's type, if that is a narrow one."""
    if output_dtype or like is None:
        like = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype if is_float(scale.dtype) else np.float64
    steps = x.astype(working) / _spread(scale, x, axis, block_size).astype(working)
    return _quantized(
        steps, None if zero is None else _spread(zero, x, axis, block_size), like, bool(saturate)
    )


@rule("DequantizeLinear")
def dequantize(
    x: Array,
    scale: Setting,
    zero: Setting | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = x.astype(np.float32)
    if zero is not None:
        steps = steps - _spread(zero, x, axis, block_size).astype(np.float32)
    y = steps * _spread(scale, x, axis, block_size).astype(np.float32)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@rule("DynamicQuantizeLinear")
def quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    """To uint8, over the range of `x` and zero."""
    low, high, dtype = x.min(initial=0), x.max(initial=0), np.dtype(np.uint8)
    scale = fnp.where(high == low, 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, dtype)
    return _quantized(x / scale, zero, dtype), scale, zero


def _centred(x: Array, zero: Array | None) -> Array:
    """`x - zero`, exactly."""
    wide = np.int32 if is_integer(x.dtype) else np.float32
    return x.astype(wide) if zero is None else x.astype(wide) - zero.astype(wide)


def _per_row(values: Any) -> Any:
    return values[:, None] if values is not None and values.ndim == 1 and values.size > 1 else _single(values)


def _single(values: Any) -> Any:
    return values.reshape(()) if values is not None and values.size == 1 else values


@rule("MatMulInteger")
def integer_product(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    return _centred(a, _per_row(a_zero)) @ _centred(b, _single(b_zero))


@rule("QLinearMatMul")
def quantized_product(
    a: Array,
    a_scale: Setting,
    a_zero: Array,
    b: Array,
    b_scale: Setting,
    b_zero: Array,
    scale: Setting,
    zero: Array,
) -> Array:
    factor = widened(_per_row(a_scale)) * widened(_single(b_scale)) / widened(_per_row(scale))
    steps = integer_product(a, b, a_zero, b_zero).astype(np.float32) * factor
    return _quantized(steps, _per_row(zero), zero.dtype)


@rule("ConvInteger")
def integer_convolution(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    auto_pad: AutoPad,
    **window: Any,
) -> Array:
    w_zero = None if w_zero is None else _spread(w_zero, w, 0)
    return convolve(_centred(x, _single(x_zero)), _centred(w, w_zero), auto_pad=auto_pad, **window)


@rule("QLinearConv")
def quantized_convolution(
    x: Array,
    x_scale: Setting,
    x_zero: Array,
    w: Array,
    w_scale: Setting,
    w_zero: Array,
    scale: Setting,
    zero: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad,
    **window: Any,
) -> Array:
    y = with_bias(integer_convolution(x, w, x_zero, w_zero, auto_pad=auto_pad, **window), bias)
    factor = _single(x_scale) * _spread(w_scale, y, 1) / _single(scale)
    return _quantized(y.astype(np.float32) * factor, _single(zero), zero.dtype)
