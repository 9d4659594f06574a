"""Turns a program into what the host does to run it: stretches of launches, and the control flow between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tinyfn.backends.gpu.driver import Compiler
from tinyfn.backends.gpu.source import OFFSET_BITS, Function, Source
from tinyfn.ir.args import Callback, Exchange, Type
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import Branch, Buffer, Copy, HostCall, Launch, Loop, Program, Step, all_steps

_MOST_SLOTS_AT_ONCE = 250  # Two words each, in a kernel's arguments.
_ALIGNMENT = 256


class Place(NamedTuple):
    slot: int
    offset: int = 0


@dataclass(eq=False)
class Stretch:
    launches: list[tuple[Function, list[int]]] = field(default_factory=list)  # With their words.
    step: Step | None = None  # In a timed program, each step has its own stretch.


class Fixed(NamedTuple):
    """A buffer in the arena, where the host can find it without reading the table."""

    offset: int
    type: Type


class Repeat(NamedTuple):
    actions: Sequence[Action]
    times: int
    condition: Fixed | None


class Choose(NamedTuple):
    number: Fixed
    branches: Sequence[Sequence[Action]]


class Call(NamedTuple):
    host: Callback | Exchange
    operands: Sequence[Fixed]
    results: Sequence[Fixed]
    step: Step | None  # In a timed program.


Action = Stretch | Repeat | Choose | Call


class GpuCode(NamedTuple):
    binary: bytes
    names: Sequence[str]  # Of its kernels.
    actions: Sequence[Action]
    slots: int
    arena_bytes: int


class Script:
    """The table's first slots are the external buffers and the arena. Loops set the others, on the device."""

    def __init__(self, program: Program, compiler: Compiler) -> None:
        self.source, self._arena = Source(compiler.target), Arena(program, compiler.target)
        self._compiler = compiler
        self._functions: dict[Step, Function] = {}  # The kernel that each launch runs, or is part of.
        self._slots = {buffer: number for number, buffer in enumerate(program.external)}
        self._arena_slot = len(program.external)
        self.slots, self.arena_bytes = self._arena_slot + 1, self._arena.nbytes
        self._blocks: dict[object, int] = {None: 0}
        self._rows: dict[Loop, list[Buffer]] = {}
        self.timed = program.timed
        self.actions = self._actions(program.steps, None)
        self.text = self.source.text(compiler.prelude)

    def text_of(self, step: Step) -> str:
        return self.source.texts[self._functions[step].name]

    def build(self) -> GpuCode:
        names = list(self.source.texts)
        binary = self._compiler.compile(self.text) if names else b""
        return GpuCode(binary, names, self.actions, self.slots, self.arena_bytes)

    def _new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _place(self, buffer: Buffer) -> Place:
        if buffer.row_of and buffer not in self._slots:
            self._slots[buffer] = self._new_slot()
            self._rows[buffer.row_of].append(buffer)
        if buffer in self._slots:
            return Place(self._slots[buffer])
        if buffer.within:
            return self._place(buffer.within)
        return Place(self._arena_slot, self._blocks[self._arena.owners[buffer]] + self._arena.offsets[buffer])

    @staticmethod
    def _add(actions: list[Action], function: Function, words: list[int]) -> None:
        if not actions or not isinstance(stretch := actions[-1], Stretch):
            actions.append(stretch := Stretch())
        stretch.launches.append((function, words))

    def _launch(self, actions: list[Action], function: Function, places: Sequence[Place]) -> None:
        self._add(actions, function, [slot << OFFSET_BITS | offset for slot, offset in places])

    def _copy(self, actions: list[Action], buffer: Buffer, destination: Place, source: Place) -> None:
        if buffer.size and destination != source:
            self._launch(actions, self.source.copy(buffer), [source, destination])

    def _point(self, actions: list[Action], slots: dict[int, Place]) -> None:
        """Sets them all at once. If that takes several launches, the new values wait in spare slots."""
        rounds = [slots]
        if len(slots) > _MOST_SLOTS_AT_ONCE:
            spare = {slot: self._new_slot() for slot in slots}
            rounds = [
                {spare[slot]: place for slot, place in slots.items()},
                {slot: Place(spare[slot]) for slot in slots},
            ]
        for each in rounds:
            words = [
                word
                for slot, place in each.items()
                for word in (place.slot << 32 | slot, place.offset % (1 << 64))
            ]
            for first in range(0, len(words), 2 * _MOST_SLOTS_AT_ONCE):
                part = words[first : first + 2 * _MOST_SLOTS_AT_ONCE]
                self._add(actions, self.source.point_slots(len(part) // 2), part)

    def _fixed(self, buffer: Buffer, type: Type | None = None) -> Fixed:
        """Where it is, or where a copy of it goes."""
        slot, offset = self._place(buffer)
        if slot != self._arena_slot:
            offset = self.arena_bytes
            self.arena_bytes += buffer.nbytes + -buffer.nbytes % _ALIGNMENT
        return Fixed(offset, type or Type((), buffer.dtype))

    def _shown(self, actions: list[Action], buffer: Buffer, type: Type | None = None) -> Fixed:
        fixed = self._fixed(buffer, type)
        self._copy(actions, buffer, Place(self._arena_slot, fixed.offset), self._place(buffer))
        return fixed

    def _actions(
        self, steps: Sequence[Step], owner: Step | None, actions: list[Action] | None = None
    ) -> list[Action]:
        actions = [] if actions is None else actions
        for step in steps:
            if self.timed:
                is_one_kernel = isinstance(step, Launch | Copy) or (
                    isinstance(step, Loop) and step.threads > 1
                )
                actions.append(Stretch(step=step if is_one_kernel else None))
            if isinstance(step, Launch):
                self._functions[step] = self.source.kernel(step.kernel)
                self._launch(actions, self._functions[step], list(map(self._place, step.buffers)))
            elif isinstance(step, Copy):
                self._copy(actions, step.source, self._place(step.destination), self._place(step.source))
            elif isinstance(step, HostCall):
                operands = [self._shown(actions, x, type) for x, type in zip(step.buffers, step.operands)]
                written = step.buffers[len(operands) :]
                results = list(map(self._fixed, written, step.host.results))
                actions.append(Call(step.host, operands, results, step if self.timed else None))
                for buffer, (offset, _) in zip(written, results):
                    self._copy(actions, buffer, self._place(buffer), Place(self._arena_slot, offset))
            elif isinstance(step, Loop) and step.threads > 1:
                function, buffers = self.source.members(step, self._arena)
                self._functions.update(dict.fromkeys(all_steps(step.steps), function))
                self._launch(actions, function, list(map(self._place, buffers)))
            else:
                self._blocks[step] = self._blocks[owner] + self._arena.offsets[step]
                if isinstance(step, Branch):
                    number = self._shown(actions, step.index)
                    actions.append(Choose(number, [self._actions(each, step) for each in step.branches]))
                else:
                    assert isinstance(step, Loop), "a GPU's program has no procedures"
                    self._loop(actions, step)
        return actions

    def _loop(self, actions: list[Action], step: Loop) -> None:
        homes = list(map(self._place, step.handed_over))
        self._slots.update({buffer: self._new_slot() for buffer in step.handed_over})
        first = {self._slots[buffer]: home for buffer, home in zip(step.handed_over, homes)}
        following = {self._slots[buffer]: self._place(other) for buffer, other in step.handed_over.items()}
        self._rows[step] = []
        body = self._actions(step.steps, step)
        for row in self._rows[step]:
            assert row.within
            slot, (whole, offset) = self._slots[row], self._place(row.within)
            first[slot] = Place(whole, offset + row.nbytes * (step.length - 1) * step.reverse)
            following[slot] = Place(slot, -row.nbytes if step.reverse else row.nbytes)
        self._point(body, following)
        self._point(actions, first)
        actions.append(Repeat(body, step.length, self._fixed(step.condition) if step.condition else None))
        self._actions(step.after, step, actions)
        for buffer in step.handed_over:
            del self._slots[buffer]
