"""A body as compiled code on one processor."""

from __future__ import annotations

import functools
import sys
import threading
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from tinyfn.backends.interface import Buffer, Exchanger, Processor
from tinyfn.core.config import settings
from tinyfn.ir.args import Type
from tinyfn.ir.assigning import Assigned
from tinyfn.ir.body import Body
from tinyfn.ir.interning import InternTable
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.inline import inline
from tinyfn.lower.kernel.schedule import Chooser, kernel_of
from tinyfn.lower.pipeline import lower
from tinyfn.lower.program import Program
from tinyfn.lower.target import Target


class Variant(NamedTuple):
    """How to compile."""

    timed: bool = False
    choose: Chooser = kernel_of
    owner: Hashable = None  # Code that names the user's lines is not shared with an equal function's.


class _Current(threading.local):
    variant = Variant()


_current = _Current()


def variant() -> Variant:
    return _current.variant._replace(timed=True) if settings.profiling else _current.variant


def compiling_as(new: Variant) -> Assigned[Variant]:
    return Assigned(_current, "variant", new)


@functools.lru_cache(maxsize=1)
def _lowered(body: Body, target: Target, reused: tuple[tuple[int, int], ...], how: Variant) -> Program:
    """The devices of a mesh ask for the same program, one after another."""
    program = lower(body, target, dict(reused), how.choose)
    program.timed = how.timed
    return program


def prepared(body: Body, donated: tuple[int, ...]) -> tuple[Body, dict[int, int]]:
    """`body` with only the results that take computing, and for some of them a donated argument to overwrite."""
    computed = list(dict.fromkeys(x for x in body.results if x.op is not Op.PARAM))
    spare: dict[Type, list[int]] = {}
    for number in sorted(set(donated) - {x.arg.number for x in body.results if x.op is Op.PARAM}):
        spare.setdefault(body.params[number].type, []).append(number)
    reused = {o: spare[x.type].pop(0) for o, x in enumerate(computed) if spare.get(x.type)}
    return Body(body.params, computed), reused


Reserved = tuple[list[Buffer], Buffer]  # All that one call uses: its arguments and results, and its arena.


class Executable:
    """A function from a list of buffers to another, in two steps: `reserve`, and then the call."""

    def __init__(self, body: Body, donated: tuple[int, ...], processor: Processor, how: Variant) -> None:
        self.key = body, donated, processor, how
        own, reused = prepared(body, donated)
        computed = own.results
        fresh = [x for o, x in enumerate(computed) if o not in reused]
        places = {x: k for k, x in enumerate([*body.params, *fresh])}
        places |= {computed[o]: k for o, k in reused.items()}
        self._processor, self._overwritten = processor, list(reused.values())
        self.allocators = [processor.allocator(x.type) for x in fresh]
        self.places = [places[x] for x in body.results]
        self.launch = processor.load(_lowered(own, processor.target, tuple(reused.items()), how))

    def reserve(self, buffers: list[Buffer]) -> Reserved:
        """Allocates what a call needs, and overwrites nothing.

        A donated buffer is replaced in `buffers` by a copy, unless that list holds the last reference to it.
        """
        for number in self._overwritten:
            if sys.getrefcount(buffers[number]) > 2 or not self._processor.can_overwrite(buffers[number]):
                buffers[number] = self._processor.clone(buffers[number])
        return buffers + [allocate() for allocate in self.allocators], self.launch.new_arena()

    def __call__(self, reserved: Reserved, exchanger: Exchanger | None = None) -> list[Buffer]:
        buffers, arena = reserved
        self.launch(buffers, exchanger, arena)
        return [buffers[k] for k in self.places]


# Code lives for as long as a jitted function holds it, and for a while after, in case an equal one comes.
_alive = InternTable()
_recent: deque[Executable] = deque(maxlen=16)


def executable(body: Body, donated: tuple[int, ...], processor: Processor) -> Executable:
    """Custom rules go first: each trace makes new ones, which would hide that two bodies are equal."""
    key = inline(body), donated, processor, variant()
    found = _alive.find(key)
    if found is None:
        found = _alive.add(Executable(*key))
        _recent.append(found)
    return found


def clear_cache() -> None:
    _alive.clear()
    _recent.clear()
    _lowered.cache_clear()
