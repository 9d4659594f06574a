"""Attributes that are set for the length of a `with` block, and put back however it ends.

Python may run a signal handler on entry to any function that is written in Python. If that is an `__exit__`, and the
handler raises, nothing is put back: after Ctrl-C a trace would stay open for ever. So `__exit__` here is all C.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Assignment = tuple[Any, str, Any]  # The arguments of `setattr`.

# `value in iterator`, which exhausts an iterator that lacks the value, and returns 0. Like any C function it ignores
# further arguments, which are the three of `__exit__`.
_contains = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.py_object] * 5)(
    ("PySequence_Contains", ctypes.pythonapi)
)


class Assigning:
    """A context manager whose `__enter__` ends with a call of `assign`. Leaving the block undoes that."""

    def __init__(self) -> None:
        self._undo: list[Assignment | None] = []  # None marks where each open block's assignments begin.

    def assign(self, *assignments: Assignment) -> None:
        undo = [None, *[(owner, name, getattr(owner, name)) for owner, name, _ in assignments]]
        self._undo += undo
        try:
            for assignment in assignments:
                setattr(*assignment)
        except BaseException:
            self.__exit__(None, None, None)
            raise

    @property
    def __exit__(self) -> Callable[[Any, Any, Any], None]:
        undoing: Any = iter(self._undo.pop, None)
        return functools.partial(_contains, itertools.starmap(setattr, undoing), True)


class Assigned(Assigning, Generic[T]):
    """Inside the block, `owner.name` is `value`."""

    def __init__(self, owner: object, name: str, value: T) -> None:
        self._undo, self._owner, self._name, self.value = [], owner, name, value

    def __enter__(self) -> T:
        self.assign((self._owner, self._name, self.value))
        return self.value
