"""Packs a program's temporary buffers into one block of memory, the *arena*.

Buffers that are never in use at the same time share their bytes.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tinyfn.lower.program import (
    SMALL_BYTES,
    Branch,
    Buffer,
    Call,
    Copy,
    Loop,
    Procedure,
    Program,
    SideBySide,
    Step,
    step_lists,
)
from tinyfn.lower.target import Target

_ALIGNMENT = 64
# Bounds a program's use of the native stack, and the time that LLVM takes to find registers.
_MOST_ON_STACK = 512


class _Space:
    """Hands out the lowest free interval that fits."""

    def __init__(self, start: int) -> None:
        self.holes: list[tuple[int, int]] = []  # Starts and ends, in order.
        self.size = start

    def take(self, nbytes: int) -> int:
        for k, (start, end) in enumerate(self.holes):
            if end - start >= nbytes or end == self.size:  # The last hole can grow.
                self.holes[k : k + 1] = [(start + nbytes, end)] if start + nbytes < end else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + nbytes)
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        end, k = start + nbytes, bisect.bisect(self.holes, (start, 0))
        if k < len(self.holes) and self.holes[k][0] == end:
            end = self.holes.pop(k)[1]
        if k and self.holes[k - 1][1] == start:
            k -= 1
            start = self.holes.pop(k)[0]
        self.holes.insert(k, (start, end))


class Arena:
    """A loop, a branch or a call takes one frame of the arena, within which its own temporaries lie.

    On a CPU, each thread has a copy of that frame, and a loop's small buffers are on the stack. On a GPU, all
    that a thread uses alone is in its own memory.
    """

    def __init__(self, program: Program, target: Target) -> None:
        self._simt = bool(target.simt)
        self.offsets: dict[Buffer | Step, int] = {}  # From the start of the enclosing frame.
        self.owners: dict[Buffer, Step | Procedure | None] = {}  # Whose frame that is. None is the program's.
        self.sizes: dict[Step | Procedure, int] = {}  # Of one copy of a frame.
        self.on_stack: set[Buffer] = set()
        self._touched: dict[Step, dict[Buffer, None]] = {}
        self.nbytes: int = self._pack(program.steps, None, set(program.external), in_loop=False)

    def _buffers_of(self, step: Step) -> Iterable[Buffer]:
        """The buffers with memory of their own that a step reads or writes."""
        if step not in self._touched:
            inner = [
                buffer for steps in step_lists(step) for each in steps for buffer in self._buffers_of(each)
            ]
            self._touched[step] = dict.fromkeys([*(buffer.root for buffer in _own(step)), *inner])
        return self._touched[step]

    def _pack(
        self,
        steps: Sequence[Step],
        owner: Step | Procedure | None,
        placed: set[Buffer],
        in_loop: bool,
        start: int = 0,
    ) -> int:
        """Places the buffers of `steps` that are not yet `placed` in the frame of `owner`, from the offset `start` on.

        Returns where they end.
        """
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        for time, step in enumerate(steps):
            for buffer in self._buffers_of(step):
                if buffer not in placed:
                    first.setdefault(buffer, time)
                    last[buffer] = time
        born, dead = defaultdict(list), defaultdict(list)
        # A buffer that is used only inside one loop or branch goes in that step's frame. The others go here.
        inner = {b for b, time in first.items() if time == last[b] and step_lists(steps[time])}
        here = [b for b, time in first.items() if b not in inner or b in _own(steps[time])]
        for buffer in here:
            self.owners[buffer] = owner
            looped = in_loop or any(isinstance(steps[t], Loop) for t in (first[buffer], last[buffer]))
            has_room = len(self.on_stack) < _MOST_ON_STACK and not self._simt
            if looped and buffer.nbytes <= SMALL_BYTES and has_room:
                self.on_stack.add(buffer)
            else:
                born[first[buffer]].append(buffer)
                dead[last[buffer]].append(buffer)
        placed.update(here)
        space = _Space(start)
        for time, step in enumerate(steps):
            for buffer in born[time]:
                self.offsets[buffer] = space.take(_rounded(buffer))
            if isinstance(step, Call | Loop | Branch | SideBySide):
                size = max(self._frame_size(step, placed, in_loop), _ALIGNMENT)
                self.offsets[step] = space.take(size)  # Only for the length of this step.
                space.give_back(self.offsets[step], size)
            for buffer in dead[time]:
                space.give_back(self.offsets[buffer], _rounded(buffer))
        return space.size

    def _frame_size(self, step: Call | Loop | Branch | SideBySide, placed: set[Buffer], in_loop: bool) -> int:
        if isinstance(step, Call):
            if (called := step.procedure) not in self.sizes:
                self.sizes[called] = self._pack(called.steps, called, set(called.buffers), in_loop=False)
            return self.sizes[called]
        if isinstance(step, SideBySide):  # The shares run at once, so each has its own part of the frame.
            end = 0
            for share in step.shares:
                end = self._pack(share, step, placed, in_loop, end)
            return end
        in_loop = in_loop or isinstance(step, Loop)
        self.sizes[step] = max(self._pack(each, step, placed, in_loop) for each in step_lists(step))
        threads = step.threads if isinstance(step, Loop) else 1
        return 0 if self._simt and threads > 1 else self.sizes[step] * threads


def _rounded(buffer: Buffer) -> int:
    return max(-(-buffer.nbytes // _ALIGNMENT), 1) * _ALIGNMENT


def _own(step: Step) -> Sequence[Buffer]:
    """The buffers that a step uses outside of its lists of steps."""
    if isinstance(step, Loop):
        return [*step.handed_over, *(buffer for each in step.after for buffer in _own(each))]
    if isinstance(step, SideBySide):
        return ()
    if isinstance(step, Branch):
        return [step.index, *step.outputs]
    return [step.destination, step.source] if isinstance(step, Copy) else step.buffers
