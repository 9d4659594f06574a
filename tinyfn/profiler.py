"""Finds where the time goes: a trace that Perfetto opens, and a table of kernels with the user's lines."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tinyfn.backends import timeline
from tinyfn.core.config import config
from tinyfn.lower import analysis

__all__ = ["Profile", "Row", "TraceAnnotation", "start_trace", "stop_trace", "trace"]


class Row(NamedTuple):
    """All the runs of one step of a compiled program."""

    name: str
    category: str  # "kernel", "copy", "collective" or "callback".
    runs: int
    seconds: float
    gflops: float  # Per second,
    gigabytes: float  # and likewise.
    lines: list[str]  # The user's, the costliest first.


class Profile:
    """What `trace` gives. Once the block has ended, `rows` has the slowest steps first, and `path` is the trace."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.path = (
            Path(folder)
            / f"trace-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{timeline.now() % 10**9}.json"
        )
        self.rows: list[Row] = []

    def table(self, limit: int | None = 30) -> str:
        """The first `limit` rows as text."""
        total = sum(row.seconds for row in self.rows)
        lines = [f"{'ms':>10} {'share':>6} {'runs':>7} {'GFLOP/s':>8} {'GB/s':>7}  {'step':44} source"]
        for row in self.rows[:limit]:
            figures = f"{row.seconds * 1e3:10.3f} {row.seconds / (total or 1):6.1%} {row.runs:7}"
            figures += f" {row.gflops:8.1f} {row.gigabytes:7.1f}"
            lines.append(f"{figures}  {row.name:44} {''.join(row.lines[:1])}")
        return "\n".join([*lines, f"{total * 1e3:10.3f} ms in {len(self.rows)} steps"])

    __str__ = table

    def _finish(self, recorded: timeline.Timeline) -> None:
        @functools.cache
        def described(what: Any) -> dict[str, Any]:
            if isinstance(what, tuple):
                return {"cat": what[0], "name": what[1]}
            lines = list(dict.fromkeys(map(str, analysis.origins_of(what))))
            return {
                "cat": analysis.category_of(what),
                "name": analysis.name_of(what),
                "args": {"source": "\n".join(lines)},
            }

        recorded.unpack()
        for step, (runs, nanoseconds) in recorded.totals.items():
            if runs:
                cost, about, rate = analysis.cost_of([step]), described(step), runs / max(nanoseconds, 1)
                rates = (cost.flops + cost.transcendentals) * rate, cost.nbytes * rate
                self.rows.append(
                    Row(
                        about["name"],
                        about["cat"],
                        runs,
                        nanoseconds / 1e9,
                        *rates,
                        about["args"]["source"].splitlines(),
                    )
                )
        self.rows.sort(key=lambda row: -row.seconds)
        tracks = {
            track: number
            for number, track in enumerate(sorted({event.track for event in recorded.events}), 1)
        }
        first = min((event.start for event in recorded.events), default=0)
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": os.getpid(), "tid": number, "args": {"name": track}}
            for track, number in tracks.items()
        ]
        events += [
            {
                "ph": "X",
                "pid": os.getpid(),
                "tid": tracks[track],
                "ts": (start - first) / 1e3,
                "dur": (end - start) / 1e3,
            }
            | described(what)
            for what, track, start, end in recorded.events
        ]
        self.path.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), "utf-8")
        self.path.with_suffix(".txt").write_text(self.table(None) + "\n", "utf-8")


_open: list[Profile] = []


def start_trace(log_dir: str | os.PathLike[str]) -> Profile:
    """Profiles every thread until `stop_trace`. A jitted function is compiled once more, with timers."""
    if _open:
        raise RuntimeError("the profiler is already on. End that trace before starting another.")
    _open.append(Profile(log_dir))
    timeline.recording.append(timeline.Timeline())
    config.update("profiling", True)
    return _open[0]


def stop_trace() -> None:
    """Writes the trace as Chrome's JSON, and the table beside it as text."""
    if not _open:
        raise RuntimeError("the profiler is not on.")
    config.update("profiling", False)
    _open.pop()._finish(timeline.recording.pop())


@contextmanager
def trace(log_dir: str | os.PathLike[str]) -> Iterator[Profile]:
    """Profiles the block, and writes the result into the folder `log_dir`."""
    profile = start_trace(log_dir)
    try:
        yield profile
    finally:
        stop_trace()


def TraceAnnotation(name: str, **details: Any) -> AbstractContextManager[None]:
    """The block appears in the trace under `name`, followed by any details."""
    return timeline.on_host("annotation", " ".join([name, *(f"{key}={x}" for key, x in details.items())]))
