"""The geometry of a sliding window, which convolutions and pools describe by the same attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int] | None


class Window(NamedTuple):
    """Each field has an entry for each spatial axis."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]]

    @property
    def spans(self) -> list[int]:
        """How far it reaches, with its dilation."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations)]

    def counts(self, extents: Sequence[int]) -> list[int]:
        """How many places it has along axes of these extents."""
        axes = zip(extents, self.pads, self.spans, self.strides)
        return [(extent + low + high - span) // stride + 1 for extent, (low, high), span, stride in axes]

    def places(self, axis: int, count: int) -> Array:
        """For each of its first `count` places, the positions that it covers. Those in the padding are out of range."""
        starts = fnp.arange(count) * self.strides[axis] - self.pads[axis][0]
        return starts[:, None] + fnp.arange(self.sizes[axis]) * self.dilations[axis]


def window_over(
    extents: Sequence[int],
    sizes: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad,
) -> Window:
    rank = len(extents)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if not rank == len(sizes) == len(strides) == len(dilations) == len(pads) / 2:
        raise ValueError(
            f"its kernel {sizes}, strides, dilations and pads do not all fit {rank} spatial axes."
        )
    if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides and dilations must be positive, and its pads not negative.")
    window = Window(sizes, strides, dilations, list(zip(pads, pads[rank:])))
    if auto_pad == "NOTSET":
        return window
    if any(pads):
        raise ValueError(f"it has both pads and auto_pad={auto_pad!r}.")
    return window._replace(
        pads=lax.padtype_to_pads(extents, window.spans, strides, auto_pad.removesuffix("_UPPER"))
    )


def flat_places(
    window: Window, extents: Sequence[int], counts: Sequence[int], is_row_major: bool = True
) -> Array:
    """The flat position of what the window covers, with the shape (*counts, *sizes). In the padding it is -1."""
    rank = len(extents)
    flat, is_inside = fnp.zeros((), np.int64), fnp.ones((), bool)
    for axis, (extent, count) in enumerate(zip(extents, counts)):
        others = tuple(k for k in range(2 * rank) if k % rank != axis)
        places = fnp.expand_dims(window.places(axis, count), others)
        flat = flat + places * math.prod(extents[axis + 1 :] if is_row_major else extents[:axis])
        is_inside = is_inside & (places >= 0) & (places < extent)
    return fnp.where(is_inside, flat, -1)
