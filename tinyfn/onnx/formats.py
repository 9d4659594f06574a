"""ONNX's element types, and conversion between them.

A *narrow* type, such as int4, is one that tinyfn has no dtype for. Its values are held exactly in a wider one.
"""

from __future__ import annotations

from typing import Any, Literal

import ml_dtypes
import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array

DType = np.dtype[Any]
Rounding = Literal["up", "down", "nearest"]

# By their numbers in TensorProto.DataType.
_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4",
    23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2", 27: "float6_e2m3fn", 28: "float6_e3m2fn",
}  # fmt: skip
DTYPES: dict[int, DType] = {code: np.dtype(getattr(ml_dtypes, name, name)) for code, name in _NAMES.items()}
CODES = {dtype: code for code, dtype in DTYPES.items()}
_HOLDERS = {
    DTYPES[code]: np.dtype(holder)
    for holder, codes in {"uint8": (21, 25), "int8": (22, 26), "float32": (18, 20, 23, 24, 27, 28)}.items()
    for code in codes
}


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise NotImplementedError("tensors of strings" if code == 8 else f"the element type {code}")
    return DTYPES[code]


def holder(dtype: DType) -> DType:
    """The dtype of the arrays that hold values of an ONNX type."""
    return _HOLDERS.get(dtype, dtype)


def is_narrow(dtype: DType) -> bool:
    return dtype in _HOLDERS


def is_integer(dtype: DType) -> bool:
    return holder(dtype).kind in "iu"


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def lowest(dtype: DType) -> Any:
    """The value that no other is below."""
    return -np.inf if is_float(dtype) else ml_dtypes.iinfo(dtype).min if is_integer(dtype) else False


def highest(dtype: DType) -> Any:
    """The value that no other is above."""
    return np.inf if is_float(dtype) else ml_dtypes.iinfo(dtype).max if is_integer(dtype) else True


def widened(x: Array) -> Array:
    """`x` as floats of at least 32 bits, for a computation of several steps that is rounded once at the end."""
    if is_float(x.dtype):
        return x.astype(np.float32) if x.itemsize < 4 else x
    return x.astype(np.float32 if x.itemsize < 4 else np.float64)


def converted(x: Array, dtype: DType, saturate: bool = True, rounding: Rounding = "up") -> Array:
    """`x` converted as Cast does it."""
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(widened(x), saturate, rounding).astype(holder(dtype))
    if is_float(dtype) and dtype.itemsize == 1:
        return _small_float(widened(x), dtype, saturate).astype(holder(dtype))
    if is_narrow(dtype):
        low, count = lowest(dtype), highest(dtype) - lowest(dtype) + 1
        return (((x.astype(np.int32) - low) & count - 1) + low).astype(holder(dtype))
    return x.astype(dtype)


def _small_float(x: Array, dtype: DType, saturate: bool) -> Array:
    """The nearest value of a float type of at most 8 bits. Rounding passes derivatives on, as any cast does."""
    limits, fixed = ml_dtypes.finfo(dtype), lax.stop_gradient(x)
    largest, has_nan = float(limits.max), limits.bits == 8
    exponent = fnp.maximum(fnp.frexp(fixed)[1] - 1, limits.minexp)
    spacing = fnp.ldexp(fnp.ones_like(fixed), exponent - limits.nmant)
    rounded = fnp.round(fixed / spacing) * spacing
    rounded = fnp.where(fnp.isfinite(fixed), rounded - (fixed - x), fixed)
    if saturate or not has_nan:
        rounded = fnp.clip(rounded, -largest, largest)
    else:
        beyond = rounded * np.inf if dtype.name == "float8_e5m2" else np.nan
        rounded = fnp.where(abs(rounded) > largest, beyond, rounded)
    if dtype.name.endswith("uz"):  # These have no negative zero.
        return fnp.where(rounded == 0, 0, rounded)
    return rounded if has_nan else fnp.where(fnp.isnan(rounded), 0, rounded)


def _power_of_two(x: Array, saturate: bool, rounding: Rounding) -> Array:
    """The type float8_e8m0, which has an exponent and nothing else."""
    x = abs(lax.stop_gradient(x))
    fraction, exponent = fnp.frexp(x)
    goes_up: Any = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[rounding]
    exponent = fnp.where(x == 0, -128, fnp.where(fnp.isinf(x), 128, exponent - 1 + goes_up))
    power = fnp.ldexp(fnp.ones_like(x), fnp.clip(exponent, -127, 127))
    return fnp.where(fnp.isnan(x) | ((abs(exponent) > 127) & (not saturate)), np.nan, power)
