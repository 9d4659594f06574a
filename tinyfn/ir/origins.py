"""The user's line behind each node.

Interning shares nodes between unrelated functions, so the lines live in a side table. A trace makes
one the active table, and every pass that runs meanwhile copies lines to the nodes it builds.
"""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any, NamedTuple

from tinyfn.ir.assigning import Assigned
from tinyfn.ir.uop import UOp, toposort

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TRACING = tuple(
    os.path.join(_PACKAGE, *x.split("/"), "") for x in ("ir", "core", "transforms", "lax/control_flow")
)
# Functions that only pass a call on.
_PLUMBING = ("operator", "method", "wrapper", "__call__", "_call", "call")
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>")


class Origin(NamedTuple):
    file: str
    line: int
    function: str
    scope: str = ""  # From `named_scope`.
    # Only in a complete table:
    operation: str = ""  # What the user called,
    mode: str = ""  # with this `mode=`,
    instruction: int = 0  # and where, which tells apart the calls on one line.
    given_nan: bool = False  # The user wrote a NaN among the arguments.

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.function}{f', in {self.scope}' * bool(self.scope)})"


class Origins(dict[UOp, Origin]):
    """A memoised pass copies no lines. So while a *complete* table is active, passes use its own memo."""

    def __init__(self, complete: bool = False) -> None:
        self.memos: dict[Any, Any] | None = {} if complete else None


class _Active(threading.local):
    table: Origins | None = None
    scope = ""
    # A user's frame, and the line to give in its place.
    stand_in: tuple[FrameType | None, Origin] | None = None


active = _Active()


def is_own(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def own_frames(top: FrameType | None = None) -> tuple[list[FrameType], FrameType | None]:
    """tinyfn's frames at the top of the stack, outermost first, and the user's frame that called them."""
    frames: list[FrameType] = []
    frame: FrameType | None = top or sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1], frame


def _is_library(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_name == "__getitem__" or not code.co_filename.startswith(_TRACING)


def _is_given_nan(frame: FrameType) -> bool:
    values = list(frame.f_locals.values())
    values += [x for each in values if type(each) in (tuple, list) for x in each]
    values += [x for each in values if type(each) is dict for x in each.values()]
    return any(isinstance(x, float | complex) and x != x for x in values)


def caller(complete: bool = False) -> Origin | None:
    """The innermost line on the stack that is not tinyfn's own."""
    # Not from this frame: a list of frames that held its own would be a cycle, and keep their arrays alive.
    frames, user = own_frames(sys._getframe(1))
    if user is None:
        return None
    if active.stand_in and user is active.stand_in[0]:
        return active.stand_in[1]
    name = user.f_code.co_name
    if name in _COMPREHENSIONS:
        name = next((x for x in user.f_code.co_qualname.split(".")[::-1] if x[0] != "<"), name)
    origin = Origin(user.f_code.co_filename, user.f_lineno, name, active.scope)
    if not complete:
        return origin
    named = [frame for frame in frames if frame.f_code.co_name not in _PLUMBING]
    called = next(filter(_is_library, named), named[0])
    arguments = {**called.f_locals, **called.f_locals.get("options", {})}
    mode = getattr(arguments.get("mode"), "name", arguments.get("mode")) or ""
    return origin._replace(
        operation=called.f_code.co_name,
        mode=str(mode).lower(),
        instruction=user.f_lasti,
        given_nan=_is_given_nan(frames[0]),
    )


def current_table() -> Origins:
    """The active table, or else a new one."""
    return Origins() if active.table is None else active.table


def recording(table: Origins | None = None) -> Assigned[Origins]:
    """Makes `table` the active one. By default the active one stays, or a new one starts."""
    return Assigned(active, "table", current_table() if table is None else table)


def on_behalf_of(node: UOp) -> Assigned[Any]:
    """A library function's custom rule is traced long after the user's call of it, whose line it should have."""
    origin = active.table.get(node) if active.table else None
    stand_in = (own_frames(sys._getframe(1))[1], origin) if origin else active.stand_in
    return Assigned(active, "stand_in", stand_in)


def is_complete() -> bool:
    return active.table is not None and active.table.memos is not None


def inherit(new: UOp, old: UOp) -> None:
    """Says that `new` was made from `old`."""
    table = active.table
    if table and (origin := table.get(old)):
        if table.memos is not None:  # So were the nodes that a rule made on the way.
            table.update({x: origin for x in toposort([new], table) if x.src})
        table.setdefault(new, origin)


def of_all(nodes: list[UOp]) -> dict[UOp, Origin]:
    """For nodes in topological order. One that a rule made on the way has the line of a user, or of a source."""
    table = active.table or Origins()
    found = {node: table[node] for node in nodes if node in table}
    for node in reversed(nodes):
        if node in found:
            for source in node.src:
                found.setdefault(source, found[node])
    for node in nodes:
        if node not in found and (known := [found[x] for x in node.src if x in found]):
            found[node] = known[-1]
    return found
