"""Lets a function that runs later see its variables as they were when the user handed it over.

    for k in (2, 3):
        x = pure_callback(lambda v: v * k, x, x)

Eagerly each callback sees its own `k`. Traced, both run after the loop has ended. So a variable that changes while
the trace is open is pinned to its earlier value. Any other stays shared with the user's code, since a callback
may count on seeing it change between calls.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyfn.core.trace import stack
from tinyfn.ir.numpy_ops import NDArray

_Restore = Callable[
    [], Any
]  # Gives a value as it was, which is the very same object if nothing in it has changed.
# A larger NumPy array is taken for a data set that a callback reads from, and is not copied.
_LARGEST_COPY = 16 << 20


@functools.lru_cache(maxsize=256)
def _assigned(code: types.CodeType) -> frozenset[str]:
    """The variables that a function writes with `nonlocal`. They are its own state, and so are never pinned."""
    own = {x.argval for x in dis.get_instructions(code) if x.opname in ("STORE_DEREF", "DELETE_DEREF")}
    return frozenset(own).union(*(_assigned(x) for x in code.co_consts if isinstance(x, types.CodeType)))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return cell


def _same_bytes(a: NDArray, b: NDArray) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


class _Recorder:
    def __init__(self, copies: dict[int, Any], pins_all: bool) -> None:
        self._pins_all = pins_all
        self._copies = copies  # The latest copy of each NumPy array in this trace, by the array's id.
        self._seen: dict[int, _Restore] = {}
        self.pinned: list[tuple[NDArray, NDArray]] = []  # Each array that changed, and the copy in its place.

    def __call__(self, value: Any) -> _Restore:
        if id(value) not in self._seen:
            self._seen[id(value)] = lambda: value  # What a function finds that refers to itself.
            if type(value) is np.ndarray and (self._pins_all or value.nbytes <= _LARGEST_COPY):
                self._seen[id(value)] = self._array(value)
            elif type(value) is tuple:
                self._seen[id(value)] = self._parts(value, value, lambda *parts: parts)
            elif type(value) is functools.partial:
                self._seen[id(value)] = self._partial(value)
            elif type(value) is types.FunctionType:
                self._seen[id(value)] = functools.cache(self._function(value))
        return self._seen[id(value)]

    def _array(self, array: NDArray) -> _Restore:
        copy = self._copies.get(id(array))
        if copy is None or not _same_bytes(array, copy):
            copy = self._copies[id(array)] = array.copy()

        def restore() -> NDArray:
            if not self._pins_all and _same_bytes(array, copy):
                return array
            self.pinned.append((array, copy))
            return copy

        return restore

    def _parts(self, whole: Any, parts: tuple[Any, ...], join: Callable[..., Any]) -> _Restore:
        restores = list(map(self, parts))

        def restore() -> Any:
            earlier = [each() for each in restores]
            return whole if all(a is b for a, b in zip(earlier, parts)) else join(*earlier)

        return restore

    def _partial(self, partial: functools.partial[Any]) -> _Restore:
        def join(function: Any, args: tuple[Any, ...], *values: Any) -> Any:
            return functools.partial(function, *args, **dict(zip(partial.keywords, values)))

        return self._parts(partial, (partial.func, partial.args, *partial.keywords.values()), join)

    def _cell(self, cell: types.CellType) -> _Restore:
        restore = self(_contents(cell))

        def as_it_was() -> types.CellType:
            then = restore()
            is_shared = then is cell or (then is _contents(cell) and not self._pins_all)
            return cell if is_shared else types.CellType(then)

        return as_it_was

    def _function(self, function: types.FunctionType) -> _Restore:
        code, cells = function.__code__, function.__closure__ or ()
        pinned = {
            name: self._cell(cell)
            for name, cell in zip(code.co_freevars, cells)
            if name not in _assigned(code)
        }
        restore_defaults = self(function.__defaults__)

        def restore() -> types.FunctionType:
            closure = [
                pinned[name]() if name in pinned else cell for name, cell in zip(code.co_freevars, cells)
            ]
            defaults = restore_defaults()
            if defaults is function.__defaults__ and all(a is b for a, b in zip(closure, cells)):
                return function
            earlier = types.FunctionType(
                code, function.__globals__, function.__name__, defaults, tuple(closure)
            )
            earlier.__kwdefaults__ = function.__kwdefaults__
            return earlier

        return restore


def as_of_now(function: Callable[..., Any], is_rule: bool = False) -> Callable[..., Any]:
    """`function`, with the variables that it closes over, and the NumPy arrays in them, as they are now.

    A derivative rule belongs to the values of its call for good, so all its variables are pinned.
    """
    if stack.top is None:
        return function
    deferred, settled = stack.top.deferred, [function]
    recorder = _Recorder(deferred.copies, pins_all=is_rule)
    restore, pinned = recorder(function), recorder.pinned

    def settle() -> None:
        settled[0] = restore()

    def call(*args: Any, **kwargs: Any) -> Any:
        deferred.settle()  # All at once, before any of them has changed what another closes over.
        before = [copy.copy() for _, copy in pinned]
        result = settled[0](*args, **kwargs)
        for (array, copy), old in zip(
            pinned, before
        ):  # What the function writes must reach the user's array.
            if not _same_bytes(copy, old):
                np.copyto(array, copy, where=(copy != old) & ((copy == copy) | (old == old)))
        return result

    deferred.pending.append(settle)
    return call


def copied(leaf: Any) -> Any:
    """A leaf that is kept for later, safe from writes to it if it is a NumPy array."""
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
