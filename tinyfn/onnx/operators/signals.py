"""Fourier transforms. ONNX holds a complex number as a last axis of two, and a real one as a last axis of one."""

from __future__ import annotations

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.onnx.formats import (
    DType,
    widened,
)
from tinyfn.onnx.rules import Flag, Number, rule


def _signal(x: Array) -> Array:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"a signal's last axis must have 1 or 2 elements, but its shape is {x.shape}.")
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else lax.complex(x[..., 0], x[..., 1])


def _parts(z: Array, dtype: DType) -> Array:
    return (fnp.stack([z.real, z.imag], -1) if fnp.iscomplexobj(z) else z[..., None]).astype(dtype)


@rule("DFT")
def dft(
    x: Array, length: Number | None = None, axis: Number | None = None, *, inverse: Flag, onesided: Flag
) -> Array:
    transform = [[fnp.fft.fft, fnp.fft.rfft], [fnp.fft.ifft, fnp.fft.irfft]][inverse][onesided]
    return _parts(
        transform(_signal(x), length, normalize_axis(-2 if axis is None else axis, x.ndim)), x.dtype
    )


@rule("STFT")
def stft(
    x: Array, step: Number, window: Array | None = None, length: Number | None = None, *, onesided: Flag
) -> Array:
    signal = _signal(x[..., None] if x.ndim == 2 else x)
    if length is None:
        length = signal.shape[1] if window is None else window.shape[0]
    starts = fnp.arange((signal.shape[1] - length) // step + 1) * step
    frames = signal[:, starts[:, None] + fnp.arange(length)]
    frames = frames if window is None else frames * window
    return _parts(fnp.fft.rfft(frames) if onesided else fnp.fft.fft(frames), x.dtype)
