"""Packing bits into bytes, and back."""

from __future__ import annotations

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.ir.sizes import maximum
from tinyfn.numpy.creation import arange
from tinyfn.numpy.manipulation import moveaxis
from tinyfn.numpy.padding import pad


def _bit_numbers(bitorder: str, caller: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f"{caller}: bitorder must be 'big' or 'little', but got {bitorder!r}.")
    numbers = arange(8, dtype="uint8")
    return 7 - numbers if bitorder == "big" else numbers


def _axis_last(a: Array, axis: int | None, caller: str) -> Array:
    return a.ravel() if axis is None else moveaxis(a, normalize_axis(axis, a.ndim, caller), -1)


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Packs each eight elements along `axis` into a uint8, with a bit set for each that is nonzero.

    Without an `axis`, the array is flattened. With `bitorder="big"` the first element is the highest bit, and
    with "little" the lowest. The last byte is filled up with zeros.
    """
    a = as_array(a, "packbits")
    if a._aval.dtype.is_inexact:
        raise TypeError(f"packbits needs booleans or integers, but got {a.dtype}.")
    bits = _axis_last((a != 0).astype("uint8"), axis, "packbits")
    count = (bits.shape[-1] + 7) // 8
    bits = pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, 8 * count - bits.shape[-1])])
    octets = bits.reshape(*bits.shape[:-1], count, 8)
    return moveaxis((octets << _bit_numbers(bitorder, "packbits")).sum(-1, dtype="uint8"), -1, axis or 0)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of a uint8 array along `axis`: the first `count`, or all but the last `-count`.

    It undoes `packbits`, with the same `axis` and `bitorder`. A `count` beyond the last bit adds zeros.
    """
    a = as_array(a, "unpackbits")
    if a.dtype != "uint8":
        raise TypeError(f"unpackbits needs uint8, but got {a.dtype}.")
    a = _axis_last(a, axis, "unpackbits")
    bits = (a[..., None] >> _bit_numbers(bitorder, "unpackbits") & 1).reshape(*a.shape[:-1], 8 * a.shape[-1])
    missing = maximum(bits.shape[-1], 0 if count is None else count) - bits.shape[-1]
    return moveaxis(pad(bits, [(0, 0)] * (a.ndim - 1) + [(0, missing)])[..., :count], -1, axis or 0)
