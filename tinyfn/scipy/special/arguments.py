"""Brings the arguments of a special function, a distribution or an activation to one floating dtype."""

from __future__ import annotations

from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.convert import convert, promote
from tinyfn.core.promotion import canonical, inexact_dtype
from tinyfn.ir import dtypes


def inexact(caller: str, *operands: Any) -> list[Array]:
    """The operands in their common dtype, which is made floating if it is not."""
    arrays = promote(caller, *operands)
    _, dtype, weak = arrays[0]._aval
    return arrays if dtype.is_inexact else [convert(x, canonical(inexact_dtype(dtype)), weak) for x in arrays]


def floating(caller: str, *operands: Any) -> list[Array]:
    """Like `inexact`, for a function that has no complex version."""
    arrays = inexact(caller, *operands)
    if arrays[0]._aval.dtype.is_complex:
        raise ValueError(f"{caller} is defined for real numbers only, but got {arrays[0].dtype}.")
    return arrays


def is_double(x: Array) -> bool:
    """Whether `x` needs the longer series that 53 bits of precision take."""
    return x._aval.dtype is dtypes.float64 or x._aval.dtype is dtypes.complex128


def like(result: Array, x: Array) -> Array:
    """`result` in the dtype and weakness of `x`."""
    return convert(result, x._aval.dtype, x.weak_type)
