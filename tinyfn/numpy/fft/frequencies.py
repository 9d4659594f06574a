"""Which frequency each element of a transform holds, and reordering them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.ir.sizes import as_size
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.creation import arange, zeros
from tinyfn.numpy.datatypes import result_type
from tinyfn.numpy.manipulation import roll
from tinyfn.numpy.operands import to_sizes, widened
from tinyfn.numpy.selection import where


def _count(caller: str, n: int) -> int:
    if isinstance(n, Sequence):
        raise ValueError(f"{caller}: n must be one integer, but got {n}.")
    return as_size(n)


def _per_unit(caller: str, cycles: Array, n: int, d: ArrayLike, dtype: Any, device: Any) -> Array:
    if isinstance(d, Sequence):
        raise ValueError(f"{caller}: d must be one spacing, but got {d}.")
    wanted = zeros((), float if dtype is None else dtype)
    wide = widened(wanted).dtype  # A count may not fit in 16 bits where a frequency does.
    frequencies = asarray(cycles, wide, device=device) / (asarray(d, wide) * (1.0 * n))
    return frequencies.astype(result_type(wanted, 1.0))


def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Array:
    """The frequencies of `fft` for `n` samples that lie `d` apart.

    They are in cycles per unit of `d`. Zero and the positive ones come first, and then the negative ones,
    rising.

    Examples:
        >>> fnp.fft.fftfreq(4, d=0.125)
        Array([ 0.,  2., -4., -2.], dtype=float32)
    """
    n = _count("fftfreq", n)
    k = arange(n)
    return _per_unit("fftfreq", where(k < (n + 1) // 2, k, k - n), n, d, dtype, device)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Array:
    """The frequencies of `rfft` for `n` samples that lie `d` apart.

    They are in cycles per unit of `d`, and there are `n // 2 + 1`, from zero up.
    """
    return _per_unit("rfftfreq", arange(_count("rfftfreq", n) // 2 + 1), n, d, dtype, device)


def _rolled_halfway(caller: str, x: ArrayLike, axes: int | Sequence[int] | None, direction: int) -> Array:
    x = as_array(x, caller)
    for each in range(x.ndim) if axes is None else to_sizes(caller, axes):
        axis = normalize_axis(each, x.ndim, caller)
        x = roll(x, direction * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: ArrayLike, axes: int | Sequence[int] | None = None) -> Array:
    """Moves frequency zero to the middle of `axes`, or of all axes, so that the frequencies rise."""
    return _rolled_halfway("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: int | Sequence[int] | None = None) -> Array:
    """Undoes `fftshift`."""
    return _rolled_halfway("ifftshift", x, axes, -1)
