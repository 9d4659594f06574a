"""Operators that read an image between its pixels, at places that are data."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.onnx.formats import (
    widened,
)
from tinyfn.onnx.operators.convolution import kernel_sizes, with_bias
from tinyfn.onnx.operators.resizing import cubic
from tinyfn.onnx.operators.windows import Ints, window_over
from tinyfn.onnx.rules import Flag, rule
from tinyfn.transforms.vmap import vmap

Taps = list[tuple[Array, Any]]  # Whole positions along an axis, each with its weight.


def _linear_taps(place: Array) -> Taps:
    below = fnp.floor(place)
    return [(below, 1 - (place - below)), (below + 1, place - below)]


def _cubic_taps(place: Array) -> Taps:
    below = fnp.floor(place)
    return [(below + k, cubic(place - below - k, -0.75)) for k in range(-1, 3)]


def _sampled(image: Array, taps: Sequence[Taps]) -> Array:
    """Weighted sums of the pixels of one (channels, *extents) image, which is zero beyond its edges."""
    terms = []
    for corner in itertools.product(*taps):
        index = [
            fnp.clip(place, -1, extent).astype(np.int32)
            for (place, _), extent in zip(corner, image.shape[1:])
        ]
        pixels = image.at[:, *index].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        terms.append(pixels * math.prod(weight for _, weight in corner))
    return functools.reduce(fnp.add, terms)


@rule("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: Flag,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Array:
    """The grid's last axis holds coordinates from -1 to 1, for the image's axes from last to first."""
    margin = 0 if align_corners else 0.5  # From the centre of the first pixel to the coordinate -1.

    def inside(place: Array, extent: int) -> Array:
        if padding_mode == "reflection":
            width = extent - 1 + 2 * margin
            place = width - abs((place + margin) % fnp.maximum(2 * width, 1) - width) - margin
        return place if padding_mode == "zeros" else fnp.clip(place, 0, extent - 1)

    def taps(coordinate: Array, extent: int) -> Taps:
        place = (coordinate + 1) / 2 * (extent - 1 + 2 * margin) - margin
        if mode.endswith("cubic"):
            return [(inside(whole, extent), weight) for whole, weight in _cubic_taps(place)]
        return (
            [(fnp.round(inside(place, extent)), 1)]
            if mode == "nearest"
            else _linear_taps(inside(place, extent))
        )

    def one(image: Array, grid: Array) -> Array:
        return _sampled(image, [taps(grid[..., -1 - axis], n) for axis, n in enumerate(image.shape[1:])])

    if grid.ndim != x.ndim or grid.shape[-1] != x.ndim - 2:
        raise ValueError(f"a grid of the shape {grid.shape} does not fit an image of the shape {x.shape}.")
    return vmap(one)(x, widened(grid)).astype(x.dtype)


@rule("DeformConv")
def convolve_deformed(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """A convolution in which each element of the kernel is moved, at each place, by an offset of its own."""
    (batch, channels, *extents), sizes, counts = x.shape, kernel_sizes(w, kernel_shape), offsets.shape[2:]
    window, rank = window_over(extents, sizes, strides, dilations, pads, "NOTSET"), len(sizes)
    regular = [
        fnp.expand_dims(window.places(axis, count).T, tuple(k for k in range(2 * rank) if k % rank != axis))
        for axis, count in enumerate(counts)
    ]

    def one(image: Array, offsets: Array) -> Array:
        return _sampled(image, [_linear_taps(places + own) for places, own in zip(regular, offsets)])

    images = x.reshape(batch * offset_group, channels // offset_group, *extents)
    offsets = fnp.moveaxis(widened(offsets).reshape(batch * offset_group, *sizes, rank, *counts), 1 + rank, 1)
    columns = vmap(one)(images, offsets).astype(x.dtype)
    if mask is not None:
        columns = columns * mask.reshape(batch * offset_group, 1, *sizes, *counts)
    depth = math.prod(w.shape[1:])
    y = w.reshape(group, -1, depth) @ columns.reshape(batch, group, depth, math.prod(counts))
    return with_bias(y.reshape(batch, w.shape[0], *counts), bias)


def _bin_weights(start: Array, length: Array, bins: int, extent: int, sampling_ratio: int) -> Array:
    """How much each pixel along an axis counts in the average of each bin of a region: (bins, extent)."""
    width, pixels = length / bins, fnp.arange(extent, dtype=start.dtype)
    samples = sampling_ratio or fnp.ceil(width).astype(np.int32)

    def add_sample(n: Array, total: Array) -> Array:
        place = start + width * (
            fnp.arange(bins, dtype=start.dtype) + (n.astype(start.dtype) + 0.5) / samples
        )
        shares = fnp.maximum(1 - abs(fnp.clip(place, 0, extent - 1)[:, None] - pixels), 0)
        return total + fnp.where(((place >= -1) & (place <= extent))[:, None], shares / samples, 0)

    return lax.fori_loop(0, samples, add_sample, fnp.zeros((bins, extent), start.dtype))


@rule("RoiAlign")
def align_regions(
    x: Array,
    regions: Array,
    images: Array,
    *,
    mode: Literal["avg"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Array:
    is_centred, ratio = coordinate_transformation_mode == "half_pixel", max(sampling_ratio, 0)

    def one(region: tuple[Array, Array]) -> Array:
        corners = widened(region[0]) * spatial_scale - (0.5 if is_centred else 0)
        (left, top), lengths = corners[:2], corners[2:] - corners[:2]
        width, height = lengths if is_centred else fnp.maximum(lengths, 1)
        rows = _bin_weights(top, height, output_height, x.shape[2], ratio)
        columns = _bin_weights(left, width, output_width, x.shape[3], ratio)
        return (rows @ fnp.take(x, region[1], 0) @ columns.T).astype(x.dtype)

    return lax.map(one, (regions, images))
