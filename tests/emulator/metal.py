"""Stands in for PyObjC's modules `Metal` and `objc`. A misuse that would end a real process raises instead.

Command buffers run when something waits for them. A kernel may touch only the buffers that its encoder declared.
"""

import contextlib
import ctypes
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from emulator import machine
from emulator.machine import LOCK, Binary, Fault, Heap, Kernel, Module
from emulator.settings import MOST_ARGUMENT_BYTES, Settings
from emulator.toolchain import CompileError

_NOT_ENQUEUED, _COMMITTED, _COMPLETED, _FAILED = 0, 2, 4, 5
_SHARED_STORAGE, _READ, _WRITE, _VERSION_3_1, _APPLE_7 = 0, 1, 2, 3 << 16 | 1, 1007
_MOST_WAITING = 64  # The GPU gets on with its work even if nobody waits.
_BLIT_UNIT = 4


def _validate(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"Metal's validation fails: {rule}")


_METADATA: dict[bytes, dict[str, Any]] = {}
_LEAKED: list[object] = []


def _register(owner: bytes, selector: bytes, metadata: dict[str, Any]) -> None:
    _validate(owner == b"NSObject", "a protocol's methods are registered on NSObject")
    _METADATA[selector] = metadata


def _constructor(**pointers: int) -> Callable[[Any], Any]:
    """As in PyObjC 10, the result leaks unless the method is registered. Then its `pointers` have to be described."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            made, metadata = method(*arguments), _METADATA.get(method.__name__.replace("_", ":").encode())
            for modifier, position in pointers.items() if metadata else ():
                described = metadata["arguments"].get(position, {}).get("type_modifier")
                _validate(described == modifier.encode(), "a pointer is described as an input or an output")
            if not (metadata and metadata["retval"]["already_retained"]):
                _LEAKED.append(made)
            return made

        return call

    return decorate


class Error(NamedTuple):
    text: str

    def localizedDescription(self) -> str:
        return self.text


class Contents(NamedTuple):
    """PyObjC's `varlist`: a pointer that does not know its length."""

    address: int
    length: int

    def as_buffer(self, count: int) -> memoryview:
        _validate(count <= self.length, "a view lies within its buffer")
        return memoryview((ctypes.c_char * count).from_address(self.address))


class Buffer:
    def __init__(self, heap: Heap, address: int, length: int) -> None:
        self.heap, self.address, self.nbytes = heap, address, length
        weakref.finalize(self, _locked, heap.free, address)

    def gpuAddress(self) -> int:
        return self.address

    def contents(self) -> Contents:
        return Contents(self.address, self.nbytes)


def _locked(function: Callable[..., None], *arguments: Any) -> None:
    with LOCK:
        function(*arguments)


class CompileOptions:
    version, fast_maths = 0, True

    @classmethod
    def new(cls) -> "CompileOptions":
        return cls()

    def setLanguageVersion_(self, version: int) -> None:
        self.version = version

    def setFastMathEnabled_(self, enabled: bool) -> None:
        self.fast_maths = enabled


class Library:
    def __init__(self, binary: Binary) -> None:
        self.module = Module(binary)
        weakref.finalize(self, _locked, self.module.unload)

    @_constructor()
    def newFunctionWithName_(self, name: str) -> tuple["Library", str] | None:
        return (self, name) if name in self.module.binary.bounds else None


class Pipeline(NamedTuple):
    library: Library
    kernel: Kernel

    def maxTotalThreadsPerThreadgroup(self) -> int:
        return self.kernel.most_threads


class Encoder:
    def __init__(self, commands: "CommandBuffer") -> None:
        _validate(not commands.encoding, "a command buffer has one encoder at a time")
        commands.encoding = True
        self.commands, self.work = commands, commands.work

    def _own(self, *buffers: Buffer) -> None:
        _validate(all(x.heap is self.commands.queue.heap for x in buffers), "a buffer is this device's")

    def endEncoding(self) -> None:
        self.commands.encoding = False
        del self.work


class BlitEncoder(Encoder):
    def copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(
        self, source: Buffer, start: int, destination: Buffer, offset: int, size: int
    ) -> None:
        self._own(source, destination)
        _validate(not (start | offset | size) % _BLIT_UNIT, "a blit is in whole words")
        _validate(
            start + size <= source.nbytes and offset + size <= destination.nbytes, "a blit is in bounds"
        )
        self.work.append(lambda: ctypes.memmove(destination.address + offset, source.address + start, size))


class ComputeEncoder(Encoder):
    def __init__(self, commands: "CommandBuffer") -> None:
        super().__init__(commands)
        self._key, self._bound = machine.new_key(), dict[int, bytes]()

    def useResources_count_usage_(self, buffers: Sequence[Buffer], count: int, usage: int) -> None:
        _validate(count == len(buffers), "the count is that of the resources")
        _validate(usage == _READ | _WRITE, "only buffers that are both read and written are emulated")
        self._own(*buffers)
        self.work.append(partial(_make_resident, list(buffers), self._key))

    def setComputePipelineState_(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def setBytes_length_atIndex_(self, data: bytes, length: int, index: int) -> None:
        _validate(length <= min(len(data), MOST_ARGUMENT_BYTES), "inline bytes are at most 4 KB")
        self._bound[index] = bytes(data[:length])

    def dispatchThreadgroups_threadsPerThreadgroup_(self, grid: Sequence[int], group: Sequence[int]) -> None:
        pipeline, arguments = self._pipeline, self._bound.get(0, b"")
        _validate((*grid[1:], *group[1:]) == (1, 1, 1, 1), "only one dimension is emulated")
        _validate(0 < group[0] <= pipeline.kernel.most_threads, "a threadgroup suits its pipeline")
        _validate(0 < grid[0] * group[0] < 1 << 32, "a grid has threads, and 32 bits can count them")
        _validate(len(arguments) >= pipeline.kernel.argument_bytes, "buffer 0 holds the kernel's arguments")
        self.work.append(partial(_dispatch, pipeline, grid[0], group[0], arguments, self._key))


def _make_resident(buffers: Sequence[Buffer], key: int) -> None:
    for buffer in buffers:
        machine.set_key(buffer.address, key)


def _dispatch(pipeline: Pipeline, groups: int, threads: int, arguments: bytes, key: int) -> None:
    pipeline.kernel.run(groups, threads, arguments, key)


class CommandBuffer:
    def __init__(self, queue: "Queue") -> None:
        self.queue, self.encoding = queue, False
        self.work: list[Callable[[], object]] = []
        self._status, self._error = _NOT_ENQUEUED, Error("")

    def blitCommandEncoder(self) -> BlitEncoder:
        return BlitEncoder(self)

    def computeCommandEncoder(self) -> ComputeEncoder:
        return ComputeEncoder(self)

    def commit(self) -> None:
        _validate(
            self._status == _NOT_ENQUEUED and not self.encoding, "a commit is once, after encoding ends"
        )
        with LOCK:
            self._status = _COMMITTED
            self.queue.waiting.append(self)
            if len(self.queue.waiting) > _MOST_WAITING:
                self.queue.waiting[0].waitUntilCompleted()

    def waitUntilCompleted(self) -> None:
        _validate(self._status != _NOT_ENQUEUED, "a command buffer is committed before the wait")
        with LOCK:
            while self._status == _COMMITTED:
                self.queue.waiting.popleft()._run()

    def _run(self) -> None:
        work, self.work, self._status = self.work, [], _FAILED
        try:
            for each in work:
                each()
            self._status = _COMPLETED
        except Fault as fault:
            self._error = Error(str(fault))

    def status(self) -> int:
        return self._status

    def error(self) -> Error | None:
        return self._error if self._status == _FAILED else None


class Queue:
    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.waiting: deque[CommandBuffer] = deque()

    def commandBuffer(self) -> CommandBuffer:
        return CommandBuffer(self)


class Device:
    def __init__(self, settings: Settings) -> None:
        # Metal grants more than it recommends.
        self._settings, self._heap = settings, Heap(2 * settings.memory)

    def name(self) -> str:
        return f"Emulated {self._settings.architecture}"

    def supportsFamily_(self, family: int) -> bool:
        return family == _APPLE_7

    def recommendedMaxWorkingSetSize(self) -> int:
        return self._settings.memory

    def maxBufferLength(self) -> int:
        return self._settings.memory * 3 // 4

    def currentAllocatedSize(self) -> int:
        return self._heap.used

    @_constructor()
    def newCommandQueueWithMaxCommandBufferCount_(self, count: int) -> Queue:
        return Queue(self._heap)

    @_constructor()
    def newBufferWithLength_options_(self, length: int, options: int) -> Buffer | None:
        _validate(options == _SHARED_STORAGE, "only shared storage is emulated")
        with LOCK:
            address = self._heap.allocate(length) if 0 < length <= self.maxBufferLength() else 0
        return Buffer(self._heap, address, length) if address else None

    @_constructor(n=2)
    def newBufferWithBytes_length_options_(
        self, data: memoryview, length: int, options: int
    ) -> Buffer | None:
        if buffer := self.newBufferWithLength_options_(length, options):
            buffer.contents().as_buffer(length).cast("B")[:] = data[:length]
        return buffer

    @_constructor(o=4)
    def newLibraryWithSource_options_error_(
        self, source: str, options: CompileOptions, error: None
    ) -> tuple[Library | None, Error | None]:
        _validate(options.version == _VERSION_3_1, "only version 3.1 of the language is emulated")
        _validate(not options.fast_maths, "fast maths, which assumes that there are no NaNs, is not emulated")
        try:
            with LOCK:
                return Library(Binary(source, self._settings.architecture)), None
        except CompileError as problem:
            return None, Error(str(problem))

    @_constructor(o=3)
    def newComputePipelineStateWithFunction_error_(
        self, function: tuple[Library, str], error: None
    ) -> tuple[Pipeline, None]:
        library, name = function
        return Pipeline(library, Kernel(library.module, name)), None


def _provide(name: str, **contents: object) -> None:
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(contents)


def install() -> None:
    settings = Settings.current()
    devices = [Device(settings) for _ in range(settings.devices)]
    _provide(
        "objc",
        autorelease_pool=contextlib.nullcontext,
        macos_available=lambda *version: version <= (14, 0),
        registerMetaDataForSelector=_register,
    )
    _provide(
        "Metal",
        MTLCopyAllDevices=devices.copy,
        MTLCompileOptions=CompileOptions,
        MTLCommandBufferStatusCompleted=_COMPLETED,
        MTLCommandBufferStatusError=_FAILED,
        MTLGPUFamilyApple7=_APPLE_7,
        MTLLanguageVersion3_1=_VERSION_3_1,
        MTLResourceStorageModeShared=_SHARED_STORAGE,
        MTLResourceUsageRead=_READ,
        MTLResourceUsageWrite=_WRITE,
    )
