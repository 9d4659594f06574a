"""Operators that reshape, cut, join and pad tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.ir.sizes import are_equal, is_dynamic, maximum, minimum
from tinyfn.onnx.rules import Data, Flag, Setting, Static, rule

_ENDLESS = 2**31 - 1  # Exporters write an open end of a slice as the largest int32 or int64.


@rule("Reshape")
def reshape(x: Data, shape: Static, *, allowzero: Flag = 0) -> Array:
    """Unless `allowzero`, a size of 0 stands for the operand's size along that axis."""
    if not allowzero and 0 in shape[x.ndim :]:
        raise ValueError(f"the shape {shape} copies a size that {x.shape} does not have.")
    return x.reshape([x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)])


@rule("Flatten")
def flatten(x: Data, *, axis: int) -> Array:
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@rule("Squeeze")
def squeeze(x: Data, axes: Static | None = None) -> Array:
    return fnp.squeeze(x, tuple(axes) if axes else None)


@rule("Unsqueeze")
def unsqueeze(x: Data, axes: Static) -> Array:
    return fnp.expand_dims(x, tuple(axes))


@rule("Transpose")
def transpose(x: Data, *, perm: Sequence[int] | None = None) -> Array:
    return fnp.transpose(x, perm)


@rule("Expand", grows=True)
def expand(x: Data, shape: Static) -> Array:
    return fnp.broadcast_to(x, fnp.broadcast_shapes(x.shape, tuple(shape)))


@rule("Tile", grows=True)
def tile(x: Data, repeats: Static) -> Array:
    if len(repeats) != x.ndim:
        raise ValueError(f"it has {len(repeats)} repeats for {x.ndim} axes.")
    return fnp.tile(x, tuple(repeats))


@rule("Concat")
def concatenate(*xs: Data, axis: int) -> Array:
    """Exporters write an empty cache as a tensor whose other sizes need not fit, so one of those is left out."""
    filled = [x for x in xs if x.ndim != xs[0].ndim or x.shape[normalize_axis(axis, x.ndim)] != 0]
    return fnp.concatenate(filled or xs, axis)


@rule("Split")
def split(
    x: Data,
    split: Static | None = None,
    *,
    axis: int,
    outputs: Sequence[bool],
    num_outputs: int | None = None,
) -> list[Array]:
    axis, count = normalize_axis(axis, x.ndim), num_outputs or len(outputs)
    total = x.shape[axis]
    if not split:
        part = (total + count - 1) // count
        split = [part] * (count - 1) + [total - part * (count - 1)]
    if len(split) != len(outputs) or not are_equal(sum(split), total) or any(n < 0 for n in split):
        raise ValueError(
            f"an axis of {total} cannot be split into {len(outputs)} parts of the sizes {split}."
        )
    starts = itertools.accumulate(split, initial=0)
    return [lax.slice_in_dim(x, start, start + size, axis=axis) for start, size in zip(starts, split)]


def _slice(start: Any, end: Any, step: int, size: int) -> slice:
    """ONNX clamps as Python does, except that a backward slice that starts before the axis takes its first element."""
    if not is_dynamic(end) and (end >= _ENDLESS if step > 0 else end <= -_ENDLESS) and is_dynamic(size):
        end = None
    if step < 0 and start < -size:
        start = 0
    elif step < 0 and not is_dynamic(start) and start >= _ENDLESS and is_dynamic(size):
        start = None
    return slice(start, end, step)


@rule("Slice")
def sliced(
    x: Data, starts: Static, ends: Static, axes: Static | None = None, steps: Static | None = None
) -> Array:
    axes = [normalize_axis(axis, x.ndim) for axis in axes or range(len(starts))]
    steps, index = steps or [1] * len(starts), [slice(None)] * x.ndim
    if not len(starts) == len(ends) == len(steps) == len(axes) == len(set(axes)):
        raise ValueError(f"the starts {starts}, ends {ends} and steps {steps} do not fit the axes {axes}.")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        index[axis] = _slice(start, end, step, x.shape[axis])
    return x[tuple(index)]


@rule("Pad", grows=True)
def pad(
    x: Array,
    pads: Static,
    value: Setting | None = None,
    axes: Static | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Array:
    """A negative width removes elements, before any are added."""
    axes, widths = range(x.ndim) if axes is None else axes, [(0, 0)] * x.ndim
    if len(pads) != 2 * len(axes):
        raise ValueError(f"it has {len(pads)} widths for {len(axes)} axes.")
    for axis, low, high in zip(axes, pads, pads[len(axes) :]):
        widths[normalize_axis(axis, x.ndim)] = low, high
    fill = fnp.zeros((), x.dtype) if value is None or not value.size else value.reshape(())
    if mode == "constant":
        return lax.pad(x, fill, [(low, high, 0) for low, high in widths])
    x = lax.pad(x, fill, [(minimum(low, 0), minimum(high, 0), 0) for low, high in widths])
    return fnp.pad(x, [(maximum(low, 0), maximum(high, 0)) for low, high in widths], mode)


@rule("DepthToSpace")
def depth_to_space(x: Data, *, blocksize: int, mode: Literal["DCR", "CRD"]) -> Array:
    (batch, channels, height, width), block = x.shape, blocksize
    depth = channels // block**2
    if mode == "DCR":
        x = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * block, width * block)


@rule("SpaceToDepth")
def space_to_depth(x: Data, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    (batch, channels, height, width), block = x.shape, blocksize
    x = x.reshape(batch, channels, height // block, block, width // block, block)
    x = x.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(batch, channels * block**2, height // block, width // block)
