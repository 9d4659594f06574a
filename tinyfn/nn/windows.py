"""Convolution and pooling of arrays laid out as (*batch, *space, channels)."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, promote
from tinyfn.ir.args import Shape
from tinyfn.ir.sizes import Dim, has_negative
from tinyfn.lax.operands import as_sizes
from tinyfn.numerics.arguments import inexact, like
from tinyfn.numpy.operands import widened

PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | tuple[int, int]]


def _repeated(value: Any, count: int) -> tuple[Any, ...]:
    """The items of a sequence, or else `count` copies of a number."""
    return (value,) * count if isinstance(value, numbers.Number | Dim) else tuple(value)


def _per_axis(value: PerAxis, rank: int, name: str, caller: str) -> Shape:
    values = as_sizes(_repeated(value, rank))
    if len(values) != rank or has_negative([each - 1 for each in values]):
        raise ValueError(f"{caller}: {name}={value} must be one positive integer, or {rank} of them.")
    return values


def _padding(padding: Padding, rank: int, caller: str) -> str | list[tuple[int, int]]:
    if isinstance(padding, str):
        return padding
    amounts = _repeated(padding, rank)
    if len(amounts) != rank:
        raise ValueError(f"{caller}: padding={padding} needs an entry for each of {rank} spatial axes.")
    return [_repeated(each, 2) for each in amounts]


def _batch_shape(x: Array, rank: int, caller: str) -> Shape:
    if x.ndim <= rank:
        raise ValueError(
            f"{caller} needs {rank} spatial axes and then channels, but x has the shape {x.shape}. "
            "For a single channel, pass x[..., None]."
        )
    return x.shape[: -rank - 1]


def conv(
    x: ArrayLike,
    kernel: ArrayLike,
    strides: PerAxis = 1,
    padding: Padding = "SAME",
    *,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """The convolution of neural networks, which does not flip the kernel, in any number of dimensions.

    JAX has no such function. For other layouts, use `lax.conv_general_dilated`.

    Args:
        x: Of shape `(*batch, *space, inputs)`, with any number of batch axes.
        kernel: Of shape `(*window, inputs // groups, outputs)`.
        strides: The step between windows: one number, or one for each spatial axis.
        padding: `"SAME"`, which keeps the size at a stride of 1, `"VALID"` for none, a number of zeros for every
            side, or a number or a `(low, high)` pair for each spatial axis.
        dilation: The distance between the elements that a window reads.
        groups: Splits the channels into this many blocks. Each block of outputs sees only its own inputs.

    Examples:
        >>> images, kernel = fnp.ones((8, 32, 32, 3)), fnp.ones((5, 5, 3, 16))
        >>> nn.conv(images, kernel, strides=2).shape
        (8, 16, 16, 16)
    """
    x, kernel = promote("nn.conv", x, kernel)
    rank = kernel.ndim - 2
    if rank < 1:
        raise ValueError(
            f"nn.conv needs a kernel of shape (*window, inputs, outputs), but got {kernel.shape}."
        )
    batch = _batch_shape(x, rank, "nn.conv")
    if x.shape[-1] != kernel.shape[-2] * groups:
        raise ValueError(
            f"nn.conv: x of shape {x.shape} has {x.shape[-1]} channels, but a kernel of shape {kernel.shape} "
            f"with groups={groups} takes {kernel.shape[-2] * groups}."
        )
    layout = (0, rank + 1, *range(1, rank + 1))
    y = lax.conv_general_dilated(
        x.reshape(math.prod(batch), *x.shape[len(batch) :]),
        kernel,
        _per_axis(strides, rank, "strides", "nn.conv"),
        _padding(padding, rank, "nn.conv"),
        rhs_dilation=_per_axis(dilation, rank, "dilation", "nn.conv"),
        dimension_numbers=lax.ConvDimensionNumbers(layout, (rank + 1, rank, *range(rank)), layout),
        feature_group_count=groups,
    )
    return y.reshape(batch + y.shape[1:])


def _windows(
    x: Array, window_shape: Sequence[int], strides: PerAxis | None, padding: Padding, caller: str
) -> tuple[Shape, Shape, str | list[tuple[int, int]]]:
    """The window, strides and padding for every axis of `x`."""
    if isinstance(window_shape, numbers.Number):
        raise TypeError(
            f"{caller}: window_shape={window_shape} needs a size for each spatial axis, as in (2, 2)."
        )
    rank = len(window_shape)
    batch = len(_batch_shape(x, rank, caller))
    window = _per_axis(window_shape, rank, "window_shape", caller)
    steps = window if strides is None else _per_axis(strides, rank, "strides", caller)
    pads = _padding(padding, rank, caller)
    if not isinstance(pads, str):
        pads = [(0, 0)] * batch + pads + [(0, 0)]
    return (1,) * batch + window + (1,), (1,) * batch + steps + (1,), pads


def max_pool(
    x: ArrayLike, window_shape: Sequence[int], strides: PerAxis | None = None, padding: Padding = "VALID"
) -> Array:
    """The largest value in each window of `x`, whose shape is `(*batch, *space, channels)`.

    `window_shape` has a size for each spatial axis. By default the windows lie side by side. `strides` and
    `padding` are as for `conv`, but padding is never the largest value. JAX has no such function.

    Examples:
        >>> nn.max_pool(fnp.array([1, 5, 4, 2, 0, 3])[:, None], (2,)).ravel()
        Array([5, 4, 3], dtype=int32)
    """
    x = as_array(x, "nn.max_pool")
    windows = _windows(x, window_shape, strides, padding, "nn.max_pool")
    return lax.reduce_window(x, x.dtype.type(x._aval.dtype.lowest), lax.max, *windows)


def avg_pool(
    x: ArrayLike,
    window_shape: Sequence[int],
    strides: PerAxis | None = None,
    padding: Padding = "VALID",
    *,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of `x`. The layout and the windows are as for `max_pool`.

    With `count_include_pad`, padding counts as zeros. Without, each mean is over the elements of `x` alone. JAX has
    no such function.

    Examples:
        >>> nn.avg_pool(fnp.array([1.0, 5.0, 4.0, 0.0])[:, None], (2,)).ravel()
        Array([3., 2.], dtype=float32)
    """
    (x,) = inexact("nn.avg_pool", x)

    def window_sums(values: Array) -> Array:
        windows = _windows(values, window_shape, strides, padding, "nn.avg_pool")
        return lax.reduce_window(values, values.dtype.type(0), lax.add, *windows)

    sums = window_sums(widened(x))
    if count_include_pad:
        return like(sums / math.prod(as_sizes(window_shape)), x)
    return like(sums / window_sums(fnp.ones((*x.shape[-len(window_shape) - 1 : -1], 1), sums.dtype)), x)
