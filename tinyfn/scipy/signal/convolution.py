"""Convolution and correlation of arrays of any rank."""

from __future__ import annotations

from collections.abc import Sequence

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.sizes import is_dynamic, maximum, minimum, typical
from tinyfn.lax.operands import provided
from tinyfn.numpy.operands import as_inexact, to_axes, widened

_Part = list[slice]  # For each axis, the positions of the full convolution that are wanted.


def _operands(caller: str, in1: ArrayLike, in2: ArrayLike) -> list[Array]:
    a, b = as_inexact(caller, in1, in2)
    if a.ndim != b.ndim:
        raise ValueError(f"{caller} needs arrays of one rank, but got shapes {a.shape} and {b.shape}.")
    return [a, b]


def _part(caller: str, first: Sequence[int], second: Sequence[int], mode: str) -> _Part:
    sizes = list(zip(first, second))
    if mode == "full":
        return [slice(0, (m + n - 1) * minimum(1, m * n)) for m, n in sizes]
    if mode == "same":
        return [slice(maximum(n - 1, 0) // 2, maximum(n - 1, 0) // 2 + m) for m, n in sizes]
    if mode != "valid":
        raise ValueError(f"{caller}: mode must be 'full', 'same' or 'valid', but got {mode!r}.")
    if len(sizes) > 1 and any(m < n for m, n in sizes) and any(m > n for m, n in sizes):
        raise ValueError(f"{caller}: with mode='valid', one of {first} and {second} must fit in the other.")
    return [slice(maximum(minimum(n, m) - 1, 0), maximum(m, n) * minimum(1, m * n)) for m, n in sizes]


def _direct(a: Array, b: Array, part: _Part, precision: lax.PrecisionLike) -> Array:
    signal, kernel = (a, b) if typical(a.size) >= typical(b.size) else (b, a)
    padding = [(k - 1 - kept.start, kept.stop - n) for kept, n, k in zip(part, signal.shape, kernel.shape)]
    return lax.conv_general_dilated(
        signal[None, None], fnp.flip(kernel)[None, None], (1,) * a.ndim, padding, precision=precision
    )[0, 0]


def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Sequence[int] | None = None
) -> Array:
    """`convolve` by Fourier transforms, which is faster for large kernels.

    It convolves along `axes`, or by default along all. The other axes are batches, and broadcast. Each element's
    rounding error is in proportion to the largest results, so small ones lose digits.
    """
    a, b = _operands("fftconvolve", in1, in2)
    along, dtype = to_axes("fftconvolve", axes, a.ndim), a.dtype
    a, b = widened(a), widened(b)
    first, second = (tuple(x.shape[axis] for axis in along) for x in (a, b))
    part = dict(zip(along, _part("fftconvolve", first, second, mode)))
    lengths = [maximum(m, 1) + maximum(n, 1) - 1 for m, n in zip(first, second)]
    sizes = [n if is_dynamic(n) else 1 << (n - 1).bit_length() for n in lengths]
    forward, back = (fnp.fft.fftn, fnp.fft.ifftn) if fnp.iscomplexobj(a) else (fnp.fft.rfftn, fnp.fft.irfftn)
    full = back(forward(a, sizes, along) * forward(b, sizes, along), sizes, along) if along else a * b
    return full[tuple(part.get(k, slice(None)) for k in range(a.ndim))].astype(dtype)


def _convolve(caller: str, a: Array, b: Array, mode: str, method: str, precision: lax.PrecisionLike) -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"{caller}: method must be 'auto', 'direct' or 'fft', but got {method!r}.")
    a = provided(
        a,
        [(1, a.size), (1, b.size)],
        ValueError,
        lambda: f"{caller} needs arrays that are not empty, but got shapes {a.shape} and {b.shape}.",
    )
    part = _part(caller, a.shape, b.shape, mode)
    if method == "fft":
        return fftconvolve(a, b, mode)
    if a.ndim != 1:
        return _direct(a, b, part, precision)
    if mode == "same":  # NumPy's "same" has the length of the longer operand, and SciPy's that of the first.
        return lax.slice_in_dim(fnp.convolve(a, b, precision=precision), part[0].start, part[0].stop)
    return fnp.convolve(a, b, mode, precision=precision)


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: lax.PrecisionLike = None,
) -> Array:
    """The convolution of two arrays of one rank, over every axis. Integers become floats.

    `mode` "full" keeps every shift at which they overlap. "same" keeps the middle of that, in the shape of `in1`,
    and "valid" keeps the shifts at which one lies wholly inside the other. `method="fft"` uses `fftconvolve`, and
    "auto" and "direct" both sum directly. `precision` changes nothing.

    Examples:
        >>> from tinyfn.scipy import signal
        >>> signal.convolve(fnp.array([1.0, 2.0, 3.0]), fnp.array([1.0, 10.0]))
        Array([ 1., 12., 23., 30.], dtype=float32)
    """
    a, b = _operands("convolve", in1, in2)
    return _convolve("convolve", a, b, mode, method, precision)


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: lax.PrecisionLike = None,
) -> Array:
    """The inner product of `in2`, conjugated, with `in1` at each shift. Options are as for `convolve`."""
    a, b = _operands("correlate", in1, in2)
    return _convolve("correlate", a, fnp.flip(b).conj(), mode, method, precision)


def _matrices(caller: str, in1: ArrayLike, in2: ArrayLike, boundary: str, fillvalue: float) -> list[Array]:
    if boundary != "fill" or fillvalue != 0:
        raise NotImplementedError(
            f"{caller} does not support boundary={boundary!r} with fillvalue={fillvalue}. "
            "Extend in1 with tinyfn.numpy.pad, and use mode='valid'."
        )
    a, b = _operands(caller, in1, in2)
    if a.ndim != 2:
        raise ValueError(f"{caller} needs two matrices, but got shapes {a.shape} and {b.shape}.")
    return [a, b]


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: lax.PrecisionLike = None,
) -> Array:
    """`convolve` of two matrices, with zeros beyond their edges.

    No other `boundary` or `fillvalue` is supported. For those, pad `in1` and use `mode="valid"`.
    """
    a, b = _matrices("convolve2d", in1, in2, boundary, fillvalue)
    return _convolve("convolve2d", a, b, mode, "direct", precision)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: lax.PrecisionLike = None,
) -> Array:
    """`correlate` of two matrices, with the options of `convolve2d`.

    As in SciPy, `mode="same"` centres a kernel of even size one place later than `correlate` does.
    """
    a, b = _matrices("correlate2d", in1, in2, boundary, fillvalue)
    return fnp.flip(_convolve("correlate2d", fnp.flip(a), b.conj(), mode, "direct", precision))
