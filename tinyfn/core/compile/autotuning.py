"""A timed beam search over the knobs of each kernel's schedule."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinyfn.backends.cache import cached
from tinyfn.backends.interface import Buffer as Memory
from tinyfn.backends.interface import Processor
from tinyfn.ir.body import Body
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.kernel.printer import format_kernel
from tinyfn.ir.printer import format_body
from tinyfn.ir.uop import UOp
from tinyfn.lower.kernel.schedule import kernel_of
from tinyfn.lower.program import Buffer, Kernels, Launch, Program
from tinyfn.lower.target import Knobs, Target, neighbours

DEFAULT_SECONDS = 30.0
_BEAM = 2  # How many of the quickest schedules have their neighbours tried.
_NEGLIGIBLE_SIZE = 4096  # A kernel with no larger tensor takes less time than a measurement resolves.
_WORTH_SWITCHING = 0.93  # Timings are noisy, so a schedule has to win clearly.
_SAMPLE_SECONDS, _SAMPLES, _FINAL_SAMPLES = 0.002, 3, 15
_BAR = 30  # The width of the progress bar.


def _random(x: UOp, rng: np.random.Generator) -> NDArray:
    """Positive numbers, whose sums do not cancel. An index may be any that a large table has."""
    if x.dtype.is_float:
        return np.asarray(rng.uniform(0.5, 1.5, x.shape), x.dtype.storage)
    return np.asarray(rng.integers(2 if x.dtype.is_bool else 127, size=x.shape), x.dtype.storage)


class _Bench:
    """One kernel's schedules, on the same random operands."""

    def __init__(self, body: Body, target: Target, processor: Processor) -> None:
        rng = np.random.default_rng(0)
        self.body, self.target, self.processor = body, target, processor
        self.data = [_random(x, rng) for x in (*body.params, *body.results)]
        self.buffers = self.uploaded()
        self.loaded: dict[Knobs, Callable[[list[Memory]], None]] = {}
        self.seen: set[tuple[UOp, int]] = set()

    def uploaded(self) -> list[Memory]:
        return [self.processor.upload(x.copy()) for x in self.data]

    def load(self, knobs: Knobs) -> bool:
        """Compiles the kernel that the knobs give, unless it has been tried. Returns whether it is new."""
        kernel = kernel_of(self.body, replace(self.target, knobs=knobs))
        if (kernel.root, kernel.parts) in self.seen:
            return False
        self.seen.add((kernel.root, kernel.parts))
        external = [Buffer.like(x) for x in kernel.buffers]
        source = self.processor.backend.renderer(True).finish(Program(external, [Launch(kernel, external)]))
        launch = self.processor.load(source.build(), ())
        self.loaded[knobs] = lambda buffers: launch(buffers, None)
        return True

    def sample(self, knobs: Knobs) -> float:
        runs, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < _SAMPLE_SECONDS or not runs:
            self.loaded[knobs](self.buffers)
            self.processor.synchronize()
            runs += 1
        return elapsed / runs

    def agree(self, *schedules: Knobs) -> bool:
        """Whether two schedules give equal results, to within what another order of summation explains."""
        results = []
        for knobs in schedules:
            self.loaded[knobs](buffers := self.uploaded())
            results.append([self.processor.download(x) for x in buffers[len(self.body.params) :]])
        for x, a, b in zip(self.body.results, *results):
            if x.dtype.is_float:
                a, b, tolerance = a.astype(float), b.astype(float), 2.0 ** (-3 * x.dtype.itemsize)
                scale = np.abs(a[np.isfinite(a)]).max(initial=0)
                if not np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True):
                    return False
            elif not np.array_equal(a, b):
                return False
        return True


def search(body: Body, target: Target, processor: Processor, deadline: float) -> Knobs:
    """Starts from the target's knobs, and turns one at a time for as long as that helps."""
    bench, start = _Bench(body, target, processor), target.knobs
    times: dict[Knobs, float] = {}
    expanded: set[Knobs] = set()
    candidates: Sequence[Knobs] = [start]
    while candidates:
        for knobs in candidates:
            if (time.perf_counter() < deadline or not times) and bench.load(knobs):
                times[knobs] = min(bench.sample(knobs) for _ in range(_SAMPLES))
        beam = [knobs for knobs in sorted(times, key=times.__getitem__)[:_BEAM] if knobs not in expanded]
        expanded.update(beam)
        candidates = [other for knobs in beam for other in neighbours(knobs, target)]
    best = min(times, key=times.__getitem__)
    if best == start:
        return start
    ratios = [bench.sample(best) / bench.sample(start) for _ in range(_FINAL_SAMPLES)]
    return best if np.quantile(ratios, 0.75) < _WORTH_SWITCHING and bench.agree(start, best) else start


def _remembered(body: Body, target: Target, processor: Processor, seconds: float, budget: float) -> Knobs:
    """A kernel's winner is kept on disk. A larger budget searches again."""
    texts = format_body(body), format_kernel(kernel_of(body, target).root)
    key = f"schedule {processor.name} {target} {math.frexp(budget)[1]} {texts}"
    deadline = time.perf_counter() + seconds
    found = cached(key, lambda: json.dumps(search(body, target, processor, deadline)).encode())
    return Knobs(*json.loads(found))


def _show(done: int, total: int) -> None:
    bar, end = "#" * (_BAR * done // total), "\n" if done == total else ""
    print(f"\rautotune [{bar:{_BAR}}] {done}/{total} kernels", end=end, file=sys.stderr, flush=True)


class Tuner:
    """The pipeline's `tune` option. It searches once, and gives the same schedules whenever it is asked again."""

    def __init__(self, processor: Processor, seconds: float) -> None:
        self._processor, self._seconds = processor, seconds
        self._tuned: Kernels | None = None

    def __call__(self, kernels: Kernels) -> Kernels:
        self._tuned = self._search(kernels) if self._tuned is None else self._tuned
        return kernels | self._tuned

    def _search(self, kernels: Kernels) -> Kernels:
        """The largest kernel comes first. Each may use half of the time that is left."""
        deadline, tuned, simt = time.perf_counter() + self._seconds, {}, self._processor.backend.target.simt
        # On a GPU, what a single thread runs is not a kernel of its own.
        keys = [key for key, x in kernels.items() if x.largest > _NEGLIGIBLE_SIZE and key[1].simt == simt]
        for done, key in enumerate(sorted(keys, key=lambda key: -kernels[key].largest)):
            _show(done, len(keys))
            if (left := deadline - time.perf_counter()) > 0:
                knobs = _remembered(*key, self._processor, left / min(len(keys) - done, 2), self._seconds)
                tuned[key] = kernel_of(key[0], replace(key[1], knobs=knobs))
            _show(done + 1, len(keys))
        return tuned
