"""A GPU's pool of memory, and the arrays in it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinyfn.backends.gpu.driver import Driver, Memory
from tinyfn.ir.args import Shape
from tinyfn.ir.numpy_ops import NDArray

_SMALLEST = 256


class Gpu:
    """Work runs in order, so memory can be lent again as soon as its array is garbage, with work still pending."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.idle: dict[int, list[Memory]] = {}

    def take(self, nbytes: int) -> Memory:
        """Sizes are rounded up by at most an eighth, so that similar ones share memory."""
        nbytes = max(nbytes, _SMALLEST)
        nbytes += -nbytes % max(1 << nbytes.bit_length() - 4, _SMALLEST)
        try:
            return self.idle[nbytes].pop()
        except LookupError:
            pass
        try:
            return self.driver.allocate(nbytes)
        except MemoryError:
            self.clear()
        return self.driver.allocate(nbytes)

    def clear(self) -> None:
        idle, self.idle = self.idle, {}
        self.driver.synchronize()
        for memories in list(idle.values()):
            while memories:
                self.driver.free(memories.pop())

    def upload(self, data: NDArray) -> Block:
        block = Block(self, data.shape, data.dtype)
        if data.size:
            self.driver.upload(block.memory, 0, data)
        return block


class Block:
    """A dense array in a GPU's memory."""

    def __init__(self, gpu: Gpu, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.gpu, self.shape, self.dtype, self.nbytes = gpu, shape, dtype, math.prod(shape) * dtype.itemsize
        try:
            self.memory = gpu.take(self.nbytes)
        except MemoryError as error:
            raise MemoryError(
                f"{gpu.driver.name} has no room for {self.nbytes:,} more bytes, for an array of shape {shape}. "
                "Delete or donate arrays, use a smaller batch, or bound memory with checkpoint or vmap's batch_size."
            ) from error

    def __del__(self) -> None:
        if memory := getattr(self, "memory", None):
            self.gpu.idle.setdefault(memory.nbytes, []).append(memory)

    def download(self) -> NDArray:
        data = np.empty(self.shape, self.dtype)
        if data.size:
            self.gpu.driver.download(self.memory, 0, data)
        return data

    def copy(self, gpu: Gpu | None = None) -> Block:
        """On this GPU, or on another of the same vendor."""
        block = Block(gpu or self.gpu, self.shape, self.dtype)
        if self.nbytes:
            block.gpu.driver.copy(block.memory, 0, self.gpu.driver, self.memory, 0, self.nbytes)
        return block
