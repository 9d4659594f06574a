"""`pad`, with all of NumPy's modes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis
from tinyfn.ir import build
from tinyfn.ir.sizes import is_dynamic, is_valid_shape, maximum, minimum
from tinyfn.numpy import reductions
from tinyfn.numpy.conversion import as_element, asarray, astype
from tinyfn.numpy.creation import arange
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.manipulation import broadcast_to, moveaxis, reshaped, tile
from tinyfn.numpy.operands import required, to_sizes, widened
from tinyfn.numpy.scales import linspace
from tinyfn.numpy.selection import where
from tinyfn.transforms.vmap import vmap

Pair = tuple[Any, Any]
PerSide = (
    ArrayLike | Sequence[ArrayLike | Sequence[ArrayLike]]
)  # One value, one pair, or a pair for each axis.
Widths = PerSide | dict[int, Any]


class _ModeOptions(TypedDict, total=False):
    constant_values: PerSide
    end_values: PerSide
    reflect_type: str
    stat_length: PerSide | None


def _pairs(name: str, value: Any, ndim: int) -> list[Pair]:
    """A (before, after) for each axis, from one value, one pair, or a pair for each axis."""

    def nested(x: Any) -> list[Any]:
        return list(x) if isinstance(x, list | tuple) or np.ndim(x) else [x]

    rows = [nested(row) for row in nested(value)]
    outer = nested(value)
    if not any(isinstance(x, list | tuple) or np.ndim(x) for x in outer):
        rows = [outer] if outer or ndim else []
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"pad: {name} must be one value, one pair, or {ndim} pairs, got {value!r}.")
    return [(rows[axis % len(rows)][0], rows[axis % len(rows)][-1]) for axis in range(ndim)]


def _widths(pad_width: Any, ndim: int) -> list[Pair]:
    if isinstance(pad_width, dict):
        given = {normalize_axis(axis, ndim, "pad"): width for axis, width in pad_width.items()}
        pad_width = [_pairs("pad_width", given.get(axis, 0), 1)[0] for axis in range(ndim)]
    widths: list[Any] = [to_sizes("pad", pair) for pair in _pairs("pad_width", pad_width, ndim)]
    if not all(map(is_valid_shape, widths)):
        raise ValueError(f"pad: widths must not be negative, got {pad_width}. lax.pad can remove elements.")
    return widths


def _constant(x: Array, widths: list[Pair], constant_values: Any) -> Array:
    def padded(x: Array, value: Any, paddings: list[Pair]) -> Array:
        value = as_element(value, x._aval.dtype)
        return apply(build.pad, x, value, tuple([(*pair, 0) for pair in paddings]), weak=x._aval.weak)

    if not isinstance(constant_values, list | tuple) and not np.ndim(constant_values):
        return padded(x, constant_values, widths)
    for axis, ((low, high), values) in enumerate(
        zip(widths, _pairs("constant_values", constant_values, x.ndim))
    ):
        for value, pair in zip(values, [(low, 0), (0, high)]):
            x = padded(x, value, [pair if each == axis else (0, 0) for each in range(x.ndim)])
    return x


# Each of these gives the `width` rows that follow `x` along axis 0.


def _repeated(row: Array, width: int) -> Array:
    return broadcast_to(row, (width, *row.shape))


def _edge(x: Array, width: int, option: None) -> Array:
    return _repeated(x[-1], width)


def _wrap(x: Array, width: int, option: None) -> Array:
    if is_dynamic(width, x.shape[0]):
        return x[arange(width) % x.shape[0]]
    return tile(x, (-(-width // len(x)),) + (1,) * (x.ndim - 1))[:width]


def _mirror_by_lookup(skip: int, x: Array, width: int, reflect_type: str) -> Array:
    """`_mirror` for dynamic sizes. The rows and their image make a period, and odd periods rise by a constant."""
    n = x.shape[0]
    period = asarray(2 * (n - skip)).clip(1)
    laps, phase = divmod(n + arange(width), period)
    rows = x[where(phase < n, phase, period - phase - (1 - skip))]
    if reflect_type == "even":
        return rows
    rows, first, last = map(widened, (rows, x[0], x[-1]))
    laps, phase = (reshaped(each, (width,) + (1,) * (x.ndim - 1)) for each in (laps, phase))
    rows = where(phase < n, rows, 2 * last - rows)
    return where(laps > 0, rows + 2 * astype(laps, rows.dtype) * (last - first), rows)


def _mirror(skip: int, x: Array, width: int, reflect_type: str) -> Array:
    """A mirror stands on the last row, if `skip` is 1, or just beyond it. The image is mirrored in turn."""
    if is_dynamic(width, x.shape[0]):
        return _mirror_by_lookup(skip, x, width, reflect_type)
    skip = min(skip, len(x) - 1)
    count = -(-width // (len(x) - skip))
    if reflect_type == "even" and count == 1:
        return x[::-1][skip : skip + width]
    if reflect_type == "even":
        return _wrap(concatenate([x[::-1][skip:], x[skip:]]), width, None)
    x, images = widened(x), []
    for _ in range(count):
        x = 2 * x[-1] - x[::-1]
        images.append(x[skip:])
    return concatenate(images)[:width]


def _ramp(x: Array, width: int, end: Any) -> Array:
    return linspace(end, x[-1], width, endpoint=False, dtype=x.dtype)[::-1]


def _rounded(value: Array, like: Array) -> Array:
    return astype(value.round() if like._aval.dtype.is_integer else value, like.dtype)


def _median(x: Array, axis: int) -> Array:
    ordered = lax.sort(x, dimension=axis)
    half, is_odd = divmod(x.shape[0], 2)
    if is_dynamic(is_odd, half):
        between = reductions.mean(ordered[half + arange(-1, 1)], axis)
        middle = where(is_odd, ordered[half], _rounded(between, x))
    else:
        middle = ordered[half] if is_odd else reductions.mean(ordered[half - 1 : half + 1], axis)
    return where(ordered[-1] != ordered[-1], ordered[-1], middle)


def _statistic(function: Callable[[Array, int], Array], x: Array, width: int, length: int | None) -> Array:
    if length is not None:
        x = required(x, 1, length, ValueError, f"pad: stat_length must be positive, got {length}.")
        x = x[maximum(x.shape[0] - length, 0) :]
    return _repeated(_rounded(function(x, 0), x), width)


# Each mode's extension, its one keyword, and that keyword's default.
_MODES: dict[str, tuple[Any, str | None, Any]] = {
    "constant": (None, "constant_values", 0),
    "empty": (None, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "reflect": (functools.partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (functools.partial(_mirror, 0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (functools.partial(_statistic, reductions.max), "stat_length", None),
    "minimum": (functools.partial(_statistic, reductions.min), "stat_length", None),
    "mean": (functools.partial(_statistic, reductions.mean), "stat_length", None),
    "median": (functools.partial(_statistic, _median), "stat_length", None),
}


def _by_function(
    x: Array, widths: list[Pair], function: Callable[..., Array], kwargs: dict[str, Any]
) -> Array:
    x = _constant(x, widths, 0)
    for axis, width in enumerate(widths):
        lines = moveaxis(x, axis, -1)
        filled = vmap(lambda line, w=width, a=axis: function(line, w, a, kwargs))
        x = moveaxis(
            reshaped(filled(lines.reshape(math.prod(lines.shape[:-1]), x.shape[axis])), lines.shape), -1, axis
        )
    return x


@overload
def pad(
    array: ArrayLike, pad_width: Widths, mode: str = "constant", **kwargs: Unpack[_ModeOptions]
) -> Array: ...
@overload
def pad(array: ArrayLike, pad_width: Widths, mode: Callable[..., Array], **kwargs: Any) -> Array: ...
def pad(
    array: ArrayLike, pad_width: Widths, mode: str | Callable[..., Array] = "constant", **kwargs: Any
) -> Array:
    """Extends each axis at both ends.

    `pad_width` is a number, a pair `(before, after)`, a pair for each axis, or a dict from axes to either of
    the first two. It must not be traced. `mode` says what the new elements are, and some modes take a keyword:

    - "constant": `constant_values`, by default 0. With "empty" they are unspecified.
    - "edge": the nearest element. "wrap": the elements from the other end.
    - "reflect" and "symmetric": a mirror image, without and with the edge element. `reflect_type="odd"` also
      turns it upside down about that element.
    - "linear_ramp": a straight line from the edge to `end_values`, by default 0.
    - "maximum", "minimum", "mean" and "median": that of the nearest `stat_length` elements, or of all.
    - A function: it gets each zero-padded line, its widths, its axis and the keywords, and returns the line
      filled in.

    Examples:
        >>> fnp.pad(fnp.array([1, 2, 3]), (1, 2))
        Array([0, 1, 2, 3, 0, 0], dtype=int32)
        >>> fnp.pad(fnp.array([1, 2, 3]), 2, "reflect")
        Array([3, 2, 1, 2, 3, 2, 1], dtype=int32)
    """
    x = as_array(array, "pad")
    widths, (_, dtype, weak) = _widths(pad_width, x.ndim), x._aval
    for width in filter(is_dynamic, itertools.chain(*widths)):
        x = required(x, 0, width, ValueError, f"pad: widths must not be negative, got {pad_width}.")
    if callable(mode):
        return _by_function(x, widths, mode, kwargs)
    if mode not in _MODES:
        raise NotImplementedError(f"pad: unknown mode {mode!r}. The modes are {', '.join(_MODES)}.")
    extend, keyword, default = _MODES[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ValueError(f"pad: mode {mode!r} does not take {', '.join(sorted(unknown))}.")
    option = kwargs.get(keyword or "", default)
    if extend is None:
        return _constant(x, widths, option)
    if keyword == "reflect_type" and option not in ("even", "odd"):
        raise ValueError(f"pad: reflect_type must be 'even' or 'odd', got {option!r}.")
    for axis, ((low, high), (first, last)) in enumerate(zip(widths, _pairs(keyword or mode, option, x.ndim))):
        if not low + high:
            continue
        message = f"pad: mode {mode!r} cannot extend the empty axis {axis}. Use 'constant'."
        rows = moveaxis(required(x, minimum(1, low + high), x.shape[axis], ValueError, message), axis, 0)
        before = [extend(rows[::-1], low, first)[::-1]] if low else []
        after = [extend(rows, high, last)] if high else []
        x = concatenate([moveaxis(part, 0, axis) for part in (*before, rows, *after)], axis, dtype)
    return convert(x, dtype, weak)
