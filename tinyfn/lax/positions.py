"""Integers that are positions along an axis, in a dtype that arithmetic with the axis's size cannot overflow."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.config import settings
from tinyfn.core.convert import convert
from tinyfn.ir import dtypes
from tinyfn.lax.operands import INTEGER, checked


def saturated(indices: Any) -> Any:
    """NumPy's 64-bit indices, clipped so that one which is out of bounds stays so when it becomes 32 bits."""
    if isinstance(indices, np.ndarray | np.integer) and not settings.enable_x64:
        if indices.dtype.kind in "iu" and indices.itemsize == 8:
            return indices.clip(-(2**31) if indices.dtype.kind == "i" else 0, 2**31 - 1)
    return indices


def at_least_32_bits(indices: Array) -> Array:
    """A size of 200 would wrap if it were compared with an int8."""
    return convert(indices, dtypes.int32) if indices.itemsize < 4 else indices


def as_positions(name: str, indices: Any) -> Array:
    return checked(name, INTEGER, saturated(indices))
