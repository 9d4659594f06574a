"""Compiles LLVM IR to machine code, on several threads, and loads it into this process.

llvmlite is called only where no signal handler runs. An interrupt could leave a lock taken, and one that came in
the finaliser of any of llvmlite's objects would be dropped.

llvmlite takes one global lock around each call, but LLVM itself is thread-safe as long as threads share no context and
no target machine. So code generation calls llvmlite's C functions directly, under the lock of one of a few slots.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from tinyfn import system
from tinyfn.backends.cpu.host import THREADS, Machine
from tinyfn.backends.workers import Task, try_start, uninterrupted

_NUMBERS = itertools.count()
# A linker keeps 9 KB for each library that it has ever loaded, so each takes only this many, and is freed with them.
_LOADS_PER_LINKER = 32
# LLVM may need so much memory for any module, and so much more for each character of its text.
_WORKING_BYTES, _BYTES_PER_CHARACTER = 16 << 20, 100
_HANDOVER_SECONDS = 0.003  # The longest that the caller waits for a thread to begin compiling.
_MOST_THREADS = 8  # More would only wait for Python, which renders about five times as fast as LLVM compiles.

_LLVMLITE_LOCK = llvm.ffi.lib._lock._lock
_SLOTS = [threading.RLock() for _ in range(min(THREADS, _MOST_THREADS))]
_LOCKS = [*_SLOTS, _LLVMLITE_LOCK]  # In the order in which a thread may take them.
# A fork waits for them all, since no thread in the child would ever release one. The last handler runs first.
for _lock in reversed(_LOCKS):
    system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _AfterExitHandlers:
    """The process's exit destroys LLVM's globals, which would crash a call into LLVM on another thread.

    So the exit waits for that call, and keeps the locks so that no other begins. `atexit` lets go of this object only
    once every handler has run, and so handlers may still compile.
    """

    def __del__(self) -> None:
        for lock in _LOCKS:
            lock.acquire()


atexit.register(id, _AfterExitHandlers())


def keep_forever(thing: Any) -> Any:
    """Native threads may run its code until the process ends, so not even the interpreter's exit frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


class Module(NamedTuple):
    """LLVM IR that compiles to one object file."""

    text: str
    optimised: bool = True  # Whether the code generator runs at -O1 or at -O0.


@functools.cache
def _target_machine(machine: Machine, optimised: bool, slot: int) -> tuple[Any, str]:
    """LLVM's code generator for one slot, and the text that tells its parser about the machine."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The older linker may put an object's sections any distance apart, so its code has whole addresses in it.
    reloc, model = ("static", "large") if machine.triple.endswith("-elf") else ("pic", "small")
    generator = llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=int(optimised), reloc=reloc, codemodel=model
    )
    return generator, f'target triple = "{machine.triple}" target datalayout = "{generator.target_data}" '


@functools.cache
def _unlocked(name: str, prototype: Any = ctypes.PYFUNCTYPE) -> Any:
    """One of llvmlite's C functions. It keeps the GIL by default: taking that back can mean waiting for 5 ms."""
    locked = getattr(llvm.ffi.lib, f"LLVMPY_{name}")
    return prototype(locked.restype, *locked.argtypes or ())((f"LLVMPY_{name}", llvm.ffi.lib._lib))


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """JITLink keeps an object's sections together, so that its code can use short relative addresses."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=system.HAS_JITLINK, suppress_errors=True)


def _check_room(nbytes: int) -> None:
    """LLVM ends the process when an allocation fails, so a cap on memory has to be met before it starts."""
    if not system.has_room(nbytes, to_write=True):
        raise MemoryError(f"cannot allocate {nbytes:,} bytes to compile and load a program.")


def _parsed(context: Any, text: str) -> Any:
    error = ctypes.c_char_p()
    parsed = _unlocked("ParseAssembly")(context, text.encode(), error)
    if error.value:
        raise RuntimeError(f"LLVM cannot parse a module: {error.value.decode()}")
    return parsed


def _inlined(context: Any, text: str, generator: Any, to_registers: bool = True) -> Any:
    """Inlines a loop's small kernels, and moves the buffers between them from the stack to registers.

    No other pass over the IR is needed, since the renderer has hoisted, vectorised and unrolled.
    """
    parsed, passes = _parsed(context, text), llvm.create_new_module_pass_manager()
    module = llvm.ModuleRef(parsed, None)
    module._owned = True  # By the caller, so llvmlite must not free it.
    passes.add_always_inliner_pass()
    if to_registers:
        passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options()))
    try:
        module.verify()
    except RuntimeError:
        # If a vector's parts are stored last part first, LLVM 22's SROA joins them before they are all computed.
        # The code generator would then end the process.
        if not to_registers:
            raise
        return _inlined(context, text, generator, to_registers=False)
    return parsed


def _emit(parsed: Any, generator: Any) -> bytes:
    error = ctypes.c_char_p()
    buffer = _unlocked("TargetMachineEmitToMemory", ctypes.CFUNCTYPE)(generator, parsed, True, error)
    if not buffer:
        raise RuntimeError(f"LLVM cannot compile a module: {error.value!r}")
    try:
        return ctypes.string_at(_unlocked("GetBufferStart")(buffer), _unlocked("GetBufferSize")(buffer))
    finally:
        _unlocked("DisposeMemoryBuffer")(buffer)


def _generate(module: Module, machine: Machine, slot: int = 0) -> bytes:
    """Compiles one module. It lets go of the GIL only once, while LLVM generates the code."""
    with _SLOTS[slot]:
        generator, header = _target_machine(machine, module.optimised, slot)
        context, text = _unlocked("ContextCreate")(), header + module.text
        try:
            parsed = _inlined(context, text, generator) if "alwaysinline" in text else _parsed(context, text)
            return _emit(parsed, generator)
        finally:
            _unlocked("ContextDispose")(context)  # This frees its modules too.


def toolchain(machine: Machine) -> str:
    return f"{machine} {llvmlite.__version__} {llvm.llvm_version_info}"


def compile_text(text: str, machine: Machine, optimised: bool = True) -> bytes:
    """The object file for one module."""
    _check_room(_WORKING_BYTES + _BYTES_PER_CHARACTER * len(text))
    return uninterrupted(lambda: _generate(Module(text, optimised), machine))


class Batch:
    """Compiles a growing list of modules in the background, in their order."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.modules: list[Module] = []
        self._waiting: deque[Module] = deque()
        self._objects: dict[Module, bytes] = {}
        self._tasks: dict[int, Task[None]] = {}  # By slot.

    def add(self, modules: Sequence[Module]) -> None:
        self.modules += modules
        self._waiting += modules

    def _work(self, slot: int, is_ready: SimpleQueue[None]) -> None:
        _target_machine(self.machine, True, slot)
        is_ready.put(None)
        while self._waiting:
            module = self._waiting.popleft()
            self._objects[module] = _generate(module, self.machine, slot)

    def start(self, spared: int = 0) -> None:
        """Gives the waiting modules as many threads as they can use. So many cores are `spared` for Python."""
        waiting = list(self._waiting)
        _check_room(_WORKING_BYTES + _BYTES_PER_CHARACTER * max([len(x.text) for x in waiting], default=0))
        slots = range(min(len(_SLOTS), THREADS - spared))
        idle = [slot for slot in slots if slot not in self._tasks or self._tasks[slot].is_done]
        for slot in idle[: len(waiting)]:
            is_ready: SimpleQueue[None] = SimpleQueue()
            self._tasks[slot] = Task(functools.partial(self._work, slot, is_ready))
            if try_start(self._tasks[slot]):
                # Waiting hands over the GIL, which the thread would otherwise ask for only after 5 ms.
                with contextlib.suppress(Empty):
                    is_ready.get(timeout=_HANDOVER_SECONDS)

    def objects(self) -> list[bytes]:
        """Where no thread could be had or one failed, the module is compiled here, which raises any error."""
        try:
            self.start()
            for task in self._tasks.values():
                task.wait()
        finally:  # After an interrupt, the threads finish only the modules that they have begun.
            self._waiting.clear()
        return [self._objects.get(x) or compile_text(x.text, self.machine, x.optimised) for x in self.modules]


class Library(dict[str, int]):
    """The address of each exported name. The code stays loaded for at least as long as this lives."""

    linker: Any  # The one that loaded the code, which has to outlive it.


# llvmlite's resource tracker for each library, which keeps its code loaded. Freeing one calls llvmlite, so a library
# that becomes garbage only joins `_unused`, and the next load frees its tracker.
_trackers: dict[int, tuple[weakref.ref[Library], Any]] = keep_forever({})
_unused: list[weakref.ref[Library]] = []


def unload_unused() -> None:
    if _unused:
        uninterrupted(_unload_unused)


def _unload_unused() -> None:
    with _LLVMLITE_LOCK:
        while _unused:
            del _trackers[id(_unused.pop())]


def load(objects: Sequence[bytes], exports: list[str], imports: Mapping[str, int]) -> Library:
    """Links object files with each other, with `imports`, and with the symbols of this process."""
    return uninterrupted(lambda: _load(objects, exports, imports))


def _load(objects: Sequence[bytes], exports: list[str], imports: Mapping[str, int]) -> Library:
    _unload_unused()
    _check_room(_WORKING_BYTES + 4 * sum(map(len, objects)))
    builder = llvm.JITLibraryBuilder()
    for code in objects:
        builder.add_object_img(code)
    builder.add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    number = next(_NUMBERS)
    linker = _linker(number // _LOADS_PER_LINKER)
    tracker = builder.link(linker, f"tinyfn{number}")
    library = Library({name: tracker[name] for name in exports})
    library.linker = tracker.linker = linker
    reference = weakref.ref(library, _unused.append)
    _trackers[id(reference)] = reference, tracker
    return library
