"""Functions of sampled signals: convolution, interpolation, calculus and phase unwrapping."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tinyfn import lax
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis, promote
from tinyfn.core.promotion import inexact_dtype
from tinyfn.core.resizing import trimmed
from tinyfn.core.trace import Tracer
from tinyfn.ir import build, dtypes, sizes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.products import PrecisionLike, check_precision
from tinyfn.numpy import arithmetic
from tinyfn.numpy.arithmetic import minimum
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.datatypes import iscomplexobj, result_type
from tinyfn.numpy.editing import diff
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.logic import isfinite, isinf, isnan
from tinyfn.numpy.manipulation import expand_dims, moveaxis, ndim, shape
from tinyfn.numpy.offsets import difference, has_long_integers
from tinyfn.numpy.operands import as_inexact, as_wide, required, wide_dtype
from tinyfn.numpy.reductions import cumsum
from tinyfn.numpy.searching import searchsorted
from tinyfn.numpy.selection import where
from tinyfn.numpy.sorting import argsort


def _signals(caller: str, a: ArrayLike, v: ArrayLike, mode: str, precision: Any, dtype: Any) -> list[Array]:
    check_precision(precision)
    signals = as_inexact(caller, a, v)
    message = f"{caller} needs two non-empty vectors, but got shapes {[x.shape for x in signals]}."
    if any(x.ndim != 1 for x in signals):
        raise ValueError(message)
    signals = [required(x, 1, x.size, ValueError, message) for x in signals]
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{caller}: mode must be 'full', 'same' or 'valid', but got {mode!r}.")
    return signals if dtype is None else [x.astype(dtype) for x in signals]


def _slide(signal: UOp, kernel: UOp, mode: str, masked: bool) -> UOp:
    reach = sizes.maximum(kernel.size - 1, 0)
    low, high = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]

    def windows(x: UOp) -> UOp:
        return build.window(build.pad_axis(x, 0, 0, low, high), 0, kernel.size)

    if not masked:
        return build.contract(windows(signal), kernel, (0, 1), (1,), (0,))
    inside = windows(const(True, dtypes.bool_, signal.shape))
    taps = build.where(inside, build.broadcast(kernel, inside.shape), 0)
    return build.contract(windows(signal), taps, (0, 1), (0, 1), (0,))


def _sliding_products(signal: Array, kernel: Array, mode: str) -> Array:
    """The inner product of `kernel` with each window of the longer `signal`.

    The signal is padded with zeros. A kernel that is not finite would make NaN of those, so it is masked
    where it overhangs, which is slower.
    """
    plain, masked = (functools.partial(apply, _slide, signal, kernel, mode, flag) for flag in (False, True))
    if mode == "valid" or not kernel._aval.dtype.is_inexact:
        return plain()
    finite = isfinite(kernel).all()
    if isinstance(finite, Tracer):
        return lax.cond(finite, plain, masked)
    return plain() if finite else masked()


def _have_known_order(a: Array, v: Array) -> bool:
    """Whether tracing can tell, under a guard if need be, that neither is empty and which is longer."""
    return all(sizes.is_at_most(*pair) is not None for pair in [(1, a.size), (1, v.size), (v.size, a.size)])


def _in_either_order(a: Array, v: Array, mode: str, correlating: bool) -> Array:
    """The convolution of two vectors, where only the running program knows which is longer.

    The full one is the same either way, and the other modes are parts of it. Where "same" has no exact middle,
    `correlate` takes the later part if `a` is the shorter.
    """
    longer, shorter = sorted([a, v], key=lambda x: sizes.typical(x.size), reverse=True)
    full = _sliding_products(longer, shorter[::-1], "full")
    most, reach = sizes.maximum(a.size, v.size), sizes.maximum(sizes.minimum(a.size, v.size) - 1, 0)
    later = sizes.minimum(1, most - a.size) if correlating else 0
    start, size = {
        "full": (0, a.size + v.size - 1),
        "same": ((reach + later) // 2, most),
        "valid": (reach, most - reach),
    }[mode]
    return apply(build.shrink_axis, full, 0, start, sizes.maximum(size, 0))


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The convolution of two vectors, as floats.

    `mode="full"` gives every overlap, "same" the middle part that is as long as the longer vector, and "valid"
    only complete overlaps. `preferred_element_type` is the dtype to compute in. Unlike in JAX, a NaN reaches
    only the results that it is a term of.

    Examples:
        >>> fnp.convolve(fnp.array([1, 2, 3]), fnp.array([1, 1]))
        Array([1., 3., 5., 3.], dtype=float32)
    """
    a, v = _signals("convolve", a, v, mode, precision, preferred_element_type)
    if not _have_known_order(a, v):
        return _in_either_order(a, v, mode, correlating=False)
    longer, shorter = (a, v) if a.size >= v.size else (v, a)
    return _sliding_products(longer, shorter[::-1], mode)


def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The inner product of `v`, conjugated, with `a` at each shift. `mode` is as for `convolve`."""
    a, v = _signals("correlate", a, v, mode, precision, preferred_element_type)
    if not _have_known_order(a, v):
        return _in_either_order(a, v.conj()[::-1], mode, correlating=True)
    if a.size >= v.size:
        return _sliding_products(a, v.conj(), mode)
    return _sliding_products(v.conj(), a, mode)[::-1]


def between(low: Array, high: Array, past: Array) -> Array:
    """The point that lies the fraction `past` of the way from `low` to `high`.

    It is measured from the nearer end, so each end is met exactly, even where the other is infinite.
    """
    is_far = past > 0.5
    near, far = where(is_far, high, low), where(is_far, low, high)
    step = where(is_far, 1 - past, past)
    # Where the gap is not finite, the ends are weighed instead. That way has no slope in `past`, which is infinite.
    has_gap = isfinite(far - near)
    weight = lax.stop_gradient(step)
    weighed = where((weight == 0) | (near == far), near, near * (1 - weight) + far * weight)
    return where(has_gap, near + step * where(has_gap, far - near, 0), weighed)


def _fraction_past(x: Array, low: Array, high: Array) -> Array:
    """How far `x` lies from `low` towards `high`. Between equal or infinite ends, it is 0 or 1."""
    if has_long_integers(x):
        real = inexact_dtype(x._aval.dtype)
        x, low, high = (difference(each, low, real) for each in (x, low, high))
    width = 0.5 * high - 0.5 * low  # Halves cannot overflow.
    is_step = (width == 0) | isinf(width)
    is_past = (x >= high) | (isinf(low) & (x > low))
    fraction = where(is_step, 0, 0.5 * x - 0.5 * low) / where(is_step, 1, width)
    return where(is_step, where(isnan(x), math.nan, is_past), fraction)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """The broken line through the points `(xp, fp)`, at `x`. `xp` must rise, unless there is a `period`.

    Outside `xp` it is `left` and `right`: by default the end values, and the end segments for "extrapolate".

    With a `period`, `x` and `xp` are taken modulo it, and `left` and `right` are ignored.

    Examples:
        >>> fnp.interp(fnp.array([0.5, 9.0]), fnp.array([0.0, 1.0]), fnp.array([10.0, 20.0]))
        Array([15., 20.], dtype=float32)
    """
    (floats, position_dtype), ((fp,), value_dtype) = as_wide("interp", x, xp), as_wide("interp", fp)
    common = promote("interp", x, xp)
    x, xp = common if has_long_integers(common[0]) and period is None else floats
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size or iscomplexobj(x):
        raise ValueError(
            f"interp needs a real x, and non-empty vectors of one size; got {xp._aval} and {fp._aval}."
        )
    xp = required(xp, 1, xp.size, ValueError, "interp needs at least one point, but xp is empty.")
    if any(isinstance(end, str) and end != "extrapolate" for end in (left, right)):
        raise ValueError(
            f"interp: left and right are numbers or 'extrapolate', but got {left!r} and {right!r}."
        )
    if period is not None:
        if ndim(period):
            raise ValueError(f"interp: period must be a scalar, but has shape {shape(period)}.")
        period = arithmetic.abs(period)
        x, xp, order = x % period, xp % period, argsort(xp % period)
        xp, fp = xp[order], fp[order]
        xp, fp = (
            concatenate([xp[-1:] - period, xp, xp[:1] + period]),
            concatenate([fp[-1:], fp, fp[:1]]),
        )
    # Beyond an end that is not extrapolated, the line is not evaluated: it could overflow, and spoil a gradient.
    outside = [
        (beyond, at, fp[k] if value is None else value)
        for beyond, at, k, value in [(x < xp[0], xp[0], 0, left), (x > xp[-1], xp[-1], -1, right)]
        if period is None and not isinstance(value, str)
    ]
    start = searchsorted(xp[1:-1], x, "right")
    end = minimum(start + 1, xp.size - 1)
    for beyond, at, _ in outside:
        x = where(beyond, at, x)
    y = between(fp[start], fp[end], _fraction_past(x, xp[start], xp[end]))
    for beyond, _, value in outside:
        y = where(beyond, value, y)
    given = [value for value in (left, right) if outside and not (value is None or isinstance(value, str))]
    return y.astype(result_type(position_dtype.storage, value_dtype.storage, *given))


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: int | Sequence[int] | None = None, edge_order: int | None = None
) -> Array | Any:
    """Finite-difference slopes along each of `axis`: central inside, and one-sided at the ends.

    `varargs` holds one spacing for all axes, or a spacing or a vector of coordinates for each.

    The result is an array for one axis, and a list for several. `edge_order` can only be 1. To differentiate a
    function, use `tinyfn.grad`.
    """
    (f, *spacings), dtype = (
        [as_array(x, "gradient") for x in (f, *varargs)],
        as_wide("gradient", f, *varargs)[1],
    )
    if edge_order not in (None, 1):
        raise NotImplementedError(f"gradient does not support edge_order={edge_order}. Leave it out.")
    given = range(f.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = [normalize_axis(each, f.ndim, "gradient") for each in given]
    if len(spacings) <= 1:
        spacings = (spacings or [as_array(1.0)]) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"gradient got {len(spacings)} spacings for {len(axes)} axes. Pass one, or one for each."
        )
    slopes = [
        convert(moveaxis(_slopes(moveaxis(f, each, -1), h, wide_dtype(dtype)), -1, each), dtype)
        for each, h in zip(axes, spacings)
    ]
    return slopes[0] if len(slopes) == 1 else slopes


def _steps(x: Array, dtype: DType, span: int = 1) -> Array:
    return difference(x[..., span:], x[..., :-span], dtype)


def _slopes(f: Array, spacing: Array, dtype: DType) -> Array:
    message = (
        f"gradient needs at least 2 samples along an axis, and one spacing or a coordinate for each; "
        f"got {f.shape[-1]} samples and a spacing of shape {spacing.shape}."
    )
    if spacing.shape not in ((), f.shape[-1:]):
        raise ValueError(message)
    f = required(f, 2, f.shape[-1], ValueError, message)
    widths = _steps(spacing, dtype) if spacing.ndim else convert(spacing, dtype)
    secants = _steps(f, dtype) / widths
    if spacing.ndim:  # The nearer neighbour counts for more, which makes it exact for parabolas.
        inner = (secants[..., :-1] * widths[1:] + secants[..., 1:] * widths[:-1]) / (widths[1:] + widths[:-1])
    else:
        inner = _steps(f, dtype, 2) * 0.5 / widths
    return trimmed(concatenate([secants[..., :1], inner, secants[..., -1:]], -1), f.shape)


def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral of the broken line through samples that lie at `x`, or `dx` apart.

    A vector `x` runs along `axis`. An array `dx` broadcasts against `y`, which is one shorter along `axis`.
    """
    (y, widths), dtype = as_wide("trapezoid", y, dx if x is None else x)
    if x is None:
        widths = moveaxis(expand_dims(widths, range(y.ndim - widths.ndim)), axis, -1)
    else:
        x = as_array(x, "trapezoid")
        widths = _steps(moveaxis(x, axis, -1) if x.ndim != 1 else x, wide_dtype(dtype))
    y = moveaxis(y, axis, -1)
    return convert((widths * (0.5 * y[..., 1:] + 0.5 * y[..., :-1])).sum(-1), dtype)


def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """Removes jumps of `discont` (half a period) or more, by adding whole periods to what follows them."""
    dtype = promote("unwrap", p, period)[0]._aval.dtype
    if dtype.is_complex:
        raise ValueError(f"unwrap needs real phases, but got {dtype}. Use angle to get them.")
    # Jumps need a sign, and more room than the phases themselves.
    working = wide_dtype(dtype) if dtype.is_inexact else dtypes.SIGNED[max(dtype.itemsize, 4)]
    p, period = moveaxis(asarray(p, working), axis, -1), abs(asarray(period, working))
    jumps, half = diff(p), period / 2
    turns, wrapped = arithmetic.divmod(jumps, period)
    turns += (wrapped > half) | ((wrapped == half) & (jumps < 0))
    # Whole turns are summed, since rounded corrections would drift.
    turns = cumsum(where(abs(jumps) < (half if discont is None else discont), 0, turns), -1)
    unwrapped = trimmed(concatenate([p[..., :1], p[..., 1:] - turns * period], -1), p.shape)
    return convert(moveaxis(unwrapped, -1, axis), dtype)
