"""Renders the kernels of a program as one source text.

A kernel finds its buffers through an address table in device memory: each argument is a slot's number and an offset. So
its arguments are the same at every call and at every step of a loop, and a recording of launches stays valid.

One slot may be the *gate*. While that is not null, every kernel returns at once. A `while` closes it when its condition
fails, which cancels the steps that the host has queued ahead.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tinyfn.backends.gpu.expressions import TYPES, Expressions, c_type
from tinyfn.backends.gpu.members import GroupBody, ThreadBody
from tinyfn.backends.gpu.statements import MOST_GROUPS, Code, Statements, argument
from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.uop import toposort
from tinyfn.lower.analysis import launches
from tinyfn.lower.kernel.schedule import kernel_of
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import Buffer, Kernel, Loop
from tinyfn.lower.target import Target

_MATRIX_PART = "// Matrix instructions"  # A prelude is cut here unless a kernel uses what follows.


class Function(NamedTuple):
    name: str
    groups: int
    threads: int


class Source:
    def __init__(self, target: Target, gate: int | None) -> None:
        self.target, self.gate, self.expressions = target, gate, Expressions()
        self.functions: dict[Hashable, Function] = {}
        self._copies: dict[Body, Kernel] = {}
        self.texts: dict[str, str] = {}  # By name.

    def _define(self, key: Hashable, stem: str, groups: int, threads: int, words: int, body: str) -> Function:
        name = f"{stem}_{len(self.functions)}"
        arguments = f"struct {name}_arguments {{ GLOBAL Slot* table; u64 places[{words}]; }};"
        if self.gate is not None:
            body = f"  if (arguments.table[{self.gate}].address) return;\n{body}"
        self.texts[name] = f"{arguments}\nKERNEL({name}, {threads}, {name}_arguments) {{\n{body}}}\n"
        self.functions[key] = Function(name, min(groups, MOST_GROUPS), threads)
        return self.functions[key]

    def _check(self, kernel: Kernel) -> None:
        if not self.target.has_float64 and any(x.dtype is dtypes.float64 for x in toposort([kernel.root])):
            raise TypeError(
                "this GPU has no float64 or complex128. Use float32, or put the arrays on the CPU "
                'with device_put(x, devices("cpu")[0]).'
            )

    def kernel(self, kernel: Kernel) -> Function:
        if kernel in self.functions:
            return self.functions[kernel]
        code = Code()
        pointers = [argument(code, k, c_type(x.dtype)) for k, x in enumerate(kernel.buffers)]
        self._check(kernel)
        with code.block():
            Statements(code, self.expressions, kernel, pointers).run(kernel.root.src)
        return self._define(kernel, "kernel", kernel.parts, GROUP_SIZE, len(kernel.buffers), code.text)

    def copy(self, buffer: Buffer) -> Function:
        words = dtypes.UNSIGNED[buffer.dtype.itemsize]
        body = Body.of(lambda x: [x], [Type((buffer.size,), words)])
        if body not in self._copies:
            self._copies[body] = kernel_of(body, self.target)
        return self.kernel(self._copies[body])

    def parallel_loop(self, loop: Loop, arena: Arena) -> tuple[Function, list[Buffer], int]:
        """A kernel with a thread or a group for each step of `loop`, and the buffers that it takes.

        If the number is not zero, it also takes so many bytes of memory for its temporaries.
        """
        for launch in launches(loop.steps):
            self._check(launch.kernel)
        body = (GroupBody if loop.by_groups else ThreadBody)(loop, arena, self.expressions, self.target)
        words = len(body.outside) + bool(body.workspace_bytes)
        function = self._define(loop, "members", body.groups, body.threads, max(words, 1), body.code.text)
        return function, list(body.outside), body.workspace_bytes

    def point_slots(self, count: int) -> Function:
        """A kernel that sets `count` slots at once. Each takes two words: `source << 32 | slot`, and an offset."""
        body = """  const u64 slots = arguments.places[2 * THREAD_ID];
  GLOBAL char* address = arguments.table[slots >> 32].address + (i64)arguments.places[2 * THREAD_ID + 1];
  SYNC();
  arguments.table[(u32)slots].address = address;
"""
        return self.functions.get(count) or self._define(count, "point_slots", 1, count, 2 * count, body)

    def close_gate(self) -> Function:
        """A kernel that closes the gate unless its argument is true."""
        code = Code()
        condition = argument(code, 0, c_type(dtypes.bool_))
        code.line(f"if (!{condition}[0]) arguments.table[{self.gate}].address = (GLOBAL char*){condition};")
        return self.functions.get("gate") or self._define("gate", "close_gate", 1, 1, 1, code.text)

    def text(self, prelude: str) -> str:
        kernels = "\n".join(self.texts.values())
        needed = prelude if "Sums<" in kernels else prelude.partition(_MATRIX_PART)[0]
        return "\n".join([needed, TYPES, *self.expressions.functions.values(), kernels])
