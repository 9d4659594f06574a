"""Interning: a table through which equal nodes, or equal bodies, become one object."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from typing import Any

from tinyfn import system

_FEWEST_TO_SWEEP = 1 << 15  # Dead entries are swept out when the table has doubled, and grown by this many.


class InternTable:
    """Finds the live object whose `key` attribute is a given one. Threads may share it.

    It holds only hashes and weak references. A key may lead back to its own object, as when a node's callback is a
    method of the model that holds the graph, so a table that held keys would keep both alive for ever. And nothing
    runs when an object dies: Python drops an exception that is raised in a finaliser, even that of Ctrl-C.
    """

    def __init__(self) -> None:
        self.by_hash: dict[int, tuple[weakref.ref[Any], ...]] = {}  # Dead references stay until a sweep.
        self._sweep_at = _FEWEST_TO_SWEEP
        self._new_lock()
        system.at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def find(self, key: Hashable) -> Any:
        """The object, or None."""
        for reference in self.by_hash.get(hash(key), ()):
            if (found := reference()) is not None and found.key == key:
                return found
        return None

    def add(self, candidate: Any, code: int | None = None) -> Any:
        """Returns `candidate`, unless another thread added an equal object first. `code` is the hash of its key."""
        code = hash(candidate.key) if code is None else code
        entry: tuple[weakref.ref[Any], ...] = (weakref.ref(candidate),)
        # Adding a new hash is one atomic step. Only changing or removing an entry takes the lock.
        if self.by_hash.setdefault(code, entry) is not entry:
            with self._lock:
                if (others := self.by_hash.setdefault(code, entry)) is not entry:
                    for reference in others:
                        if (found := reference()) is not None:
                            if found.key == candidate.key:
                                return found
                            entry += (reference,)
                    self.by_hash[code] = entry
        elif len(self.by_hash) > self._sweep_at:
            self._sweep()
        return candidate

    def _sweep(self) -> None:
        with self._lock:
            for code, entry in self.by_hash.copy().items():
                if entry[0]() is None and (len(entry) == 1 or all(x() is None for x in entry)):
                    self.by_hash.pop(code, None)
            self._sweep_at = 2 * len(self.by_hash) + _FEWEST_TO_SWEEP

    def clear(self) -> None:
        with self._lock:
            self.by_hash.clear()
