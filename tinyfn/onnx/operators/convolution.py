"""Convolutions. An image has the shape (batch, channels, *extents)."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.onnx.operators.normalization import per_channel
from tinyfn.onnx.operators.windows import AutoPad, Ints, flat_places, window_over
from tinyfn.onnx.rules import Static, rule


def kernel_sizes(w: Array, kernel_shape: Ints) -> tuple[int, ...]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"its kernel_shape is {kernel_shape}, but its weights have the shape {w.shape}.")
    return w.shape[2:]


def with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + per_channel(bias, y.ndim)


@rule("Conv")
def convolve(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = window_over(x.shape[2:], kernel_sizes(w, kernel_shape), strides, dilations, pads, auto_pad)
    y = lax.conv_general_dilated(
        x, w, window.strides, window.pads, rhs_dilation=window.dilations, feature_group_count=group
    )
    return with_bias(y, bias)


def _trimming(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    """How much of `total` comes off each end of a transposed convolution. What is lacking is added at the far end."""
    if total < 0:
        return 0, total
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


@rule("ConvTranspose")
def convolve_transposed(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """A convolution with the flipped kernel, over the image spread out by the strides."""
    extents, sizes = x.shape[2:], kernel_sizes(w, kernel_shape)
    window = window_over(extents, sizes, strides, dilations, pads if auto_pad == "NOTSET" else None, "NOTSET")
    extras, trims = output_padding or [0] * len(sizes), window.pads
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (
            output_shape[-len(sizes) :] if output_shape else [n * s for n, s in zip(extents, window.strides)]
        )
        axes = zip(extents, window.strides, window.spans, extras, wanted, strict=True)
        trims = [
            _trimming((n - 1) * stride + span + extra - m, auto_pad) for n, stride, span, extra, m in axes
        ]
    ends = zip(window.spans, trims, extras, strict=True)
    padding = [(span - 1 - low, span - 1 - high + extra) for span, (low, high), extra in ends]
    inputs, outputs = w.shape[0] // group, w.shape[1]
    kernel = w.reshape(group, inputs, outputs, *sizes).swapaxes(1, 2).reshape(group * outputs, inputs, *sizes)
    kernel = fnp.flip(kernel, tuple(range(2, w.ndim)))
    y = lax.conv_general_dilated(
        x, kernel, [1] * len(sizes), padding, window.strides, window.dilations, feature_group_count=group
    )
    return with_bias(y, bias)


@rule("Col2Im", grows=True)
def columns_to_image(
    x: Array,
    extents: Static,
    sizes: Static,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """Adds each column to the window of the image that it stands for."""
    window, area = window_over(extents, sizes, strides, dilations, pads, "NOTSET"), math.prod(sizes)
    counts, batch, channels = window.counts(extents), x.shape[0], x.shape[1] // area
    places = flat_places(window, extents, counts).reshape(math.prod(counts), area).T
    image = fnp.zeros((batch, channels, math.prod(extents)), x.dtype)
    columns = x.reshape(batch, channels, *places.shape)
    image = image.at[:, :, places].add(columns, mode="drop", wrap_negative_indices=False)
    return image.reshape(batch, channels, *extents)
