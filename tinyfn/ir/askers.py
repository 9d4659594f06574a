"""Finds out whose Python asks about a dynamic size, tinyfn's or the user's, and words the error if nobody can tell."""

from __future__ import annotations

import functools
import os
import site
import sys
from collections.abc import Sequence
from types import FrameType

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SIZES = os.path.join(PACKAGE, "ir", "sizes.py")
_NO_LIBRARY = ("tinyfn.ir", "tinyfn.lower", "tinyfn.core", "tinyfn.transforms")


class InconclusiveDimensionOperation(TypeError):
    """Python asked something about a dynamic size that is not known while tracing."""


def is_own(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE)


def is_users_question() -> bool:
    """Whether the code that is using an operator of a size is the user's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename == _SIZES:
        frame = frame.f_back
    return not is_own(frame)


def is_hashed_by_a_library() -> bool:
    """Whether the code that is hashing a size is tinyfn's, Python's, or that of an installed package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name == "__hash__":
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(_libraries())


@functools.cache
def _libraries() -> tuple[str, ...]:
    return PACKAGE, os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages()


def _users_call() -> tuple[str, str]:
    """The user's line, and the library function that it is calling, if there is one."""
    frame, called = sys._getframe(1), ""
    while frame.f_back and is_own(frame):
        module, name = frame.f_globals["__name__"], frame.f_code.co_name
        if not module.startswith(_NO_LIBRARY) and name[0] not in "<_" and name != "operator":
            called = "indexing" if name == "read" else name
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}", called


def unknown(need: str, named: Sequence[str], counted: Sequence[str]) -> InconclusiveDimensionOperation:
    """The error for a `need` that depends on sizes: `named` ones, and those that are `counted` at run time."""
    (line, called), names = _users_call(), ", ".join([*named, *counted])
    ways = ["pass size= to nonzero, or use where(mask, x, y)"] * bool(counted)
    ways += [f"make {', '.join(named)} static, with _ in dynamic_shapes"] * bool(named)
    if called:
        problem = f"{called} cannot take the dynamic size {names}, at {line}: it needs {need}"
    else:
        problem = f"the size {names} is not known while tracing, but {line} needs {need}"
        ways.insert(0, "use the size as a value (x.shape[0] and not len(x), lax.cond and not if)")
    return InconclusiveDimensionOperation(f"{problem}. Instead, {', or '.join(ways)}.")
