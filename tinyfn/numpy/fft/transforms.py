"""NumPy's family of Fourier transforms, which differ only in how they read their arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis, scalar
from tinyfn.ir.sizes import is_dynamic, maximum
from tinyfn.lax import fourier
from tinyfn.lax.fourier import FftType
from tinyfn.lax.linalg.matrices import real_dtype
from tinyfn.lax.operands import as_sizes, provided
from tinyfn.numpy.arithmetic import conj
from tinyfn.numpy.padding import pad

Sizes = Sequence[int] | None

# The power of the length by which each `norm` divides a forward transform.
_NORM_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "forward": "backward"}


def _transform(caller: str, kind: FftType, a: ArrayLike, s: Sizes, axes: Sizes, norm: str | None) -> Array:
    a = as_array(a, caller)
    if norm not in _NORM_POWERS:
        raise ValueError(f"{caller}: norm must be 'backward', 'ortho' or 'forward', but got {norm!r}.")
    if axes is None:
        axes = range(a.ndim) if s is None else range(-len(s), 0)
    axes = [normalize_axis(axis, a.ndim, caller) for axis in axes]
    if len(set(axes)) < len(axes) or (s is not None and len(s) != len(axes)):
        raise ValueError(
            f"{caller} needs distinct axes and one size for each, but got axes {axes} and s={s}."
        )
    if not axes:
        return fourier.fft(a, kind, ())
    lengths = [a.shape[axis] for axis in axes] if s is None else list(as_sizes(s))
    if kind is FftType.IRFFT and s is None:
        lengths[-1] = 2 * maximum(lengths[-1] - 1, 0)
    if s is not None:
        a = provided(
            a,
            [(1, n) for n in lengths],
            ValueError,
            lambda: f"{caller}: the lengths of a transform must be positive, but they are {lengths}.",
        )
    extents = dict(zip(axes, lengths))
    if kind is FftType.IRFFT:
        extents[axes[-1]] = lengths[-1] // 2 + 1
    needed = [extents.get(axis, n) for axis, n in enumerate(a.shape)]
    if is_dynamic(*a.shape, *needed):
        a = lax.pad(a, a.dtype.type(0), [(0, want - have, 0) for want, have in zip(needed, a.shape)])
    elif list(a.shape) != needed:
        a = a[tuple(map(slice, needed))]
        a = pad(a, [(0, want - have) for want, have in zip(needed, a.shape)])
    result = fourier.over_axes(a, kind, tuple(axes), tuple(lengths))
    if (power := _NORM_POWERS[norm]) and (count := math.prod(lengths)):
        total = lax.max(scalar(count, real_dtype(result)), 1) if is_dynamic(count) else float(count)
        result = result * total ** (power if kind.name.startswith("I") else -power)
    return result


def _along(caller: str, kind: FftType, a: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    if isinstance(axis, Sequence):
        raise ValueError(
            f"{caller} transforms one axis, but got axis={axis}. For several, use fftn or its like."
        )
    return _transform(caller, kind, a, None if n is None else [n], [axis], norm)


def _over_two(
    caller: str, kind: FftType, a: ArrayLike, s: Sizes, axes: Sequence[int], norm: str | None
) -> Array:
    if len(axes) != 2:
        raise ValueError(
            f"{caller} needs two axes, but got {axes}. For any other number, use {caller[:-1]}n."
        )
    return _transform(caller, kind, a, s, axes, norm)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along one axis. `fftfreq` gives the frequency of each element.

    Args:
        n: The signal's length. The axis is cut to it, or padded with zeros.
        norm: Which direction divides by `n`: "backward" (the default) for the inverse, "forward" for this one,
            or "ortho" for both to divide by its square root.

    Examples:
        >>> fnp.fft.fft(fnp.array([1.0, 2.0])).real
        Array([ 3., -1.], dtype=float32)
    """
    return _along("fft", FftType.FFT, a, n, axis, norm)


def fft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`fftn` over two axes, by default the last."""
    return _over_two("fft2", FftType.FFT, a, s, axes, norm)


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The discrete Fourier transform over `axes`: by default all, or the last `len(s)`.

    Each axis is cut or padded with zeros to its size in `s`. `norm` is as for `fft`.
    """
    return _transform("fftn", FftType.FFT, a, s, axes, norm)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `fft` along one axis, with the same `n` and `norm`. The result is complex."""
    return _along("ifft", FftType.IFFT, a, n, axis, norm)


def ifft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`ifftn` over two axes, by default the last."""
    return _over_two("ifft2", FftType.IFFT, a, s, axes, norm)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse of `fftn`, with the same `s`, `axes` and `norm`. The result is complex."""
    return _transform("ifftn", FftType.IFFT, a, s, axes, norm)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """`fft` of a real signal of length `n`, for the `n // 2 + 1` frequencies from zero up.

    The negative frequencies are left out, as they hold the conjugates of these.

    Examples:
        >>> fnp.fft.rfft(fnp.ones(8)).shape
        (5,)
    """
    return _along("rfft", FftType.RFFT, a, n, axis, norm)


def rfft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`rfftn` over two axes, by default the last."""
    return _over_two("rfft2", FftType.RFFT, a, s, axes, norm)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """`fftn` of a real signal. The last of `axes` keeps only the frequencies from zero up, as in `rfft`."""
    return _transform("rfftn", FftType.RFFT, a, s, axes, norm)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `rfft` along one axis: a real signal of length `n`.

    For `m` frequencies, `n` is `2 * (m - 1)` by default, so pass it to get back a signal of odd length. `norm`
    is as for `fft`.
    """
    return _along("irfft", FftType.IRFFT, a, n, axis, norm)


def irfft2(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
    """`irfftn` over two axes, by default the last."""
    return _over_two("irfft2", FftType.IRFFT, a, s, axes, norm)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse of `rfftn` over `axes`: a real signal of sizes `s`.

    Without `s`, the last of those sizes is taken to be even, as in `irfft`.
    """
    return _transform("irfftn", FftType.IRFFT, a, s, axes, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum of a Hermitian signal, given its first half.

    A Hermitian signal is the conjugate of its own mirror image. `n` is the length of the result, as for
    `irfft`.
    """
    return _along("hfft", FftType.IRFFT, conj(a), n, axis, _OPPOSITE_NORMS.get(norm, norm))


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first half of the Hermitian signal that has a real spectrum.

    It is the inverse of `hfft`. `n` and `norm` are as for `fft`.
    """
    return _along("ihfft", FftType.RFFT, a, n, axis, _OPPOSITE_NORMS.get(norm, norm)).conj()
