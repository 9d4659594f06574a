"""Exports and imports NVIDIA GPU memory by DLPack. NumPy makes and frees our capsules, but never reads the data."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import numpy as np

from tinyfn.backends.dlpack import stand_in, tensor_in
from tinyfn.backends.gpu.driver import Memory
from tinyfn.backends.gpu.memory import Block, Span
from tinyfn.backends.gpu.processor import Gpu
from tinyfn.backends.gpu.streams import StreamDriver
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.kernel.index import row_major

CUDA = 2
_LEGACY_STREAM, _NO_STREAM = 1, -1


class _Loan:
    """Keeps an exported block alive. Its user may release it with work pending, so it then goes to `pool.returned`."""

    def __init__(self, block: Block, dtype: DType) -> None:
        self._block = block
        self.__array_interface__ = {
            "version": 3,
            "shape": block.shape,
            "typestr": stand_in(dtype).storage.str,
            "data": (block.memory.address, False),
        }
        # The callback runs no Python code, since a KeyboardInterrupt in a finaliser is dropped. `next` takes
        # the dead reference as its default. The block keeps the reference, which must outlive the loan.
        give_back = functools.partial(next, map(block.pool.returned.add, (block,)))
        block.export = weakref.ref(self, give_back)


def driver_of(gpu: object) -> StreamDriver:
    assert isinstance(gpu, Gpu) and isinstance(gpu.driver, StreamDriver)
    return gpu.driver


def capsule_of(gpu: object, block: Block, dtype: DType, stream: int | None) -> Any:
    """Exports a block that no array uses. Later work on the consumer's `stream` waits for its contents."""
    driver = driver_of(gpu)
    if stream != _NO_STREAM:
        driver.precede(stream or _LEGACY_STREAM)
    capsule = np.asarray(_Loan(block, dtype)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA, driver.ordinal
    tensor.set_dtype(dtype)
    return capsule


class Borrowed(NamedTuple):
    """A copy of a foreign tensor's memory from its lowest address to its highest, and the tensor's view of that."""

    block: Block
    dtype: DType
    shape: Shape
    strides: tuple[int, ...] | None  # None if it is dense, and then the block has its shape.
    first: int  # The position in the block of the tensor's first element.


def copy_of(gpu: Any, source: Any) -> Borrowed:
    """Copies another library's tensor. It waits for the copy, so that the source is then free to change."""
    driver = driver_of(gpu)
    capsule = source.__dlpack__(stream=int(driver.stream))
    tensor = tensor_in(capsule)
    dtype = tensor.dtype()
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    dense = tuple(row_major(shape))
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides and all(shape) else dense
    is_dense = all(n == 1 or a == b for n, a, b in zip(shape, strides, dense))
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides) if not is_dense]
    first = -sum(min(reach, 0) for reach in reaches)
    block = gpu.pool.allocator(shape if is_dense else (sum(map(abs, reaches)) + 1,), dtype.storage)()
    foreign = Memory(tensor.data + tensor.byte_offset - first * dtype.itemsize, block.nbytes)
    gpu.copy(block.span, Span(driver, foreign, 0, block.nbytes))
    gpu.synchronize()
    return Borrowed(block, dtype, shape, None if is_dense else strides, first)
