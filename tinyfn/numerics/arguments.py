"""Brings the arguments of a special function, a distribution or an activation to one floating dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, convert, promote
from tinyfn.core.promotion import canonical, inexact_dtype
from tinyfn.ir import dtypes
from tinyfn.numpy.operands import widened

P = ParamSpec("P")

_NARROW = frozenset(dtype.storage for dtype in dtypes.NUMERIC if dtype.is_narrow_float)
_ARRAYS = (Array, np.ndarray, np.generic)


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


def _is_narrow(x: Any) -> bool:
    return isinstance(x, _ARRAYS) and x.dtype in _NARROW


def rounded_once(function: Callable[P, Array]) -> Callable[P, Array]:
    """Runs `function` in float32 when it is given narrower floats, and rounds only its result.

    Counts and Python scalars among the arguments so keep the digits that 16 bits would lose.
    """

    def wide(x: Any) -> Any:
        return widened(as_array(x)) if _is_narrow(x) else x

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Array:
        given = (*args, *kwargs.values())
        if not any(map(_is_narrow, given)):
            return function(*args, **kwargs)
        result = function(*map(wide, args), **{name: wide(x) for name, x in kwargs.items()})
        dtype = promote(function.__name__, *(x for x in given if isinstance(x, _ARRAYS)))[0]._aval.dtype
        return result if result._aval.dtype.is_complex else convert(result, dtype)

    return call


def is_double(x: Array) -> bool:
    """Whether `x` needs the longer series that 53 bits of precision take."""
    return x._aval.dtype is dtypes.float64 or x._aval.dtype is dtypes.complex128


def like(result: Array, x: Array) -> Array:
    """`result` in the dtype and weakness of `x`."""
    return convert(result, x._aval.dtype, x.weak_type)
