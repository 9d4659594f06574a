"""The driver for CUDA and HIP, which both order work by streams and events, and replay it as graphs."""

from __future__ import annotations

import ctypes
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

from tinyfn.backends.gpu.bindings import Binding, checked
from tinyfn.backends.gpu.driver import Compiler, Dispatch, Driver, Memory
from tinyfn.ir.eval.numpy_ops import NDArray

# Uploads pass through a ring of page-locked blocks, since a copy from other memory may wait for the stream.
STAGING_BLOCKS = 4
STAGING_BYTES = 4 << 20
STAGING_ALIGNMENT = 256

# Both vendors give these flags the same values.
STREAM_NON_BLOCKING = 1
EVENT_WITHOUT_TIMING = 2


@dataclass(eq=False)
class Module:
    code: bytes  # HIP may read it for as long as the module is loaded.


class Function(NamedTuple):
    handle: Any
    module: Module


@dataclass(eq=False)
class Recording:
    instance: Any
    functions: list[Function]  # A graph does not keep its modules loaded.


class StagingBlock(NamedTuple):
    address: int
    drained: Any  # An event that follows the last copy out of the block.


class StreamDriver(ABC):
    """One GPU, with all its work on one stream. Nothing is made on the GPU before it is needed."""

    api: SimpleNamespace  # From `stream_api`.
    relaxed_capture: Any  # The vendor's mode in which capturing a graph forbids no other call.

    def __init__(self, ordinal: int, name: str, compiler: Compiler) -> None:
        self.ordinal, self.name, self.compiler = ordinal, name, compiler
        self._lock = threading.RLock()
        self._staging: deque[StagingBlock] = deque()
        self._staged_bytes = STAGING_BYTES  # How much of the last block is taken.
        # For each module and graph: a weak reference to its owner (whose id is the key), the call that releases it,
        # its handle, and bytes that must outlive it.
        self._releases: dict[int, tuple[weakref.ref[Any], Binding, Any, bytes]] = {}
        self._garbage: deque[weakref.ref[Any]] = deque()

    @abstractmethod
    def _enter(self) -> Any:
        """Makes this the calling thread's GPU, and returns what `_leave` needs to undo that."""

    @abstractmethod
    def _leave(self, previous: Any) -> None:
        """Restores the thread's current GPU, which other libraries in the process rely on."""

    @property
    @abstractmethod
    def _identity(self) -> Any:
        """The handle by which a copy between GPUs names this one."""

    def _connect(self, peer: StreamDriver) -> None:  # noqa: B027
        """Called before each copy between two GPUs, on both."""

    @contextmanager
    def current(self) -> Iterator[None]:
        previous = self._enter()
        try:
            yield
        finally:
            self._leave(previous)

    def _create_stream(self) -> Any:
        with self.current():
            return checked(self.api.create_stream, STREAM_NON_BLOCKING)

    @cached_property
    def _streams(self) -> tuple[Any, Any]:
        """One for work, and one that only captures graphs, so that no other work can land in a graph."""
        return self._create_stream(), self._create_stream()

    @property
    def stream(self) -> Any:
        with self._lock:
            return self._streams[0]

    def allocate(self, nbytes: int) -> Memory:
        with self.current():
            return Memory(int(checked(self.api.allocate, max(nbytes, 1))), nbytes)

    def free(self, memory: Memory) -> None:
        with self._lock, self.current():
            checked(self.api.free, memory.address)

    def upload(self, memory: Memory, offset: int, data: NDArray) -> None:
        source = data.ctypes.data
        with self._lock, self.current():
            for start in range(0, data.nbytes, STAGING_BYTES):
                nbytes = min(STAGING_BYTES, data.nbytes - start)
                staged = self._stage(nbytes)
                ctypes.memmove(staged, source + start, nbytes)
                checked(self.api.copy_in, memory.address + offset + start, staged, nbytes, self.stream)

    def _stage(self, nbytes: int) -> int:
        """The address of page-locked bytes that no pending copy reads. Waits only if the whole ring is pending."""
        api, ring = self.api, self._staging
        if self._staged_bytes + nbytes > STAGING_BYTES:
            if ring:
                checked(api.record_event, ring[-1].drained, self.stream)
            if len(ring) < STAGING_BLOCKS:
                address = int(checked(api.allocate_pinned, STAGING_BYTES, 0))
                ring.append(StagingBlock(address, checked(api.create_event, EVENT_WITHOUT_TIMING)))
            else:
                checked(api.synchronize_event, ring[0].drained)
                ring.rotate(-1)
            self._staged_bytes = 0
        address = ring[-1].address + self._staged_bytes
        self._staged_bytes += nbytes + -nbytes % STAGING_ALIGNMENT
        return address

    def download(self, memory: Memory, offset: int, data: NDArray) -> None:
        address = memory.address + offset
        try:
            with self.current():
                checked(self.api.copy_out, data.ctypes.data, address, data.nbytes, self.stream)
            self.synchronize()
        except BaseException:  # After an interrupt, the copy must still end before `data` is freed.
            with self.current():
                self.api.synchronize_stream(self.stream)
            raise

    def copy(self, memory: Memory, offset: int, peer: Driver, source: Memory, start: int, size: int) -> None:
        assert isinstance(peer, StreamDriver)
        to, origin = memory.address + offset, source.address + start
        if peer is self:
            with self.current():
                checked(self.api.copy_within, to, origin, size, self.stream)
            return
        self._connect(peer)
        peer._connect(self)
        self._wait_for(peer)
        with self.current():
            checked(self.api.copy_between, to, self._identity, origin, peer._identity, size, self.stream)
        peer._wait_for(self)

    @contextmanager
    def _event(self) -> Iterator[Any]:
        """An event after all the work so far. A stream that waits for it is unaffected by its destruction."""
        with self.current():
            event = checked(self.api.create_event, EVENT_WITHOUT_TIMING)
        try:
            with self.current():
                checked(self.api.record_event, event, self.stream)
            yield event
        finally:
            with self.current():  # After an interrupt, another GPU may still be the current one.
                checked(self.api.destroy_event, event)

    def _wait_for(self, peer: StreamDriver) -> None:
        with peer._event() as event, self.current():
            checked(self.api.wait_for_event, self.stream, event, 0)

    def precede(self, stream: int) -> None:
        """Makes another library's stream on this GPU wait for all the work so far."""
        with self._event() as event, self.current():
            checked(self.api.wait_for_event, stream, event, 0)

    def _release_after(self, owner: object, release: Binding, handle: Any, kept: bytes = b"") -> None:
        """Has `synchronize` release `handle` once `owner` is garbage. A finaliser would drop a KeyboardInterrupt."""
        reference = weakref.ref(owner, self._garbage.append)
        self._releases[id(reference)] = reference, release, handle, kept

    def load(self, code: bytes, names: Sequence[str]) -> Sequence[Function]:
        with self.current():
            handle, module = checked(self.api.load_module, code), Module(code)
            self._release_after(module, self.api.unload_module, handle, code)
            return [Function(checked(self.api.find_function, handle, x.encode()), module) for x in names]

    def _launch(self, dispatch: Dispatch, stream: Any) -> None:
        parameters = ctypes.c_char_p(dispatch.arguments)  # Its address serves as an array of one pointer.
        shape = (dispatch.groups, 1, 1, dispatch.threads, 1, 1)
        checked(self.api.launch, dispatch.function.handle, *shape, 0, stream, ctypes.addressof(parameters), 0)

    def record(self, dispatches: Sequence[Dispatch]) -> Recording:
        api = self.api
        with self._lock, self.current():
            stream = self._streams[1]
            try:
                checked(api.begin_capture, stream, self.relaxed_capture)
                for dispatch in dispatches:
                    self._launch(dispatch, stream)
                graph = checked(api.end_capture, stream)
            except BaseException:
                # An interrupt may come on either side of the capture's start or end, so this may find none.
                failed, graph = api.end_capture(stream)
                if not failed:
                    api.destroy_graph(graph)
                raise
            try:
                instance = checked(api.instantiate_graph, graph, 0)
            finally:
                checked(api.destroy_graph, graph)
        recording = Recording(instance, [dispatch.function for dispatch in dispatches])
        self._release_after(recording, api.destroy_instance, instance)
        return recording

    def submit(self, work: Sequence[Dispatch | Recording], memories: Sequence[Memory]) -> None:
        with self._lock, self.current():
            stream = self._streams[0]
            for item in work:
                if isinstance(item, Recording):
                    checked(self.api.launch_graph, item.instance, stream)
                else:
                    self._launch(item, stream)

    def wait_for_others(self) -> None:
        """Waits for other libraries' streams too. That would spoil a graph capture, so it takes the lock."""
        with self._lock, self.current():
            checked(self.api.synchronize_device)

    def synchronize(self) -> None:
        """Also releases the modules and graphs that were garbage before the wait, and so have no work left."""
        garbage = list(self._garbage)
        with self.current():
            checked(self.api.synchronize_stream, self.stream)
            for reference in garbage:
                with self._lock:
                    if id(reference) in self._releases:  # Unless another thread came first.
                        self._garbage.remove(reference)
                        _, release, handle, _kept = self._releases.pop(id(reference))
                        checked(release, handle)
