"""Attributes that are set for the length of a `with` block, and put back however it ends.

Python may run a signal handler on entry to any function that is written in Python. If that is an `__exit__`, and the
handler raises, nothing is put back: after Ctrl-C a trace would stay open for ever. So `__exit__` here is all C.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import itertools
import operator
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Assignment = tuple[Any, str, Any]  # The arguments of `setattr`.
# Each entry is a C function with its arguments. None marks where the entries of each open block begin.
UndoLog = list[tuple[Any, ...] | None]
_ALLOCATIONS_PER_COLLECTION = 1 << 19  # Python's default is 700. A node takes about five.

# `value in iterator`, which exhausts an iterator that lacks the value, and returns 0. Like any C function it ignores
# further arguments, which are the three of `__exit__`.
_contains = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.py_object] * 5)(
    ("PySequence_Contains", ctypes.pythonapi)
)


class SpecialMethod(property):
    """A special method that is a property, so that each instance can supply a C function of its own for it."""

    def __call__(self, instance: object, *arguments: Any) -> Any:
        """`contextlib.ExitStack` calls the methods through the class."""
        return self.__get__(instance)(*arguments)


def _undoing(owner: object, name: str) -> tuple[Any, ...]:
    """The call that restores an attribute. One that came from the class is deleted, so that the class's shows."""
    own = vars(owner)
    return (setattr, owner, name, own[name]) if name in own else (operator.delitem, own, name)


class Assigning:
    """A context manager whose `__enter__` ends with a call of `assign`. Leaving the block undoes that."""

    def __init__(self) -> None:
        self._log: UndoLog = []

    def undo_log(self) -> UndoLog:
        return self._log

    def assign(self, *assignments: Assignment) -> None:
        log = self.undo_log()
        log += [None]
        try:
            for owner, name, value in assignments:
                log += [_undoing(owner, name)]  # No signal handler runs between this and the assignment.
                setattr(owner, name, value)
        except BaseException:
            self.__exit__(None, None, None)
            raise

    def leaving(self) -> Callable[..., None]:
        """A C function that undoes the innermost block. A `with` statement asks for it before it enters."""
        entries: Any = iter(self.undo_log().pop, None)
        return functools.partial(_contains, itertools.starmap(operator.call, entries), True)

    __exit__: Any = SpecialMethod(leaving)


class Assigned(Assigning, Generic[T]):
    """Inside the block, `owner.name` is `value`."""

    def __init__(self, owner: object, name: str, value: T) -> None:
        self._log, self._owner, self._name, self.value = [], owner, name, value

    def __enter__(self) -> T:
        self.assign((self._owner, self._name, self.value))
        return self.value


class Override(Assigning):
    """A user's `with` block, or a decorator. `assignment` is called on each entry, and says what to set."""

    def __init__(self, assignment: Callable[[], Assignment]) -> None:
        super().__init__()
        self._assignment = assignment

    def __enter__(self) -> None:
        self.assign(self._assignment())

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with Override(self._assignment):  # A new one, since several threads may call the function.
                return function(*args, **kwargs)

        return cast(F, inside)


class collecting_rarely(Assigning):
    """Inside the block, Python seldom looks for reference cycles.

    Building a graph allocates many objects that all stay alive, and the collector would walk them again and again.
    """

    def __enter__(self) -> None:
        before = gc.get_threshold()
        self._log += [None]
        if 0 < before[0] < _ALLOCATIONS_PER_COLLECTION:  # Otherwise it is off, or another block is open.
            self._log += [(gc.set_threshold, *before)]
            gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
