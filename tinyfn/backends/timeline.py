"""The profiler's record of what ran when. Backends add to it while the profiler is on."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tinyfn.ir.assigning import Assigned
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.system import now as now

MOST_EVENTS = 200_000  # Beyond these, steps still count in the totals.


class Event(NamedTuple):
    what: Any  # A step of a program, or a category and a name.
    track: str
    start: int  # In nanoseconds.
    end: int


class Timeline:
    """Native code's logs stay arrays until `unpack`, so that reading them takes none of the profiled time."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.totals: dict[Any, tuple[int, int]] = {}  # For each step, its runs and their nanoseconds.
        self.room = MOST_EVENTS
        self._logs: list[tuple[Sequence[Any], str, NDArray]] = []
        self._sums: dict[int, tuple[Sequence[Any], NDArray]] = {}
        self._lock = threading.Lock()

    def add(self, what: Any, start: int, end: int, track: str | None = None) -> None:
        if self.room > 0:
            self.room -= 1
            self.events.append(Event(what, track or _thread.device, start, end))

    def count(self, step: Any, runs: int, nanoseconds: int) -> None:
        with self._lock:
            before = self.totals.get(step, (0, 0))
            self.totals[step] = before[0] + runs, before[1] + nanoseconds

    def add_log(self, steps: Sequence[Any], totals: NDArray, runs: NDArray) -> None:
        """`totals` has a row for each step. Each of `runs` is a step's number, a start and an end."""
        with self._lock:
            self._sums[id(steps)] = steps, totals + self._sums.get(id(steps), (steps, 0))[1]
            self.room -= len(runs)
            if len(runs):
                self._logs.append((steps, _thread.device, runs.copy()))

    def unpack(self) -> None:
        for steps, totals in self._sums.values():
            for step, (runs, nanoseconds, _) in zip(steps, totals.tolist()):
                self.count(step, runs, nanoseconds)
        for steps, track, runs in self._logs:
            self.events += [Event(steps[number], track, start, end) for number, start, end in runs.tolist()]


class _Thread(threading.local):
    device = "cpu:0"  # The one that this thread is running a program on.


_thread = _Thread()
recording: list[Timeline] = []  # Holds the timeline while the profiler is on, and is empty otherwise.


def on_device(name: str) -> Assigned[str]:
    return Assigned(_thread, "device", name)


@contextmanager
def on_host(category: str, name: str) -> Iterator[None]:
    """Records the `with` block as an event on this Python thread's track."""
    start = now()
    try:
        yield
    finally:
        for timeline in recording:
            timeline.add((category, name), start, now(), f"Python {threading.current_thread().name}")
