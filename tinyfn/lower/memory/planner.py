"""Gives every stored value a buffer, so that results, carries and updates are written where they belong."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tinyfn.ir import origins
from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.nested import Nested, Role
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.updates import lineage
from tinyfn.ir.uop import UOp
from tinyfn.lower.fusion.grouping import Task, fuse
from tinyfn.lower.fusion.overwriting import updated_inputs
from tinyfn.lower.kernel.schedule import Chooser, kernel_of
from tinyfn.lower.memory.order import in_order
from tinyfn.lower.program import SMALL_BYTES, Branch, Buffer, Copy, HostCall, Launch, Loop, Program, Step
from tinyfn.lower.target import Target
from tinyfn.lower.views import stored_as

_INPUTS_TRIED = 128  # On each side of a carry, for memory to reuse. Trying all would take quadratic time.


@per_body
def tasks_of(body: Body, target: Target) -> tuple[list[Task], list[UOp]]:
    """A body's tasks in the order that they run, and the stored values that are its results."""
    results = [stored_as(x) for x in body.results]
    if origins.active.table and origins.is_complete():
        origins.active.table.update(origins.of_all(body.nodes))
    tasks = in_order(fuse(body, target), set(results))
    useful = [task for task in tasks if not isinstance(task.work, Body) or any(x.size for x in task.outputs)]
    return useful, results


def _origins(task: Task) -> list[origins.Origin]:
    """That of a product or a reduction comes first, as it takes most of the time."""
    table = origins.active.table if origins.is_complete() else None
    nodes = (
        sorted(
            task.members,
            key=lambda x: x.op not in (Op.PRODUCT, Op.REDUCE, Op.CUMULATE, Op.GATHER, Op.SCATTER),
        )
        if table
        else ()
    )
    return list(dict.fromkeys(table[x] for x in nodes if table and x in table and x.src))


class _Planner:
    """Plans one body. Each result wishes to be computed in its home, and so does what it is updated from."""

    def __init__(
        self,
        body: Body,
        target: Target,
        choose: Chooser,
        inputs: Sequence[Buffer],
        writable: Iterable[Buffer],
        homes: Sequence[Buffer],
    ) -> None:
        self.target, self.choose = target, choose
        self.tasks, results = tasks_of(body, target)
        self.steps: list[Step] = []
        self.now = 0
        self.buffers = dict(zip(body.params, inputs))
        self.last_read = {x: time for time, task in enumerate(self.tasks) for x in task.inputs}
        self.last_read.update(dict.fromkeys(results, len(self.tasks)))
        # For each buffer that this body may write: the last time that its contents are read.
        self.busy = dict.fromkeys([*homes, *writable], -1)
        for x, buffer in self.buffers.items():
            if buffer in self.busy:
                self.busy[buffer] = max(self.busy[buffer], self.last_read.get(x, -1))
        self.own: set[Buffer] = set()
        self.wishes = {x: home for x, home in reversed(list(zip(results, homes))) if x.op is not Op.PARAM}
        for time, task in reversed(list(enumerate(self.tasks))):
            for x, y in self.updates(task):
                if y in self.wishes and self.last_read[x] == time:
                    self.wishes.setdefault(x, self.wishes[y])
        self.reserved = set(self.wishes.values())
        for task in self.tasks:
            self.run(task)
            self.now += 1
        self.moves = [
            (home, self.buffer(x))
            for x, home in zip(results, homes)
            if x.size and self.buffers[x] is not home
        ]

    def buffer(self, x: UOp) -> Buffer:
        return self.buffers[x] if x.size else Buffer.like(x)

    def updates(self, task: Task) -> list[tuple[UOp, UOp]]:
        """Each output that starts as a copy of an input, after that input."""
        if isinstance(task.work, Body):
            updated = kernel_of(task.work, self.target).updated
            return [] if updated is None else [(task.inputs[updated], task.outputs[0])]
        return [(task.inputs[i], task.outputs[o]) for i, o in updated_inputs(task.work)]

    def fresh(self, model: UOp | Buffer) -> Buffer:
        buffer = Buffer.like(model)
        self.own.add(buffer)
        return buffer

    def is_dying(self, buffer: Buffer) -> bool:
        return self.busy.get(buffer) == self.now

    def assign(self, x: UOp, overwritable: Sequence[Buffer] = (), insist: bool = False) -> Buffer:
        """Finds a buffer for an output of the current task, which can work in place on `overwritable`."""
        dying = [buffer for buffer in overwritable if self.is_dying(buffer)]
        wish = self.wishes.get(x)
        if wish and (wish in dying or (self.busy[wish] < self.now and not (insist and dying))):
            buffer = wish
        else:
            buffer = next((b for b in dying if insist or b not in self.reserved), None) or self.fresh(x)
        self.buffers[x] = buffer
        self.busy[buffer] = self.last_read.get(x, self.now + 1)
        return buffer

    def copy(self, destination: Buffer, source: Buffer) -> None:
        if destination is not source and destination.nbytes:
            self.steps.append(Copy(destination, source))

    def run(self, task: Task) -> None:
        inputs = [self.buffer(x) for x in task.inputs]
        if isinstance(task.work, Body):
            kernel = self.choose(task.work, self.target)
            outputs = [
                self.assign(
                    x,
                    [inputs[i] for i, k in kernel.in_place if k == o and inputs.count(inputs[i]) == 1],
                    kernel.updated is not None,
                )
                for o, x in enumerate(task.outputs)
            ]
            if kernel.updated is not None:
                self.copy(outputs[0], inputs[kernel.updated])
            self.steps.append(Launch(kernel, inputs + outputs, _origins(task)))
        elif task.work.op is Op.CALL:
            types = [x.type for x in task.work.src]
            self.steps.append(HostCall(task.work.arg, types, inputs + [self.assign(x) for x in task.outputs]))
        elif task.work.op is Op.COND:
            self.branch(task.work, inputs, task.outputs)
        else:
            first = len(self.steps)
            self.loop(task.work, inputs, task.outputs)
            if task.work.op is not Op.MAP and task.work.arg.kind is RangeKind.THREAD:
                self.steps[first:] = [Loop(1, threads=self.target.threads, steps=self.steps[first:])]

    def branch(self, node: UOp, inputs: Sequence[Buffer], outputs: Sequence[UOp]) -> None:
        dying = [buffer for buffer in inputs if self.is_dying(buffer)]
        lineages = [(body, lineage(body)) for body in node.arg.bodies]
        # For each result, the inputs that some branch returns as they are, or after small updates.
        passed = [
            [inputs[found[body.results[o]]] for body, found in lineages if body.results[o] in found]
            for o in range(len(outputs))
        ]
        for x, own in sorted(zip(outputs, passed), key=lambda pair: not pair[1]):
            reusable = [b for b in own if self.is_dying(b)] or dying
            self.assign(x, [b for b in reusable if b.fits(x)], bool(own))
        homes = [self.buffers[x] for x in outputs]
        branches = [
            _Planner(body, self.target, self.choose, inputs, dying, homes).finished()
            for body in node.arg.bodies
        ]
        self.steps.append(Branch(inputs[0], branches))

    def loop(self, node: UOp, inputs: Sequence[Buffer], outputs: Sequence[UOp]) -> None:
        arg: Nested = node.arg
        loop = Loop(arg.length, arg.reverse, threads=self.target.threads if node.op is Op.MAP else 1)

        def row(buffer: Buffer) -> Buffer:
            return Buffer(buffer.dtype, buffer.size // arg.length, buffer, loop)

        carries = {i: Buffer.like(inputs[i]) for i, _ in arg.carries}
        carried = {o: carries[i] for i, o in arg.carries}
        inner = [
            carries.get(i) or (row(x) if role is Role.SLICE else x)
            for i, (x, role) in enumerate(zip(inputs, arg.inputs))
        ]
        homes = [carried.get(o) or row(self.assign(x)) for o, x in enumerate(outputs)]
        target = self.target.one_thread if arg.kind is RangeKind.THREAD else self.target
        body = _Planner(arg.body, target, self.choose, inner, (), homes)
        loop.handed_over = body.hand_over(
            [buffer for buffer in carries.values() if buffer.nbytes > SMALL_BYTES]
        )
        loop.steps, loop.condition = body.finished(), carries[0] if node.op is Op.WHILE else None
        for i, o in arg.carries:
            carry, initial = carries[i], inputs[i]
            if carry.nbytes > SMALL_BYTES and carry not in loop.handed_over:
                carry.within = self.assign(outputs[o], [initial] * (inputs.count(initial) == 1), insist=True)
                self.copy(carry.within, initial)
            else:
                self.copy(carry, initial)
        for i, o in arg.carries:
            if not carries[i].within:  # Its final value can replace any input that nothing needs any more.
                near = inputs[max(i - _INPUTS_TRIED, 0) : i + _INPUTS_TRIED]
                free = [buffer for buffer in near if buffer.fits(carries[i])]
                loop.after.append(Copy(self.assign(outputs[o], free), carries[i]))
        self.steps.append(loop)

    def hand_over(self, carries: Sequence[Buffer]) -> dict[Buffer, Buffer]:
        """Replaces the copies into `carries` by a permutation of memory."""
        moved = {home: source for home, source in self.moves if home in carries}
        self.moves = [move for move in self.moves if move[0] not in moved]
        taken: set[Buffer] = set()
        for home, source in moved.items():
            if source in taken or not (source in self.own or source in moved):
                moved[home] = self.fresh(home)
                self.copy(moved[home], source)
            taken.add(moved[home])
        for first in [home for home in moved if home not in taken]:
            last = first
            while last in moved:
                last = moved[last]
            moved[last] = first
        return moved

    def finished(self) -> list[Step]:
        """The steps, with those that bring every result home. A source that is also a home is saved first."""
        overwritten = {home for home, _ in self.moves}
        saved = {source: self.fresh(source) for _, source in self.moves if source in overwritten}
        for source, buffer in saved.items():
            self.copy(buffer, source)
        for home, source in self.moves:
            self.copy(home, saved.get(source, source))
        return self.steps


def plan(body: Body, target: Target, donated: Mapping[int, int], choose: Chooser) -> Program:
    arguments = [Buffer.like(x) for x in body.params]
    homes = [arguments[donated[o]] if o in donated else Buffer.like(x) for o, x in enumerate(body.results)]
    results = [home for o, home in enumerate(homes) if o not in donated]
    return Program(arguments + results, _Planner(body, target, choose, arguments, (), homes).finished())
