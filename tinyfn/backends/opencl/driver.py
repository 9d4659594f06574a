"""OpenCL devices. Kernels find their buffers by address, so all memory is shared virtual memory (SVM)."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tinyfn.backends.gpu.driver import Compiler, Dispatch, Driver, Memory
from tinyfn.backends.opencl import compiler
from tinyfn.backends.workers import uninterrupted
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE

ALIGNMENT = 128  # The most that OpenCL grants.
MOST_STAGED_BYTES = 16 << 20  # Of the copies that pending uploads read from.
MOST_PENDING = 64  # Submissions and uploads. A queue would take any number, and grow without bound.
EXEC_INFO_SVM_PTRS = 0x11B6

# pyopencl does not wrap this call. Its extension module is linked to the library that has it.
_set_exec_info = ctypes.CDLL(cl._cl.__file__).clSetKernelExecInfo
_set_exec_info.argtypes = ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_void_p


class Function(NamedTuple):
    kernel: Any
    arguments: dict[bytes, Any]  # A buffer for each set of arguments that it has had. They seldom change.


def _span(memory: Memory, offset: int, nbytes: int) -> Any:
    """Part of an allocation. The array only names the addresses, and the host never reads it."""
    return cl.SVM(np.frombuffer(memory.handle.buf, np.uint8, nbytes, offset))


class OpenClDriver:
    """One device, with a context of its own and one queue, which runs its commands in order."""

    def __init__(self, device: Any) -> None:
        self.name = device.name.strip()
        self.compiler: Compiler = compiler.Compiler(device.extensions.split(), device.max_compute_units)
        self._device, self._lock, self._allocated = device, threading.RLock(), 0
        # For the work that may be unfinished: its event, and the bytes on the host that it reads.
        self._pending: deque[tuple[Any, NDArray]] = deque()

    @cached_property
    def _opened(self) -> Any:
        return cl.CommandQueue(cl.Context([self._device]))

    @property
    def _queue(self) -> Any:
        with self._lock:
            return self._opened

    def allocate(self, nbytes: int) -> Memory:
        """A device may grant more than it holds, and fail only once that is used; so the limit is kept here."""
        device, flags = self._device, cl.svm_mem_flags.READ_WRITE
        with self._lock:
            try:
                if nbytes > min(device.max_mem_alloc_size, device.global_mem_size - self._allocated):
                    raise MemoryError
                # Given the queue, pyopencl frees it only after the work that is there by then.
                allocation = cl.SVMAllocation(
                    self._queue.context, max(nbytes, 1), ALIGNMENT, flags, self._queue
                )
            except (MemoryError, cl.Error):
                raise MemoryError(f"{self.name} has no room for a buffer of {nbytes} bytes") from None
            self._allocated += nbytes
        return Memory(allocation.svm_ptr, nbytes, allocation)

    def free(self, memory: Memory) -> None:
        with self._lock:
            memory.handle.release()
            self._allocated -= memory.nbytes

    def _keep(self, event: Any, staged: NDArray | None = None) -> None:
        """Starts the queued work, and waits for the oldest while there is too much."""
        pending = self._pending
        pending.append((event, np.empty(0) if staged is None else staged))
        self._queue.flush()
        while len(pending) > MOST_PENDING or sum(x.nbytes for _, x in pending) > MOST_STAGED_BYTES:
            pending[0][0].wait()
            pending.popleft()

    def upload(self, memory: Memory, offset: int, data: NDArray) -> None:
        contents, span = data.reshape(-1).view(np.uint8), _span(memory, offset, data.nbytes)
        with self._lock:
            if data.nbytes > MOST_STAGED_BYTES:
                cl.enqueue_copy(self._queue, span, contents, is_blocking=True)
                return
            staged = contents.copy()
            try:
                self._keep(cl.enqueue_copy(self._queue, span, staged, is_blocking=False), staged)
            except BaseException:  # After an interrupt, the copy must still end before `staged` is freed.
                self._queue.finish()
                raise

    def download(self, memory: Memory, offset: int, data: NDArray) -> None:
        contents = data.reshape(-1).view(np.uint8)
        cl.enqueue_copy(self._queue, cl.SVM(contents), _span(memory, offset, data.nbytes), is_blocking=True)

    def copy(self, memory: Memory, offset: int, peer: Driver, source: Memory, start: int, size: int) -> None:
        if peer is not self:  # An allocation belongs to one context.
            data = np.empty(size, np.uint8)
            peer.download(source, start, data)
            return self.upload(memory, offset, data)
        spans = _span(memory, offset, size), _span(source, start, size)
        with self._lock:
            return self._keep(cl.enqueue_copy(self._queue, *spans, is_blocking=False))

    def load(self, code: bytes, names: Sequence[str]) -> Sequence[Function]:
        options = ["-cl-std=CL1.2", "-w"]
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program = cl.Program(self._queue.context, code.decode())
        try:
            uninterrupted(lambda: program.build(options, cache_dir=False))
            return [Function(cl.Kernel(program, name), {}) for name in names]
        except cl.Error as error:
            raise RuntimeError(f"OpenCL could not build a program for {self.name}: {error}") from None

    def record(self, dispatches: Sequence[Dispatch]) -> list[Dispatch]:
        """OpenCL's command buffers are an extension, so a recording is queued anew each time."""
        return list(dispatches)

    def submit(self, work: Sequence[Dispatch | list[Dispatch]], memories: Sequence[Memory]) -> None:
        addresses = (ctypes.c_void_p * len(memories))(*(memory.address for memory in memories))
        with self._lock:
            events = [
                self._launch(x, addresses)
                for item in work
                for x in (item if isinstance(item, list) else [item])
            ]
            if events:
                self._keep(events[-1])

    def _launch(self, dispatch: Dispatch, addresses: Any) -> Any:
        (kernel, buffers), groups, threads, arguments = dispatch
        if arguments not in buffers:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            buffers[arguments] = cl.Buffer(self._queue.context, flags, hostbuf=arguments)
        kernel.set_arg(0, buffers[arguments])
        if status := _set_exec_info(kernel.int_ptr, EXEC_INFO_SVM_PTRS, ctypes.sizeof(addresses), addresses):
            raise RuntimeError(f"clSetKernelExecInfo failed on {self.name}, with the status {status}")
        return cl.enqueue_nd_range_kernel(self._queue, kernel, (groups * threads,), (threads,))

    def synchronize(self) -> None:
        with self._lock:
            self._queue.finish()
            while self._pending:
                self._pending.popleft()[0].wait()  # This raises if the work failed.


def _is_usable(device: Any) -> bool:
    try:
        has_svm = device.svm_capabilities & cl.device_svm_capabilities.COARSE_GRAIN_BUFFER
    except cl.Error:  # Before OpenCL 2.0, a device does not know the question.
        return False
    return bool(has_svm) and device.address_bits == 64 and device.max_work_group_size >= GROUP_SIZE


def drivers() -> list[Driver]:
    """The GPUs of the first platform that has one. A device of another kind serves only if there is no GPU at all."""
    try:
        platforms = [platform.get_devices() for platform in cl.get_platforms()]
    except cl.Error:
        platforms = []
    gpus = [[x for x in devices if x.type & cl.device_type.GPU] for devices in platforms]
    candidates = gpus if any(gpus) else platforms
    for devices in candidates:
        if usable := list(filter(_is_usable, devices)):
            return list(map(OpenClDriver, usable))
    found = ", ".join(x.name.strip() for devices in candidates for x in devices) or "none"
    raise RuntimeError(
        f"no OpenCL device can be used (found: {found}). It needs shared virtual memory and groups of {GROUP_SIZE} "
        "threads. Check that `clinfo` lists one, or set TINYFN_PLATFORMS=cpu."
    )
