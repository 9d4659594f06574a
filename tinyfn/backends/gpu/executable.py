"""Runs a compiled program on a GPU, by following its script of launches, loops, branches and host calls."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tinyfn.backends import timeline
from tinyfn.backends.gpu.driver import Dispatch, Library, Memory
from tinyfn.backends.gpu.memory import Block, Pool, Span
from tinyfn.backends.gpu.script import Action, ArenaValue, Batch, Call, Choose, GpuCode, LibraryCall, Repeat
from tinyfn.backends.gpu.source import Function
from tinyfn.backends.interface import Exchanger
from tinyfn.ir.args import Exchange, HostFunction
from tinyfn.ir.eval.callbacks import call_host
from tinyfn.ir.eval.numpy_ops import NDArray

_MOST_PENDING = 1024  # A long loop is submitted in pieces, so that the GPU starts on it early.
_MOST_AHEAD = 32  # The steps of a gated loop that are queued before the host reads its condition again.


class _Instance:
    """The state of one call: an address table, and the launches that point at it. Later calls reuse it."""

    def __init__(
        self, pool: Pool, code: GpuCode, functions: dict[str, Any], callbacks: Sequence[HostFunction]
    ) -> None:
        self.pool, self.driver, self.functions, self.callbacks = pool, pool.driver, functions, callbacks
        self.table = pool.allocator((code.slots,), np.dtype(np.uint64))()
        self.first_slots = np.zeros(code.given_slots, np.uint64)  # As the host last uploaded them.
        self.first_bytes = self.first_slots.data.cast("B")
        # All the work of a program that is one batch, once that is in its final form.
        self.whole: list[Any] | None = None
        # The host's copy of all the slots, if a library needs real addresses.
        self.addresses: dict[int, int] = {}
        self.work: dict[Batch, list[Any]] = {}
        self.pending: list[Any] = []
        self.memories: list[Memory] = []  # The table, the external buffers, and last the arena.
        self.exchanger: Exchanger | None = None

    def dispatch(self, function: Function, words: Sequence[int]) -> Dispatch:
        arguments = struct.pack(f"<{len(words) + 1}Q", self.table.memory.address, *words)
        return Dispatch(self.functions[function.name], function.groups, function.threads, arguments)

    def queue(self, batch: Batch) -> None:
        """Queues a batch. From its second run on, it is replayed as one recording, which is faster to launch."""
        work = self.work.get(batch)
        if work is None:
            work = self.work[batch] = [self.dispatch(*launch) for launch in batch.launches]
        elif len(work) > 1:
            work = self.work[batch] = [self.driver.record(work)]
        self.pending += work
        for slots in batch.moves if self.addresses else ():
            self.addresses.update({k: self.addresses[slot] + offset for k, (slot, offset) in slots.items()})
        if len(self.pending) >= _MOST_PENDING:
            self.flush()

    def flush(self) -> None:
        pending, self.pending = self.pending, []
        if pending:
            self.driver.submit(pending, self.memories)

    def read(self, value: ArenaValue) -> NDArray:
        self.flush()
        data = np.empty(value.type.shape, value.type.dtype.storage)
        if data.size:
            self.driver.download(self.memories[-1], value.offset, data)
        return data

    def call_library(self, action: LibraryCall) -> None:
        lent: list[Block] = []

        def workspace(nbytes: int) -> int:
            lent.append(self.pool.allocator((nbytes,), np.dtype(np.uint8))())
            return lent[-1].memory.address

        addresses = [self.addresses[slot] + offset for slot, offset in action.places]
        cast(Library, self.driver).run_routine(action.routine, addresses, workspace)

    def call(self, action: Call | LibraryCall) -> None:
        arena = self.memories[-1]
        self.flush()
        if isinstance(action, LibraryCall):
            return self.call_library(action)
        if isinstance(action.host, Exchange):
            assert self.exchanger
            values = (*action.operands, *action.results)
            spans = [Span(self.driver, arena, offset, type.nbytes) for offset, type in values]
            return self.exchanger(action.host, *spans)
        operands = list(map(self.read, action.operands))
        for value, result in zip(action.results, call_host(action.host, operands, self.callbacks)):
            if result.size:
                self.driver.upload(arena, value.offset, np.ascontiguousarray(result))

    def wait(self) -> int:
        self.flush()
        self.driver.synchronize()
        return timeline.now()

    def run_timed(self, action: Batch | Call | LibraryCall) -> None:
        """Times an action for the profiler. It uses the host's clock, so the time includes a launch and a wait."""
        start = self.wait()
        if isinstance(action, Batch):
            self.queue(action)
        else:
            self.call(action)
        end = self.wait()
        for recorded in timeline.recording:
            recorded.count(action.step, 1, end - start)
            recorded.add(action.step, start, end)

    def run(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if isinstance(action, (Batch, Call, LibraryCall)) and action.step:
                self.run_timed(action)
            elif isinstance(action, Batch):
                self.queue(action)
            elif isinstance(action, Choose):
                self.run(action.branches[int(self.read(action.number))])
            elif not isinstance(action, Repeat):
                self.call(action)
            elif action.is_gated:
                self.run_ahead(action)
            elif action.condition:
                while self.read(action.condition):
                    self.iterate(action)
            else:
                for _ in range(action.times):
                    self.iterate(action)

    def run_ahead(self, loop: Repeat) -> None:
        """Queues twice as many steps after each wait, so that fewer than half of them are wasted."""
        assert loop.condition
        ahead = 1
        while self.read(loop.condition):
            for _ in range(ahead):
                self.iterate(loop)
            ahead = min(2 * ahead, _MOST_AHEAD)
        gate = len(self.memories) - 1
        self.driver.upload(self.table.memory, 8 * gate, np.zeros(1, np.uint64))

    def iterate(self, loop: Repeat) -> None:
        if self.exchanger:  # It raises if another device of the mesh has failed, or the call was interrupted.
            self.exchanger(None, None, None)
        self.run(loop.actions)


class Loaded:
    def __init__(self, code: GpuCode, callbacks: Sequence[HostFunction], pool: Pool) -> None:
        self._code, self._callbacks, self._pool = code, callbacks, pool
        loaded = pool.driver.load(code.binary, code.names) if code.names else ()
        self._functions = dict(zip(code.names, loaded))
        self._idle: list[_Instance] = []
        self._is_one_batch = (
            len(code.actions) == 1 and isinstance(batch := code.actions[0], Batch) and not batch.step
        )
        self.new_arena = pool.allocator((code.arena_bytes,), np.dtype(np.uint8))
        if not code.arena_bytes:  # All calls can share one that holds nothing.
            self.new_arena = itertools.repeat(self.new_arena()).__next__

    def __call__(
        self, buffers: Sequence[Block], exchanger: Exchanger | None = None, arena: Block | None = None
    ) -> None:
        """Queues the program on its external buffers. It waits only where the host needs a value."""
        arena = arena or self.new_arena()
        try:
            instance = self._idle.pop()
        except IndexError:
            instance = _Instance(self._pool, self._code, self._functions, self._callbacks)
        table, driver = instance.table.memory, instance.driver
        memories = [table, *[block.memory for block in buffers], arena.memory]
        if memories != instance.memories:
            words = b"".join([x.word for x in memories[1:]])
            instance.first_bytes[: len(words)] = words
            driver.upload(table, 0, instance.first_slots)
            instance.memories = memories
        if instance.whole:
            driver.submit(instance.whole, memories)
        else:
            self._follow_script(instance, exchanger)
        self._idle.append(instance)

    def _follow_script(self, instance: _Instance, exchanger: Exchanger | None) -> None:
        if self._code.calls_library:
            instance.addresses = dict(enumerate(instance.first_slots.tolist()))
        instance.exchanger = exchanger
        instance.run(self._code.actions)
        instance.flush()
        instance.exchanger = None
        if self._is_one_batch:
            (work,) = instance.work.values()
            instance.whole = work if len(work) == 1 else None
