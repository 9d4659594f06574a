"""Pools. An image has the shape (batch, channels, *extents)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.ir.sizes import minimum
from tinyfn.onnx.formats import (
    lowest,
    widened,
)
from tinyfn.onnx.operators.indexing import in_range
from tinyfn.onnx.operators.reductions import norm, root
from tinyfn.onnx.operators.windows import AutoPad, Ints, Window, flat_places, window_over
from tinyfn.onnx.rules import Flag, Static, rule, rules


def _rounded_up(window: Window, extents: Sequence[int]) -> Window:
    """With the padding for one more place, where the axis is not used up and that place starts before its end."""
    pads = []
    for extent, (low, high), span, stride in zip(extents, window.pads, window.spans, window.strides):
        last = minimum((extent + low + high - span + stride - 1) // stride, (extent + low - 1) // stride)
        pads.append((low, last * stride + span - extent - low))
    return window._replace(pads=pads)


def _pool(pool: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for `pool(x, window, options)`."""

    def pooled(
        x: Array,
        *,
        auto_pad: AutoPad,
        kernel_shape: Sequence[int],
        outputs: Sequence[bool],
        ceil_mode: Flag = 0,
        dilations: Ints = None,
        pads: Ints = None,
        strides: Ints = None,
        count_include_pad: Flag = 0,
        storage_order: Flag = 0,
        p: int = 2,
    ) -> Any:
        declared = window_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
        window = _rounded_up(declared, x.shape[2:]) if ceil_mode else declared
        if (
            count_include_pad
            and max(window.dilations) > 1
            and any(a[1] > b[1] for a, b in zip(window.pads, declared.pads))
        ):
            # ONNX's own tests count the overhang as padding here, and ONNX Runtime does not.
            raise NotImplementedError(
                "tinyfn does not support count_include_pad for a dilated window that ceil_mode lets overhang."
            )
        counted = declared.pads if count_include_pad else [(0, 0)] * len(kernel_shape)
        return pool(x, window, _Options(counted, any(outputs[1:]), not storage_order, p))

    return pooled


class _Options(NamedTuple):
    counted_pads: Sequence[tuple[int, int]]  # The padding that an average counts as zeros.
    needs_indices: bool
    is_row_major: bool  # Of the indices.
    p: int


def _reduced(x: Array, identity: Any, combine: Callable[..., Array], window: Window) -> Array:
    sizes, strides, dilations = ((1, 1, *each) for each in window[:3])
    pads = [(0, 0), (0, 0), *window.pads]
    return lax.reduce_window(
        x, np.array(identity, x.dtype)[()], combine, sizes, strides, pads, None, dilations
    )


def _largest(x: Array, window: Window, options: _Options) -> Any:
    y = _reduced(x, lowest(x.dtype), lax.max, window)
    if not options.needs_indices:
        return y
    (batch, channels, *extents), counts = x.shape, y.shape[2:]
    places, named = (
        flat_places(window, extents, counts, order).reshape(*counts, math.prod(window.sizes))
        for order in (True, options.is_row_major)
    )
    seen = x.reshape(batch, channels, math.prod(extents))[:, :, places]
    first = (((seen == y[..., None]) | (seen != seen)) & (places >= 0)).argmax(-1, keepdims=True)
    images = fnp.arange(batch * channels).reshape(batch, channels, *[1] * len(extents))
    return y, images * math.prod(extents) + fnp.take_along_axis(named[None, None], first, -1)[..., 0]


def _average(x: Array, window: Window, options: _Options) -> Array:
    total = _reduced(widened(x), 0, lax.add, window)
    count: Any = 1
    for axis, (low, high) in enumerate(options.counted_pads):
        if window.pads[axis] == (low, high):
            count = count * window.sizes[axis]
        else:
            places = window.places(axis, total.shape[2 + axis])
            along = ((places >= -low) & (places < x.shape[2 + axis] + high)).sum(1, total.dtype)
            count = count * along.reshape(along.size, *[1] * (x.ndim - 3 - axis))
    return (total / count).astype(x.dtype)


def _norm(x: Array, window: Window, options: _Options) -> Array:
    return root(_reduced(abs(widened(x)) ** options.p, 0, lax.add, window), options.p).astype(x.dtype)


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


rules(
    MaxPool=_pool(_largest),
    AveragePool=_pool(_average),
    LpPool=_pool(_norm),
    GlobalMaxPool=lambda x: x.max(_spatial(x), keepdims=True),
    GlobalAveragePool=lambda x: x.mean(_spatial(x), keepdims=True),
    GlobalLpPool=lambda x, p: fnp.expand_dims(norm(x, _spatial(x), p), _spatial(x)).astype(x.dtype),
)


@rule("MaxUnpool", grows=True)
def unpool(
    x: Array,
    indices: Array,
    shape: Static | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    if shape is None:
        window = window_over(x.shape[2:], kernel_shape, strides, None, pads, "NOTSET")
        axes = zip(x.shape[2:], window.strides, window.sizes, window.pads)
        shape = [*x.shape[:2], *[(n - 1) * stride + size - sum(ends) for n, stride, size, ends in axes]]
    return (
        fnp.zeros(math.prod(shape), x.dtype)
        .at[in_range(indices, math.prod(shape)).ravel()]
        .set(x.ravel(), mode="drop")
        .reshape(shape)
    )
