"""Turns what users pass into arrays, and arrays into one another's dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.backends.cpu.buffers import aligned_copy
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ArrayType, Aval, Literal
from tinyfn.core.config import settings
from tinyfn.core.devices import current_device, is_on_host
from tinyfn.core.devices.shardings import SingleDeviceSharding
from tinyfn.core.devices.storage import from_host
from tinyfn.core.promotion import FLOAT0, canonical, default_dtype, exact_dtype, join
from tinyfn.core.trace import Tracer, owner
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.sizes import Dim, inconclusive
from tinyfn.ir.uop import const

# Run-time type checkers such as beartype read this, and refuse `np.ndarray[Any, Any]`.
ArrayLike = Array | np.ndarray | np.generic | bool | int | float | complex
_PYTHON_SCALARS: tuple[type, ...] = (bool, int, float, complex)


def as_array(x: Any, caller: str = "tinyfn") -> Array:
    """An array, a NumPy array or scalar, or a Python scalar, as an Array. NumPy's data is copied."""
    if isinstance(x, Array):
        return x
    if isinstance(x, np.ndarray | np.generic):
        return from_numpy(x)
    for kind in _PYTHON_SCALARS:
        if isinstance(x, kind):
            return scalar(kind(x), default_dtype(kind), weak=kind is not bool)
    if hasattr(x, "__jax_array__") and not isinstance(x, type):
        return as_array(x.__jax_array__(), caller)
    advice = " Convert it with tinyfn.numpy.array." if isinstance(x, list | tuple) else ""
    if hasattr(x, "todense"):
        advice = (
            " Use its own operators, wrap the function in experimental.sparse.sparsify, or call todense()."
        )
    raise TypeError(f"{caller} needs an array or a scalar, but got {type(x).__name__}: {x!r:.60}.{advice}")


def as_operand(x: Any, caller: str = "tinyfn") -> Array:
    """As `as_array`, for a value that enters a transformed function.

    NumPy's 64-bit integers keep their width if one of them needs it. The function never saw them as they were, so it
    could not tell that they had wrapped.
    """
    if type(x) is not Array and isinstance(x, np.ndarray | np.integer) and x.dtype.kind in "iu":
        exact = exact_dtype(x.dtype)
        if (narrow := canonical(exact)) is not exact and (x.astype(narrow.storage) != x).any():
            return from_numpy(x, exact)
    return as_array(x, caller)


def from_numpy(x: Any, dtype: DType | None = None) -> Array:
    """A copy of a NumPy array or scalar, of any layout, in `dtype` or its own canonical one."""
    if isinstance(x, np.ma.MaskedArray):
        raise ValueError("masked arrays are not supported: the mask would be lost. Use x.filled(value).")
    dtype = dtype or canonical(exact_dtype(x.dtype))
    if dtype is FLOAT0:
        return on_current_device(np.zeros(x.shape, dtype.storage), dtype)
    with np.errstate(all="ignore"):
        buffer = aligned_copy(x, dtype.storage)
    if isinstance(x, np.generic) and buffer == buffer:  # A constant would lose a NaN's payload.
        return Literal(buffer.item(), dtype, False)
    return on_current_device(buffer, dtype)


def on_current_device(buffer: NDArray, dtype: DType) -> Array:
    """An array that takes over `buffer`."""
    if settings.default_device is None or is_on_host():
        return Array(Aval(buffer.shape, dtype), buffer)
    placed = from_host(buffer, SingleDeviceSharding(current_device()), committed=False)
    return Array(Aval(buffer.shape, dtype), placed)


def scalar(value: Any, dtype: DType, weak: bool = False) -> Array:
    """A Python scalar as a constant of `dtype`, or a dynamic size as a traced value."""
    if type(value) is Dim:
        if owner(()) is None:
            raise inconclusive(f"the value of {value}", value)
        return apply(const, value, dtype, weak=weak)
    if dtype.is_integer:
        # A number that fits 32 bits wraps into a narrower type.
        lowest = -(1 << max(dtype.bits, 32) - 1)
        if not lowest <= value <= max(dtype.highest.real, 2**31 - 1):
            advice = "Use a float, or enable_x64."
            raise OverflowError(f"the Python number {value} does not fit {dtype}. {advice}")
    return Literal(value, dtype, weak)


Dim.__jax_array__ = lambda size: scalar(size, default_dtype(int), weak=True)
Dim.widened = lambda size: scalar(size, dtypes.int64)


def aval_of(x: Any, caller: str = "tinyfn") -> Aval:
    """The type of an array-like value or a ShapeDtypeStruct, without copying any data."""
    if isinstance(x, Array | ArrayType):
        return x._aval
    if isinstance(x, np.ndarray):
        return Aval(x.shape, canonical(exact_dtype(x.dtype)))
    return Aval((), default_dtype(int), True) if type(x) is Dim else as_array(x, caller)._aval


def convert(x: Array, dtype: DType, weak: bool = False) -> Array:
    """`x` with another dtype or weakness."""
    aval = x._aval
    if aval.dtype is dtype and aval.weak == weak:
        return x
    if FLOAT0 in (aval.dtype, dtype):
        return zeros(Aval(aval.shape, dtype, weak))
    if type(x) is Literal and (dtype.is_inexact or not aval.dtype.is_inexact) and not aval.dtype.is_complex:
        return Literal(x._value, dtype, weak, x._depth)
    if aval.dtype is not dtype:
        return apply(build.cast, x, dtype, weak=weak)
    if isinstance(x, Tracer):
        return Tracer(x._trace, x._node, weak)
    return Array(Aval(aval.shape, dtype, weak), x._stored())


def promote(caller: str, *operands: Any) -> list[Array]:
    """The operands as arrays of their common dtype and weakness. Shapes are left alone."""
    values = [x if type(x) in _PYTHON_SCALARS else as_array(x, caller) for x in operands]
    types = {
        x._aval[1:] if isinstance(x, Array) else (default_dtype(type(x)), type(x) is not bool) for x in values
    }
    dtype, weak = next(iter(types)) if len(types) == 1 else join(types)
    return [convert(x, dtype, weak) if isinstance(x, Array) else scalar(x, dtype, weak) for x in values]


def zeros(aval: Aval) -> Array:
    return apply(build.broadcast, Literal(0, aval.dtype, False), aval.shape, weak=aval.weak)


def normalize_axis(axis: Any, ndim: int, caller: str = "tinyfn") -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if hasattr(axis, "__index__") and -ndim <= (position := axis.__index__()) < ndim:
        return position % ndim
    error = ValueError if hasattr(axis, "__index__") else TypeError
    raise error(f"{caller}: axis {axis!r} is not an axis of an array with {ndim} dimensions.")
