"""Compiles LLVM IR to machine code, and loads it into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from tinyfn.backends.cache import cached
from tinyfn.backends.cpu.host import Machine

_NUMBERS = itertools.count()


def keep_forever(thing: Any) -> Any:
    """Native threads may run its code until the process ends, so not even the interpreter's exit frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@functools.cache
def _generator(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=1, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> Any:
    """JITLink keeps an object's sections together. The default may map them too far apart for their relocations."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return keep_forever(llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True))


def _generate(text: str, machine: Machine) -> bytes:
    """The renderer has hoisted, vectorised and unrolled. LLVM only puts a loop's small buffers in registers."""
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


def compile_text(text: str, machine: Machine) -> bytes:
    return cached(f"{machine} {llvm.llvm_version_info}\n{text}", lambda: _generate(text, machine))


def load(code: bytes, exports: list[str], imports: Mapping[str, int]) -> Any:
    """Maps each of `exports` to its address. The code stays loaded for as long as the result lives."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    return library.link(_linker(), f"tinyfn{next(_NUMBERS)}")
