"""Window functions, which taper a signal towards its ends."""

from __future__ import annotations

import math

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.sizes import maximum
from tinyfn.numpy import arithmetic
from tinyfn.numpy.creation import arange
from tinyfn.numpy.datatypes import result_type
from tinyfn.numpy.elementary import cos, exp, i0, sqrt
from tinyfn.numpy.searching import static_size
from tinyfn.numpy.selection import where


def _across(caller: str, size: int) -> Array:
    """Points from -1 to 1. A single one lies in the middle."""
    size = static_size(size if isinstance(size, Array) else maximum(size, 0), caller, "M")
    return (2 * arange(size, dtype=float) - (size - 1)) / maximum(size - 1, 1)


def bartlett(M: int) -> Array:
    """A triangular window of `M` points, with zeros at its ends."""
    return 1 - abs(_across("bartlett", M))


def blackman(M: int) -> Array:
    """Blackman's window of `M` points: a constant and two cosines."""
    angle = math.pi * _across("blackman", M)
    return 0.42 + 0.5 * cos(angle) + 0.08 * cos(2 * angle)


def hamming(M: int) -> Array:
    """Hamming's window of `M` points: a raised cosine that ends at 0.08."""
    return 0.54 + 0.46 * cos(math.pi * _across("hamming", M))


def hanning(M: int) -> Array:
    """Hann's window of `M` points: a raised cosine that ends at zero."""
    return 0.5 + 0.5 * cos(math.pi * _across("hanning", M))


def kaiser(M: int, beta: ArrayLike) -> Array:
    """Kaiser's window of `M` points, which narrows as `beta` grows."""
    x = _across("kaiser", M)
    height, beta = sqrt((1 - x) * (1 + x)), arithmetic.abs(beta)
    # Scaled Bessel functions cannot overflow, but have a kink at zero, so they serve only a large beta.
    is_large = beta > 1
    small, large = where(is_large, 0, beta), where(is_large, beta, 1).astype(result_type(beta, x))
    scaled = lax.bessel_i0e(large * height) / lax.bessel_i0e(large) * exp(-large * (x * x / (1 + height)))
    return where(is_large, scaled, i0(small * height) / i0(small.astype(large.dtype)))
