"""Renders the kernels of a program as one source text.

A kernel finds its buffers through an address table in device memory: each argument is a slot's number and an offset. So
its arguments are the same at every call and at every step of a loop, and a recording of launches stays valid.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tinyfn.backends.gpu.expressions import TYPES, Expressions, c_type
from tinyfn.backends.gpu.statements import MOST_GROUPS, Code, Statements
from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.uop import toposort
from tinyfn.lower.kernel.schedule import kernel_of
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import Branch, Buffer, Copy, Kernel, Launch, Loop, Step
from tinyfn.lower.target import Target

OFFSET_BITS = 44  # The low bits of an argument word. The slot's number is above them.
_MEMBERS_IN_GROUP = 64  # Small groups spread even a short parallel loop over many cores.
_MATRIX_PART = "// Matrix instructions"  # A prelude is cut here unless a kernel uses what follows.


class Function(NamedTuple):
    name: str
    groups: int
    threads: int


class Source:
    def __init__(self, target: Target) -> None:
        self.target, self.expressions = target, Expressions()
        self.functions: dict[Hashable, Function] = {}
        self._copies: dict[Body, Kernel] = {}
        self.texts: dict[str, str] = {}  # By name.

    def _define(self, key: Hashable, stem: str, groups: int, threads: int, words: int, body: str) -> Function:
        name = f"{stem}_{len(self.functions)}"
        arguments = f"struct {name}_arguments {{ GLOBAL Slot* table; u64 places[{words}]; }};"
        self.texts[name] = f"{arguments}\nKERNEL({name}, {threads}, {name}_arguments) {{\n{body}}}\n"
        self.functions[key] = Function(name, min(groups, MOST_GROUPS), threads)
        return self.functions[key]

    def statements(self, code: Code, kernel: Kernel, pointers: Sequence[str]) -> None:
        if not self.target.has_float64 and any(x.dtype is dtypes.float64 for x in toposort([kernel.root])):
            raise TypeError(
                "this GPU has no float64 or complex128. Use float32, or put the arrays on the CPU "
                'with device_put(x, devices("cpu")[0]).'
            )
        with code.block():
            Statements(code, self.expressions, kernel, pointers).run(kernel.root.src)

    def kernel(self, kernel: Kernel) -> Function:
        if kernel in self.functions:
            return self.functions[kernel]
        code = Code()
        pointers = [_argument(code, k, c_type(x.dtype)) for k, x in enumerate(kernel.buffers)]
        self.statements(code, kernel, pointers)
        return self._define(kernel, "kernel", kernel.parts, GROUP_SIZE, len(kernel.buffers), code.text)

    def copy(self, buffer: Buffer) -> Function:
        words = dtypes.UNSIGNED[buffer.dtype.itemsize]
        body = Body.of(lambda x: [x], [Type((buffer.size,), words)])
        if body not in self._copies:
            self._copies[body] = kernel_of(body, self.target)
        return self.kernel(self._copies[body])

    def parallel_loop(self, loop: Loop, arena: Arena) -> tuple[Function, list[Buffer]]:
        """A kernel with a thread for each step of `loop`, and the buffers that it takes."""
        member = _ThreadBody(self, loop, arena)
        groups = min(-(-loop.length // _MEMBERS_IN_GROUP), MOST_GROUPS)
        first, threads = f"(i64)GROUP_ID * {_MEMBERS_IN_GROUP} + THREAD_ID", groups * _MEMBERS_IN_GROUP
        with member.code.block(f"for (i64 member = {first}; member < {loop.length}; member += {threads})"):
            member.run(loop.steps)
        buffers = list(member.outside)
        function = self._define(loop, "members", groups, _MEMBERS_IN_GROUP, len(buffers), member.code.text)
        return function, buffers

    def point_slots(self, count: int) -> Function:
        """A kernel that sets `count` slots at once. Each takes two words: `source << 32 | slot`, and an offset."""
        body = """  const u64 slots = arguments.places[2 * THREAD_ID];
  GLOBAL char* address = arguments.table[slots >> 32].address + (i64)arguments.places[2 * THREAD_ID + 1];
  SYNC();
  arguments.table[(u32)slots].address = address;
"""
        return self.functions.get(count) or self._define(count, "point_slots", 1, count, 2 * count, body)

    def text(self, prelude: str) -> str:
        kernels = "\n".join(self.texts.values())
        needed = prelude if "Sums " in kernels else prelude.partition(_MATRIX_PART)[0]
        return "\n".join([needed, TYPES, *self.expressions.functions.values(), kernels])


def _argument(code: Code, number: int, type: str) -> str:
    place = f"arguments.places[{number}]"
    address = f"arguments.table[{place} >> {OFFSET_BITS}].address + ({place} & {(1 << OFFSET_BITS) - 1:#x})"
    code.declarations.append(f"GLOBAL {type}* p{number} = (GLOBAL {type}*)({address});")
    code.declarations.append(f"ASSUME_GLOBAL(p{number});")
    return f"p{number}"


class _ThreadBody:
    """Renders a parallel loop's body for one thread. Its temporaries are private arrays, which become registers."""

    def __init__(self, source: Source, loop: Loop, arena: Arena) -> None:
        self.source, self.arena, self.code = source, arena, Code()
        self.rows = {loop: "member"}
        self.entered: set[Step | None] = {loop}
        self.outside: dict[Buffer, str] = {}
        self.own: dict[Buffer, str] = {}

    def pointer(self, buffer: Buffer) -> str:
        if buffer.within and not buffer.row_of:
            return self.pointer(buffer.within)
        if buffer.within and buffer.row_of in self.rows:
            return f"({self.pointer(buffer.within)} + {self.rows[buffer.row_of]} * {buffer.size})"
        known = self.own if self.arena.owners.get(buffer) in self.entered else self.outside
        if buffer not in known:
            type = c_type(buffer.dtype)
            if known is self.own:
                known[buffer] = self.code.name("own")
                self.code.declarations.append(f"{type} {known[buffer]}[{max(buffer.size, 1)}];")
            else:
                known[buffer] = _argument(self.code, len(known), type)
        return known[buffer]

    def run(self, steps: Sequence[Step]) -> None:
        code = self.code
        for step in steps:
            self.entered.add(step)
            if isinstance(step, Launch):
                self.source.statements(code, step.kernel, list(map(self.pointer, step.buffers)))
            elif isinstance(step, Copy):
                destination, source = self.pointer(step.destination), self.pointer(step.source)
                code.line(f"for (i32 k = 0; k < {step.source.size}; k++) {destination}[k] = {source}[k];")
            elif isinstance(step, Branch):
                for number, branch in enumerate(step.branches):
                    keyword = "else if" if number else "if"
                    with code.block(f"{keyword} ({self.pointer(step.index)}[0] == {number})"):
                        self.run(branch)
            else:
                assert isinstance(step, Loop)
                self.loop(step)

    def loop(self, step: Loop) -> None:
        code, count = self.code, self.code.name("row")
        self.rows[step] = f"({step.length - 1} - {count})" if step.reverse else count
        arrays = {buffer: self.pointer(buffer) for buffer in step.handed_over}
        for buffer, array in arrays.items():
            self.own[buffer] = code.name("handed")
            code.line(f"PRIVATE {c_type(buffer.dtype)}* {self.own[buffer]} = {array};")
        if step.condition:
            head = f"while ({self.pointer(step.condition)}[0])"
        else:
            head = f"for (i64 {count} = 0; {count} < {step.length}; {count}++)"
        with code.block(head):
            self.run(step.steps)
            for buffer, other in step.handed_over.items():
                code.line(f"PRIVATE {c_type(buffer.dtype)}* next_{self.own[buffer]} = {self.own[other]};")
            for buffer in step.handed_over:
                code.line(f"{self.own[buffer]} = next_{self.own[buffer]};")
        self.run(step.after)
        self.own.update(arrays)
