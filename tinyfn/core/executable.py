"""A body as compiled code on one processor."""

from __future__ import annotations

import functools
import sys

from tinyfn.backends.interface import Buffer, Exchanger, Processor
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.inline import inline
from tinyfn.ir.ops import Op
from tinyfn.lower import lower
from tinyfn.lower.program import Program
from tinyfn.lower.target import Target


@functools.lru_cache(maxsize=1)
def _lowered(body: Body, target: Target, reused: tuple[tuple[int, int], ...]) -> Program:
    """The devices of a mesh ask for the same program, one after another."""
    return lower(body, target, dict(reused))


class Executable:
    """A function from a list of buffers to another. It may overwrite the donated ones."""

    def __init__(self, body: Body, donated: tuple[int, ...], processor: Processor) -> None:
        computed = list(dict.fromkeys(x for x in body.results if x.op is not Op.PARAM))
        spare: dict[Type, list[int]] = {}
        for number in sorted(set(donated) - {x.arg.number for x in body.results if x.op is Op.PARAM}):
            spare.setdefault(body.params[number].type, []).append(number)
        reused = {o: spare[x.type].pop(0) for o, x in enumerate(computed) if spare.get(x.type)}
        fresh = [x for o, x in enumerate(computed) if o not in reused]
        places = {x: k for k, x in enumerate([*body.params, *fresh])}
        places |= {computed[o]: k for o, k in reused.items()}
        self._processor, self._overwritten = processor, list(reused.values())
        self._allocators = [processor.allocator(x.type) for x in fresh]
        self._results = [places[x] for x in body.results]
        self._launch = processor.load(
            _lowered(Body(body.params, computed), processor.target, tuple(reused.items()))
        )

    def __call__(self, buffers: list[Buffer], exchanger: Exchanger | None = None) -> list[Buffer]:
        """A donated buffer is overwritten only if `buffers` holds the last reference to it."""
        for number in self._overwritten:
            if sys.getrefcount(buffers[number]) > 2 or not self._processor.can_overwrite(buffers[number]):
                buffers[number] = self._processor.clone(buffers[number])
        buffers = buffers + [allocate() for allocate in self._allocators]
        self._launch(buffers, exchanger)
        return [buffers[k] for k in self._results]


_cached = functools.lru_cache(maxsize=1024)(Executable)


def executable(body: Body, donated: tuple[int, ...], processor: Processor) -> Executable:
    """Custom rules go first: each trace makes new ones, which would hide that two bodies are equal."""
    return _cached(inline(body), donated, processor)


def clear_cache() -> None:
    _cached.cache_clear()
    _lowered.cache_clear()
