"""A table of live objects, found by key."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable
from typing import Any

_FEWEST_TO_SWEEP = 4096


class InternTable:
    """Finds the live object whose `key` attribute is a given one. Threads may share it.

    It holds only hashes and weak references. A key may lead back to its own object, as when a node's callback is a
    method of the model that holds the graph, so a table that held keys would keep both alive for ever. And nothing
    runs when an object dies: Python drops an exception that is raised in a finaliser, even that of Ctrl-C.
    """

    def __init__(self) -> None:
        self._by_hash: dict[int, tuple[weakref.ref[Any], ...]] = {}  # Dead references stay until a sweep.
        self._sweep_at = _FEWEST_TO_SWEEP
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def find(self, key: Hashable) -> Any:
        """The object, or None."""
        for reference in self._by_hash.get(hash(key), ()):
            if (found := reference()) is not None and found.key == key:
                return found
        return None

    def add(self, candidate: Any) -> Any:
        """Returns `candidate`, unless another thread added an object with an equal key first."""
        code = hash(candidate.key)
        with self._lock:
            others = self._by_hash.get(code, ())
            if others:
                if (found := self.find(candidate.key)) is not None:
                    return found
                others = tuple([x for x in others if x() is not None])
            self._by_hash[code] = (*others, weakref.ref(candidate))
            if len(self._by_hash) > self._sweep_at:
                self._sweep()
        return candidate

    def _sweep(self) -> None:
        entries = self._by_hash.copy().items()
        self._by_hash = {code: each for code, each in entries for x in each if x() is not None}
        self._sweep_at = 2 * len(self._by_hash) + _FEWEST_TO_SWEEP

    def clear(self) -> None:
        with self._lock:
            self._by_hash = {}
