"""Fourier transforms of a signal's overlapping segments, and the spectra that are estimated from them."""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import warn
from tinyfn.ir.sizes import is_at_most, is_dynamic, maximum, minimum
from tinyfn.lax.operands import provided
from tinyfn.numpy.operands import ArrayOrList, as_inexact, to_axes, widened
from tinyfn.scipy.signal.windows import named_window

_Window = str | tuple[Any, ...] | ArrayOrList
_Trend = str | Callable[[Array], Array] | Literal[False] | None

_DEFAULT_SEGMENT = 256
# Where the squares of the overlapping windows sum to less than this, a sample cannot be recovered.
_LEAST_COVER = 1e-10
_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def _without_mean(x: Array) -> Array:
    # A second pass removes the rounding error of the mean, which is large beside the rest if the offset is.
    x = x - fnp.mean(x, axis=-1, keepdims=True)
    return x - fnp.mean(x, axis=-1, keepdims=True)


def _without_line(x: Array) -> Array:
    x, size = _without_mean(x), x.shape[-1]
    if size in (0, 1):
        return x
    n: Any = fnp.maximum(fnp.asarray(size, x.real.dtype), 2) if is_dynamic(size) else size
    # A centred ramp is orthogonal to a constant, so each is projected out alone.
    ramp = (fnp.arange(size, dtype=x.real.dtype) - (size - 1) / 2) * (12 / (n**3 - n)) ** 0.5
    return x - ramp * fnp.sum(x * ramp, axis=-1, keepdims=True)


def detrend(
    data: ArrayOrList,
    axis: int = -1,
    type: str = "linear",
    bp: int | Sequence[int] | np.ndarray = 0,
    overwrite_data: bool | None = None,
) -> Array:
    """`data` less its least-squares line along `axis`, or less its mean if `type` is "constant".

    A new line starts at each index in `bp`. Arrays are immutable, so `overwrite_data` has no effect.
    """
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError(f"detrend: the type of trend must be 'linear' or 'constant', but got {type!r}.")
    (data,) = as_inexact("detrend", fnp.asarray(data))
    x = fnp.moveaxis(widened(data), axis, -1)
    if type in ("constant", "c") or not x.size:
        return fnp.moveaxis(_without_mean(x), -1, axis).astype(data.dtype)
    breaks, length = sorted({0, *map(operator.index, np.ravel(bp))}), x.shape[-1]
    x = provided(
        x,
        [(0, breaks[0]), (breaks[-1] and breaks[-1] * minimum(1, x.size), length)],
        ValueError,
        lambda: f"detrend: the breakpoints must lie from 0 to {length}, but bp={bp}.",
    )
    breaks += [length] * (breaks[-1] != length)
    pieces = [_without_line(x[..., start:stop]) for start, stop in itertools.pairwise(breaks)]
    return fnp.moveaxis(fnp.concatenate(pieces, axis=-1), -1, axis).astype(data.dtype)


class _Segments(NamedTuple):
    """How a signal is cut up and transformed."""

    window: Array | np.ndarray
    step: int
    nfft: int
    onesided: bool

    @property
    def size(self) -> int:
        return len(self.window)

    def positions(self, count: int) -> Array:
        """The index in the signal of each sample of each of `count` segments."""
        return self.step * fnp.arange(count)[:, None] + fnp.arange(self.size)

    def taper(self, x: Array) -> Array:
        """The window, in the precision of `x`."""
        return fnp.asarray(self.window, x.real.dtype)

    def transform(self, x: Array, trend: _Trend) -> Array:
        """From (..., samples) to (..., segments, frequencies)."""
        pieces = x[..., self.positions((x.shape[-1] - self.size) // self.step + 1)]
        if trend:
            pieces = trend(pieces) if callable(trend) else detrend(pieces, type=trend)
        return (fnp.fft.rfft if self.onesided else fnp.fft.fft)(pieces * self.taper(x), self.nfft)

    def frequencies(self, fs: ArrayLike, x: Array) -> Array:
        cycles = (np.fft.rfftfreq if self.onesided else np.fft.fftfreq)(self.nfft)
        return fnp.asarray(cycles, x.real.dtype) * fs


def _is_named(window: Any) -> bool:
    return isinstance(window, str) or (isinstance(window, tuple) and isinstance(window[0], str))


def _segments(
    caller: str, window: Any, nperseg: int | None, noverlap: int | None, nfft: int | None, onesided: bool
) -> _Segments:
    if nperseg is not None and nperseg < 1:
        raise ValueError(f"{caller} needs at least one sample in a segment, but nperseg is {nperseg}.")
    if _is_named(window):
        window = named_window(caller, window, int(nperseg or _DEFAULT_SEGMENT))
    elif (window := fnp.asarray(window)).ndim != 1 or fnp.iscomplexobj(window) or not window.size:
        raise ValueError(f"{caller}: window must be a name or a real vector, but got {window._aval}.")
    size = len(window)
    if nperseg not in (None, size):
        raise ValueError(f"{caller}: the window has {size} samples, but nperseg={nperseg}.")
    noverlap, nfft = size // 2 if noverlap is None else int(noverlap), size if nfft is None else int(nfft)
    if not noverlap < size <= nfft:
        raise ValueError(f"{caller} needs noverlap < nperseg <= nfft, but got {noverlap}, {size} and {nfft}.")
    return _Segments(window, size - noverlap, nfft, onesided)


def _segments_of(
    caller: str,
    x: Array,
    window: Any,
    nperseg: int | None,
    noverlap: int | None,
    nfft: int | None,
    onesided: bool,
) -> _Segments:
    """Segments that fit in the last axis of `x`."""
    length = x.shape[-1]
    if is_at_most(length, 0):
        raise ValueError(f"{caller} needs a signal with at least one sample.")
    if _is_named(window):
        if nperseg is not None and nperseg > length:
            warn(f"{caller}: the signal has only {length} samples, so nperseg={nperseg} is cut to that.")
        nperseg = _DEFAULT_SEGMENT if nperseg is None else nperseg
        # A window is made while tracing, so guards narrow a dynamic length to one number.
        if nperseg > length:
            nperseg = bisect.bisect_left(range(int(nperseg)), True, key=lambda size: size >= length)
    segments = _segments(caller, window, nperseg, noverlap, nfft, onesided and not fnp.iscomplexobj(x))
    if segments.size > length:
        raise ValueError(f"{caller}: the window has {segments.size} samples, but the signal only {length}.")
    return segments


def _pad(x: Array, before: int, after: int, **options: Any) -> Array:
    return fnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **options)


def stft(
    x: ArrayOrList,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Trend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The frequencies, the times and the short-time Fourier transform of `x`.

    The signal is cut into overlapping segments, and each is tapered by a window and transformed. In the transform,
    frequency takes the place of `axis`, and time is a new last axis. It is divided by the window's sum.

    Args:
        x: The signal.
        fs: The number of samples in a unit of time.
        window: A name such as "hann", a tuple such as `("kaiser", 8)`, or an array of `nperseg` samples.
        nperseg: The length of a segment.
        noverlap: How many samples a segment shares with the next, by default half.
        nfft: The length to which zeros fill up a segment, by default `nperseg`.
        detrend: What to take from each segment first: "constant", "linear", or a function that does it.
        return_onesided: Leaves out the negative frequencies. A complex signal always gets them.
        boundary: How each end is extended by half a segment: "zeros", "constant", "even", "odd", or None.
        padded: Completes the last segment with zeros.
        axis: The axis of time in `x`.

    Examples:
        >>> from tinyfn.scipy import signal
        >>> frequencies, times, z = signal.stft(fnp.ones(16), fs=8, nperseg=8)
        >>> frequencies.tolist(), times.tolist(), z.shape
        ([0.0, 1.0, 2.0, 3.0, 4.0], [0.0, 0.5, 1.0, 1.5, 2.0], (5, 5))
    """
    if boundary is not None and boundary not in _EXTENSIONS:
        raise ValueError(f"stft: boundary must be None or one of {list(_EXTENSIONS)}, but got {boundary!r}.")
    x = widened(*as_inexact("stft", fnp.asarray(x)))
    (axis,) = to_axes("stft", axis, x.ndim)
    x = fnp.moveaxis(x, axis, -1)
    segments = _segments_of("stft", x, window, nperseg, noverlap, nfft, return_onesided)
    if boundary is not None:
        x = _pad(x, segments.size // 2, segments.size // 2, **_EXTENSIONS[boundary])
    if padded:
        x = _pad(x, 0, (segments.size - x.shape[-1]) % segments.step)
    z = segments.transform(x, detrend) / fnp.abs(fnp.sum(segments.taper(x)))
    centres = segments.step * fnp.arange(z.shape[-2], dtype=x.real.dtype) + (
        0 if boundary else segments.size / 2
    )
    return segments.frequencies(fs, x), centres / fs, fnp.moveaxis(z, -1, axis)


def _check_invertible(segments: _Segments) -> None:
    if isinstance(segments.window, Tracer):
        return
    squares = np.square(np.asarray(segments.window, np.float64))
    cover = np.bincount(np.arange(segments.size) % segments.step, squares, segments.step)
    if cover.min() <= _LEAST_COVER:
        raise ValueError(
            f"istft: windows of {segments.size} samples that are {segments.step} apart give some samples no "
            "weight, so those cannot be recovered. Use a larger noverlap, or another window."
        )


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times and the signal whose `stft` is nearest to `Zxx` in least squares. Give it the same options.

    `input_onesided` says whether `stft` left out the negative frequencies, and `boundary` whether it extended the
    ends. The zeros that it `padded` with remain. By default `nperseg` follows from the number of frequencies.
    `time_axis` and `freq_axis` are axes of `Zxx`.
    """
    z = widened(*as_inexact("istft", fnp.asarray(Zxx)))
    time_axis, freq_axis = to_axes("istft", (time_axis, freq_axis), z.ndim)
    z = fnp.moveaxis(z, (time_axis, freq_axis), (-2, -1))
    count, bins = z.shape[-2:]
    implied = 2 * (bins - 1) if input_onesided else bins
    nperseg = implied if nperseg is None else nperseg
    if nfft is None:
        # An odd length has as many one-sided frequencies as the even one below it.
        nfft = nperseg if input_onesided and nperseg == implied + 1 else implied
    segments = _segments("istft", window, nperseg, noverlap, nfft, input_onesided)
    _check_invertible(segments)

    def overlap_add(pieces: Array) -> Array:
        length, trim = segments.size + (count - 1) * segments.step, segments.size // 2 if boundary else 0
        total = fnp.zeros((*pieces.shape[:-2], length), pieces.dtype)
        return total.at[..., segments.positions(count)].add(pieces)[..., trim : length - trim]

    taper = segments.taper(z)
    pieces = (fnp.fft.irfft if input_onesided else fnp.fft.ifft)(z, segments.nfft)[..., : segments.size]
    cover = overlap_add(fnp.broadcast_to(taper * taper, (count, segments.size)))
    x = overlap_add(pieces * (taper * fnp.sum(taper))) / fnp.where(cover > _LEAST_COVER, cover, 1)
    times = fnp.arange(x.shape[-1], dtype=taper.dtype) / fs
    return times, fnp.moveaxis(x, -1, time_axis - (freq_axis < time_axis))


def _median_power(products: Array) -> Array:
    """The median over the segments, divided by that expected of as many exponential draws of mean 1."""
    if fnp.iscomplexobj(products):
        return _median_power(products.real) + 1j * _median_power(products.imag)
    if is_dynamic(count := products.shape[-2]):
        half = (count + 1) // 2
        return fnp.median(products, axis=-2) / fnp.sum(1 / (half + fnp.arange(half, dtype=products.dtype)))
    odd_count = (count - 1) | 1
    return fnp.median(products, axis=-2) / sum(1 / k for k in range(odd_count // 2 + 1, odd_count + 1))


def csd(
    x: ArrayOrList,
    y: ArrayOrList | None,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the cross spectrum: conj(X) Y, averaged over the segments of two signals.

    The shorter signal is extended with zeros. With `y=None` this is `welch`, which describes the options.
    """
    caller = "welch" if y is None else "csd"
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"{caller}: scaling must be 'density' or 'spectrum', but got {scaling!r}.")
    if average not in ("mean", "median"):
        raise ValueError(f"{caller}: average must be 'mean' or 'median', but got {average!r}.")
    given = as_inexact(caller, *(fnp.asarray(each) for each in (x, y) if each is not None))
    signals = [fnp.moveaxis(widened(each), axis, -1) for each in given]
    length = functools.reduce(maximum, [each.shape[-1] for each in signals])
    signals = [_pad(each, 0, length - each.shape[-1]) for each in signals]
    segments = _segments_of(caller, signals[0], window, nperseg, noverlap, nfft, return_onesided)
    z = [segments.transform(each, detrend) for each in signals]
    products = fnp.square(z[0].real) + fnp.square(z[0].imag) if y is None else z[0].conj() * z[1]
    power = fnp.mean(products, axis=-2) if average == "mean" else _median_power(products)
    taper = segments.taper(signals[0])
    power = power / (fs * fnp.sum(taper * taper) if scaling == "density" else fnp.square(fnp.sum(taper)))
    if segments.onesided:
        # Each frequency also stands for its negative, except 0 and Nyquist's, which are their own.
        power = fnp.where(2 * np.arange(power.shape[-1]) % segments.nfft == 0, power, 2 * power)
    return segments.frequencies(fs, signals[0]), fnp.moveaxis(power, -1, axis)


def welch(
    x: ArrayOrList,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the power spectrum of `x`, as the `average`, "mean" or "median", over its segments.

    Segments are as for `stft`, which describes their options. By default they have as many samples as an array
    `window`, or else 256, as in SciPy and unlike in JAX. With `scaling="density"` the result is power per unit of
    frequency, and with "spectrum" a sinusoid's peak is its mean square.
    """
    return csd(x, None, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)
