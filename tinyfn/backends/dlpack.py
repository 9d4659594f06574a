"""DLPack capsules. NumPy makes and frees them, and we edit their fields for dtypes and devices that it lacks."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tinyfn.ir import dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray

_CODE_BY_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_CODE_BY_NAME = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
_CODES = {x: _CODE_BY_NAME.get(x.name, _CODE_BY_KIND.get(x.storage.kind)) for x in dtypes.NUMERIC}
# From DLPack 1.0 on, a version, an owner, a deleter and flags come before the tensor.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """The struct DLTensor of dlpack.h."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    def dtype(self) -> DType:
        type = self.code, self.bits, self.lanes
        for dtype, code in _CODES.items():
            if (code, dtype.bits, 1) == type:
                return dtype
        raise TypeError(f"from_dlpack: no dtype has DLPack's (code, bits, lanes) of {type}.")

    def set_dtype(self, dtype: DType) -> None:
        self.code, self.bits, self.lanes = _CODES[dtype], dtype.bits, 1


def tensor_in(capsule: Any) -> Tensor:
    """The tensor inside a DLPack capsule, as a view that is valid for as long as the capsule is."""
    name = _name_of(capsule)
    return Tensor.from_address(_pointer_in(capsule, name) + _TENSOR_OFFSETS[name])


def stand_in(dtype: DType) -> DType:
    """A dtype of the same size that NumPy itself has."""
    return dtypes.UNSIGNED[dtype.itemsize] if dtype.name in _CODE_BY_NAME else dtype


def host_capsule(data: NDArray, dtype: DType, options: dict[str, Any]) -> Any:
    """`data.__dlpack__(**options)`, for every dtype."""
    capsule = data.view(stand_in(dtype).storage).__dlpack__(**options)
    tensor_in(capsule).set_dtype(dtype)
    return capsule


class _Relabelled:
    """Passes a producer's capsule on with the stand-in for its dtype."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        tensor = tensor_in(capsule)
        self.dtype = tensor.dtype()
        tensor.set_dtype(stand_in(self.dtype))
        return capsule


def host_view(source: Any) -> NDArray:
    """`numpy.from_dlpack(source)`, for every dtype."""
    relabelled: Any = _Relabelled(source)
    return np.from_dlpack(relabelled).view(relabelled.dtype.storage)
