"""The modes that need the user's line behind every operation: checks, and the profiler."""

from __future__ import annotations

import threading

from tinyfn.core.config import settings
from tinyfn.ir import origins
from tinyfn.ir.assigning import Assigned, Assigning, Override
from tinyfn.ir.passes.checks import BOUNDS, DIVISION, NAN


class _Pending(threading.local):
    """A loop's body is traced before the loop runs, so its table waits here for that."""

    table: origins.Origins | None = None


_pending = _Pending()


def is_watching() -> bool:
    return settings.checked or settings.debug_nans or settings.profiling


def faults() -> frozenset[str]:
    return frozenset([NAN, BOUNDS, DIVISION] if settings.checked else [NAN] * settings.debug_nans)


def recording() -> Assigned[origins.Origins]:
    """For a trace."""
    if origins.is_complete() or not is_watching():
        return origins.recording()
    _pending.table = origins.Origins(complete=True) if _pending.table is None else _pending.table
    return origins.recording(_pending.table)


class running(Assigning):
    """For compiling or evaluating what was traced. The next trace starts a new table."""

    def __enter__(self) -> origins.Origins:
        table = recording().value
        pending, _pending.table = _pending.table, None
        self.assign((origins.active, "table", table), (_pending, "table", pending))
        return table


def named_scope(name: str) -> Override:
    """Labels the operations in a block or a decorated function, in the viewer, the profiler and checked mode."""
    if not isinstance(name, str):
        raise TypeError(f"named_scope needs a string, but got {name!r}.")
    active = origins.active
    return Override(lambda: (active, "scope", f"{active.scope}/{name}" if active.scope else name))
