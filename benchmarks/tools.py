"""What autotuning gains on each kernel and from a bad start, and how much of a step the profiler accounts for."""

import os
import runpy
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import tinyfn
from tinyfn.core.devices import current_device, processor_of
from tinyfn.lower.target import Knobs

HERE = Path(__file__).parent
BUDGET_SECONDS, RACE_SECONDS = 4, 1.0
BAD = Knobs(parts=-1, vector=-1, height=1, depth=16, tile=32, sharing=1)


def built(path):
    step, args = runpy.run_path(str(path))["build"](np.random.default_rng(0))
    return step, tinyfn.device_put(args)


def speed_up(before, after, args):
    def seconds(function):
        start = time.perf_counter()
        tinyfn.block_until_ready(function(*args))
        return time.perf_counter() - start

    seconds(before), seconds(after)
    ratios, end = [], time.perf_counter() + RACE_SECONDS
    while time.perf_counter() < end:
        ratios.append((seconds(before) / seconds(after) * (1 / seconds(after) * seconds(before))) ** 0.5)
    return statistics.median(ratios)


def from_a_bad_start(path):
    """The speeds of the bad schedule and of what the search makes of it, relative to the default."""
    (step, args), processor = built(path), processor_of(current_device())
    default, usual = tinyfn.jit(step).lower(*args).compile(), processor.backend.target
    tinyfn.clear_caches()
    processor.backend.target = replace(usual, knobs=BAD)
    speeds = [
        speed_up(default, tinyfn.jit(step, autotune=seconds), args) for seconds in (0, 5 * BUDGET_SECONDS)
    ]
    processor.backend.target = usual
    tinyfn.clear_caches()
    return speeds


def profiled_share(folder):
    step, args = built(HERE / "workloads" / "transformer_train.py")
    step = tinyfn.jit(step)
    with tinyfn.profiler.trace(folder):
        step(*args)
    with tinyfn.profiler.trace(folder) as profile:
        start = time.perf_counter()
        for _ in range(20):
            tinyfn.block_until_ready(step(*args))
        elapsed = time.perf_counter() - start
    return sum(row.seconds for row in profile.rows if row.category == "kernel") / elapsed


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TINYFN_CACHE_DIR"] = folder
        print(f"kernels cover {profiled_share(folder):.0%} of a profiled transformer_train")
        gains = []
        for path in sorted((HERE / "kernels").glob("*.py")):
            step, args = built(path)
            gains.append(speed_up(tinyfn.jit(step), tinyfn.jit(step, autotune=BUDGET_SECONDS), args))
            print(f"{path.stem:24}{gains[-1]:6.2f}x", flush=True)
        print(f"autotuning gains {statistics.geometric_mean(gains):.2f}x, and at worst {min(gains):.2f}x")
        for name in ("matmul_odd", "sum_rows"):
            bad, found = from_a_bad_start(HERE / "kernels" / f"{name}.py")
            print(f"{name}: from {bad:.2f}x of the default's speed to {found:.2f}x")


if __name__ == "__main__":
    main()
