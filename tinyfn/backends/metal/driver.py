"""Apple GPUs, through Metal."""

from __future__ import annotations

import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import Metal
import numpy as np
import objc

from tinyfn.backends.gpu.driver import Compiler, Dispatch, Driver, Memory
from tinyfn.backends.metal import compiler
from tinyfn.ir.eval.numpy_ops import NDArray

QUEUE_LENGTH = 1024  # Asking for a command buffer waits while this many are unfinished.
BLIT_UNIT = 4  # On macOS, a blit's offsets and size are multiples of it.
BUFFER_UNIT = 256
SHARED_STORAGE = Metal.MTLResourceStorageModeShared  # Memory that the host can read too.

COPY_THREADS = 256
COPY_SOURCE = f"""
struct Span {{ GLOBAL char* to; GLOBAL char* from; u64 size; }};
KERNEL(copy_bytes, {COPY_THREADS}, Span) {{
  u64 i = (u64)GROUP_ID * {COPY_THREADS} + THREAD_ID;
  if (i < arguments.size) arguments.to[i] = arguments.from[i];
}}
"""


# The caller owns what a method whose name begins with "new" returns. Older releases of PyObjC know that only of class
# methods, and would retain these objects again, and so never free one. Registering a method replaces all that PyObjC
# knew of it, so each has its pointer arguments here, by position, where 0 and 1 are the object and the selector.
_CONSTRUCTORS: dict[bytes, dict[int, Any]] = {
    b"newBufferWithLength:options:": {},
    b"newBufferWithBytes:length:options:": {2: {"type_modifier": b"n", "c_array_length_in_arg": 3}},
    b"newCommandQueueWithMaxCommandBufferCount:": {},
    b"newLibraryWithSource:options:error:": {4: {"type_modifier": b"o"}},
    b"newFunctionWithName:": {},
    b"newComputePipelineStateWithFunction:error:": {3: {"type_modifier": b"o"}},
}
for _selector, _pointers in _CONSTRUCTORS.items():
    objc.registerMetaDataForSelector(
        b"NSObject", _selector, {"retval": {"already_retained": True}, "arguments": _pointers}
    )


class Function(NamedTuple):
    pipeline: Any
    most_threads: int


def _unwrapped(result: tuple[Any, Any], what: str) -> Any:
    made, error = result
    if made is None:
        raise RuntimeError(f"Metal could not make {what}: {error.localizedDescription()}")
    return made


def _bytes_of(data: NDArray) -> NDArray:
    return data.reshape(-1).view(np.uint8)


class MetalDriver:
    """One Apple GPU, with one queue. Metal orders its command buffers wherever they declare the same buffer."""

    def __init__(self, device: Any) -> None:
        self.name = str(device.name())
        self.compiler: Compiler = compiler.Compiler()
        self._device = device
        self._lock = threading.RLock()
        self._pending: deque[Any] = deque()

    @cached_property
    def _queue(self) -> Any:
        queue = self._device.newCommandQueueWithMaxCommandBufferCount_(QUEUE_LENGTH)
        if queue is None:
            raise RuntimeError(f"Metal could not make a command queue on {self.name}")
        return queue

    @cached_property
    def _copy_bytes(self) -> Function:
        return self.load((self.compiler.prelude + COPY_SOURCE).encode(), ["copy_bytes"])[0]

    def _commit(self, fill: Callable[[Any], None]) -> None:
        """Queues a command buffer, which keeps alive the buffers and pipelines that it uses.

        This is no context manager, since Ctrl-C on entering or leaving one would leave the lock held.
        """
        with self._lock, objc.autorelease_pool():
            while self._pending and self._pending[0].status() >= Metal.MTLCommandBufferStatusCompleted:
                self._retire()
            commands = self._queue.commandBuffer()
            if commands is None:
                raise RuntimeError(f"Metal could not make a command buffer on {self.name}")
            fill(commands)
            commands.commit()
            self._pending.append(commands)

    def _retire(self) -> None:
        commands = self._pending.popleft()
        if commands.status() == Metal.MTLCommandBufferStatusError:
            raise RuntimeError(f"work on {self.name} failed: {commands.error().localizedDescription()}")

    def _memory(self, buffer: Any, nbytes: int) -> Memory:
        if buffer is None:
            raise MemoryError(f"Metal could not allocate {nbytes} bytes on {self.name}")
        return Memory(int(buffer.gpuAddress()), nbytes, buffer)

    def allocate(self, nbytes: int) -> Memory:
        """Metal grants more than the GPU can hold, and fails only once it is used; so the limit is kept here."""
        device, length = self._device, max(nbytes + -nbytes % BUFFER_UNIT, BUFFER_UNIT)
        room = device.recommendedMaxWorkingSetSize() - device.currentAllocatedSize()
        if length > min(room, device.maxBufferLength()):
            raise MemoryError(f"{self.name} has no room for a buffer of {nbytes} bytes")
        return self._memory(device.newBufferWithLength_options_(length, SHARED_STORAGE), nbytes)

    def free(self, memory: Memory) -> None:
        memory.handle = None

    def upload(self, memory: Memory, offset: int, data: NDArray) -> None:
        """Earlier work may still use `memory`, so the bytes go to a staging buffer, and a copy is queued."""
        contents = _bytes_of(data).data
        staged = self._device.newBufferWithBytes_length_options_(contents, data.nbytes, SHARED_STORAGE)
        self.copy(memory, offset, self, self._memory(staged, data.nbytes), 0, data.nbytes)

    def download(self, memory: Memory, offset: int, data: NDArray) -> None:
        with self._lock:
            self.synchronize()
            contents = memory.handle.contents().as_buffer(offset + data.nbytes)
            _bytes_of(data)[:] = np.frombuffer(contents, np.uint8, offset=offset)

    def copy(self, memory: Memory, offset: int, peer: Driver, source: Memory, start: int, size: int) -> None:
        if peer is not self:  # A buffer belongs to one device.
            data = np.empty(size, np.uint8)
            peer.download(source, start, data)
            self.upload(memory, offset, data)
        elif (offset | start | size) % BLIT_UNIT:
            span = struct.pack("3Q", memory.address + offset, source.address + start, size)
            groups = -(-size // COPY_THREADS)
            self.submit([Dispatch(self._copy_bytes, groups, COPY_THREADS, span)], [memory, source])
        else:

            def fill(commands: Any) -> None:
                blit = commands.blitCommandEncoder()
                blit.copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(
                    source.handle, start, memory.handle, offset, size
                )
                blit.endEncoding()

            self._commit(fill)

    def load(self, code: bytes, names: Sequence[str]) -> Sequence[Function]:
        with objc.autorelease_pool():
            options = Metal.MTLCompileOptions.new()
            options.setLanguageVersion_(Metal.MTLLanguageVersion3_1)
            options.setFastMathEnabled_(False)
            library = self._device.newLibraryWithSource_options_error_(code.decode(), options, None)
            return [self._function(_unwrapped(library, "a library"), name) for name in names]

    def _function(self, library: Any, name: str) -> Function:
        function = library.newFunctionWithName_(name)
        if function is None:
            raise RuntimeError(f"Metal found no kernel called {name}")
        pipeline = _unwrapped(self._device.newComputePipelineStateWithFunction_error_(function, None), name)
        return Function(pipeline, pipeline.maxTotalThreadsPerThreadgroup())

    def record(self, dispatches: Sequence[Dispatch]) -> list[Dispatch]:
        """A command buffer runs only once, so a recording is encoded each time it is submitted."""
        return list(dispatches)

    def submit(self, work: Sequence[Dispatch | list[Dispatch]], memories: Sequence[Memory]) -> None:
        buffers = [memory.handle for memory in memories]

        def fill(commands: Any) -> None:
            encoder = commands.computeCommandEncoder()  # It runs its dispatches one after another.
            try:
                if buffers:
                    usage = Metal.MTLResourceUsageRead | Metal.MTLResourceUsageWrite
                    encoder.useResources_count_usage_(buffers, len(buffers), usage)
                for item in work:
                    for dispatch in item if isinstance(item, list) else [item]:
                        self._encode(encoder, dispatch)
            finally:
                encoder.endEncoding()

        self._commit(fill)

    def _encode(self, encoder: Any, dispatch: Dispatch) -> None:
        pipeline, most_threads = dispatch.function
        if dispatch.threads > most_threads:
            raise RuntimeError(
                f"a kernel needs {dispatch.threads} threads, and {self.name} allows it {most_threads}"
            )
        encoder.setComputePipelineState_(pipeline)
        encoder.setBytes_length_atIndex_(dispatch.arguments, len(dispatch.arguments), 0)
        encoder.dispatchThreadgroups_threadsPerThreadgroup_((dispatch.groups, 1, 1), (dispatch.threads, 1, 1))

    def synchronize(self) -> None:
        with self._lock, objc.autorelease_pool():
            while self._pending:
                self._pending[0].waitUntilCompleted()
                self._retire()


def drivers() -> list[Driver]:
    devices = [x for x in Metal.MTLCopyAllDevices() if x.supportsFamily_(Metal.MTLGPUFamilyApple7)]
    # Version 3.1 of the shading language, which has bfloat, came with the same macOS.
    if not devices or not objc.macos_available(14, 0):
        raise RuntimeError(
            "the Metal backend needs an Apple M1 or later, and macOS 14 or later. Set TINYFN_PLATFORMS=cpu."
        )
    return [MetalDriver(device) for device in devices]
