"""The scalar types, such as `float32`, and the functions that ask about dtypes."""

from __future__ import annotations

from typing import Any, Literal, overload

import ml_dtypes
import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array, ArrayType
from tinyfn.core.config import enable_x64
from tinyfn.core.convert import ArrayLike, aval_of
from tinyfn.core.promotion import canonical, default_dtype, exact_dtype, join, public_dtype
from tinyfn.ir import dtypes
from tinyfn.ir.dtypes import DType, prng_key
from tinyfn.numpy.conversion import asarray


class ScalarType(type):
    """Stands for a dtype wherever NumPy's scalar type does, but calling it makes an Array."""

    dtype: np.dtype[Any]

    def __call__(cls, x: Any) -> Array:
        return asarray(x, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(dtype: DType) -> ScalarType:
    doc = f"The {dtype} dtype. Calling it converts a value to an array of that dtype."
    return ScalarType(dtype.name, (), {"dtype": dtype.storage, "__module__": "tinyfn.numpy", "__doc__": doc})


bool_: ScalarType = _scalar_type(dtypes.bool_)
int8: ScalarType = _scalar_type(dtypes.int8)
int16: ScalarType = _scalar_type(dtypes.int16)
int32: ScalarType = _scalar_type(dtypes.int32)
int64: ScalarType = _scalar_type(dtypes.int64)
int_ = int64
uint8: ScalarType = _scalar_type(dtypes.uint8)
uint16: ScalarType = _scalar_type(dtypes.uint16)
uint32: ScalarType = _scalar_type(dtypes.uint32)
uint64: ScalarType = _scalar_type(dtypes.uint64)
uint = uint64
float8_e4m3fn: ScalarType = _scalar_type(dtypes.float8_e4m3fn)
float8_e5m2: ScalarType = _scalar_type(dtypes.float8_e5m2)
bfloat16: ScalarType = _scalar_type(dtypes.bfloat16)
float16: ScalarType = _scalar_type(dtypes.float16)
float32: ScalarType = _scalar_type(dtypes.float32)
single = float32
float64: ScalarType = _scalar_type(dtypes.float64)
double = float64
float_ = float64
complex64: ScalarType = _scalar_type(dtypes.complex64)
csingle = complex64
complex128: ScalarType = _scalar_type(dtypes.complex128)
cdouble = complex128
complex_ = complex128


class _NameOnly(ScalarType):
    """A type of ml_dtypes that can be compared and asked about, but that no array holds."""

    def __call__(cls, x: Any) -> Array:
        nearest = "float8_e4m3fn, float8_e5m2 or bfloat16" if "float" in cls.__name__ else "int8 or uint8"
        raise TypeError(f"arrays of dtype {cls.__name__} are not supported. Use {nearest}.")


def _name_only(name: str) -> ScalarType:
    doc = f"The {name} dtype, for comparisons. No array holds it."
    dtype = np.dtype(getattr(ml_dtypes, name))
    return _NameOnly(name, (), {"dtype": dtype, "__module__": "tinyfn.numpy", "__doc__": doc})


float4_e2m1fn: ScalarType = _name_only("float4_e2m1fn")
float6_e2m3fn: ScalarType = _name_only("float6_e2m3fn")
float6_e3m2fn: ScalarType = _name_only("float6_e3m2fn")
float8_e3m4: ScalarType = _name_only("float8_e3m4")
float8_e4m3: ScalarType = _name_only("float8_e4m3")
float8_e4m3b11fnuz: ScalarType = _name_only("float8_e4m3b11fnuz")
float8_e4m3fnuz: ScalarType = _name_only("float8_e4m3fnuz")
float8_e5m2fnuz: ScalarType = _name_only("float8_e5m2fnuz")
float8_e8m0fnu: ScalarType = _name_only("float8_e8m0fnu")
int2: ScalarType = _name_only("int2")
int4: ScalarType = _name_only("int4")
uint2: ScalarType = _name_only("uint2")
uint4: ScalarType = _name_only("uint4")


def _class_of(dtype: Any) -> type[Any]:
    if dtype is dtypes.key:
        return prng_key
    return dtype if isinstance(dtype, type) and issubclass(dtype, np.generic) else np.dtype(dtype).type


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether dtype `arg1` is `arg2` or falls under it. Here bfloat16 and float8 count as floating.

    `arg2` is usually a category, such as `floating`, `integer` or `inexact`.

    Examples:
        >>> fnp.issubdtype(fnp.bfloat16, fnp.floating)
        True
    """
    kind, category = _class_of(arg1), _class_of(arg2)
    if kind is not category and kind.__module__ == "ml_dtypes":
        whole = np.unsignedinteger if kind.__name__.startswith("u") else np.signedinteger
        kind = np.floating if "float" in kind.__name__ else whole
    return issubclass(kind, category)


_KINDS: dict[str, Any] = {
    "bool": np.bool_,
    "signed integer": np.signedinteger,
    "unsigned integer": np.unsignedinteger,
    "integral": np.integer,
    "real floating": np.floating,
    "complex floating": np.complexfloating,
    "numeric": np.number,
}


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is of `kind`, which is a dtype, the name of a category, or a tuple of those.

    The names are "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating"
    and "numeric".
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"isdtype: unknown kind {kind!r}. The kinds are {', '.join(map(repr, _KINDS))}.")
    return issubdtype(dtype, _KINDS[kind] if isinstance(kind, str) else kind)


def type_of(x: Any) -> tuple[DType, bool]:
    """The dtype and weakness of a value or of a dtype. Python's own number types are weak."""
    if x is None:
        raise ValueError("None is neither a dtype nor an array.")
    if isinstance(x, Array | ArrayType | np.ndarray | np.generic):
        return aval_of(x)[1:]
    if hasattr(x, "__jax_array__") and not isinstance(x, type):
        return aval_of(x)[1:]
    for kind in (bool, int, float, complex):
        if x is kind or isinstance(x, kind):
            return default_dtype(kind), kind is not bool
    return exact_dtype(getattr(x, "dtype", x) if not isinstance(x, type) else x), False


@overload
def result_type(
    *args: ArrayLike | DTypeLike | None, return_weak_type_flag: Literal[False] = False
) -> np.dtype[Any]: ...
@overload
def result_type(
    *args: ArrayLike | DTypeLike | None, return_weak_type_flag: Literal[True]
) -> tuple[np.dtype[Any], bool]: ...
def result_type(
    *args: ArrayLike | DTypeLike | None, return_weak_type_flag: bool = False
) -> np.dtype[Any] | tuple[np.dtype[Any], bool]:
    """The dtype that an operation on these arrays, scalars or dtypes gives.

    Python numbers are weak: they take the dtype of the others, if it is of their kind. With
    `return_weak_type_flag`, the result is a pair of the dtype and whether it is weak.

    Examples:
        >>> fnp.result_type(fnp.int8, 1000), fnp.result_type(fnp.int32, fnp.float16)
        (dtype('int8'), dtype('float16'))
    """
    if not args:
        raise ValueError("result_type needs at least one array or dtype.")
    types = {(canonical(dtype), weak) for dtype, weak in (type_of(float if x is None else x) for x in args)}
    dtype, weak = join(types) if len(types) > 1 else types.pop()
    result = public_dtype(dtype)
    return (result, weak) if return_weak_type_flag else result


_WIDE = (dtypes.int64, dtypes.uint64, dtypes.float64, dtypes.complex128)


def promote_types(a: DTypeLike, b: DTypeLike) -> np.dtype[Any]:
    """The dtype that `a` and `b` promote to. Without `enable_x64` it has 64 bits only if one of them does."""
    with enable_x64():
        wide = result_type(a, b)
        asked_for = any(type_of(x)[0] in _WIDE for x in (a, b))
    return wide if asked_for else canonicalize_dtype(wide, allow_extended_dtype=True)


def canonicalize_dtype(dtype: DTypeLike, allow_extended_dtype: bool = False) -> np.dtype[Any]:
    """`dtype` as arrays hold it: 32 bits wide in place of 64, unless `enable_x64` is on."""
    if dtype is dtypes.key:
        if not allow_extended_dtype:
            raise ValueError(f"canonicalize_dtype got {dtype}; to allow it, pass allow_extended_dtype=True.")
        return public_dtype(dtypes.key)
    given = np.dtype(dtype)  # type: ignore[arg-type]
    found = dtypes.FROM_NUMPY.get(given)
    return given if found is None else canonical(found).storage


def scalar_type_of(x: Any) -> type[bool | int | float | complex]:
    """The Python type, `bool`, `int`, `float` or `complex`, of the elements of `x`."""
    dtype, _ = type_of(x)
    if dtype is dtypes.key:
        raise TypeError(f"scalar_type_of: {dtype} has no Python counterpart.")
    return type(dtype.round(0))


def itemsize_bits(dtype: DTypeLike) -> int:
    """The number of bits in one element."""
    return exact_dtype(dtype).bits


def iscomplexobj(x: Any) -> bool:
    """Whether `x` has a complex dtype, whatever its values."""
    return x is not None and issubdtype((x if hasattr(x, "dtype") else asarray(x)).dtype, np.complexfloating)


def isrealobj(x: Any) -> bool:
    """Whether `x` has a dtype that is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Whether `element` is a scalar. An array with no axes is one."""
    return element.ndim == 0 if isinstance(element, Array | np.ndarray) else np.isscalar(element)
