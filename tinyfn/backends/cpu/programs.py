"""Renders a program as an LLVM module, whose `main` runs all of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.backends.cpu.arithmetic import resize
from tinyfn.backends.cpu.kernels import TASK_PARAMETERS, pointer_at, render_kernel, share
from tinyfn.backends.cpu.writer import Module, Value, Writer, integer
from tinyfn.ir import dtypes
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import Branch, Buffer, Call, Copy, HostCall, Launch, Loop, Procedure, Program, Step
from tinyfn.lower.target import Target

_WORK_PER_POLL = 1 << 14  # A poll takes 25 ns.
_LONG_KERNEL = 1 << 18  # In elements. A poll follows it, so that a long run of kernels can be interrupted.
_LONG_LOOP = (
    768  # With more steps it only calls kernels, unoptimised: LLVM's time would grow with their square.
)
_PARTS_PER_THREAD = 16  # The steps of a loop may differ in cost.


class Rendered(NamedTuple):
    """`main` takes a table of the external buffers and the arena, and the state of its call (see entry.ll)."""

    text: str
    arena_bytes: int
    host_calls: Sequence[HostCall]
    timed: Sequence[Step]  # By the number that the log gives them.
    module: Module


def _work(steps: Sequence[Step]) -> int:
    """Roughly, in elements. A `while` counts as the most that it does before it polls."""
    total = 0
    for step in steps:
        if isinstance(step, Loop):
            total += _WORK_PER_POLL if step.condition else step.length * _work(step.steps)
        elif isinstance(step, Branch):
            total += max(map(_work, step.branches))
        elif isinstance(step, Call):
            total += _work(step.procedure.steps)
        elif isinstance(step, Launch):
            total += step.kernel.largest
        else:
            total += step.source.size if isinstance(step, Copy) else _WORK_PER_POLL
    return total


class _Function:
    """`main`, or the steps of a loop that the threads share. A buffer from outside comes through a table."""

    def __init__(
        self,
        module: Module,
        arena: Arena,
        target: Target,
        outside: Sequence[Buffer],
        host_calls: list[HostCall],
    ) -> None:
        self.out, self.arena, self.target, self.host_calls = Writer(module), arena, target, host_calls
        self.outside = {buffer: position for position, buffer in enumerate(outside)}
        self.blocks: dict[
            Step | Procedure | None, Value
        ] = {}  # Where the temporaries of each loop and branch start.
        self.rows: dict[Loop, Value] = {}
        self.stack: dict[Buffer, Value] = {}
        self.variables: dict[Buffer, Value] = {}  # Holds the address of a buffer that is being handed over.
        self.table_size = 0
        self.is_long = False
        self.call = Value("%call", "ptr")
        self.timed: list[Step] | None = None

    def at(self, pointer: Value, offset: int) -> Value:
        return self.out.here(f"getelementptr i8, {pointer}, i64 {offset}", "ptr")

    def address(self, buffer: Buffer) -> Value:
        out = self.out
        if buffer in self.variables:
            return out.here(f"load ptr, {self.variables[buffer]}", "ptr")
        if buffer.within and not buffer.row_of:
            return self.address(buffer.within)
        if buffer.within and buffer.row_of in self.rows:
            return out.here(
                f"getelementptr [{buffer.nbytes} x i8], {self.address(buffer.within)}, {self.rows[buffer.row_of]}",
                "ptr",
            )
        if buffer not in self.arena.owners or self.arena.owners[buffer] not in self.blocks:
            return pointer_at(out, "%pointers", self.outside.setdefault(buffer, len(self.outside)))
        if buffer not in self.arena.on_stack:
            return self.at(self.blocks[self.arena.owners[buffer]], self.arena.offsets[buffer])
        if buffer not in self.stack:
            self.stack[buffer] = out.allocate(buffer.nbytes)
        return self.stack[buffer]

    def table(self, pointers: Sequence[Value]) -> str:
        self.table_size = max(self.table_size, len(pointers))
        for position, pointer in enumerate(pointers):
            self.out.line(f"store {pointer}, {self.at(Value('%table', 'ptr'), 8 * position)}")
        return "ptr %table"

    def in_parallel(self, function: str, pointers: Sequence[Value], parts: int) -> None:
        self.out.module.declare("void @tinyfn_parallel(ptr, ptr, i64, ptr)")
        self.out.line(
            f"call void @tinyfn_parallel(ptr {function}, {self.table(pointers)}, i64 {parts}, {self.call})"
        )

    def run(self, steps: Sequence[Step], owner: Step | Procedure | None) -> None:
        out = self.out
        self.is_long |= bool(self.rows) and len(steps) > _LONG_LOOP
        for step in steps:
            if isinstance(step, Launch):
                name = render_kernel(
                    out.module, step.kernel, self.target, in_loop=bool(self.rows) and not self.is_long
                )
                pointers = list(map(self.address, step.buffers))
                if step.kernel.parts > 1:
                    self.in_parallel(name, pointers, step.kernel.parts)
                else:
                    out.line(f"call void {name}({', '.join(map(str, pointers))})")
                # The pool may have skipped parts of a kernel that has more of them than there are threads.
                if step.kernel.parts > self.target.threads or step.kernel.largest >= _LONG_KERNEL:
                    self.poll()
            elif isinstance(step, Copy):
                destination, source = self.address(step.destination), self.address(step.source)
                out.line(
                    f"call void @llvm.memcpy({destination}, {source}, i64 {step.source.nbytes}, i1 false)"
                )
            elif isinstance(step, HostCall):
                self.host_call(step)
            else:
                block = self.at(self.blocks[owner], self.arena.offsets[step])
                if isinstance(step, Call):
                    self.call_procedure(step, block)
                elif isinstance(step, Loop) and step.threads > 1:
                    self.shared_loop(step, block)
                else:
                    self.blocks[step] = block
                    if isinstance(step, Branch):
                        self.branch(step)
                    else:
                        self.loop(step)
                    continue
            if self.timed is not None:
                out.module.declare("void @tinyfn_mark(ptr, i64)")
                out.line(f"call void @tinyfn_mark({self.call}, i64 {len(self.timed)})")
                self.timed.append(step)

    def host_call(self, step: HostCall) -> None:
        out, table = self.out, self.table(list(map(self.address, step.buffers)))
        out.module.declare("i1 @tinyfn_host(ptr, i64, ptr)")
        self.stop_if(
            out.here(f"call i1 @tinyfn_host({self.call}, i64 {len(self.host_calls)}, {table})", "i1")
        )
        self.host_calls.append(step)

    def stop_if(self, condition: Value) -> None:
        out, stop, go_on = self.out, self.out.name(), self.out.name()
        out.line(f"br {condition}, label {stop}, label {go_on}")
        out.start(stop)
        out.line("ret void")
        out.start(go_on)

    def poll(self) -> None:
        self.out.module.declare("i1 @tinyfn_poll(ptr)")
        self.stop_if(self.out.here(f"call i1 @tinyfn_poll({self.call})", "i1"))

    def poll_at_times(self, step: Loop, count: Value) -> None:
        """Lets an interrupt end a loop, after so many steps that asking costs nothing."""
        out, every = self.out, 1 << (_WORK_PER_POLL // max(_work(step.steps), 1)).bit_length()
        if step.condition or step.length >= every:
            with out.when(
                out.binary("icmp eq", out.binary("and", count, integer(every - 1)), integer(every - 1))
            ):
                self.poll()

    def branch(self, step: Branch) -> None:
        out, element = self.out, f"i{step.index.dtype.bits}"
        index = resize(
            out, out.here(f"load {element}, {self.address(step.index)}", element), "i64", signed=False
        )
        blocks, after = [out.name() for _ in step.branches], out.name()
        cases = " ".join(f"i64 {number}, label {block}" for number, block in enumerate(blocks[:-1]))
        out.line(f"switch {index}, label {blocks[-1]} [{cases}]")
        for block, steps in zip(blocks, step.branches):
            out.start(block)
            self.run(steps, step)
            out.line(f"br label {after}")
        out.start(after)

    def loop(self, step: Loop) -> None:
        out = self.out
        for buffer in step.handed_over:
            variable = out.allocate(8)
            out.line(f"store {self.address(buffer)}, {variable}")
            self.variables[buffer] = variable

        def body(row: Value) -> None:
            self.rows[step] = row
            self.poll_at_times(step, row)
            self.run(step.steps, step)
            for buffer, address in [
                (buffer, self.address(other)) for buffer, other in step.handed_over.items()
            ]:
                out.line(f"store {address}, {self.variables[buffer]}")
            del self.rows[step]

        if step.condition:
            before, test, again, after, count = out.block, out.name(), out.name(), out.name(), out.name()
            latch, following = out.name(), out.name()
            out.line(f"br label {test}")
            out.start(test)
            out.line(f"{count} = phi i64 [0, {before}], [{following}, {latch}]")
            flag = out.here(f"load i8, {self.address(step.condition)}", "i8")
            out.line(f"br {out.here(f'icmp ne {flag}, 0', 'i1')}, label {again}, label {after}")
            out.start(again)
            with out.scope():
                body(Value(count, "i64", 1, out.level))
            out.line(f"br label {latch}")
            out.start(latch)
            out.line(f"{following} = add i64 {count}, 1")
            out.line(f"br label {test}")
            out.start(after)
        else:
            with out.loop(integer(0), integer(step.length)) as row:
                body(out.binary("sub", integer(step.length - 1), row) if step.reverse else row)
        self.run(step.after, step)
        for buffer in step.handed_over:
            del self.variables[buffer]

    def call_procedure(self, step: Call, frame: Value) -> None:
        def define(name: str) -> str:
            inner = _Function(
                self.out.module, self.arena, self.target, step.procedure.buffers, self.host_calls
            )
            inner.blocks[step.procedure] = Value("%frame", "ptr")
            inner.run(step.procedure.steps, step.procedure)
            return inner.finish(f"internal void {name}(ptr %pointers, ptr %frame, ptr %call)")

        name = self.out.module.function(step.procedure, "procedure", define)
        self.out.line(
            f"call void {name}({self.table(list(map(self.address, step.buffers)))}, {frame}, {self.call})"
        )
        self.stop_if(self.out.here(f"icmp ne {self.out.here(f'load i64, {self.call}', 'i64')}, 0", "i1"))

    def shared_loop(self, step: Loop, blocks: Value) -> None:
        inner = _Function(
            self.out.module,
            self.arena,
            self.target,
            [Buffer(dtypes.uint8, 0) for _ in range(2)],
            self.host_calls,
        )

        def define(name: str) -> str:
            first, inner.call = (pointer_at(inner.out, "%pointers", k) for k in (0, 1))
            inner.blocks[step] = inner.out.here(
                f"getelementptr [{self.arena.sizes[step]} x i8], {first}, i64 %worker", "ptr"
            )
            start, end = share(inner.out, step.length)
            with inner.out.loop(start, end) as inner.rows[step]:
                inner.poll_at_times(step, inner.rows[step])
                inner.run(step.steps, step)
            return inner.finish(f"internal void {name}({TASK_PARAMETERS})")

        name = self.out.module.function(step, "loop", define)
        pointers = [blocks, self.call, *map(self.address, list(inner.outside)[2:])]
        self.in_parallel(name, pointers, min(step.length, _PARTS_PER_THREAD * step.threads))
        self.stop_if(self.out.here(f"icmp ne {self.out.here(f'load i64, {self.call}', 'i64')}, 0", "i1"))

    def finish(self, signature: str) -> str:
        self.out.allocate(8 * self.table_size, "%table")
        return self.out.finish(signature + " noinline optnone" * self.is_long)


def render(program: Program, target: Target) -> Rendered:
    module, arena = Module(), Arena(program, target)
    main = _Function(module, arena, target, program.external, [])
    main.blocks[None] = pointer_at(main.out, "%pointers", len(program.external))
    main.timed = [] if program.timed else None
    main.run(program.steps, None)
    text = main.finish("void @tinyfn_main(ptr %pointers, ptr %call)")
    return Rendered(module.text + "\n" + text, arena.nbytes, main.host_calls, main.timed or (), module)
