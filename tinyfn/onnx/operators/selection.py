"""Operators that choose elements by their values. Most give a size that is counted at run time."""

from __future__ import annotations

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.ir.sizes import minimum
from tinyfn.onnx.formats import (
    is_float,
)
from tinyfn.onnx.rules import Flag, Number, Setting, rule
from tinyfn.transforms.vmap import vmap


@rule("TopK")
def top_k(x: Array, k: Number, *, axis: int, largest: Flag, sorted: Flag) -> tuple[Array, Array]:
    """The results are always sorted. Of equal elements, the first comes first."""
    lines = fnp.moveaxis(x, axis, -1)
    if is_float(x.dtype):
        lines = fnp.where(lines == 0, 0, lines)  # `top_k` puts 0.0 above -0.0.
    _, indices = lax.top_k(lines if largest else -lines if is_float(x.dtype) else ~lines, k)
    indices = fnp.moveaxis(indices, -1, axis)
    return fnp.take_along_axis(x, indices, axis), indices.astype(np.int64)


@rule("NonZero")
def nonzero(x: Array) -> Array:
    """For a scalar, the result has no rows."""
    return fnp.stack(fnp.nonzero(fnp.atleast_1d(x))).astype(np.int64)[: x.ndim]


@rule("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return fnp.compress(condition, x, axis)


@rule("Unique")
def unique(x: Array, *, sorted: Flag, axis: int | None = None) -> tuple[Array, ...]:
    """The distinct values, where each first occurs, which of them each element is, and how often each occurs."""
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    values, firsts, inverse, counts = fnp.unique(x, True, True, True, None if x.ndim == 1 else axis)
    inverse = inverse.ravel()
    if not sorted:
        order = fnp.argsort(firsts)
        values, firsts, counts = fnp.take(values, order, axis), firsts[order], counts[order]
        inverse = fnp.argsort(order)[inverse]
    return values, *[each.astype(np.int64) for each in (firsts, inverse, counts)]


@rule("NonMaxSuppression")
def suppress_overlaps(
    boxes: Array,
    scores: Array,
    most: Number | None = None,
    most_overlap: Setting | None = None,
    least_score: Setting | None = None,
    *,
    center_point_box: Flag,
) -> Array:
    """For each image and class, picks the best box that is left, and discards those that overlap it too much.

    The result has a row (image, class, box) for each box that was picked.
    """
    steps = minimum(max(most or 0, 0), boxes.shape[1])
    if steps == 0:
        return fnp.zeros((0, 3), np.int64)
    a, b, threshold = boxes[..., :2], boxes[..., 2:], 0 if most_overlap is None else most_overlap.reshape(())
    lows, highs = (a - b / 2, a + b / 2) if center_point_box else (fnp.minimum(a, b), fnp.maximum(a, b))

    def picks(low: Array, high: Array, scores: Array) -> Array:
        """The boxes in the order in which they are picked, and -1 once none is left."""
        areas = (high - low).prod(-1)

        def pick(is_left: Array, _: None) -> tuple[Array, Array]:
            best = fnp.where(is_left, fnp.maximum(scores, np.finfo(scores.dtype).min), -np.inf).argmax()
            shared = fnp.maximum(fnp.minimum(high, high[best]) - fnp.maximum(low, low[best]), 0).prod(-1)
            overlaps = shared / (areas + areas[best] - shared) > threshold
            return (is_left & ~overlaps).at[best].set(False), fnp.where(is_left[best], best, -1)

        is_left = scores == scores if least_score is None else scores > least_score.reshape(())
        return lax.scan(pick, is_left, length=steps)[1]

    picked = vmap(vmap(picks, (None, None, 0)))(lows, highs, scores)
    image, kind, step = fnp.nonzero(picked >= 0)
    return fnp.stack([image, kind, picked[image, kind, step]], 1).astype(np.int64)
