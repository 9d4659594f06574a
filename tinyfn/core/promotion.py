"""From the dtypes that users write to the IR's, and the lattice that promotes them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinyfn.core.config import settings
from tinyfn.core.errors import TypePromotionError
from tinyfn.core.tracebacks import warn
from tinyfn.ir import dtypes as dt
from tinyfn.ir.dtypes import DType

float0: np.dtype[Any] = np.dtype([("float0", np.void, 0)])  # The tangent of an integer. It holds nothing.
# In a graph, float0 is a byte that nothing reads, so that it passes through every transform as other arrays do.
FLOAT0 = DType("float0", "opaque", np.uint8)
_FROM_NUMPY = {**dt.FROM_NUMPY, float0: FLOAT0}

_NARROWED = {dt.int64: dt.int32, dt.uint64: dt.uint32, dt.float64: dt.float32, dt.complex128: dt.complex64}
_OF_PYTHON = {bool: dt.bool_, int: dt.int64, float: dt.float64, complex: dt.complex128}

# Python's own types stand for the weak ones. Each entry lists the types just above it.
_ABOVE: dict[DType | type, tuple[DType | type, ...]] = {
    dt.bool_: (int,),
    int: (dt.uint8, dt.int8),
    dt.uint8: (dt.uint16, dt.int16),
    dt.uint16: (dt.uint32, dt.int32),
    dt.uint32: (dt.uint64, dt.int64),
    dt.uint64: (float,),
    dt.int8: (dt.int16,),
    dt.int16: (dt.int32,),
    dt.int32: (dt.int64,),
    dt.int64: (float,),
    float: (dt.float8_e4m3fn, dt.float8_e5m2, dt.bfloat16, dt.float16, complex),
    dt.bfloat16: (dt.float32,),
    dt.float16: (dt.float32,),
    dt.float32: (dt.float64, dt.complex64),
    dt.float64: (dt.complex128,),
    complex: (dt.complex64,),
    dt.complex64: (dt.complex128,),
}


def canonical(dtype: DType) -> DType:
    """Without `enable_x64`, 64-bit types become their 32-bit siblings."""
    return dtype if settings.enable_x64 else _NARROWED.get(dtype, dtype)


def default_dtype(kind: type) -> DType:
    """The dtype of a Python `bool`, `int`, `float` or `complex`."""
    return canonical(_OF_PYTHON[kind])


def exact_dtype(dtype: Any) -> DType:
    """The IR's dtype for anything that NumPy takes as one, 64-bit types included."""
    if isinstance(dtype, DType):
        return dtype
    found = _FROM_NUMPY.get(np.dtype(dtype).newbyteorder("="))
    if found is None and np.dtype(dtype).type.__module__ == "ml_dtypes":
        nearest = (
            "float8_e4m3fn, float8_e5m2 or bfloat16" if "float" in np.dtype(dtype).name else "int8 or uint8"
        )
        raise TypeError(f"dtype {np.dtype(dtype)} is not supported. Use {nearest}.")
    if found is None:
        raise TypeError(f"dtype {np.dtype(dtype)} is not supported: arrays hold booleans and numbers.")
    return found


def to_dtype(dtype: Any) -> DType:
    """The IR's dtype for a user's `dtype=` argument. It warns if a 64-bit type had to be narrowed."""
    exact = exact_dtype(dtype)
    result = canonical(exact)
    if result is not exact and not any(dtype is kind for kind in _OF_PYTHON):
        warn(f"{exact} was requested, but becomes {result} without enable_x64.")
    return result


def public_dtype(dtype: DType) -> Any:
    """What `Array.dtype` shows: NumPy's dtype, except for keys."""
    return dtype if dtype is dt.key else float0 if dtype is FLOAT0 else dtype.storage


@functools.cache
def _at_or_above(node: DType | type) -> frozenset[DType | type]:
    return frozenset([node]).union(*map(_at_or_above, _ABOVE.get(node, ())))


def _python_type(dtype: DType) -> type:
    return complex if dtype.is_complex else float if dtype.is_float else int


@functools.cache
def _join(types: frozenset[tuple[DType, bool]]) -> tuple[DType, bool]:
    all_weak = all(weak for _, weak in types)
    nodes = [_python_type(dtype) if weak and not all_weak else dtype for dtype, weak in types]
    common = frozenset.intersection(*map(_at_or_above, nodes))
    for node in common:
        if _at_or_above(node) == common:
            return (node, all_weak) if isinstance(node, DType) else (_OF_PYTHON[node], True)
    names = " and ".join(sorted(str(dtype) for dtype, _ in types))
    if any(dtype is dt.key for dtype, _ in types):
        raise TypeError(f"cannot combine {names}. To get a key's words, use random.key_data.")
    if any(dtype is FLOAT0 for dtype, _ in types):
        raise TypeError(
            f"cannot combine {names}: float0 is the derivative with respect to an integer, and holds no "
            "numbers. For zeros, convert it with astype."
        )
    raise TypePromotionError(f"{names} have no common dtype. Convert one of them with astype.")


def join(types: Iterable[tuple[DType, bool]]) -> tuple[DType, bool]:
    """The dtype and weakness that pairs of (dtype, weak) promote to."""
    dtype, weak = _join(frozenset(types))
    return canonical(dtype), weak


def inexact_dtype(dtype: DType) -> DType:
    """The floating type that a function such as `sin` computes in."""
    return dtype if dtype.is_inexact else dt.float64 if dtype.itemsize == 8 else dt.float32
