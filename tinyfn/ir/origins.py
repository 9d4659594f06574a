"""The user's line behind each node.

Interning shares nodes between unrelated functions, so the lines live in a side table. A trace makes
one the active table, and every pass that runs meanwhile copies lines to the nodes it builds.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from tinyfn.ir.uop import UOp

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Origin(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.function})"


Origins = dict[UOp, Origin]


class _Active(threading.local):
    table: Origins | None = None


active = _Active()


def caller() -> Origin | None:
    """The innermost line on the stack that is not tinyfn's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame and Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


@contextmanager
def recording(table: Origins | None = None) -> Iterator[Origins]:
    """Makes `table` the active one. By default the active one stays, or a new one starts."""
    previous = active.table
    if table is None:
        table = {} if previous is None else previous
    active.table = table
    try:
        yield table
    finally:
        active.table = previous


def inherit(new: UOp, old: UOp) -> None:
    """Says that `new` was made from `old`."""
    table = active.table
    if table and (origin := table.get(old)):
        table.setdefault(new, origin)
