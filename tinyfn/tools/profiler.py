"""Finds where the time goes: a trace that Perfetto opens, and a table of kernels with the user's lines."""

from __future__ import annotations

import functools
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tinyfn.backends import timeline
from tinyfn.core.config import config
from tinyfn.lower import analysis
from tinyfn.lower.program import Step
from tinyfn.tools.steps import category_of, function_called, name_of, origins_of, uncounted


class Row(NamedTuple):
    """All the runs of one step of a compiled program.

    Attributes:
        name: Its main operations and its largest result, as in `product float32[256,128]`.
        category: `"kernel"`, `"copy"`, `"collective"` or `"callback"`.
        runs: How often it ran, on all devices together.
        seconds: The time of all those runs.
        gflops: Billions of operations per second. NaN if the work is not known, as for a LAPACK routine.
        gigabytes: Gigabytes read and written per second, or NaN likewise.
        lines: Your lines that it came from, the costliest first. Each ends with the functions that it called.
    """

    name: str
    category: str
    runs: int
    seconds: float
    gflops: float
    gigabytes: float
    lines: list[str]


class Profile:
    """What `trace` and `start_trace` give. It is filled in when the trace ends, and prints as its `table`.

    Attributes:
        rows: A `Row` for each step that ran, the slowest first.
        path: The trace, in Chrome's JSON format, which Perfetto opens. The table is beside it, as a `.txt` file.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.path: Path = (
            Path(folder)
            / f"trace-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{timeline.now() % 10**9}.json"
        )
        self.rows: list[Row] = []

    def table(self, limit: int | None = 30) -> str:
        """The slowest `limit` rows as text, or with None all of them."""
        rows, total = self.rows[:limit], sum(row.seconds for row in self.rows)
        width = max((len(row.name) for row in rows), default=0)
        lines = [f"{'ms':>10} {'share':>6} {'runs':>7} {'GFLOP/s':>8} {'GB/s':>7}  {'step':{width}}  source"]
        for row in rows:
            figures = f"{row.seconds * 1e3:10.3f} {row.seconds / (total or 1):6.1%} {row.runs:7}"
            figures += f" {_rate(row.gflops):>8} {_rate(row.gigabytes):>7}"
            lines.append(f"{figures}  {row.name:{width}}  {''.join(row.lines[:1])}")
        return "\n".join([*lines, f"{total * 1e3:10.3f} ms in {len(self.rows)} steps"])

    def __str__(self) -> str:
        return self.table()

    def _finish(self, recorded: timeline.Timeline) -> None:
        recorded.unpack()
        self.rows += [_row(step, runs, ns) for step, (runs, ns) in recorded.totals.items() if runs]
        self.rows.sort(key=lambda row: -row.seconds)
        contents = {"traceEvents": _chrome_events(recorded), "displayTimeUnit": "ms"}
        self.path.write_text(json.dumps(contents), "utf-8")
        self.path.with_suffix(".txt").write_text(self.table(None) + "\n", "utf-8")


def _rate(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.1f}"


def _source(step: Step) -> str:
    """The user's lines, each with the library functions that it calls in this step."""
    lines: dict[str, list[str]] = {}
    for origin in origins_of(step):
        file = origin.file.rpartition(f"site-packages{os.sep}")[2]  # A library's starts at its package.
        lines.setdefault(str(origin._replace(file=file)), []).append(function_called(origin))
    return "\n".join(
        f"{line} {', '.join(dict.fromkeys(filter(None, calls)))}".rstrip() for line, calls in lines.items()
    )


def _row(step: Step, runs: int, nanoseconds: int) -> Row:
    cost, rate = analysis.cost_of([step]), math.nan if uncounted(step) else runs / max(nanoseconds, 1)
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
    """Profiles every thread until `stop_trace`. Where a `with` block fits, use `trace`.

    Args:
        log_dir: The folder for the trace and the table. It is made if it is missing.

    Returns:
        The profile, which `stop_trace` fills in. In JAX there is no result.

    Raises:
        RuntimeError: If the profiler is already on.
    """
    if _open:
        raise RuntimeError("the profiler is already on. End that trace before starting another.")
    _open.append(Profile(log_dir))
    timeline.recording.append(timeline.Timeline())
    config.update("profiling", True)
    return _open[0]


def stop_trace() -> None:
    """Ends what `start_trace` began. Writes the trace as Chrome's JSON, and the table beside it as text.

    Raises:
        RuntimeError: If the profiler is not on.
    """
    if not _open:
        raise RuntimeError("the profiler is not on.")
    config.update("profiling", False)
    _open.pop()._finish(timeline.recording.pop())


@contextmanager
def trace(log_dir: str | os.PathLike[str]) -> Iterator[Profile]:
    """Times each kernel, copy, collective and callback that runs in a `with` block, on any thread.

    A jitted function is compiled once more, with timers. Eager operations on the CPU run on NumPy, and do not
    appear. Unlike JAX's, the block gives a `Profile`, and the trace is for Perfetto and not for TensorBoard.

    Args:
        log_dir: The folder for the trace and the table. It is made if it is missing.

    Examples:
        >>> import tempfile
        >>> square = tinyfn.jit(lambda x: x @ x)
        >>> with tempfile.TemporaryDirectory() as folder, tinyfn.profiler.trace(folder) as profile:
        ...     y = square(fnp.ones((64, 64))).block_until_ready()
        >>> "product float32[64,64]" in profile.table()
        True
    """
    profile = start_trace(log_dir)
    try:
        yield profile
    finally:
        stop_trace()


def TraceAnnotation(name: str, **details: object) -> AbstractContextManager[None]:
    """Marks a `with` block on its Python thread's track of the trace. Outside a trace it does nothing.

    To label the kernels of a jitted function, use `tinyfn.named_scope` inside it instead.

    Args:
        name: The block's label.
        **details: Each is added to the label, as in `train step=3`.
    """
    return timeline.on_host("annotation", " ".join([name, *(f"{key}={x}" for key, x in details.items())]))
