"""A table of live objects, found by key."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable
from typing import Any

_FEWEST_TO_SWEEP = 4096


class InternTable:
    """Finds the live object that has a given key. It keeps none alive, and threads may share it.

    An object's death runs no Python code, as it does in a WeakValueDictionary: Python drops an exception that is
    raised there, even that of Ctrl-C. Hashing a key may run some, so the entry that holds the key is found by the
    object's weak reference. The objects must therefore hash and compare by identity.
    """

    def __init__(self) -> None:
        self._keys: dict[weakref.ref[Any], Hashable] = {}
        self._forget = self._keys.pop
        self._by_hash: dict[int, tuple[weakref.ref[Any], ...]] = {}  # Dead references stay until a sweep.
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def find(self, key: Hashable) -> Any:
        """The object, or None."""
        for reference in self._by_hash.get(hash(key), ()):
            if (found := reference()) is not None and self._keys.get(reference) == key:
                return found
        return None

    def add(self, key: Hashable, candidate: Any) -> Any:
        """Returns `candidate`, unless another thread added an equal object first."""
        code = hash(key)
        with self._lock:
            others = self._by_hash.get(code, ())
            if others:
                if (found := self.find(key)) is not None:
                    return found
                others = tuple([x for x in others if x() is not None])
            reference = weakref.ref(candidate, self._forget)
            self._keys[reference] = key
            self._by_hash[code] = (*others, reference)
            if len(self._by_hash) > 2 * len(self._keys) + _FEWEST_TO_SWEEP:
                self._sweep()
        return candidate

    def _sweep(self) -> None:
        none_lives = self._keys.keys().isdisjoint
        self._by_hash = {code: each for code, each in self._by_hash.copy().items() if not none_lives(each)}

    def clear(self) -> None:
        with self._lock:
            self._by_hash = {}
