"""What happened when, while the profiler is on. Backends add to it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

MOST_EVENTS = 200_000  # Beyond these, steps still count in the totals.


class Event(NamedTuple):
    what: Any  # A step of a program, or a category and a name.
    track: str
    start: int  # In nanoseconds.
    end: int


class Timeline:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.totals: dict[Any, tuple[int, int]] = {}  # For each step, its runs and their nanoseconds.
        self._lock = threading.Lock()

    def add(self, what: Any, start: int, end: int, track: str | None = None) -> None:
        if len(self.events) < MOST_EVENTS:
            self.events.append(Event(what, track or _thread.device, start, end))

    def count(self, step: Any, runs: int, nanoseconds: int) -> None:
        with self._lock:
            before = self.totals.get(step, (0, 0))
            self.totals[step] = before[0] + runs, before[1] + nanoseconds


class _Thread(threading.local):
    device = "cpu:0"  # The one that this thread is running a program on.


_thread = _Thread()
recording: list[Timeline] = []  # One, or none.


def now() -> int:
    """On the clock that native code reads."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


@contextmanager
def on_device(name: str) -> Iterator[None]:
    previous, _thread.device = _thread.device, name
    try:
        yield
    finally:
        _thread.device = previous


@contextmanager
def on_host(category: str, name: str) -> Iterator[None]:
    """The block is an event of this Python thread."""
    start = now()
    try:
        yield
    finally:
        for timeline in recording:
            timeline.add((category, name), start, now(), f"Python {threading.current_thread().name}")
