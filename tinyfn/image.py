"""Resampling of images, or of arrays of any rank, one axis at a time."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, from_numpy, normalize_axis
from tinyfn.core.promotion import inexact_dtype
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir import build, dtypes
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import is_dynamic, minimum, surely_less, typical
from tinyfn.ir.uop import UOp
from tinyfn.lax.operands import NUMBER_OR_BOOL, REAL, as_shape, checked, provided
from tinyfn.lax.products import check_precision

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """How `resize` weighs the pixels around each new one."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5  # Without antialiasing it is sharper than CUBIC, and repeats the pixels at the edges.
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """The method with a name such as "bilinear"."""
        if s not in _NAMES:
            raise ValueError(f"unknown resize method {s!r}. There are: {', '.join(_NAMES)}.")
        return _NAMES[s]


_NAMES = {
    "nearest": ResizeMethod.NEAREST,
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), ResizeMethod.CUBIC),
    **dict.fromkeys(("cubic-pytorch", "bicubic-pytorch"), ResizeMethod.CUBIC_PYTORCH),
    "lanczos3": ResizeMethod.LANCZOS3,
    "lanczos5": ResizeMethod.LANCZOS5,
    "area": ResizeMethod.AREA,
}


# A kernel takes the array library, which is NumPy or tinyfn's, and distances.


def _cubic(xp: Any, d: Any, slope: float = -0.5) -> Any:
    """From R. Keys, "Cubic convolution interpolation" (1981). `slope` is the kernel's at distance 1."""
    return (d - 1) * xp.where(d < 1, (slope + 2) * d * d - d - 1, slope * xp.minimum(d - 2, 0) ** 2)


def _lanczos(lobes: int, xp: Any, d: Any) -> Any:
    return xp.where(d < lobes, xp.sinc(d) * xp.sinc(d / lobes), 0)


# Each kernel, and the distance from which it is zero.
_KERNELS: dict[ResizeMethod, tuple[Callable[[Any, Any], Any], int]] = {
    ResizeMethod.LINEAR: (lambda xp, d: xp.maximum(1 - d, 0), 1),
    ResizeMethod.LANCZOS3: (functools.partial(_lanczos, 3), 3),
    ResizeMethod.LANCZOS5: (functools.partial(_lanczos, 5), 5),
    ResizeMethod.CUBIC: (_cubic, 2),
    ResizeMethod.CUBIC_PYTORCH: (_cubic, 2),
}


def _taps(old: int, new: int, method: ResizeMethod, antialias: bool) -> tuple[NDArray, NDArray]:
    """In column j, the old pixels within reach of new pixel j; and likewise, their shares in it.

    Old pixel k covers k - 1/2 to k + 1/2.
    """
    width = old / new
    centres = (np.arange(new) + 0.5) * width - 0.5
    stretch = max(width, 1) if antialias else 1
    reach = (width + 1) / 2 if method is ResizeMethod.AREA else _KERNELS[method][1] * stretch
    sources = np.floor(centres - reach) + 1 + np.arange(math.ceil(2 * reach))[:, None]
    distance, inside = abs(sources - centres), sources.clip(0, old - 1)
    if method is ResizeMethod.CUBIC_PYTORCH and not antialias:
        return inside, _cubic(np, distance, -0.75)
    if method is ResizeMethod.AREA:
        weights = (reach - distance).clip(0, min(width, 1))
    else:
        weights = _KERNELS[method][0](np, distance / stretch)
    weights = weights * (sources == inside)
    return inside, weights / weights.sum(0)


def _mix(x: UOp, sources: UOp, weights: UOp, axis: int) -> UOp:
    """With `axis` moved first, each tap is a contiguous row to copy."""
    moved = build.moveaxis(x, axis, 0)
    width = math.prod(moved.shape[1:])
    rows = build.gather(build.reshape(moved, (x.shape[axis], width)), [sources], (0,), (1, width))
    rows = build.reshape(rows, (*sources.shape, width))
    shares = build.expand(weights, rows.shape, (0, 1))
    # A pixel with no share is selected away, as zero times a NaN in it would spoil the sum.
    mixed = build.reduce(build.where(shares.eq(0), 0, rows) * shares, Op.ADD, [0])
    return build.moveaxis(build.reshape(mixed, (sources.shape[1], *moved.shape[1:])), 0, axis)


def _nearest(x: UOp, axis: int, new: int) -> UOp:
    before, old, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if new % old == 0:  # A repeat, whose transpose is a sum where a gather's is a scatter.
        picked = build.unreduce(x, (*before, old, new // old, *after), (axis + 1,))
    else:
        sources = (build.iota(dtypes.int64, (new,), 0) * (2 * old) + old) / (2 * new)
        picked = build.moveaxis(build.gather(x, [sources], (axis,), (*before, 1, *after)), 0, axis)
    return build.reshape(picked, (*before, new, *after))


def _growth(x: Array, sizes: Sequence[int], axis: int) -> float:
    """Resampling the axes in this order is cheapest, as it shrinks first."""
    return typical(sizes[axis]) / max(typical(x.shape[axis]), 1)


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: lax.PrecisionLike = lax.Precision.HIGHEST,
) -> Array:
    """`image`, an array of any rank, resampled to `shape`.

    Args:
        shape: The new size of every axis, batch and channels too. An axis whose size stays is left alone.
        method: `"nearest"`, `"linear"`, `"cubic"`, `"cubic-pytorch"`, `"lanczos3"`, `"lanczos5"` or `"area"`, or a
            `ResizeMethod`. Names such as `"bilinear"` and `"bicubic"` work too. Only `"nearest"` keeps an integer
            dtype.
        antialias: Whether shrinking widens the kernel, so that every old pixel counts.
        precision: As for `lax.dot_general`.

    Examples:
        >>> from tinyfn.image import resize
        >>> resize(fnp.array([0.0, 4.0]), (4,), "linear")
        Array([0., 1., 3., 4.], dtype=float32)
        >>> resize(fnp.zeros((8, 32, 32, 3)), (8, 64, 64, 3), "bicubic").shape
        (8, 64, 64, 3)
    """
    check_precision(precision)
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    nearest, sizes = method is ResizeMethod.NEAREST, as_shape("resize", shape)
    x = as_array(image, "resize") if nearest else checked("resize", NUMBER_OR_BOOL, image)
    if len(sizes) != x.ndim:
        raise ValueError(f"resize needs a size for each axis of shape {x.shape}, got {sizes}.")
    x = x if nearest else convert(x, inexact_dtype(x._aval.dtype), x.weak_type)
    if 0 in sizes:
        return lax.empty(sizes, x.dtype)
    changed, dtype = [axis for axis in range(x.ndim) if sizes[axis] != x.shape[axis]], x._aval.dtype
    x = provided(
        x,
        [
            (minimum(1, math.prod(sizes)), x.shape[axis])
            for axis in changed
            if not surely_less(0, x.shape[axis])
        ],
        ValueError,
        lambda: f"resize: an image of shape {x.shape} has no pixels to fill shape {sizes} from.",
    )
    x = convert(x, dtypes.float32) if dtype.is_narrow_float and not nearest else x
    for axis in sorted(changed, key=lambda axis: _growth(x, sizes, axis)):
        if nearest:
            x = apply(_nearest, x, axis, sizes[axis], weak=x.weak_type)
        elif is_dynamic(sizes[axis], x.shape[axis]):
            new, old = (fnp.maximum(fnp.asarray(n, x.real.dtype), 1) for n in (sizes[axis], x.shape[axis]))
            lines = fnp.moveaxis(x, axis, 0)
            x = fnp.moveaxis(_warped(lines, sizes[axis], new / old, 0, method, antialias, precision), 0, axis)
        else:
            sources, weights = _taps(x.shape[axis], sizes[axis], method, antialias)
            x = apply(_mix, x, from_numpy(sources, dtypes.int32), from_numpy(weights, x._aval.dtype), axis)
    return convert(x, dtype, x.weak_type)


def _warped(
    x: Array, new: int, scale: Array, shift: ArrayLike, method: ResizeMethod, antialias: bool, precision: Any
) -> Array:
    """Resamples the first axis. Unlike in `resize`, the weights are traced, and so have derivatives."""
    old, width = x.shape[0], abs(1 / scale)
    centres = (fnp.arange(new, dtype=scale.dtype) + 0.5 - shift) / scale - 0.5
    is_area = method is ResizeMethod.AREA
    repeats_edges = method is ResizeMethod.CUBIC_PYTORCH and not antialias
    stretch = fnp.maximum(width, 1) if antialias else 1
    reach = (width + 1) / 2 if is_area else _KERNELS[method][1] * stretch
    # Where the kernel's reach is not known yet, every old pixel is a tap.
    is_dense = not repeats_edges and (isinstance(reach, Tracer) or not 2 * reach < typical(old))
    if is_dense:
        sources = fnp.arange(old)[:, None]
    else:
        first = fnp.floor((centres - reach).clip(-old - 4, old)).astype(int)
        sources = first + fnp.arange(math.ceil(2 * float(reach)) + 1)[:, None]
    distance, inside = abs(sources - centres), sources.clip(0, old - 1)
    if repeats_edges:
        weights = _cubic(fnp, distance, -0.75)
    elif is_area:
        weights = (reach - distance).clip(0, fnp.minimum(width, 1)) * (sources == inside)
    else:
        weights = _KERNELS[method][0](fnp, distance / stretch) * (sources == inside)
    total = weights.sum(0)
    margin = 4 if repeats_edges else 0.5  # Two repeats of the edge, and the kernel's reach beyond those.
    is_blank = (centres < -margin) | (centres > old - 1 + margin) | (total == 0)
    weights = fnp.where(is_blank, 0, weights / fnp.where(is_blank, 1, total))
    if is_dense:
        return fnp.tensordot(weights, x, (0, 0), precision=precision)
    return (x[inside] * weights.reshape(weights.shape + (1,) * (x.ndim - 1))).sum(0)


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike | Sequence[float],
    translation: ArrayLike | Sequence[float],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: lax.PrecisionLike = lax.Precision.HIGHEST,
) -> Array:
    """An array of `shape`, in which the point `x` of `image` has moved to `x * scale + translation`.

    `scale` and `translation` have an entry for each axis in `spatial_dims`, and may be traced and differentiated.
    Pixel k covers k to k + 1. A new pixel whose centre comes from outside the image is zero, except that
    `"cubic-pytorch"` without `antialias` repeats the edge for a few pixels. The other arguments are as for
    `resize`, but there is no method `"nearest"`.

    Examples:
        >>> from tinyfn.image import scale_and_translate
        >>> scale_and_translate(fnp.array([1.0, 2.0, 3.0]), (4,), (0,), [1.0], [1.0], "linear")
        Array([0., 1., 2., 3.], dtype=float32)
    """
    name = "scale_and_translate"
    check_precision(precision)
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    if method is ResizeMethod.NEAREST:
        raise ValueError(f"{name} has no method 'nearest'. Use 'linear', or resize.")
    x, sizes = checked(name, NUMBER_OR_BOOL, image), as_shape(name, shape)
    axes = [normalize_axis(axis, x.ndim, name) for axis in spatial_dims]
    if len(sizes) != x.ndim or any(sizes[k] != x.shape[k] for k in range(x.ndim) if k not in axes):
        raise ValueError(
            f"{name}: shape {sizes} may differ from the image's {x.shape} only on the axes {axes}."
        )
    scales, shifts = (checked(name, REAL, fnp.asarray(each)) for each in (scale, translation))
    if not scales.shape == shifts.shape == (len(set(axes)),) == (len(axes),):
        raise ValueError(
            f"{name} needs distinct spatial_dims, with a scale and a translation for each, "
            f"but got {axes} and shapes {scales.shape} and {shifts.shape}."
        )
    dtype = inexact_dtype(x._aval.dtype)
    if not x.size or 0 in sizes:
        return lax.full(sizes, 0, dtype.storage)
    x = convert(x, dtypes.float32 if dtype.is_narrow_float else dtype)
    scales, shifts = scales.astype(x.real.dtype), shifts.astype(x.real.dtype)
    for k, axis in sorted(enumerate(axes), key=lambda pair: _growth(x, sizes, pair[1])):
        moved = _warped(
            fnp.moveaxis(x, axis, 0), sizes[axis], scales[k], shifts[k], method, antialias, precision
        )
        x = fnp.moveaxis(moved, 0, axis)
    return convert(x, dtype)


_publish(globals())
