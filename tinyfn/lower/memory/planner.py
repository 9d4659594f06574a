"""Memory planning: gives every stored value a buffer, and turns tasks into the steps of a program.

The aim is to copy nothing. Each result of a body has an *output buffer* that the caller chose, and is computed
directly in it where that is safe. A kernel overwrites an input that nothing reads afterwards, and a loop updates its
carries in place. Where a buffer lies in memory is decided later, by `arena.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tinyfn.ir.args import RangeKind, Routine
from tinyfn.ir.body import Body
from tinyfn.ir.eval.lapack import signature
from tinyfn.ir.nested import Nested, Role
from tinyfn.ir.ops import Op
from tinyfn.ir.origins import Origin, joined
from tinyfn.ir.passes.updates import lineage
from tinyfn.ir.uop import UOp
from tinyfn.lower.fusion.overwriting import updated_inputs
from tinyfn.lower.fusion.tasks import Task, TaskGraph
from tinyfn.lower.memory.few_launches import in_few_launches
from tinyfn.lower.memory.side_by_side import side_by_side
from tinyfn.lower.program import (
    SMALL_BYTES,
    Branch,
    Buffer,
    Call,
    Copy,
    HostCall,
    Kernels,
    Launch,
    Loop,
    Procedure,
    Program,
    Step,
)
from tinyfn.lower.target import Target
from tinyfn.lower.views import stored_as

_INPUTS_TRIED = 128  # On each side of a carry, for memory to reuse. Trying all would take quadratic time.


class _Context(NamedTuple):
    """What the planner of a body passes on to those of the bodies inside it."""

    kernels: Kernels
    procedures: dict[tuple[Body, Target], Procedure] | None  # With None, each call gets steps of its own.
    use: Origin | None = None  # The line and scope that this body was used from.
    lines: Sequence[Origin] = ()  # Those of the task around it, for the steps that have none.


class _Planner:
    """Making one plans a body, a task at a time, and `finish` gives the steps. *Time* is a task's position.

    `arguments` hold the parameters. The body may write only to `outputs`, to `writable`, and to new buffers.
    """

    def __init__(
        self,
        graph: TaskGraph,
        context: _Context,
        arguments: Sequence[Buffer],
        outputs: Sequence[Buffer],
        writable: Iterable[Buffer] = (),
    ) -> None:
        self.target, self.context, tasks = graph.target, context, graph.tasks
        results = [stored_as(x) for x in graph.body.results]
        self.steps: list[Step] = []
        self.buffers = dict(zip(graph.body.params, arguments))  # Where each value is.
        self.temporaries: set[Buffer] = set()
        self.last_read = {x: time for time, task in enumerate(tasks) for x in task.inputs}
        self.last_read.update(dict.fromkeys(results, len(tasks)))
        # For each buffer that may be written: the last time at which its present contents are read.
        self.busy_until = dict.fromkeys([*outputs, *writable], -1)
        for x, buffer in self.buffers.items():
            if buffer in self.busy_until:
                self.busy_until[buffer] = max(self.busy_until[buffer], self.last_read.get(x, -1))
        # Prefer to compute a result directly in its output buffer. If it is an update, put its operand there too.
        self.preferred = {x: out for x, out in reversed(list(zip(results, outputs))) if x.op is not Op.PARAM}
        for time, task in reversed(list(enumerate(tasks))):
            for old, new in self.updates(task):
                if new in self.preferred and self.last_read[old] == time:
                    self.preferred.setdefault(old, self.preferred[new])
        self.reserved = set(self.preferred.values())
        for self.now, task in enumerate(tasks):
            self.add_task(task)
        # The results that ended up elsewhere: each output buffer, and the buffer to copy into it.
        ends = [(out, self.buffers[x]) for x, out in zip(results, outputs) if x.size]
        self.moves = [(out, buffer) for out, buffer in ends if buffer is not out]

    def updates(self, task: Task) -> list[tuple[UOp, UOp]]:
        """Each input that the task updates, with the output that is its new version."""
        if isinstance(task.work, Body):
            updated = self.context.kernels[task.work, self.target].updated
            return [] if updated is None else [(task.inputs[updated], task.outputs[0])]
        pairs = [(0, 0)] if isinstance(task.work.arg, Routine) else updated_inputs(task.work)
        return [(task.inputs[i], task.outputs[o]) for i, o in pairs]

    def temporary(self, model: UOp | Buffer) -> Buffer:
        buffer = Buffer.like(model)
        self.temporaries.add(buffer)
        return buffer

    def is_dying(self, buffer: Buffer) -> bool:
        """Whether the buffer may be written, and the current task is the last to read it."""
        return self.busy_until.get(buffer) == self.now

    def assign(self, x: UOp, overwritable: Sequence[Buffer] = (), is_update: bool = False) -> Buffer:
        """Finds a buffer for an output of the current task, which is able to write it over any of `overwritable`.

        The preferred buffer comes first, then a dying one, then a new one. But an update always takes a dying one,
        since anywhere else the old contents would have to be copied first.
        """
        dying = [buffer for buffer in overwritable if self.is_dying(buffer)]
        preferred = self.preferred.get(x)
        is_free = preferred is not None and self.busy_until[preferred] < self.now
        if preferred and (preferred in dying or (is_free and not (is_update and dying))):
            buffer = preferred
        else:
            usable = [b for b in dying if is_update or b not in self.reserved]
            buffer = usable[0] if usable else self.temporary(x)
        self.buffers[x] = buffer
        # An output that nothing reads is busy past this task, so that another of its outputs cannot take the buffer.
        self.busy_until[buffer] = self.last_read.get(x, self.now + 1)
        return buffer

    def assign_update(self, x: UOp, old: Buffer, inputs: Sequence[Buffer]) -> Buffer:
        """A buffer for `x` that starts with the contents of `old`. It is `old` itself if nothing else needs that."""
        # A buffer that the task is given twice has to stay as it is for the other operand.
        buffer = self.assign(x, [old] if inputs.count(old) == 1 else [], is_update=True)
        self.copy(buffer, old)
        return buffer

    def copy(self, destination: Buffer, source: Buffer) -> None:
        if destination is not source and destination.nbytes:
            self.steps.append(Copy(destination, source))

    def add_task(self, task: Task) -> None:
        inputs = [self.buffers[x] if x.size else Buffer.like(x) for x in task.inputs]
        context, work = self.context, task.work
        lines = [x for x in (joined(context.use, own) for own in task.origins) if x.file] or context.lines
        if isinstance(work, Body):
            return self.launch(work, task.outputs, inputs, lines)
        if work.op is Op.CALL:
            is_native = isinstance(work.arg, Routine) and not self.target.simt
            written = (
                self.for_routine(work.arg, task, inputs) if is_native else map(self.assign, task.outputs)
            )
            return self.steps.append(
                HostCall(work.arg, [x.type for x in work.src], [*inputs, *written], lines)
            )
        context = context._replace(use=joined(context.use, task.use), lines=lines)
        first = len(self.steps)
        {Op.FUNCTION: self.call, Op.COND: self.branch}.get(work.op, self.loop)(task, work, inputs, context)
        if work.op is not Op.MAP and work.arg.kind is RangeKind.THREAD:  # One thread of a GPU runs the loop.
            self.steps[first:] = [Loop(1, threads=self.target.threads, steps=self.steps[first:])]

    def for_routine(self, routine: Routine, task: Task, inputs: list[Buffer]) -> list[Buffer]:
        """The buffers of its results and of its workspace. It works in place on the first."""
        first, *others = task.outputs
        results = [self.assign_update(first, inputs[0], inputs), *map(self.assign, others)]
        return results + [Buffer(each.dtype, each.shape[0]) for each in signature(routine).workspace]

    def launch(
        self, body: Body, results: Sequence[UOp], inputs: list[Buffer], lines: Sequence[Origin]
    ) -> None:
        kernel = self.context.kernels[body, self.target]
        outputs = []
        for o, x in enumerate(results):
            in_place = [inputs[i] for i, k in kernel.in_place if k == o and inputs.count(inputs[i]) == 1]
            outputs.append(self.assign(x, in_place, is_update=kernel.updated is not None))
        if kernel.updated is not None:
            self.copy(outputs[0], inputs[kernel.updated])
        self.steps.append(Launch(kernel, inputs + outputs, lines))

    def call(self, task: Task, node: UOp, inputs: list[Buffer], context: _Context) -> None:
        """An argument that the function updates is one buffer with its result, as the carry of a loop is."""
        (graph,), updated = task.inner, {o: i for i, o in updated_inputs(node)}
        outputs = [
            self.assign_update(x, inputs[updated[o]], inputs) if o in updated else self.assign(x)
            for o, x in enumerate(task.outputs)
        ]

        def steps(inputs: list[Buffer], outputs: list[Buffer], context: _Context) -> list[Step]:
            in_place = {i: outputs[o] for o, i in updated.items()}
            arguments = [in_place.get(i, x) for i, x in enumerate(inputs)]
            return _Planner(graph, context, arguments, outputs).finish()

        if context.procedures is None:
            return self.steps.extend(steps(inputs, outputs, context))
        if (key := (graph.body, graph.target)) not in context.procedures:
            arguments, results = [*map(Buffer.like, inputs)], [*map(Buffer.like, outputs)]
            own_steps = steps(arguments, results, context._replace(use=None))
            context.procedures[key] = Procedure(arguments + results, own_steps)
        self.steps.append(Call(context.procedures[key], inputs + outputs, context.lines))

    def branch(self, task: Task, node: UOp, inputs: list[Buffer], context: _Context) -> None:
        """Every branch writes to the same output buffers, and may overwrite the inputs that die here."""
        dying = [buffer for buffer in inputs if self.is_dying(buffer)]
        lineages = [(body, lineage(body)) for body in node.arg.bodies]
        # For each result, the inputs that some branch returns as they are, or after small updates. Those go first.
        passed = [
            [inputs[found[body.results[o]]] for body, found in lineages if body.results[o] in found]
            for o in range(len(task.outputs))
        ]
        for x, own in sorted(zip(task.outputs, passed), key=lambda pair: not pair[1]):
            reusable = [b for b in own if self.is_dying(b)] or dying
            self.assign(x, [b for b in reusable if b.fits(x)], is_update=bool(own))
        outputs = [self.buffers[x] for x in task.outputs]
        branches = [_Planner(graph, context, inputs, outputs, dying).finish() for graph in task.inner]
        self.steps.append(Branch(inputs[0], branches, outputs))

    def loop(self, task: Task, node: UOp, inputs: list[Buffer], context: _Context) -> None:
        """Each iteration reads a carry from a buffer, and leaves the next iteration's in the same one."""
        arg: Nested = node.arg
        loop = Loop(arg.length, arg.reverse, threads=self.target.threads if node.op is Op.MAP else 1)
        loop.by_groups = arg.kind is RangeKind.GROUP
        loop.origins = context.lines if task.origins else ()

        def row(buffer: Buffer) -> Buffer:
            return Buffer(buffer.dtype, buffer.size // arg.length, buffer, loop)

        carries = {i: Buffer.like(inputs[i]) for i, _ in arg.carries}
        by_output = {o: carries[i] for i, o in arg.carries}
        arguments = [
            carries.get(i) or (row(x) if role is Role.SLICE else x)
            for i, (x, role) in enumerate(zip(inputs, arg.inputs))
        ]
        outputs = [by_output.get(o) or row(self.assign(x)) for o, x in enumerate(task.outputs)]
        body = _Planner(task.inner[0], context, arguments, outputs)
        loop.handed_over = body.swap_into({x for x in carries.values() if x.nbytes > SMALL_BYTES})
        loop.steps, loop.condition = body.finish(), carries[0] if node.op is Op.WHILE else None
        # The buffer of a large carry that is updated in place becomes an alias of the loop's result. One that fits
        # in registers, or is double-buffered, keeps its own memory, and is copied out after the last iteration.
        for i, o in arg.carries:
            if carries[i].nbytes > SMALL_BYTES and carries[i] not in loop.handed_over:
                carries[i].within = self.assign_update(task.outputs[o], inputs[i], inputs)
            else:
                self.copy(carries[i], inputs[i])
        for i, o in arg.carries:
            if not carries[i].within:
                near = inputs[max(i - _INPUTS_TRIED, 0) : i + _INPUTS_TRIED]
                result = self.assign(task.outputs[o], [buffer for buffer in near if buffer.fits(carries[i])])
                loop.after.append(Copy(result, carries[i]))
        self.steps.append(loop)

    def swap_into(self, carries: set[Buffer]) -> dict[Buffer, Buffer]:
        """Double buffering: replaces the copies into `carries` at the end of an iteration by swaps of addresses.

        The result maps each buffer to the one whose memory it takes over. It is a permutation, so no memory is lost.
        """
        handed_over = {carry: source for carry, source in self.moves if carry in carries}
        self.moves = [move for move in self.moves if move[0] not in handed_over]
        taken: set[Buffer] = set()
        for carry, source in handed_over.items():
            # Memory that is already taken, or that belongs to something outside the loop, has to be copied first.
            if source in taken or not (source in self.temporaries or source in handed_over):
                handed_over[carry] = self.temporary(carry)
                self.copy(handed_over[carry], source)
            taken.add(handed_over[carry])
        # Each chain ends at a temporary, which gets the memory that the chain's first carry gives up.
        for first in [carry for carry in handed_over if carry not in taken]:
            last = first
            while last in handed_over:
                last = handed_over[last]
            handed_over[last] = first
        return handed_over

    def finish(self) -> list[Step]:
        """The steps, and then the copies into the output buffers. A source that one would overwrite is saved first."""
        overwritten = {out for out, _ in self.moves}
        saved = {source: self.temporary(source) for _, source in self.moves if source in overwritten}
        for source, buffer in saved.items():
            self.copy(buffer, source)
        for out, source in self.moves:
            self.copy(out, saved.get(source, source))
        return self.steps if self.context.procedures is None else side_by_side(self.steps, self.target)


def plan(graph: TaskGraph, kernels: Kernels, reused: Mapping[int, int], timed: bool) -> Program:
    """`reused` maps the number of a result to that of the donated argument whose memory it takes over."""
    arguments = [Buffer.like(x) for x in graph.body.params]
    results = enumerate(graph.body.results)
    outputs = [arguments[reused[o]] if o in reused else Buffer.like(x) for o, x in results]
    # A GPU's launches have fixed arguments, and the profiler times each use, so there only the kernels are shared.
    context = _Context(kernels, None if timed or graph.target.simt else {})
    steps = _Planner(graph, context, arguments, outputs).finish()
    if graph.target.simt and not timed:
        steps = in_few_launches(steps, graph.target)
    return Program(arguments + [x for o, x in enumerate(outputs) if o not in reused], steps, timed)
