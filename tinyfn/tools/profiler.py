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
from tinyfn.tools.steps import category_of, name_of, origins_of


class Row(NamedTuple):
    """All the runs of one step of a compiled program."""

    name: str
    category: str  # "kernel", "copy", "collective" or "callback".
    runs: int
    seconds: float
    gflops: float  # Billions of operations per second.
    gigabytes: float  # Per second.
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
        recorded.unpack()
        self.rows += [_row(step, runs, ns) for step, (runs, ns) in recorded.totals.items() if runs]
        self.rows.sort(key=lambda row: -row.seconds)
        contents = {"traceEvents": _chrome_events(recorded), "displayTimeUnit": "ms"}
        self.path.write_text(json.dumps(contents), "utf-8")
        self.path.with_suffix(".txt").write_text(self.table(None) + "\n", "utf-8")


def _source(step: Any) -> str:
    return "\n".join(dict.fromkeys(map(str, origins_of(step))))


def _row(step: Any, runs: int, nanoseconds: int) -> Row:
    cost, rate = analysis.cost_of([step]), runs / max(nanoseconds, 1)
    rates = (cost.flops + cost.transcendentals) * rate, cost.nbytes * rate
    name, category = name_of(step), category_of(step)
    return Row(name, category, runs, nanoseconds / 1e9, *rates, _source(step).splitlines())


def _labels(what: Any) -> dict[str, Any]:
    """For a step of a program, or for the category and the name of something that the host did."""
    if isinstance(what, tuple):
        return {"cat": what[0], "name": what[1]}
    return {
        "cat": category_of(what),
        "name": name_of(what),
        "args": {"source": _source(what)},
    }


def _chrome_events(recorded: timeline.Timeline) -> list[dict[str, Any]]:
    """The name of each track, then each span, in microseconds from the first."""
    names = sorted({event.track for event in recorded.events})
    tracks = {name: {"pid": os.getpid(), "tid": number} for number, name in enumerate(names, 1)}
    first, labels = min((event.start for event in recorded.events), default=0), functools.cache(_labels)
    headings = [{"ph": "M", "name": "thread_name", **tracks[name], "args": {"name": name}} for name in names]
    return headings + [
        {"ph": "X", **tracks[track], "ts": (start - first) / 1e3, "dur": (end - start) / 1e3, **labels(what)}
        for what, track, start, end in recorded.events
    ]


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
