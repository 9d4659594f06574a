"""Turns a program into a script for the host: batches of kernel launches, and the control flow between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tinyfn.backends.gpu.driver import Compiler
from tinyfn.backends.gpu.source import Function, Source
from tinyfn.backends.gpu.statements import OFFSET_BITS
from tinyfn.ir.args import Callback, Exchange, Routine, Type
from tinyfn.ir.eval import lapack
from tinyfn.lower.graph.simt.libraries import is_for_library
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.program import (
    Branch,
    Buffer,
    Copy,
    HostCall,
    Launch,
    Loop,
    Program,
    Step,
    all_steps,
    step_lists,
)

_MOST_SLOTS_AT_ONCE = 250  # Each takes two 8-byte words, and a kernel's arguments are limited to 4 KB.
_ALIGNMENT = 256


class Place(NamedTuple):
    slot: int  # Of the address table (see source.py). The offset is in bytes from the address there.
    offset: int = 0


@dataclass(eq=False)
class Batch:
    launches: list[tuple[Function, list[int]]] = field(default_factory=list)  # With their argument words.
    step: Step | None = None  # In a timed program, each step has its own batch.
    # What its launches do to the slots, in order.
    moves: list[dict[int, Place]] = field(default_factory=list)


class ArenaValue(NamedTuple):
    """A value at a fixed offset in the arena, where the host can find it without reading the address table."""

    offset: int
    type: Type


class Repeat(NamedTuple):
    actions: Sequence[Action]
    times: int
    condition: ArenaValue | None
    is_gated: bool  # Once its condition is false, its launches do nothing. So the host may queue steps ahead.


class Choose(NamedTuple):
    number: ArenaValue
    branches: Sequence[Sequence[Action]]


class Call(NamedTuple):
    host: Callback | Routine | Exchange
    operands: Sequence[ArenaValue]
    results: Sequence[ArenaValue]
    step: Step | None  # In a timed program.


class LibraryCall(NamedTuple):
    routine: Routine
    places: Sequence[Place]  # Of its operands, and then of its results.
    step: Step | None


Action = Batch | Repeat | Choose | Call | LibraryCall


class GpuCode(NamedTuple):
    binary: bytes
    names: Sequence[str]  # Of its kernels.
    actions: Sequence[Action]
    slots: int
    arena_bytes: int
    given_slots: int  # How many of the slots the host sets: those of the buffers, the arena and the gate.
    calls_library: bool


def _can_be_gated(step: Step) -> bool:
    """Whether it is a `while` in whose steps the host only launches kernels."""

    def only_launches(steps: Sequence[Step]) -> bool:
        loops = [x for x in steps if isinstance(x, Loop) and x.threads == 1]
        needs_host = any(isinstance(x, HostCall | Branch) for x in steps) or any(x.condition for x in loops)
        return not needs_host and all(only_launches(x.steps) for x in loops)

    return isinstance(step, Loop) and step.threads == 1 and bool(step.condition) and only_launches(step.steps)


def _on_host(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, at any depth, that are not inside one kernel."""
    for step in steps:
        yield step
        if not isinstance(step, Loop) or step.threads == 1:
            for inner in step_lists(step):
                yield from _on_host(inner)


class Script:
    """The address table starts with the external buffers, the arena and perhaps the gate, which source.py describes.

    Loops set further slots on the device.
    """

    def __init__(self, program: Program, compiler: Compiler) -> None:
        assert compiler.target.simt
        may_gate = compiler.target.simt.nests_barriers and not program.timed
        self._gated = set(filter(_can_be_gated, _on_host(program.steps))) if may_gate else set()
        self.source = Source(compiler.target, len(program.external) + 1 if self._gated else None)
        self._arena, self._calls_library = Arena(program, compiler.target), False
        self._compiler = compiler
        self._functions: dict[Step, Function] = {}  # The kernel that each launch runs, or is part of.
        self._slots = {buffer: number for number, buffer in enumerate(program.external)}
        self._arena_slot = len(program.external)
        self.slots = self._given_slots = self._arena_slot + 1 + bool(self._gated)
        self.arena_bytes = self._arena.nbytes
        self._frames: dict[object, int] = {None: 0}  # Each loop's or branch's offset in the arena.
        self._rows: dict[Loop, list[Buffer]] = {}
        self.timed = program.timed
        self.actions = self._actions(program.steps, None, [])
        self.text = self.source.text(compiler.prelude)

    def text_of(self, step: Step) -> str:
        return self.source.texts[self._functions[step].name]

    def build(self) -> GpuCode:
        names = list(self.source.texts)
        binary = self._compiler.compile(self.text) if names else b""
        return GpuCode(
            binary, names, self.actions, self.slots, self.arena_bytes, self._given_slots, self._calls_library
        )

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
        return Place(self._arena_slot, self._frames[self._arena.owners[buffer]] + self._arena.offsets[buffer])

    @staticmethod
    def _add(actions: list[Action], function: Function, words: list[int]) -> None:
        if not actions or not isinstance(batch := actions[-1], Batch):
            actions.append(batch := Batch())
        batch.launches.append((function, words))

    def _launch(self, actions: list[Action], function: Function, places: Sequence[Place]) -> None:
        self._add(actions, function, [slot << OFFSET_BITS | offset for slot, offset in places])

    def _copy(self, actions: list[Action], buffer: Buffer, destination: Place, source: Place) -> None:
        if buffer.size and destination != source:
            self._launch(actions, self.source.copy(buffer), [source, destination])

    def _set_slots(self, actions: list[Action], slots: dict[int, Place]) -> None:
        """Assigns slots simultaneously, as they may swap. If that takes several launches, it goes by spare slots."""
        rounds = [slots]
        if len(slots) > _MOST_SLOTS_AT_ONCE:
            spare = {slot: self._new_slot() for slot in slots}
            saved = {spare[slot]: place for slot, place in slots.items()}
            rounds = [saved, {slot: Place(spare[slot]) for slot in slots}]
        for each in rounds:
            words: list[int] = []
            for slot, place in each.items():
                words += [place.slot << 32 | slot, place.offset % (1 << 64)]
            for first in range(0, len(words), 2 * _MOST_SLOTS_AT_ONCE):
                part = words[first : first + 2 * _MOST_SLOTS_AT_ONCE]
                self._add(actions, self.source.point_slots(len(part) // 2), part)
            if each:
                batch = actions[-1]
                assert isinstance(batch, Batch)
                batch.moves.append(each)

    def _more_room(self, nbytes: int) -> int:
        """The offset of new memory at the end of the arena."""
        offset = self.arena_bytes
        self.arena_bytes += nbytes + -nbytes % _ALIGNMENT
        return offset

    def _arena_value(self, buffer: Buffer, type: Type | None = None) -> ArenaValue:
        """Where the host can reach `buffer`: in place if it is in the arena, or else in new room there for a copy."""
        slot, offset = self._place(buffer)
        offset = offset if slot == self._arena_slot else self._more_room(buffer.nbytes)
        return ArenaValue(offset, type or Type((), buffer.dtype))

    def _copied_to_arena(self, actions: list[Action], buffer: Buffer, type: Type | None = None) -> ArenaValue:
        value = self._arena_value(buffer, type)
        self._copy(actions, buffer, Place(self._arena_slot, value.offset), self._place(buffer))
        return value

    def _is_for_library(self, host: object) -> bool:
        return isinstance(host, Routine) and is_for_library(host, self._compiler.target)

    def _actions(self, steps: Sequence[Step], owner: Step | None, actions: list[Action]) -> list[Action]:
        """Appends to `actions` those that run `steps`, which are in the loop or branch `owner`."""
        for step in steps:
            is_parallel_loop = isinstance(step, Loop) and step.threads > 1
            if self.timed:
                is_one_kernel = isinstance(step, Launch | Copy) or is_parallel_loop
                actions.append(Batch(step=step if is_one_kernel else None))
            if isinstance(step, Launch):
                self._functions[step] = self.source.kernel(step.kernel)
                self._launch(actions, self._functions[step], list(map(self._place, step.buffers)))
            elif isinstance(step, Copy):
                self._copy(actions, step.source, self._place(step.destination), self._place(step.source))
            elif isinstance(step, HostCall) and self._is_for_library(step.host):
                assert isinstance(step.host, Routine)
                places, self._calls_library = list(map(self._place, step.buffers)), True
                actions.append(LibraryCall(step.host, places, step if self.timed else None))
            elif isinstance(step, HostCall):
                if isinstance(step.host, Routine):
                    # This refuses a matrix that is too large, before anything runs.
                    lapack.signature(step.host)
                operands = [self._copied_to_arena(actions, *x) for x in zip(step.buffers, step.operands)]
                written = step.buffers[len(operands) :]
                results = list(map(self._arena_value, written, step.host.results))
                actions.append(Call(step.host, operands, results, step if self.timed else None))
                for buffer, (offset, _) in zip(written, results):
                    self._copy(actions, buffer, self._place(buffer), Place(self._arena_slot, offset))
            elif isinstance(step, Loop) and step.threads > 1:
                function, buffers, nbytes = self.source.parallel_loop(step, self._arena)
                self._functions.update(dict.fromkeys(all_steps([step]), function))
                workspace = [Place(self._arena_slot, self._more_room(nbytes))] if nbytes else []
                self._launch(actions, function, [*map(self._place, buffers), *workspace] or [Place(0)])
            else:
                self._frames[step] = self._frames[owner] + self._arena.offsets[step]
                if isinstance(step, Branch):
                    number = self._copied_to_arena(actions, step.index)
                    actions.append(Choose(number, [self._actions(each, step, []) for each in step.branches]))
                else:
                    assert isinstance(step, Loop), "a GPU's program has no procedures"
                    self._loop(actions, step)
        return actions

    def _loop(self, actions: list[Action], step: Loop) -> None:
        """Swapped carries and scanned rows move at each step. Each gets a slot, so that launches never change."""
        homes = list(map(self._place, step.handed_over))
        self._slots.update({buffer: self._new_slot() for buffer in step.handed_over})
        first = {self._slots[buffer]: home for buffer, home in zip(step.handed_over, homes)}
        following = {self._slots[buffer]: self._place(other) for buffer, other in step.handed_over.items()}
        self._rows[step] = []
        body: list[Action] = []
        if step.condition and step in self._gated:
            self._launch(body, self.source.close_gate(), [self._place(step.condition)])
        self._actions(step.steps, step, body)
        for row in self._rows[step]:
            assert row.within
            slot, (whole, offset) = self._slots[row], self._place(row.within)
            first[slot] = Place(whole, offset + row.nbytes * (step.length - 1) if step.reverse else offset)
            following[slot] = Place(slot, -row.nbytes if step.reverse else row.nbytes)
        self._set_slots(body, following)
        self._set_slots(actions, first)
        condition = self._arena_value(step.condition) if step.condition else None
        actions.append(Repeat(body, step.length, condition, step in self._gated))
        self._actions(step.after, step, actions)
        for buffer in step.handed_over:
            del self._slots[buffer]
