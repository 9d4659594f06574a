"""Resize. It resamples one axis at a time, each as a weighted sum of a few lookups."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.core.trace import ensure_compile_time_eval
from tinyfn.ir.sizes import is_dynamic
from tinyfn.onnx.formats import (
    highest,
    is_integer,
    lowest,
    widened,
)
from tinyfn.onnx.rules import Flag, Setting, Static, rule
from tinyfn.onnx.values import (
    constant,
)

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Policy = Literal["stretch", "not_larger", "not_smaller"]
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: fnp.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: fnp.floor(x + 0.5),
    "floor": fnp.floor,
    "ceil": fnp.ceil,
}
_FINEST_DYNAMIC_SCALE = 1024  # A scale of a dynamic size must be a multiple of one over this.


class _Axis(NamedTuple):
    old: int
    new: int
    exact: Any  # The new size before it was rounded. The scale is `exact / old`.
    start: Any = 0.0  # The region of interest, as fractions of the axis.
    end: Any = 1.0

    def sources(self, transformation: Transformation) -> Array:
        """Where each new element lies on the old axis. Dividing last keeps a tie between two elements exact."""
        x, (old, new, exact, start, end) = fnp.arange(self.new, dtype=np.float64), self
        centred = (x + 0.5) * old / exact - 0.5
        match transformation:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + old / 2 * (1 - new / exact)
            case "pytorch_half_pixel":
                return centred if new > 1 else x
            case "align_corners":
                return x * (old - 1) / (new - 1) if new > 1 else x
            case "asymmetric":
                return x * old / exact
            case "tf_half_pixel_for_nn":
                return centred + 0.5
        if new > 1:
            return start * (old - 1) + x * (end - start) * (old - 1) / (new - 1)
        return x + (start + end) / 2 * (old - 1)


def _scaled(old: int, scale: float) -> _Axis:
    if not scale > 0:
        raise ValueError(f"its scale {scale} is not positive.")
    ratio = Fraction(scale)
    if is_dynamic(old) and ratio.denominator <= _FINEST_DYNAMIC_SCALE:
        new = old * ratio.numerator // ratio.denominator
        return _Axis(old, new, new if ratio.denominator == 1 else old * scale)
    # The product is rounded to float32 first, so that 10 * 0.7 gives 7 as it does in ONNX's shape inference.
    return _Axis(old, math.floor(np.float32(int(old) * scale)), old * scale)


def _sized(olds: Sequence[int], sizes: Sequence[int], policy: Policy) -> list[_Axis]:
    if policy == "stretch":
        return [_Axis(old, new, new) for old, new in zip(olds, sizes)]
    scale = (min if policy == "not_larger" else max)(int(new) / int(old) for old, new in zip(olds, sizes))
    return [_Axis(old, math.floor(scale * old + 0.5), scale * old) for old in olds]


def cubic(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return fnp.where(x <= 1, near, fnp.where(x < 2, far, 0))


def _taps(
    sources: Array, axis: _Axis, cubic_a: float | None, antialias: bool, exclude_outside: bool
) -> tuple[Array, Array]:
    """The elements that each new one is a sum of, and their weights, with a row for each term.

    Against aliasing, the kernel is stretched by as much as the axis shrinks.
    """
    stretch = max(int(axis.old) / float(axis.exact), 1) if antialias else 1
    reach = math.ceil((1 if cubic_a is None else 2) * stretch)
    places = fnp.floor(sources) + fnp.arange(1 - reach, reach + 1)[:, None]
    distance = (places - sources) / stretch
    weights = fnp.maximum(1 - abs(distance), 0) if cubic_a is None else cubic(distance, cubic_a)
    if exclude_outside:
        weights = fnp.where((places >= 0) & (places < axis.old), weights, 0)
    return places, weights / weights.sum(0) if antialias or exclude_outside else weights


@rule("Resize", grows=True)
def resize(
    x: Array,
    roi: Setting | None = None,
    scales: Static | None = None,
    sizes: Static | None = None,
    *,
    coordinate_transformation_mode: Transformation,
    cubic_coeff_a: float,
    exclude_outside: Flag,
    extrapolation_value: float,
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    antialias: Flag = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: Policy = "stretch",
) -> Array:
    axes = [normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    olds, crops = [x.shape[axis] for axis in axes], coordinate_transformation_mode == "tf_crop_and_resize"
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(axes):
        raise ValueError(
            f"it needs either scales or sizes for {len(axes)} axes, but has {scales} and {sizes}."
        )
    plans = (
        list(map(_scaled, olds, scales)) if scales else _sized(olds, sizes or (), keep_aspect_ratio_policy)
    )
    if crops:
        if roi is None or roi.shape != (2 * len(axes),):
            raise ValueError(f"to crop, it needs a start and an end for each of {len(axes)} axes.")
        plans = [plan._replace(start=start, end=end) for plan, start, end in zip(plans, *roi.reshape(2, -1))]

    y, is_outside = x if mode == "nearest" else widened(x), []
    for axis, plan in zip(axes, plans):
        if (
            plan.new == plan.old
            and not isinstance(plan.exact, Array)
            and plan.exact == plan.old
            and not crops
        ):
            continue
        along = plan.new, *[1] * (x.ndim - 1 - axis)
        # With static sizes the lookups and weights are constants, so compiled code needs no float64.
        with contextlib.nullcontext() if is_dynamic(plan.old, plan.new) else ensure_compile_time_eval():
            sources = plan.sources(coordinate_transformation_mode)
            if mode == "nearest":
                places, weights = _NEAREST[nearest_mode](sources.astype(np.float32))[None], None
            else:
                cubic_a = cubic_coeff_a if mode == "cubic" else None
                places, weights = _taps(sources, plan, cubic_a, bool(antialias), bool(exclude_outside))
                weights = weights.astype(y.dtype)
            places = fnp.clip(places, 0, plan.old - 1).astype(np.int32)
            if crops:
                is_outside.append(((sources < 0) | (sources > plan.old - 1)).reshape(along))
        terms = [fnp.take(y, row, axis, mode="clip") for row in places]
        if weights is not None:
            terms = [term * weight.reshape(along) for term, weight in zip(terms, weights)]
        y = functools.reduce(fnp.add, terms)
    for mask in is_outside:
        y = fnp.where(mask, constant(np.array(extrapolation_value).astype(y.dtype)), y)
    if is_integer(x.dtype) and mode != "nearest":
        y = fnp.clip(fnp.round(y), lowest(x.dtype), highest(x.dtype))
    return y.astype(x.dtype)
