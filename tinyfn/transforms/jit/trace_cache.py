"""Where a jitted function keeps its traces, and for how long."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from tinyfn.transforms.jit.signatures import Signature

T = TypeVar("T")
_MOST_SIGNATURES = 1024  # Of one function. Beyond this, the oldest is forgotten.
_MOST_WITH_PYTHON = 16  # Functions whose traces hold a callback or a custom rule, and are kept: see `Traces`.


class Traces(Generic[T]):
    """A function's traces, by signature. Every `jit` of that function shares them, so one in a loop traces once.

    They outlive the jitted function for as long as the function itself lives. But a trace that holds a callback or
    a custom rule may lead back to the function, and would then keep it alive for ever. So only the last few such
    functions' traces are kept that way. The others live as long as a jitted function holds them.
    """

    def __init__(self, function: weakref.ref[Any] | None) -> None:
        self.entries: dict[tuple[Any, ...], T] = {}  # By `Signature`, or by an equal plain tuple.
        self._function = function
        self._watches: dict[Signature, list[weakref.ref[Any]]] = {}

    def add(self, signature: Signature, entry: T, weak_parts: Iterable[Any], holds_python: bool) -> None:
        """`weak_parts` are the static arguments that `signature` holds weakly. The entry is dropped if one dies."""
        self.entries[signature] = entry
        if holds_python and self._function is not None:
            _with_python[self._function] = None
            for oldest in _oldest(_with_python, _MOST_WITH_PYTHON):
                _with_python.pop(oldest, None)
                _kept.pop(oldest, None)
        forget = functools.partial(self.entries.pop, signature)
        if watches := [weakref.ref(x, forget) for x in weak_parts]:
            self._watches = {key: each for key, each in self._watches.copy().items() if key in self.entries}
            self._watches[signature] = watches
        for oldest in _oldest(self.entries, _MOST_SIGNATURES):
            self.entries.pop(oldest, None)


def _oldest(table: dict[Any, Any], room: int) -> list[Any]:
    return list(itertools.islice(table, max(len(table) - room, 0)))


# Not `weakref`'s containers: their finalisers are Python code, in which a KeyboardInterrupt would be dropped.
# All three are keyed by the function.
_shared: dict[weakref.ref[Any], weakref.ref[Traces[Any]]] = {}  # Finds its traces.
_kept: dict[weakref.ref[Any], Traces[Any]] = {}  # Keeps them alive.
_with_python: dict[weakref.ref[Any], None] = {}  # Those whose traces hold the user's Python, oldest first.


def traces_of(function: Callable[..., Any]) -> Traces[Any]:
    try:
        reference = _shared.get(key := weakref.ref(function))
    except TypeError:  # It cannot be hashed, or weakly referred to.
        return Traces(None)
    if reference is None or (traces := reference()) is None:
        traces = Traces(key)
        _shared[weakref.ref(function, _shared.pop)] = weakref.ref(traces)
        _kept[weakref.ref(function, _kept.pop)] = traces
    return traces
