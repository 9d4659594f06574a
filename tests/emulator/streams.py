"""Stands in for what the CUDA driver and the HIP runtime share: memory, streams, events, modules and graphs.

Work runs as late as the API allows, when something waits for it. So a missing wait gives a wrong answer.
"""

import ctypes
import itertools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from emulator.compiler import read_binary
from emulator.library import Int, Status, Text, Unsigned, Word, put_int, put_word, require, word_at
from emulator.machine import Binary, Heap, Kernel, Module
from emulator.settings import Settings

T = TypeVar("T")
Work = Callable[[], object]

_QUEUE_LENGTH = 1024
_DEFAULT_STREAMS = (0, 1, 2)  # Null, and the names of the legacy and per-thread streams.


class Stream:
    def __init__(self) -> None:
        self.pending: deque[Work] = deque()
        self.submitted = 0
        self.captured: list[Work] | None = None

    def add(self, work: Work) -> None:
        if self.captured is not None:
            return self.captured.append(work)
        self.pending.append(work)
        self.submitted += 1
        self.run_until(self.submitted - _QUEUE_LENGTH)

    def run_until(self, count: int) -> None:
        """A real GPU is lost after a fault. This one drops the stream's work, so that the next test can run."""
        try:
            while self.submitted - len(self.pending) < count:
                self.pending.popleft()()
        except BaseException:
            self.pending.clear()
            raise


@dataclass
class Event:
    wait: Work = lambda: None


class Graph(list[Work]):
    pass


class Instance(list[Work]):
    pass


class Streams:
    """Every handle belongs to the device that was current when it was made."""

    def __init__(self) -> None:
        self.settings = Settings.current()
        self.heaps = [Heap(self.settings.memory) for _ in range(self.settings.devices)]
        self.thread = threading.local()
        self._pinned = Heap(self.settings.memory)
        self._objects: dict[int, tuple[int, Any]] = {}
        self._default_streams = [Stream() for _ in self.heaps]
        self._handles = itertools.count(0x1000, 8)

    @property
    def device(self) -> int:
        """The calling thread's."""
        raise NotImplementedError

    def device_named(self, name: int) -> int:
        """As a copy between devices names it."""
        raise NotImplementedError

    def check_grid(self, groups: int, threads: int) -> None:
        raise NotImplementedError

    def check_device(self, device: int) -> None:
        require(0 <= device < len(self.heaps), Status.INVALID_DEVICE)

    def _new(self, out: int, thing: object) -> None:
        self._objects[handle := next(self._handles)] = self.device, thing
        put_word(out, handle)

    def _get(self, handle: int, kind: type[T], anywhere: bool = False) -> T:
        device, thing = self._objects.get(handle, (None, None))
        require(isinstance(thing, kind) and (anywhere or device == self.device), Status.INVALID_HANDLE)
        return cast(T, thing)

    def _take(self, handle: int, kind: type[T]) -> T:
        thing = self._get(handle, kind)
        del self._objects[handle]
        return thing

    def _stream(self, handle: int) -> Stream:
        return self._default_streams[self.device] if handle in _DEFAULT_STREAMS else self._get(handle, Stream)

    def count_devices(self, out: Word) -> None:
        put_int(out, len(self.heaps))
        require(self.heaps, Status.NO_DEVICE)

    # Memory

    def allocate(self, out: Word, nbytes: Word) -> None:
        require(nbytes)
        require(address := self.heaps[self.device].allocate(nbytes), Status.OUT_OF_MEMORY)
        put_word(out, address)

    def free(self, address: Word) -> None:
        """The real call may wait for pending work, and need not."""
        require(address in self.heaps[self.device].sizes)
        self.heaps[self.device].free(address)

    def allocate_pinned(self, out: Word, nbytes: Word, flags: Unsigned) -> None:
        self.check_device(self.device)
        require(address := self._pinned.allocate(nbytes), Status.OUT_OF_MEMORY)
        put_word(out, address)

    def _copy(self, to: int, source: int | bytes, nbytes: int, stream: int, *spans: tuple[int, int]) -> None:
        """`spans` are the devices and addresses of the ends that are on a device."""

        def check() -> None:
            require(all(self.heaps[device].holds(address, nbytes) for device, address in spans))

        def move() -> None:
            check()  # The memory may have been freed since.
            ctypes.memmove(to, source, nbytes)

        check()
        self._stream(stream).add(move)

    def copy_in(self, to: Word, source: Word, nbytes: Word, stream: Word) -> None:
        data = source if self._pinned.holds(source, nbytes) else ctypes.string_at(source, nbytes)
        self._copy(to, data, nbytes, stream, (self.device, to))

    def copy_out(self, to: Word, source: Word, nbytes: Word, stream: Word) -> None:
        self._copy(to, source, nbytes, stream, (self.device, source))

    def copy_within(self, to: Word, source: Word, nbytes: Word, stream: Word) -> None:
        self._copy(to, source, nbytes, stream, (self.device, to), (self.device, source))

    def copy_between(
        self, to: Word, taker: Word, source: Word, giver: Word, nbytes: Word, stream: Word
    ) -> None:
        self._copy(
            to, source, nbytes, stream, (self.device_named(taker), to), (self.device_named(giver), source)
        )

    # Streams and events

    def create_stream(self, out: Word, flags: Unsigned) -> None:
        require(flags < 2)
        self._new(out, Stream())

    def synchronize_stream(self, handle: Word) -> None:
        stream = self._stream(handle)
        require(stream.captured is None, Status.CAPTURE_UNSUPPORTED)
        stream.run_until(stream.submitted)

    def synchronize_device(self) -> None:
        own = [
            handle
            for handle, (device, x) in self._objects.items()
            if device == self.device and type(x) is Stream
        ]
        for handle in (_DEFAULT_STREAMS[0], *own):
            self.synchronize_stream(handle)

    def create_event(self, out: Word, flags: Unsigned) -> None:
        require(flags < 8)
        self._new(out, Event())

    def record_event(self, event: Word, handle: Word) -> None:
        stream = self._stream(handle)
        self._get(event, Event).wait = partial(stream.run_until, stream.submitted)

    def wait_for_event(self, stream: Word, event: Word, flags: Unsigned) -> None:
        require(not flags)
        self._stream(stream).add(self._get(event, Event, anywhere=True).wait)

    def synchronize_event(self, event: Word) -> None:
        self._get(event, Event, anywhere=True).wait()

    def destroy_event(self, event: Word) -> None:
        self._take(event, Event)

    # Modules

    def load_module(self, out: Word, image: Word) -> None:
        architecture, source = read_binary(image)
        require(architecture == self.settings.architecture, Status.NO_BINARY_FOR_GPU)
        self._new(out, Module(Binary(source, architecture)))

    def find_function(self, out: Word, handle: Word, name: Text) -> None:
        module = self._get(handle, Module)
        require(name.decode() in module.binary.bounds, Status.NOT_FOUND)
        self._new(out, Kernel(module, name.decode()))

    def unload_module(self, module: Word) -> None:
        self._take(module, Module).unload()

    def launch(
        self,
        function: Word,
        groups: Unsigned,
        groups_y: Unsigned,
        groups_z: Unsigned,
        threads: Unsigned,
        threads_y: Unsigned,
        threads_z: Unsigned,
        dynamic_bytes: Unsigned,
        stream: Word,
        parameters: Word,
        extra: Word,
    ) -> None:
        """Only what the backends use is emulated: one dimension, static shared memory and one parameter."""
        kernel = self._get(function, Kernel)
        require(kernel.module.library, Status.INVALID_HANDLE)
        require(groups_y == groups_z == threads_y == threads_z == 1 and not dynamic_bytes and not extra)
        require(parameters and groups and 0 < threads <= kernel.most_threads)
        self.check_grid(groups, threads)
        arguments = ctypes.string_at(word_at(parameters), kernel.argument_bytes)
        self._stream(stream).add(partial(kernel.run, groups, threads, arguments, self.heaps[self.device].key))

    # Graphs

    def begin_capture(self, handle: Word, mode: Int) -> None:
        require(handle not in _DEFAULT_STREAMS, Status.CAPTURE_UNSUPPORTED)
        require((stream := self._stream(handle)).captured is None, Status.ILLEGAL_STATE)
        stream.captured = []

    def end_capture(self, handle: Word, out: Word) -> None:
        require((stream := self._stream(handle)).captured is not None, Status.ILLEGAL_STATE)
        self._new(out, Graph(stream.captured or ()))
        stream.captured = None

    def instantiate_graph(self, out: Word, graph: Word, flags: Word) -> None:
        self._new(out, Instance(self._get(graph, Graph)))

    def destroy_graph(self, graph: Word) -> None:
        self._take(graph, Graph)

    def launch_graph(self, handle: Word, stream: Word) -> None:
        instance = self._get(handle, Instance)
        self._stream(stream).add(lambda: [work() for work in instance])

    def destroy_instance(self, instance: Word) -> None:
        self._take(instance, Instance)
