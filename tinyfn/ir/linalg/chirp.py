"""A Fourier transform whose length is known only at run time, from transforms of a fixed length.

This is Bluestein's method. As `2 * j * k == j**2 + k**2 - (k - j)**2`, a transform is a convolution with a chirp. The
length only sets the chirp's rate, and zeros after the signal change nothing.
"""

from __future__ import annotations

import math

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Fourier
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


def _chirp(at: UOp, length: UOp, real: DType) -> UOp:
    """`exp(-1j * pi * at**2 / length)`. Whole turns are dropped in integers, so that large angles lose nothing."""
    n = build.broadcast(length, at.shape)
    angle = build.cast(n - (at * at + n).apply(Op.REM, 2 * n), real) / build.cast(n, real) * math.pi
    return build.from_parts([angle.apply(Op.COS), angle.apply(Op.SIN)])


def transformed(x: UOp, arg: Fourier, length: UOp, count: int) -> UOp:
    """The first `count` results of the FFT `arg`, for the int64 scalar `length`. Past its end, `x` holds zeros."""
    axis, given, real = arg.axis, x.shape[arg.axis], dtypes.REAL_PART.get(x.dtype, x.dtype)
    size, length = 1 << max(given + count - 2, 1).bit_length(), length.apply(Op.MAX, 1)

    def positions(n: int) -> UOp:
        return build.iota(dtypes.int64, (n,), 0)

    def chirp(at: UOp) -> UOp:
        return build.conjugate(_chirp(at, length, real)) if arg.inverse else _chirp(at, length, real)

    def times(y: UOp, factors: UOp) -> UOp:
        return y * build.expand(build.cast(factors, y.dtype), y.shape, (axis,))

    x = build.cast(x, dtypes.COMPLEX_OF[real])
    if arg.inverse:
        at = positions(given)
        n = build.broadcast(length, at.shape)
        # In half a spectrum, each frequency but zero and Nyquist's also stands for its mirror image.
        copies = build.where((at > 0) & (2 * at < n), at.like(2), 1) if arg.real else at.like(1)
        x = times(x, build.cast(copies, real) / build.cast(n, real))
    at = positions(size)
    distances = build.where(at < count, at, size - at)  # The negative ones wrap around.
    response = build.fft(build.conjugate(chirp(distances)), 0, size)
    spectrum = build.fft(
        build.pad_axis(times(x, chirp(positions(given))), 0, axis, 0, size - given), axis, size
    )
    convolved = build.fft(times(spectrum, response), axis, size, inverse=True)
    result = times(build.shrink_axis(convolved, axis, 0, count), chirp(positions(count)))
    return build.cast(result, real) if arg.inverse and arg.real else result
