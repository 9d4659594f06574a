"""A GPU as a `Processor`: it holds arrays, copies them, and loads programs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tinyfn.backends import timeline
from tinyfn.backends.gpu.backend import GpuBackend
from tinyfn.backends.gpu.driver import Driver
from tinyfn.backends.gpu.executable import Loaded
from tinyfn.backends.gpu.memory import Block, Pool, Span
from tinyfn.backends.gpu.script import GpuCode
from tinyfn.ir.args import HostFunction, Type
from tinyfn.ir.eval.numpy_ops import NDArray

_MOST_SCALARS = 256


class Gpu:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.pool = driver, Pool(driver)
        self.name, self.backend = driver.name, GpuBackend(driver.compiler)
        self._scalars: dict[Hashable, Block] = {}

    def upload(self, data: NDArray) -> Block:
        """Equal scalars share a block, so that `x * 2` in a Python loop copies nothing."""
        if data.ndim:
            return self._uploaded(data)
        if (block := self._scalars.get(key := (data.dtype, data.tobytes()))) is None:
            if len(self._scalars) >= _MOST_SCALARS:
                self._scalars.clear()
            block = self._scalars[key] = self._uploaded(data)
        return block

    def _uploaded(self, data: NDArray) -> Block:
        block = self.pool.allocator(data.shape, data.dtype)()
        if data.size:
            with timeline.on_host("copy", f"upload {data.nbytes} bytes"):
                self.driver.upload(block.memory, 0, data)
        return block

    def download(self, buffer: Block) -> NDArray:
        with timeline.on_host("copy", f"download {buffer.span.nbytes} bytes"):
            return self.read(buffer.span).view(buffer.dtype).reshape(buffer.shape)

    def allocator(self, type: Type) -> Callable[[], Block]:
        return self.pool.allocator(type.shape, type.dtype.storage)

    def clone(self, buffer: Block) -> Block:
        block = self.pool.allocator(buffer.shape, buffer.dtype)()
        self.copy(block.span, buffer.span)
        return block

    def can_overwrite(self, buffer: Block) -> bool:
        return True

    def load(self, code: GpuCode, functions: Sequence[HostFunction]) -> Loaded:
        return Loaded(code, functions, self.pool)

    def copy(self, destination: Span, source: Span) -> None:
        if size := source.nbytes:
            origin = source.driver, source.memory, source.offset
            self.driver.copy(destination.memory, destination.offset, *origin, size)

    def read(self, span: Span) -> NDArray:
        data = np.empty(span.nbytes, np.uint8)
        if data.size:
            self.driver.download(span.memory, span.offset, data)
        return data

    def receive(self, span: Span, fill: Callable[[NDArray], None]) -> None:
        data = np.empty(span.nbytes, np.uint8)
        fill(data)
        if data.size:
            self.driver.upload(span.memory, span.offset, data)

    def synchronize(self) -> None:
        self.driver.synchronize()

    def release(self) -> None:
        self._scalars.clear()
        if any(self.pool.idle.values()) or self.pool.returned:
            self.pool.clear()
