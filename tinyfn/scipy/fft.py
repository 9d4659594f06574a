"""The discrete cosine transform, as the Fourier transform of a signal followed by its mirror image."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.sizes import has_negative, is_dynamic
from tinyfn.numpy.operands import as_inexact, to_axes, to_sizes, widened

__all__ = ["dct", "dctn", "idct", "idctn"]

_Sizes = Sequence[int] | None


def _factors(n: int, norm: str | None, like: Array) -> Array | NDArray:
    """What turns each frequency of the signal padded to `2 n` into its cosine's coefficient."""
    if is_dynamic(n):
        k, size = fnp.arange(n, dtype=like.dtype), fnp.asarray(n, like.dtype)
        scale = (
            fnp.sqrt(fnp.where(k == 0, 1, 2) / size)
            if norm == "ortho"
            else 1 / size
            if norm == "forward"
            else 2
        )
        return scale * fnp.exp(-0.5j * math.pi * k / size)
    scales = np.full(n, {"ortho": math.sqrt(2 / n), "forward": 1 / n}.get(norm or "", 2.0))
    if norm == "ortho":
        scales[0] /= math.sqrt(2)
    return scales * np.exp(-0.5j * np.pi * np.arange(n) / n)


def _forward(x: Array, n: int, norm: str | None) -> Array:
    spectrum = fnp.fft.rfft(x[..., :n], 2 * n)[..., :n]
    return (spectrum * fnp.asarray(_factors(n, norm, x), spectrum.dtype)).real


def _inverse(y: Array, n: int, norm: str | None) -> Array:
    y = y[..., :n]
    factors, dtype = 2 / _factors(n, norm, y), fnp.result_type(y, 1j)
    factors = fnp.asarray(factors, dtype) if is_dynamic(y.shape[-1]) else factors
    factors = fnp.asarray(factors[: y.shape[-1]], dtype)
    return fnp.fft.irfft(y * factors, 2 * n)[..., :n]


def _transform(
    caller: str, one: Callable[..., Array], x: ArrayLike, type: int, s: _Sizes, axes: _Sizes, norm: str | None
) -> Array:
    if type != 2:
        raise NotImplementedError(f"{caller} does not support type={type}, only type 2.")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"{caller}: norm must be 'backward', 'ortho' or 'forward', but got {norm!r}.")
    y = widened(as_inexact(caller, x)[0])
    if fnp.iscomplexobj(y):
        return lax.complex(*(_transform(caller, one, part, type, s, axes, norm) for part in (y.real, y.imag)))
    along = to_axes(caller, range(-len(s), 0) if axes is None and s is not None else axes, y.ndim)
    sizes = [y.shape[axis] for axis in along] if s is None else to_sizes(caller, s)
    if len(sizes) != len(along) or has_negative([n - 1 for n in sizes]):
        raise ValueError(f"{caller} needs a positive length for each of the axes {along}, but got {sizes}.")
    for axis, n in zip(along, sizes):
        y = fnp.moveaxis(one(fnp.moveaxis(y, axis, -1), n, norm), -1, axis)
    return y


def dct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete cosine transform of `x` along `axis`. Only `type=2` is supported.

    Coefficient k is `2 * sum(x[i] * cos(pi * k * (2 * i + 1) / (2 * n)))`, after `x` is cut or padded with zeros to
    the length `n`. `norm="ortho"` scales the transform so that it keeps lengths, and "forward" divides it by
    `2 * n`. None and "backward" leave that division to `idct`.
    """
    return _transform("dct", _forward, x, type, None if n is None else [n], [axis], norm)


def idct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `dct` with the same `norm`, after the coefficients along `axis` are cut or padded to `n`."""
    return _transform("idct", _inverse, x, type, None if n is None else [n], [axis], norm)


def dctn(
    x: ArrayLike, type: int = 2, s: _Sizes = None, axes: _Sizes = None, norm: str | None = None
) -> Array:
    """`dct` along each of `axes`, with the lengths `s`. By default these are the last `len(s)` axes, or all."""
    return _transform("dctn", _forward, x, type, s, axes, norm)


def idctn(
    x: ArrayLike, type: int = 2, s: _Sizes = None, axes: _Sizes = None, norm: str | None = None
) -> Array:
    """The inverse of `dctn` with the same `axes` and `norm`."""
    return _transform("idctn", _inverse, x, type, s, axes, norm)


_publish(globals())
