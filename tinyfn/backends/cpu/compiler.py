"""Compiles LLVM IR to machine code, and loads it into this process.

llvmlite is called only where no signal handler runs. An interrupt could leave its lock taken, and one that came in
the finaliser of any of its objects would be dropped.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import itertools
import mmap
import os
import weakref
from collections.abc import Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tinyfn.backends.cpu.host import Machine
from tinyfn.backends.workers import uninterrupted

_NUMBERS = itertools.count()
_OPTIONS = {"opt": 1, "reloc": "pic", "codemodel": "small"}
_LOADS_PER_LINKER = (
    32  # A linker keeps 9 KB for all that it has ever loaded, so it goes with its last program.
)
_WORKING_BYTES = 16 << 20  # What LLVM may need for any module,
_BYTES_PER_CHARACTER = 100  # and for its text.

# llvmlite takes this around each call. A fork waits for it, since no thread in the child would ever release it.
LLVM_LOCK = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
)


class _AfterExitHandlers:
    """The process's exit destroys LLVM's globals, which would crash a call into LLVM on another thread.

    So the exit waits for that call, and keeps the lock so that no other begins. `atexit` lets go of this object only
    once every handler has run, and so handlers may still compile.
    """

    def __del__(self) -> None:
        LLVM_LOCK.acquire()


atexit.register(id, _AfterExitHandlers())


def keep_forever(thing: Any) -> Any:
    """Native threads may run its code until the process ends, so not even the interpreter's exit frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@functools.cache
def _generator(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, **_OPTIONS)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """JITLink keeps an object's sections together. The default may map them too far apart for their relocations."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _check_room(nbytes: int) -> None:
    """LLVM ends the process when an allocation fails, so a cap on memory has to be met before it starts."""
    try:
        mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError(f"cannot allocate {nbytes:,} bytes to compile and load a program.") from None


def _generate(text: str, machine: Machine) -> bytes:
    """The renderer has hoisted, vectorised and unrolled. LLVM only puts a loop's small buffers in registers."""
    _check_room(_WORKING_BYTES + _BYTES_PER_CHARACTER * len(text))
    generator = _generator(machine)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(generator.target_data)
        module.verify()
        if "alwaysinline" in text:
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options()))
        return generator.emit_object(module)


def toolchain(machine: Machine) -> str:
    return f"{machine} {llvmlite.__version__} {llvm.llvm_version_info} {_OPTIONS}"


def compile_text(text: str, machine: Machine) -> bytes:
    return uninterrupted(lambda: _generate(text, machine))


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
    with LLVM_LOCK:
        while _unused:
            del _trackers[id(_unused.pop())]


def load(code: bytes, exports: list[str], imports: Mapping[str, int]) -> Library:
    return uninterrupted(lambda: _load(code, exports, imports))


def _load(code: bytes, exports: list[str], imports: Mapping[str, int]) -> Library:
    _unload_unused()
    _check_room(_WORKING_BYTES + 4 * len(code))
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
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
