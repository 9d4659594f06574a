"""The element types of the IR. Each is a single object, so `is` compares them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tinyfn.ir.sizes import typical

Scalar = bool | int | float | complex


class DType:
    """An element type, and the NumPy dtype that stores it."""

    def __init__(self, name: str, kind: str, storage: Any) -> None:
        self.name = name
        self.storage: np.dtype[Any] = np.dtype(storage)
        self.itemsize: int = self.storage.itemsize
        self.bits: int = 8 * self.itemsize
        self.is_bool: bool = kind == "bool"
        self.is_signed: bool = kind == "signed"
        self.is_unsigned: bool = kind == "unsigned"
        self.is_integer: bool = self.is_signed or self.is_unsigned
        self.is_float: bool = kind == "float"
        self.is_complex: bool = kind == "complex"
        self.is_inexact: bool = self.is_float or self.is_complex
        self.is_narrow_float: bool = self.is_float and self.itemsize < 4
        BY_NAME[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @property
    def lowest(self) -> Scalar:
        """The value that no other is below."""
        if self.is_inexact:
            return -self.highest
        return -(1 << self.bits - 1) if self.is_signed else self.round(0)

    @property
    def highest(self) -> Scalar:
        """The value that no other is above."""
        if self is float8_e4m3fn:  # It has no infinity.
            return float(ml_dtypes.finfo(self.storage).max)
        if self.is_inexact:
            return float("inf")
        return (1 << self.bits - 1) - 1 if self.is_signed else self.round(-1)  # -1 wraps to all ones.

    def round(self, value: Scalar) -> Scalar:
        """The Python scalar that `value` becomes when it is stored in this type. Integers wrap."""
        if self.is_bool:
            return bool(value)
        if self.is_inexact:
            if value in (1, -1) or (type(value) is int and not value):  # Every float type holds these.
                return complex(value) if self.is_complex else float(value.real)
            if self.bits >= 32 and not self.is_complex and abs(value) < 1e38:
                return float(self.storage.type(value.real))
            with np.errstate(over="ignore"):
                return self.storage.type(value if self.is_complex else float(value.real)).item()
        whole = int(value.real)
        if self is index:
            return whole
        lowest = -(1 << self.bits - 1) if self.is_signed else 0
        return (whole - lowest) % (1 << self.bits) + lowest


class extended(np.generic):
    """For `issubdtype`: the dtypes that NumPy does not have."""


class prng_key(extended):
    """For `issubdtype`: the dtypes of typed random keys."""


class KeyDType(DType):
    """The one dtype that users see as it is, so it has a scalar type as NumPy's dtypes do."""

    type = prng_key


BY_NAME: dict[str, DType] = {}


def named(name: str) -> DType:
    return BY_NAME[name]


def counting(count: int) -> DType:
    """The integer type for positions among `count` elements."""
    return int32 if typical(count) < 2**31 else int64


bool_: DType = DType("bool", "bool", np.bool_)
int8: DType = DType("int8", "signed", np.int8)
int16: DType = DType("int16", "signed", np.int16)
int32: DType = DType("int32", "signed", np.int32)
int64: DType = DType("int64", "signed", np.int64)
uint8: DType = DType("uint8", "unsigned", np.uint8)
uint16: DType = DType("uint16", "unsigned", np.uint16)
uint32: DType = DType("uint32", "unsigned", np.uint32)
uint64: DType = DType("uint64", "unsigned", np.uint64)
float8_e4m3fn: DType = DType("float8_e4m3fn", "float", ml_dtypes.float8_e4m3fn)
float8_e5m2: DType = DType("float8_e5m2", "float", ml_dtypes.float8_e5m2)
bfloat16: DType = DType("bfloat16", "float", ml_dtypes.bfloat16)
float16: DType = DType("float16", "float", np.float16)
float32: DType = DType("float32", "float", np.float32)
float64: DType = DType("float64", "float", np.float64)
complex64: DType = DType("complex64", "complex", np.complex64)
complex128: DType = DType("complex128", "complex", np.complex128)

NUMERIC = tuple(BY_NAME.values())
FROM_NUMPY = {dtype.storage: dtype for dtype in NUMERIC}

key: DType = KeyDType("key<fry>", "opaque", np.uint64)  # A threefry key: its first word is the high half.
token: DType = DType("token", "opaque", np.uint8)  # Orders effects. Its value means nothing.
index: DType = DType("index", "signed", np.int64)  # Address arithmetic inside kernels. It never wraps.
void: DType = DType("void", "opaque", np.uint8)  # Statements, and nodes with several results.

UNSIGNED = {1: uint8, 2: uint16, 4: uint32, 8: uint64}  # By size in bytes.
SIGNED = {1: int8, 2: int16, 4: int32, 8: int64}
REAL_PART = {complex64: float32, complex128: float64}
COMPLEX_OF = {float32: complex64, float64: complex128}
