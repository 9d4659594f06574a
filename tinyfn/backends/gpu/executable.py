"""A program loaded on a GPU."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyfn.backends import timeline
from tinyfn.backends.gpu.driver import Dispatch, Memory
from tinyfn.backends.gpu.memory import Block, Pool, Span
from tinyfn.backends.gpu.script import Action, Call, Choose, Fixed, GpuCode, Repeat, Stretch
from tinyfn.backends.interface import Exchanger
from tinyfn.ir.args import Exchange, HostFunction
from tinyfn.ir.eval.callbacks import call_host
from tinyfn.ir.eval.numpy_ops import NDArray

_MOST_PENDING = 1024  # A long loop is submitted in pieces, so that the GPU starts on it early.


class _Instance:
    """A table, and the launches that name it. One call uses it at a time."""

    def __init__(
        self, pool: Pool, slots: int, functions: dict[str, Any], callbacks: Sequence[HostFunction]
    ) -> None:
        self.driver, self.functions, self.callbacks = pool.driver, functions, callbacks
        self.table = Block(pool, (slots,), np.dtype(np.uint64))
        self.work: dict[Stretch, list[Any]] = {}
        self.pending: list[Any] = []
        self.memories: list[Memory] = []  # The table, the external buffers, and last the arena.
        self.exchanger: Exchanger | None = None

    def queue(self, stretch: Stretch) -> None:
        """The second time that it runs, a stretch is recorded."""
        work = self.work.get(stretch)
        if work is None:
            table = self.table.memory.address
            work = self.work[stretch] = [
                Dispatch(
                    self.functions[name], groups, threads, struct.pack(f"<{len(words) + 1}Q", table, *words)
                )
                for (name, groups, threads), words in stretch.launches
            ]
        elif len(work) > 1:
            work = self.work[stretch] = [self.driver.record(work)]
        self.pending += work
        if len(self.pending) >= _MOST_PENDING:
            self.flush()

    def flush(self) -> None:
        pending, self.pending = self.pending, []
        if pending:
            self.driver.submit(pending, self.memories)

    def read(self, fixed: Fixed) -> NDArray:
        self.flush()
        data = np.empty(fixed.type.shape, fixed.type.dtype.storage)
        if data.size:
            self.driver.download(self.memories[-1], fixed.offset, data)
        return data

    def call(self, action: Call) -> None:
        if isinstance(action.host, Exchange):
            assert self.exchanger
            self.flush()
            spans = [
                Span(self.driver, self.memories[-1], offset, type.nbytes)
                for offset, type in (*action.operands, *action.results)
            ]
            return self.exchanger(action.host, *spans)
        operands = list(map(self.read, action.operands))
        self.flush()
        for fixed, result in zip(action.results, call_host(action.host, operands, self.callbacks)):
            if result.size:
                self.driver.upload(self.memories[-1], fixed.offset, np.ascontiguousarray(result))

    def wait(self) -> int:
        self.flush()
        self.driver.synchronize()
        return timeline.now()

    def run_timed(self, action: Stretch | Call) -> None:
        """On the host's clock, so the time includes a launch and a wait."""
        start = self.wait()
        if isinstance(action, Stretch):
            self.queue(action)
        else:
            self.call(action)
        end = self.wait()
        for recorded in timeline.recording:
            recorded.count(action.step, 1, end - start)
            recorded.add(action.step, start, end)

    def run(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action, Stretch | Call) and action.step:
                self.run_timed(action)
            elif isinstance(action, Stretch):
                self.queue(action)
            elif isinstance(action, Choose):
                self.run(action.branches[int(self.read(action.number))])
            elif not isinstance(action, Repeat):
                self.call(action)
            elif action.condition:
                while self.read(action.condition):
                    self.step(action)
            else:
                for _ in range(action.times):
                    self.step(action)

    def step(self, loop: Repeat) -> None:
        if self.exchanger:  # It raises if another device of the mesh has failed, or the call was interrupted.
            self.exchanger(None, None, None)
        self.run(loop.actions)


class Loaded:
    def __init__(self, code: GpuCode, callbacks: Sequence[HostFunction], pool: Pool) -> None:
        self._code, self._callbacks, self._pool = code, callbacks, pool
        self._functions = dict(
            zip(code.names, pool.driver.load(code.binary, code.names) if code.names else ())
        )
        self._idle: list[_Instance] = []

    def new_arena(self) -> Block:
        return Block(self._pool, (self._code.arena_bytes,), np.dtype(np.uint8))

    def __call__(
        self, buffers: Sequence[Block], exchanger: Exchanger | None = None, arena: Block | None = None
    ) -> None:
        """Queues the program on its external buffers. It waits only where the host needs a value."""
        if arena is None:
            arena = self.new_arena()
        try:
            instance = self._idle.pop()
        except IndexError:
            instance = _Instance(self._pool, self._code.slots, self._functions, self._callbacks)
        instance.memories = [block.memory for block in (instance.table, *buffers, arena)]
        addresses = np.array([memory.address for memory in instance.memories[1:]], np.uint64)
        self._pool.driver.upload(instance.table.memory, 0, addresses)
        instance.exchanger = exchanger
        instance.run(self._code.actions)
        instance.flush()
        instance.exchanger = None
        self._idle.append(instance)
