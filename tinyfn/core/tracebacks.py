"""Makes errors and warnings point at the user's line, by leaving out tinyfn's own frames."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import FunctionType, TracebackType
from typing import Any, TypeVar

from tinyfn.core import call_sites
from tinyfn.core.config import Tools, settings

F = TypeVar("F", bound=Callable[..., Any])
_NOTE = "tinyfn's own frames are hidden. To see them, set TINYFN_TRACEBACK_FILTERING=off."
# A frame of these packages is hidden too, if tinyfn called it.
_CALLED_BY_US = ("contextlib", "functools", "numpy", "opt_einsum", "optree")


def hide_frames(error: Exception) -> None:
    """Removes tinyfn's frames from the error's traceback, unless it is one of tinyfn's own failed assertions.

    Call it in an `except` block, and follow it with a bare `raise`, which adds no frame.
    """
    if settings.traceback_filtering == "off":
        return
    kept, is_ours, entry = [], False, error.__traceback__
    while entry is not None:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        is_ours = call_sites.is_own(entry.tb_frame) or (is_ours and package in _CALLED_BY_US)
        if not is_ours:
            kept.append(entry)
        entry = entry.tb_next
    if is_ours and isinstance(error, AssertionError):
        return
    shown = None
    for entry in reversed(kept):
        shown = TracebackType(shown, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.with_traceback(shown)
    if _NOTE not in getattr(error, "__notes__", ()):
        vars(error).setdefault("__notes__", []).append(_NOTE)  # Unlike `add_note`, this suits a frozen class.


def hiding_frames(function: F) -> F:
    """Decorates a public function. It also opens the scope that the debugging tools need."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            if Tools.used:
                return call_sites.call_in_scope(function, args, kwargs)
            return function(*args, **kwargs)
        except Exception as error:
            hide_frames(error)
            raise

    return wrapper  # type: ignore[return-value]


def publish(namespace: dict[str, Any]) -> None:
    """Puts `hiding_frames` around the functions of a public module: those in `__all__`, or else those it defines.

    One that it only re-exports now belongs to it.
    """
    made: dict[FunctionType, Any] = {}
    own = [name for name, x in namespace.items() if getattr(x, "__module__", None) == namespace["__name__"]]
    for name in namespace.get("__all__", [name for name in own if name[0] != "_"]):
        function = namespace.get(name)
        if type(function) is FunctionType and function.__module__.startswith("tinyfn."):
            if function not in made and function.__code__ is not _WRAPPER:
                wrapper = made[function] = hiding_frames(function)
                wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name
            namespace[name] = made.get(function, function)


_WRAPPER = hiding_frames(print).__code__  # Every wrapper shares this code object.


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=call_sites.users_frame()[1] + 1)
