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
from typing import Any, NamedTuple

import numpy as np

from tinyfn.core.trace import stack
from tinyfn.ir.eval.numpy_ops import NDArray

# Gives a value as it was, which is the very same object if nothing in it has changed.
_Restore = Callable[[], Any]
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


def _differ(a: NDArray, b: NDArray) -> NDArray:
    return (a != b) & ((a == a) | (b == b))


class _Buffer:
    """A NumPy array that the functions of one trace close over."""

    def __init__(self, array: NDArray) -> None:
        self.array, self.latest = array, array.copy()
        # The elements that those functions have written. They are their state, and so are never pinned.
        self.written = np.zeros(array.shape, bool)

    def copy(self) -> NDArray:
        if _differ(self.array, self.latest).any():
            self.latest = self.array.copy()
        return self.latest


class _StandIn(NamedTuple):
    """What a function gets in place of an array, of which some elements are pinned to their earlier values."""

    buffer: _Buffer
    earlier: NDArray
    is_pinned: NDArray
    array: NDArray

    def refreshed(self) -> NDArray:
        """Brings the other elements up to date, and returns a copy to compare with after the call."""
        self.array[...] = np.where(self.is_pinned & ~self.buffer.written, self.earlier, self.buffer.array)
        return self.array.copy()

    def write_back(self, before: NDArray) -> None:
        if (changed := _differ(self.array, before)).any():
            np.copyto(self.buffer.array, self.array, where=changed)
            self.buffer.written |= changed


class _Recorder:
    """Takes a snapshot of a value and of all that it holds, and returns the function that restores it."""

    def __init__(self, buffers: dict[int, _Buffer], pins_all: bool) -> None:
        self._buffers, self._pins_all = buffers, pins_all
        self._seen: dict[int, _Restore] = {}
        self.stand_ins: list[_StandIn] = []

    def __call__(self, value: Any) -> _Restore:
        if id(value) not in self._seen:
            self._seen[id(value)] = lambda: value  # Ends the recursion for a function that refers to itself.
            if type(value) is np.ndarray:
                self._seen[id(value)] = self._array(value)
            elif type(value) is tuple:
                self._seen[id(value)] = self._parts(value, value, lambda *parts: parts)
            elif type(value) is functools.partial:
                self._seen[id(value)] = self._partial(value)
            elif type(value) is types.FunctionType:
                self._seen[id(value)] = functools.cache(self._function(value))
        return self._seen[id(value)]

    def _array(self, array: NDArray) -> _Restore:
        if array.dtype.hasobject or not (self._pins_all or array.nbytes <= _LARGEST_COPY):
            return lambda: array
        buffer = self._buffers.get(id(array)) or self._buffers.setdefault(id(array), _Buffer(array))
        earlier = buffer.copy()

        @functools.cache
        def restore() -> NDArray:
            is_pinned = _differ(array, earlier) | self._pins_all
            if not is_pinned.any():
                return array
            self.stand_ins.append(_StandIn(buffer, earlier, is_pinned, earlier.copy()))
            return self.stand_ins[-1].array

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
        names, own = code.co_freevars, _assigned(code)
        pinned = {name: self._cell(cell) for name, cell in zip(names, cells) if name not in own}
        restore_defaults = self(function.__defaults__)

        def restore() -> types.FunctionType:
            closure = tuple([pinned[name]() if name in pinned else cell for name, cell in zip(names, cells)])
            defaults = restore_defaults()
            if defaults is function.__defaults__ and all(a is b for a, b in zip(closure, cells)):
                return function
            earlier = types.FunctionType(code, function.__globals__, function.__name__, defaults, closure)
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
    recorder = _Recorder(deferred.buffers, pins_all=is_rule)
    restore, stand_ins = recorder(function), recorder.stand_ins

    def settle() -> None:
        settled[0] = restore()

    def call(*args: Any, **kwargs: Any) -> Any:
        deferred.settle()  # All at once, before any of them has changed what another closes over.
        before = [each.refreshed() for each in stand_ins]
        result = settled[0](*args, **kwargs)
        for each, old in zip(stand_ins, before):
            each.write_back(old)
        return result

    deferred.pending.append(settle)
    return call


def copied(leaf: Any) -> Any:
    """A leaf that is kept for later, safe from writes to it if it is a NumPy array."""
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
