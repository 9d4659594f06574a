"""Makes one object file of a program, for a process that has no Python.

It holds the program's functions, the part of the runtime that they call, the constant arrays, and an entry with a
parameter for each argument and result. Only the entry is visible to the linker, so several such files link together.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinyfn.backends.cpu import runtime
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.compiler import compile_text
from tinyfn.backends.cpu.modules import runs_of
from tinyfn.backends.cpu.writer import Function
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.lower.memory.outputs import Outputs
from tinyfn.lower.pipeline import Compilation

MOST_CONSTANT_BYTES = 2_000_000_000  # Code reaches them by 32-bit offsets.
_ALIGNMENT = 64
# LLVM would take long to parse the constants as text. So it emits this mark and zeros, which are then overwritten.
# They are declared `externally_initialized`, or it would take the zeros for the values.
_MARK = b"The constant arrays of a tinyfn export follow.".ljust(_ALIGNMENT)
_FRAME_BYTES = 2048  # A guess at what a function's saved and spilled registers take.

# Nothing interrupts an exported program.
_NO_POLLS = """
define i1 @tinyfn_poll(ptr %call) {
  ret i1 false
}
"""
# Each call has a pool of its own, on its stack. That is all the state that it has.
_OWN_POOL = """
define internal ptr @pool.of(ptr %call) {
  ret ptr %call
}
"""
_NO_POOL = """
define void @tinyfn_parallel(ptr %function, ptr %pointers, i64 %parts, ptr %call) {
entry:
  br label %run
run:
  %part = phi i64 [0, %entry], [%next, %run]
  call void %function(ptr %pointers, i64 %part, i64 0, ptr %call)
  %next = add i64 %part, 1
  %more = icmp ult i64 %next, %parts
  br i1 %more, label %run, label %done
done:
  ret void
}
"""


class Standalone(NamedTuple):
    code: bytearray
    workspace_bytes: int  # A multiple of the alignment and never 0, as `aligned_alloc` and C's arrays want.
    stack_bytes: int  # An estimate.


def _rounded(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT


def _program(functions: Sequence[Function]) -> list[str]:
    """Those of the functions that the last one needs, and the declarations of what they call in the C library."""
    needed, texts = runs_of(functions), []
    for function in needed:
        if not function.definition:
            texts += [] if function.name.startswith("@tinyfn_") else [function.declaration]
        elif function.is_too_long_to_optimise:
            texts.append(function.definition.replace(" nounwind {", " nounwind noinline optnone {", 1))
        else:
            texts.append(function.definition)
    return texts


def _hidden(text: str) -> str:
    """Gives every definition internal linkage, and a name with a dot in it, which no C identifier can equal."""
    text = re.sub(r"^define (?!internal )", "define internal ", text, flags=re.MULTILINE)
    return text.replace(" = constant ", " = internal constant ").replace("@tinyfn_", "@tinyfn.")


def _stack_bytes(functions: Sequence[Function]) -> int:
    """Along the deepest chain of calls. An inlined function's arrays become its caller's."""
    depths: dict[Function, int] = {}
    for function in functions:
        own = sum(map(_rounded, map(int, re.findall(r"= alloca \[(\d+) x i8\]", function.definition))))
        inlined = sum(depths[x] for x in function.calls if x.is_inlined)
        called = max([depths.get(x, 0) + _FRAME_BYTES for x in function.calls if not x.is_inlined], default=0)
        depths[function] = own + inlined + called
    return depths[functions[-1]] + 2 * _FRAME_BYTES


def _entry(
    name: str,
    inputs: int,
    offsets: Sequence[int],
    outputs: Outputs,
    sizes: Sequence[int],
    spare: int,
    has_pool: bool,
) -> str:
    """The C function. `offsets` are those of the constants, and `sizes` those of the results that the caller gets.

    A result that is also an argument, a constant or an earlier result is copied. The tokens that order effects
    are results too, which nobody reads: they go to the workspace, at the offset `spare`.
    """
    buffers = [
        *(f"%in{k}" for k in range(inputs)),
        *(f"getelementptr (i8, ptr @tinyfn.constants, i64 {x})" for x in offsets),
    ]
    homes, copies = {}, []
    for number, (place, nbytes) in enumerate(zip(outputs.places, sizes)):
        if place >= len(buffers) and place not in homes:
            homes[place] = f"%out{number}"
        elif nbytes:
            source = homes.get(place) or buffers[place]
            copies.append(f"call void @llvm.memcpy(ptr %out{number}, ptr {source}, i64 {nbytes}, i1 false)")
    buffers += [
        homes.get(place, "%unread") for place in range(len(buffers), len(buffers) + len(outputs.fresh))
    ]
    lines = [
        f"%table = alloca [{len(buffers) + 1} x ptr]",
        f"%unread = getelementptr i8, ptr %workspace, i64 {spare}",
    ]
    for position, buffer in enumerate([*buffers, "%workspace"]):
        lines.append(f"%at{position} = getelementptr ptr, ptr %table, i64 {position}")
        lines.append(f"store ptr {buffer}, ptr %at{position}")
    run = ["call void @tinyfn.main(ptr %table, i64 0, i64 0, ptr null)"]
    if has_pool:
        run = [
            "%pool = alloca %Pool, align 128",
            "call void @pool.prepare(ptr %pool)",
            "call void @tinyfn.main(ptr %table, i64 0, i64 0, ptr %pool)",
            "call void @pool.end(ptr %pool)",
        ]
    parameters = [*(f"ptr %in{k}" for k in range(inputs)), *(f"ptr %out{k}" for k in range(len(sizes)))]
    head = f"define void @{name}({', '.join([*parameters, 'ptr %workspace'])}) nounwind {{"
    return "\n  ".join([head, *lines, *run, *copies, "ret void\n}"])


def standalone(compilation: Compilation, name: str, constants: Sequence[NDArray], results: int) -> Standalone:
    """The body's last parameters are the `constants`, and the caller gets its first so many `results`."""
    backend = compilation.backend
    assert isinstance(backend, CpuBackend)
    source, body, threads = compilation.after("source"), compilation.after("pad"), compilation.target.threads
    if has_pool := threads > 1:
        around = [runtime.source(backend.machine, threads, ["pool.ll", "tasks.ll"]), _OWN_POOL, _NO_POLLS]
    else:
        around = [runtime.source(backend.machine, threads, ["tasks.ll"]), _NO_POOL, _NO_POLLS]

    *offsets, end = itertools.accumulate([_rounded(x.nbytes) for x in constants], initial=len(_MARK))
    mark, rest = f"[{len(_MARK)} x i8]", f"[{end - len(_MARK)} x i8]"
    data = f'{{ {mark}, {rest} }} {{ {mark} c"{_MARK.decode()}", {rest} zeroinitializer }}'
    sizes, spare = [x.type.nbytes for x in body.results[:results]], _rounded(source.arena_bytes)
    entry = _entry(
        name, len(body.params) - len(constants), offsets, compilation.outputs, sizes, spare, has_pool
    )
    program = _hidden("\n\n".join([*around, *_program(source.functions)]))
    stored = f"@tinyfn.constants = internal externally_initialized constant {data}, align {_ALIGNMENT}"
    text = "\n\n".join([program, stored, entry])

    code = bytearray(compile_text(text, backend.machine))
    start = code.index(_MARK)
    for offset, x in zip(offsets, constants):
        np.ndarray(x.shape, x.dtype, code, start + offset)[...] = x
    pool_bytes = has_pool * 128 * (threads + 6)
    return Standalone(
        code, spare + _ALIGNMENT, _stack_bytes(source.functions) + 8 * len(body.params) + pool_bytes
    )
