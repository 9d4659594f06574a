"""The scalar types, such as `float32`, and the functions that ask about dtypes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tinyfn.core.array import Array, ArrayType
from tinyfn.core.config import enable_x64
from tinyfn.core.convert import aval_of
from tinyfn.core.promotion import canonical, default_dtype, exact_dtype, join, public_dtype
from tinyfn.ir import dtypes
from tinyfn.ir.dtypes import DType, prng_key
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.operands import DTypeLike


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


bool_ = _scalar_type(dtypes.bool_)
int8 = _scalar_type(dtypes.int8)
int16 = _scalar_type(dtypes.int16)
int32 = _scalar_type(dtypes.int32)
int64 = int_ = _scalar_type(dtypes.int64)
uint8 = _scalar_type(dtypes.uint8)
uint16 = _scalar_type(dtypes.uint16)
uint32 = _scalar_type(dtypes.uint32)
uint64 = uint = _scalar_type(dtypes.uint64)
float8_e4m3fn = _scalar_type(dtypes.float8_e4m3fn)
float8_e5m2 = _scalar_type(dtypes.float8_e5m2)
bfloat16 = _scalar_type(dtypes.bfloat16)
float16 = _scalar_type(dtypes.float16)
float32 = single = _scalar_type(dtypes.float32)
float64 = double = float_ = _scalar_type(dtypes.float64)
complex64 = csingle = _scalar_type(dtypes.complex64)
complex128 = cdouble = complex_ = _scalar_type(dtypes.complex128)


class _NameOnly(ScalarType):
    """A type of ml_dtypes that can be compared and asked about, but that no array holds."""

    def __call__(cls, x: Any) -> Array:
        nearest = "float8_e4m3fn, float8_e5m2 or bfloat16" if "float" in cls.__name__ else "int8 or uint8"
        raise TypeError(f"arrays of dtype {cls.__name__} are not supported. Use {nearest}.")


def _name_only(name: str) -> ScalarType:
    doc = f"The {name} dtype, for comparisons. No array holds it."
    dtype = np.dtype(getattr(ml_dtypes, name))
    return _NameOnly(name, (), {"dtype": dtype, "__module__": "tinyfn.numpy", "__doc__": doc})


float4_e2m1fn = _name_only("float4_e2m1fn")
float6_e2m3fn = _name_only("float6_e2m3fn")
float6_e3m2fn = _name_only("float6_e3m2fn")
float8_e3m4 = _name_only("float8_e3m4")
float8_e4m3 = _name_only("float8_e4m3")
float8_e4m3b11fnuz = _name_only("float8_e4m3b11fnuz")
float8_e4m3fnuz = _name_only("float8_e4m3fnuz")
float8_e5m2fnuz = _name_only("float8_e5m2fnuz")
float8_e8m0fnu = _name_only("float8_e8m0fnu")
int2 = _name_only("int2")
int4 = _name_only("int4")
uint2 = _name_only("uint2")
uint4 = _name_only("uint4")


def _class_of(dtype: Any) -> type:
    if dtype is dtypes.key:
        return prng_key
    return dtype if isinstance(dtype, type) and issubclass(dtype, np.generic) else np.dtype(dtype).type


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether dtype `arg1` is `arg2` or falls under it. Here bfloat16 and float8 count as floating."""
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


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of those."""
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


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype that an operation on these arrays, scalars or dtypes gives."""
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


def canonicalize_dtype(dtype: DTypeLike, allow_extended_dtype: bool = False) -> Any:
    """`dtype` as arrays hold it: 32 bits wide in place of 64, unless `enable_x64` is on."""
    if dtype is dtypes.key:
        if not allow_extended_dtype:
            raise ValueError(f"canonicalize_dtype got {dtype}; to allow it, pass allow_extended_dtype=True.")
        return dtype
    found = dtypes.FROM_NUMPY.get(np.dtype(dtype))
    return np.dtype(dtype) if found is None else canonical(found).storage


def scalar_type_of(x: Any) -> type:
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
