"""The discrete Fourier transform: NumPy computes it on the host, and it transposes to itself."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import ArrayLike, as_array, convert, zeros
from tinyfn.core.promotion import inexact_dtype
from tinyfn.ir import dtypes
from tinyfn.ir.args import Callback, Shape, Type
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lax.creation import full, iota
from tinyfn.lax.movement import pad
from tinyfn.transforms.custom.functions import linear_call


class FftType(enum.IntEnum):
    """Which transform `fft` computes: forward or inverse, of complex or of real signals."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """A Fourier transform over the last axes, along which the signal has `fft_lengths`."""
    x = as_array(x, "fft")
    if isinstance(fft_type, str) and fft_type.upper() not in FftType.__members__:
        raise ValueError(f"fft: unknown fft_type {fft_type!r}. Use one of {', '.join(FftType.__members__)}.")
    kind = FftType[fft_type.upper()] if isinstance(fft_type, str) else FftType(fft_type)
    lengths = tuple(map(operator.index, fft_lengths))
    dtype = inexact_dtype(x._aval.dtype)
    if kind is not FftType.RFFT:
        dtype = dtype if dtype.is_complex else dtypes.COMPLEX_OF.get(dtype, dtypes.complex64)
    elif dtype not in dtypes.COMPLEX_OF:
        raise ValueError(f"fft: a real transform needs float32 or float64, but got {x.dtype}.")
    if not lengths:
        return convert(x, dtype)
    expected = _halved(lengths) if kind is FftType.IRFFT else lengths
    if x.shape[-len(lengths) :] != expected or min(lengths) < 0:
        raise ValueError(
            f"fft: an {kind.name} of lengths {lengths} needs a shape that ends in {expected}, but got {x.shape}."
        )
    if not x.size or 0 in lengths:
        return zeros(Aval(*_result(x.shape, dtype, kind, lengths), False))
    return linear_call(
        lambda _, x: _on_host(x, kind, lengths),
        lambda _, y: _transposed(y, kind, lengths),
        (),
        convert(x, dtype),
    )


def _halved(lengths: Shape) -> Shape:
    return lengths[:-1] + (lengths[-1] // 2 + 1,)


def _result(shape: Shape, dtype: DType, kind: FftType, lengths: Shape) -> Type:
    batch = shape[: -len(lengths)]
    if kind is FftType.RFFT:
        return Type(batch + _halved(lengths), dtypes.COMPLEX_OF[dtype])
    return Type(batch + lengths, dtypes.REAL_PART[dtype] if kind is FftType.IRFFT else dtype)


def _on_host(x: Array, kind: FftType, lengths: Shape) -> Array:
    result = _result(x.shape, x._aval.dtype, kind, lengths)
    return apply_multi_result(Callback(_routine(kind, lengths), (result,), batched=True), [x])[0]


@functools.lru_cache(maxsize=1024)
def _routine(kind: FftType, lengths: Shape) -> Callable[[NDArray], list[NDArray]]:
    """Cached, so that equal transforms are equal nodes."""
    transform = getattr(np.fft, f"{kind.name.lower()}n")
    return lambda x: [transform(x, lengths, range(-len(lengths), 0))]


def _transposed(y: Array, kind: FftType, lengths: Shape) -> Array:
    n = lengths[-1]
    if kind is FftType.RFFT:
        growth = [(0, 0, 0)] * (y.ndim - 1) + [(0, n - y.shape[-1], 0)]
        return fft(pad(y, full((), 0, y.dtype), growth), FftType.FFT, lengths).real
    if kind is FftType.IRFFT:
        # Every frequency but zero and Nyquist's also stands for its mirror image.
        frequencies = iota("int32", n // 2 + 1)
        copies = 1 + ((frequencies > 0) & (2 * frequencies < n)).astype(y.dtype)
        return fft(y, FftType.RFFT, lengths).conj() * (copies / float(math.prod(lengths)))
    return fft(y, kind, lengths)
