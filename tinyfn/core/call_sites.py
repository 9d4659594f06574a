"""Finds the user's line behind an operation, and opens a scope for each call of a public function.

Scopes exist only for the debugging tools. A scope says which library function the user called, and it gives the call
a table of lines of its own (see `ir/origins.py`), in which the bodies that it traces are recorded.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from tinyfn.core.config import settings
from tinyfn.ir import origins
from tinyfn.ir.askers import PACKAGE, is_own
from tinyfn.ir.assigning import Assigned, Override
from tinyfn.ir.origins import Origin, Origins

_TRANSFORMS = ("tinyfn.transforms", "tinyfn.lax.control_flow", "tinyfn.tools")
_TRANSFORMS_ALONE = (
    "tinyfn.transforms.jit",
    "tinyfn.transforms.vmap",
    "tinyfn.transforms.staging",
    "tinyfn.core",
)
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>")


class Operation(NamedTuple):
    """A library function that the user has called, and that has not yet returned."""

    frame: int  # The id of the user's frame.
    details: Origin  # With no line.
    on_return: list[Callable[[Any], None]]  # Each is shown the result, and may raise.


class Position(NamedTuple):
    """Where a trace began. The origins in its table are relative to this."""

    frame: int = 0  # The id of the user's frame.
    scopes: int = 0  # How many named scopes were open.


class _Current(threading.local):
    operation: Operation | None = None
    scopes: tuple[str, ...] = ()


_current = _Current()
# While a promotion setting is on, each is shown the user's calls of public functions, and may raise.
promotion_checks: list[Callable[[Any, Sequence[Any], dict[str, Any]], None]] = []


def users_frame() -> tuple[FrameType | None, int]:
    """The innermost frame that is not tinyfn's own, and how many calls it is from the caller of this function."""
    frame: FrameType | None = sys._getframe(1)
    depth = 0
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def position() -> Position:
    return Position(id(users_frame()[0]), len(_current.scopes))


def operation() -> Operation | None:
    """The library call that the user's innermost frame is making, if it has a scope."""
    found = _current.operation
    return found if found and found.frame == id(users_frame()[0]) else None


def caller(start: Position = Position()) -> Origin:  # noqa: B008
    """The origin of the current operation. It has no line if the trace from `start` has entered no user's function."""
    frame, called = users_frame()[0], _current.operation
    details = called.details if called and called.frame == id(frame) else Origin()
    scope = "/".join(_current.scopes[start.scopes :])
    if frame is None or id(frame) == start.frame:
        return details._replace(scope=scope)
    name = frame.f_code.co_name
    if name in _COMPREHENSIONS:
        name = next((x for x in frame.f_code.co_qualname.split(".")[::-1] if x[0] != "<"), name)
    return details._replace(
        file=frame.f_code.co_filename,
        line=frame.f_lineno,
        function=name,
        scope=scope,
        instruction=frame.f_lasti,
    )


def needs_lines() -> bool:
    """Whether a debugging tool wants the user's line for every node."""
    return settings.checked or settings.debug_nans or settings.profiling or origins.is_complete()


@functools.lru_cache(maxsize=1024)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _details(name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Origin:
    mode = kwargs.get("mode")
    if mode is None and (parameter := _signature(function).parameters.get("mode")):
        given = dict(zip(_signature(function).parameters, args))
        mode = given.get("mode", parameter.default)
    values = [*args, *kwargs.values()]
    values += [x for each in values if type(each) in (tuple, list) for x in each]
    given_nan = any(isinstance(x, float | complex) and x != x for x in values)
    return Origin(operation=name, mode=str(getattr(mode, "name", mode) or "").lower(), given_nan=given_nan)


def is_library(function: Any) -> bool:
    """Whether it is a function of tinyfn's library, under all its decorators. A transform is not."""
    modules = []
    while function is not None:
        if hasattr(function, "__globals__"):
            modules.append(function.__globals__.get("__name__", ""))
        function = getattr(function, "__wrapped__", None)
    return bool(modules) and all(x.startswith("tinyfn.") and not x.startswith(_TRANSFORMS) for x in modules)


def is_users_call(frame: FrameType | None) -> bool:
    """Whether a call from `frame` is the user's: their own, or that of a function which they gave to a transform."""
    while frame is not None and is_own(frame):
        if not frame.f_globals["__name__"].startswith(_TRANSFORMS_ALONE):
            return False
        frame = frame.f_back
    return True


def _check_promotion(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    entry = sys._getframe(2)  # What called `call_in_scope`.
    caller = entry.f_back
    # A transform may use operators for its own ends, but it calls only those functions that it was given.
    if caller and is_own(caller) and (entry.f_code.co_name == "operator" or not is_users_call(caller)):
        return
    for check in promotion_checks:
        check(function, args, kwargs)


def call_in_scope(function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str = "") -> Any:
    """Calls a public function, in a scope if a tool needs one."""
    if settings.numpy_dtype_promotion != "standard" or settings.numpy_rank_promotion != "allow":
        _check_promotion(function, args, kwargs)
    if not needs_lines():
        return function(*args, **kwargs)
    # An object such as a `custom_jvp` counts as the function that it wraps.
    called = args[0] if getattr(function, "__name__", "") == "__call__" else function
    opened = None
    if is_library(called) and not operation():
        details = _details(name or called.__name__, function, args, kwargs)
        opened = Operation(id(users_frame()[0]), details, [])
    table = Origins(complete=True)
    with Assigned(_current, "operation", opened or _current.operation), origins.recording(table):
        result = function(*args, **kwargs)
    while opened and opened.on_return:
        opened.on_return.pop(0)(result)
    return result


def named_scope(name: str) -> Override:
    """Labels the operations in a block or a decorated function, in the viewer, the profiler and checked mode.

    Examples:
        >>> with tinyfn.named_scope("encoder"):
        ...     hidden = nn.relu(fnp.ones(2))
    """
    if not isinstance(name, str):
        raise TypeError(f"named_scope needs a string, but got {name!r}.")
    return Override(lambda: (_current, "scopes", (*_current.scopes, name)))
