"""The discrete Fourier transform over several axes, as one FFT node for each."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.promotion import inexact_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.sizes import has_negative
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.operands import as_sizes


class FftType(enum.IntEnum):
    """Which transform `fft` computes: forward or inverse, of complex or of real signals."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """A discrete Fourier transform over the last axes, along which the signal has the sizes `fft_lengths`.

    `fft_type` is an `FftType` or its name. `RFFT` takes a real signal and returns the `n // 2 + 1` first
    frequencies of the last axis, and `IRFFT` undoes it. The inverse transforms divide by the signal's size. Nothing
    is padded or cut, as it is in `tinyfn.numpy.fft`.
    """
    x = as_array(x, "fft")
    if isinstance(fft_type, str) and fft_type.upper() not in FftType.__members__:
        raise ValueError(f"fft: unknown fft_type {fft_type!r}. Use one of {', '.join(FftType.__members__)}.")
    kind = FftType[fft_type.upper()] if isinstance(fft_type, str) else FftType(fft_type)
    lengths = as_sizes(fft_lengths)
    expected = _halved(lengths) if lengths and kind is FftType.IRFFT else lengths
    if lengths and (x.shape[-len(lengths) :] != expected or has_negative(lengths)):
        raise ValueError(
            f"fft: an {kind.name} of lengths {lengths} needs a shape that ends in {expected}, but got {x.shape}."
        )
    return over_axes(x, kind, tuple(range(x.ndim - len(lengths), x.ndim)), lengths)


def over_axes(x: Array, kind: FftType, axes: Axes, lengths: Shape) -> Array:
    """`fft` over any axes. In a real transform, the one that is listed last has half a spectrum."""
    dtype = inexact_dtype(x._aval.dtype)
    if kind is not FftType.RFFT:
        dtype = dtype if dtype.is_complex else dtypes.COMPLEX_OF.get(dtype, dtypes.complex64)
    elif dtype not in dtypes.COMPLEX_OF:
        raise ValueError(f"fft: a real transform needs float32 or float64, but got {x.dtype}.")
    return apply(_transformed, convert(x, dtype), kind, axes, lengths) if axes else convert(x, dtype)


def _halved(lengths: Shape) -> Shape:
    return lengths[:-1] + (lengths[-1] // 2 + 1,)


def _transformed(x: UOp, kind: FftType, axes: Axes, lengths: Shape) -> UOp:
    inverse, real = kind in (FftType.IFFT, FftType.IRFFT), kind in (FftType.RFFT, FftType.IRFFT)
    if not x.size or 0 in lengths:
        extents = dict(zip(axes, _halved(lengths) if kind is FftType.RFFT else lengths))
        dtype = (dtypes.REAL_PART if inverse else dtypes.COMPLEX_OF)[x.dtype] if real else x.dtype
        return const(0, dtype, tuple([extents.get(axis, n) for axis, n in enumerate(x.shape)]))
    steps = list(zip(axes, lengths))
    for axis, length in steps if inverse else reversed(steps):
        x = build.fft(x, axis, length, inverse, real and axis == axes[-1])
    return x
