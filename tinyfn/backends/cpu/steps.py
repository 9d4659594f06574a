"""Renders a program's steps as LLVM functions: `main`, its procedures, and the loops that the threads share.

Each of those is a task, like a kernel: it finds its buffers in a table, and its temporaries in a frame, which is a
part of the arena. Outside loops, consecutive tasks become rows of a constant table, which the runtime reads.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tinyfn.backends.cpu.arithmetic import resize
from tinyfn.backends.cpu.kernels import TASK_PARAMETERS, entry_of, pointer_at, render_kernel, share
from tinyfn.backends.cpu.routines import Routines
from tinyfn.backends.cpu.writer import Function, Functions, Value, Writer, integer, listed
from tinyfn.ir.args import Callback, Exchange, Routine, Type
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    HostCall,
    Launch,
    Loop,
    Procedure,
    Program,
    SideBySide,
    Step,
)
from tinyfn.lower.target import Target

_WORK_PER_POLL = 1 << 14  # In elements. A poll, which checks for Ctrl-C, takes 25 ns.
_LONG_KERNEL = 1 << 18  # In elements. A poll follows it, so that a long run of kernels can be interrupted.
# A loop with more steps is not optimised, and inlines no kernel: LLVM's time would grow with their square.
_LONG_LOOP = 768
_PARTS_PER_THREAD = 16  # The iterations of a loop may differ in cost.
_WHILE_TRIPS = 1e12  # What a `while` is taken to run, at most.

# What a task's table points to: a buffer, or the frame of a step, of a procedure or (None) of the program.
Memory = Buffer | Step | Procedure | None


class _Task(NamedTuple):
    function: Function
    memory: Sequence[Memory]
    parts: int
    polls: bool  # Whether the program has to ask afterwards if it must stop.


def _work(steps: Sequence[Step]) -> int:
    """Roughly, in elements. A `while` counts as the most that it does before it polls."""
    total = 0
    for step in steps:
        if isinstance(step, Loop):
            total += _WORK_PER_POLL if step.condition else step.length * _work(step.steps)
        elif isinstance(step, Branch):
            total += max(map(_work, step.branches))
        elif isinstance(step, SideBySide):
            total += max(map(_work, step.shares))
        elif isinstance(step, Launch):
            total += step.kernel.largest
        elif not isinstance(step, Call):  # A poll follows each call.
            total += step.source.size if isinstance(step, Copy) else _WORK_PER_POLL
    return total


class Steps:
    """Renders the steps of one program."""

    def __init__(self, functions: Functions, program: Program, target: Target) -> None:
        self.functions, self.target, self.arena = functions, target, Arena(program, target)
        # Each with the types of its operands, by the number that the callback is given.
        self.host_calls: list[tuple[Callback | Exchange, Sequence[Type]]] = []
        self.routines = Routines()
        self.timed: list[Step] = []  # By the number that the log gives them.
        self.kernels: dict[Step, Function] = {}  # What each launch, and each loop that threads share, runs.
        main = _Renderer(self, None, [*program.external, None], program.timed)
        main.run(program.steps)
        main.finish("main")


class _Renderer:
    """Writes one function. It reaches the memory in `outside` through its table, and adds to that as it needs."""

    def __init__(
        self, program: Steps, owner: Step | Procedure | None, outside: Sequence[Memory], is_timed: bool
    ) -> None:
        self.program, self.arena, self.owner, self.is_timed = program, program.arena, owner, is_timed
        self.out = Writer(program.functions)
        self.positions = {memory: position for position, memory in enumerate(outside)}
        self.frame = pointer_at(self.out, self.positions[owner])
        # Where in the frame the temporaries of the owner and of each step start.
        self.starts: dict[Memory, int] = {owner: 0}
        self.rows: dict[Loop, Value] = {}  # The iteration that each open loop is at.
        self.stack: dict[Buffer, Value] = {}
        # Where a loop's buffers swap their memory after each iteration, the stack holds the address of each.
        self.variables: dict[Buffer, Value] = {}
        self.table_size = 0
        self.is_long = self.is_called_in_loop = False

    @property
    def in_loop(self) -> bool:
        return bool(self.rows) or self.is_called_in_loop

    # Addresses

    def is_local(self, buffer: Buffer) -> bool:
        return buffer in self.arena.owners and self.arena.owners[buffer] in self.starts

    def is_on_stack(self, memory: Memory) -> bool:
        return isinstance(memory, Buffer) and memory in self.arena.on_stack and self.is_local(memory)

    def place(self, memory: Memory) -> tuple[int, int]:
        """A position in the function's table, and an offset from the address there."""
        if not isinstance(memory, Buffer):
            return self.positions[self.owner], self.starts[memory]
        if self.is_local(memory):
            start = self.starts[self.arena.owners[memory]]
            return self.positions[self.owner], start + self.arena.offsets[memory]
        return self.positions.setdefault(memory, len(self.positions)), 0

    def address(self, memory: Memory) -> Value:
        out = self.out
        if isinstance(memory, Buffer):
            if memory in self.variables:
                return out.here(f"load ptr, {self.variables[memory]}", "ptr")
            if memory.within and not memory.row_of:
                return self.address(memory.within)
            if memory.within and memory.row_of in self.rows:
                whole, row = self.address(memory.within), self.rows[memory.row_of]
                return out.here(f"getelementptr [{memory.nbytes} x i8], {whole}, {row}", "ptr")
            if self.is_on_stack(memory):
                self.stack[memory] = self.stack.get(memory) or out.allocate(memory.nbytes)
                return self.stack[memory]
        position, offset = self.place(memory)
        if position != self.positions[self.owner]:
            return pointer_at(out, position)
        return out.here(f"getelementptr i8, {self.frame}, i64 {offset}", "ptr")

    def table(self, memory: Sequence[Memory]) -> str:
        """Fills in the table for the next call."""
        self.table_size = max(self.table_size, len(memory))
        for position, each in enumerate(memory):
            self.out.line(f"store {self.address(each)}, ptr {entry_of(self.out, '%table', position)}")
        return "ptr %table"

    # Tasks

    def task(self, step: Step) -> _Task | None:
        """None for a step that this function has to run by itself."""
        functions, target = self.program.functions, self.program.target
        if isinstance(step, Launch) and (step.kernel.parts > 1 or not self.in_loop):
            self.program.kernels[step] = render_kernel(functions, step.kernel, target, in_loop=False)
            return _Task(self.program.kernels[step], step.buffers, step.kernel.parts, self.polls_after(step))
        if isinstance(step, Call):
            function = functions.get(step.procedure, lambda _: self.procedure(step.procedure))
            return _Task(function, [*step.buffers, step], 1, True)
        if isinstance(step, SideBySide):
            return self.shares(step)
        return self.shared_loop(step) if isinstance(step, Loop) and step.threads > 1 else None

    def polls_after(self, step: Launch) -> bool:
        """The pool may have skipped parts of a kernel that has more of them than there are threads."""
        return step.kernel.parts > self.program.target.threads or step.kernel.largest >= _LONG_KERNEL

    def procedure(self, procedure: Procedure) -> Function:
        inner = _Renderer(self.program, procedure, [*procedure.buffers, procedure], is_timed=False)
        inner.run(procedure.steps)
        return inner.finish("procedure")

    def shared_loop(self, step: Loop) -> _Task:
        """Each thread has a frame of its own."""
        inner = _Renderer(self.program, step, [step], is_timed=False)
        out, parts = inner.out, min(step.length, _PARTS_PER_THREAD * step.threads)
        inner.frame = out.here(
            f"getelementptr [{self.arena.sizes[step]} x i8], {inner.frame}, i64 %worker", "ptr"
        )
        with out.loop(*share(out, step.length, parts), max(step.length / step.threads, 1)) as row:
            inner.rows[step] = row
            inner.poll_at_times(step)
            inner.run(step.steps, step)
        self.program.kernels[step] = inner.finish("loop")
        return _Task(self.program.kernels[step], list(inner.positions), parts, True)

    def shares(self, step: SideBySide) -> _Task:
        """Each part of the task is one share."""
        inner = _Renderer(self.program, step, [step], is_timed=False)
        inner.is_called_in_loop, inner.is_long = self.in_loop, self.is_long
        inner.switch(Value("%part", "i64"), step.shares, step)
        polls = any(self.polls_after(launch) for share in step.shares for launch in share)
        return _Task(inner.finish("shares"), list(inner.positions), len(step.shares), polls)

    def start(self, task: _Task) -> None:
        out, name, table = self.out, self.out.callee(task.function), self.table(task.memory)
        if task.parts == 1:
            out.line(f"call void {name}({table}, i64 0, i64 0, ptr %call)")
        else:
            parallel = out.external("void @tinyfn_parallel(ptr, ptr, i64, ptr)")
            out.line(f"call void {parallel}(ptr {name}, {table}, i64 {task.parts}, ptr %call)")
        if task.polls:
            self.poll()

    def start_all(self, tasks: Sequence[_Task]) -> None:
        """Several tasks become a table for `tinyfn_run_tasks`, which compiles far sooner than a call for each."""
        if len(tasks) < 2:
            return self.start(*tasks) if tasks else None
        out, rows, count = self.out, [], 1
        for function, memory, parts, polls in tasks:
            places = "".join(
                [f", i64 {position}, i64 {offset}" for position, offset in map(self.place, memory)]
            )
            head = f"i64 ptrtoint (ptr {function.name} to i64), i64 {parts}, i64 {polls:d}, i64 {len(memory)}"
            rows.append(f"  {head}{places},\n")
            count += 4 + 2 * len(memory)
            self.table_size = max(self.table_size, len(memory))
        table = out.functions.define(
            "tasks", "@ = external constant i64", f"@ = constant [{count} x i64] [\n{''.join(rows)}  i64 0]"
        )
        table.calls = dict(Counter(task.function for task in tasks))
        table.least_work = sum(task.function.least_work for task in tasks)
        run = out.external("i1 @tinyfn_run_tasks(ptr, ptr, ptr, ptr)")
        self.stop_if(f"call i1 {run}(ptr {out.callee(table)}, ptr %pointers, ptr %table, ptr %call)")

    # Steps

    def run(self, steps: Sequence[Step], owner: Step | None = None) -> None:
        """`owner` is the loop or branch that the steps belong to. A step that is no task has a method of its name."""
        self.is_long |= self.in_loop and len(steps) > _LONG_LOOP
        waiting: list[_Task] = []
        for step in steps:
            if step in self.arena.offsets:
                self.starts[step] = self.starts[owner or self.owner] + self.arena.offsets[step]
            task = self.task(step)
            if task and not (self.in_loop or self.is_timed or any(map(self.is_on_stack, task.memory))):
                waiting.append(task)
                continue
            self.start_all(waiting)
            waiting = []
            if task:
                self.start(task)
            else:
                getattr(self, type(step).__name__.lower())(step)
            if self.is_timed and (task or not isinstance(step, Loop | Branch)):
                mark = self.out.external("void @tinyfn_mark(ptr, i64)")
                self.out.line(f"call void {mark}(ptr %call, i64 {len(self.program.timed)})")
                self.program.timed.append(step)
        self.start_all(waiting)

    def launch(self, step: Launch) -> None:
        """Calls a kernel directly. It is one that a loop runs on one thread, so it is no task."""
        program, addresses = self.program, listed(map(self.address, step.buffers))
        function = render_kernel(program.functions, step.kernel, program.target, True, not self.is_long)
        program.kernels[step] = function
        self.out.line(f"call void {self.out.callee(function)}({addresses})")
        if self.polls_after(step):
            self.poll()

    def copy(self, step: Copy) -> None:
        destination, source = self.address(step.destination), self.address(step.source)
        self.out.line(f"call void @llvm.memcpy({destination}, {source}, i64 {step.source.nbytes}, i1 false)")

    def hostcall(self, step: HostCall) -> None:
        if isinstance(step.host, Routine):
            self.program.routines.call(self.out, step, self.address, is_shared=isinstance(self.owner, Loop))
            return self.poll()
        host, calls = self.out.external("i1 @tinyfn_host(ptr, i64, ptr)"), self.program.host_calls
        self.stop_if(f"call i1 {host}(ptr %call, i64 {len(calls)}, {self.table(step.buffers)})")
        calls.append((step.host, step.operands))

    def branch(self, step: Branch) -> None:
        out, element = self.out, f"i{step.index.dtype.bits}"
        index = resize(
            out, out.here(f"load {element}, {self.address(step.index)}", element), "i64", signed=False
        )
        self.switch(index, step.branches, step)

    def switch(self, index: Value, sides: Sequence[Sequence[Step]], step: Step) -> None:
        out = self.out
        blocks, after = [out.name() for _ in sides], out.name()
        cases = " ".join(f"i64 {number}, label {block}" for number, block in enumerate(blocks[:-1]))
        with out.scope():  # What the sides hoist has to land before the switch.
            out.line(f"switch {index}, label {blocks[-1]} [{cases}]")
            for block, steps in zip(blocks, sides):
                with out.scope(most=1, least=0):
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
        if step.condition:
            iterations = self.while_true(step.condition)
        else:
            iterations = out.loop(integer(0), integer(step.length), step.length)
        with iterations as count:
            self.rows[step] = out.binary("sub", integer(step.length - 1), count) if step.reverse else count
            self.poll_at_times(step)
            self.run(step.steps, step)
            for buffer, address in [(x, self.address(other)) for x, other in step.handed_over.items()]:
                out.line(f"store {address}, {self.variables[buffer]}")
            del self.rows[step]
        self.run(step.after, step)
        for buffer in step.handed_over:
            del self.variables[buffer]

    @contextmanager
    def while_true(self, condition: Buffer) -> Iterator[Value]:
        """Gives the number of iterations so far."""
        out, before = self.out, self.out.block
        test, again, latch, after, count, following = (out.name() for _ in range(6))
        with out.scope(most=_WHILE_TRIPS, least=0):
            out.line(f"br label {test}")
            out.start(test)
            out.line(f"{count} = phi i64 [0, {before}], [{following}, {latch}]")
            flag = out.here(f"load i8, {self.address(condition)}", "i8")
            out.line(f"br {out.here(f'icmp ne {flag}, 0', 'i1')}, label {again}, label {after}")
            out.start(again)
            yield Value(count, "i64", 1, out.level)
            out.line(f"br label {latch}")
            out.start(latch)
            out.line(f"{following} = add i64 {count}, 1")
            out.line(f"br label {test}")
        out.start(after)

    # Stopping early, for Ctrl-C or an exception in a callback

    def stop_if(self, instruction: str) -> None:
        out, stop, go_on = self.out, self.out.name(), self.out.name()
        out.line(f"br {out.here(instruction, 'i1')}, label {stop}, label {go_on}")
        out.start(stop)
        out.line("ret void")
        out.start(go_on)

    def poll(self) -> None:
        self.stop_if(f"call i1 {self.out.external('i1 @tinyfn_poll(ptr)')}(ptr %call)")

    def poll_at_times(self, step: Loop) -> None:
        """Polls once in so many iterations that it costs nothing."""
        out, every = self.out, 1 << (_WORK_PER_POLL // max(_work(step.steps), 1)).bit_length()
        if step.condition or step.length >= every:
            last = integer(every - 1)
            with out.when(out.binary("icmp eq", out.binary("and", self.rows[step], last), last)):
                self.poll()

    def finish(self, stem: str) -> Function:
        self.out.allocate(8 * self.table_size, "%table")
        function = self.out.finish(stem, TASK_PARAMETERS)
        if self.is_long and function.own_work < math.inf:
            function.is_too_long_to_optimise = True
            function.own_work = 0  # That makes it cold.
        return function
