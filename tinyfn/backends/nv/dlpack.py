"""DLPack capsules of memory on an NVIDIA GPU. NumPy makes and frees ours, and never touches the elements."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from tinyfn.backends.gpu.driver import Memory
from tinyfn.backends.gpu.memory import Block, Span
from tinyfn.backends.gpu.processor import Gpu
from tinyfn.backends.gpu.streams import StreamDriver
from tinyfn.ir import dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.index import row_major

CUDA = 2
_LEGACY_STREAM, _NO_STREAM = 1, -1
# The type codes of dlpack.h.
_BY_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BY_NAME = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
_TYPES = {x: (_BY_NAME.get(x.name, _BY_KIND.get(x.storage.kind)), x.bits, 1) for x in dtypes.NUMERIC}

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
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


class _Loan:
    """Keeps a block for another library. When that lets go, it may still have work that reads the block."""

    def __init__(self, block: Block) -> None:
        self._block = block
        stand_in = "c16" if block.dtype.itemsize == 16 else f"u{block.dtype.itemsize}"
        self.__array_interface__ = {
            "version": 3,
            "shape": block.shape,
            "typestr": np.dtype(stand_in).str,
            "data": (block.memory.address, False),
        }

    def __del__(self) -> None:
        self._block.pool.returned.add(self._block)


def driver_of(gpu: object) -> StreamDriver:
    assert isinstance(gpu, Gpu) and isinstance(gpu.driver, StreamDriver)
    return gpu.driver


def capsule_of(gpu: object, block: Block, dtype: DType, stream: int | None) -> Any:
    """Shares the block. Later work on `stream` waits for its contents."""
    driver = driver_of(gpu)
    if stream != _NO_STREAM:
        driver.precede(stream or _LEGACY_STREAM)
    capsule = np.asarray(_Loan(block)).__dlpack__()
    tensor = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = CUDA, driver.ordinal
    tensor.code, tensor.bits, tensor.lanes = _TYPES[dtype]
    return capsule


class Borrowed(NamedTuple):
    """The elements from a tensor's lowest address to its highest, and how it picks among them."""

    block: Block
    dtype: DType
    shape: Shape
    strides: tuple[int, ...] | None  # None if it is dense, and then the block has its shape.
    first: int


def copy_of(gpu: Any, source: Any) -> Borrowed:
    """Waits for the copy, so that the source is free to change."""
    driver = driver_of(gpu)
    capsule = source.__dlpack__(stream=int(driver.stream))
    tensor = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    type = tensor.code, tensor.bits, tensor.lanes
    dtype = next((x for x, known in _TYPES.items() if known == type), None)
    if dtype is None:
        raise TypeError(f"from_dlpack: no dtype has DLPack's (code, bits, lanes) of {type}.")
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    dense = tuple(row_major(shape))
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides and all(shape) else dense
    is_dense = all(n == 1 or a == b for n, a, b in zip(shape, strides, dense))
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides) if not is_dense]
    first = -sum(min(reach, 0) for reach in reaches)
    block = Block(gpu.pool, shape if is_dense else (sum(map(abs, reaches)) + 1,), dtype.storage)
    foreign = Memory(tensor.data + tensor.byte_offset - first * dtype.itemsize, block.nbytes)
    gpu.copy(block.span, Span(driver, foreign, 0, block.nbytes))
    gpu.synchronize()
    return Borrowed(block, dtype, shape, None if is_dense else strides, first)
