"""For each workload: peak resident memory beside JAX's, and the first call with a warm cache beside JAX's cold one.

Then how a training step's time grows with its batch.
"""

import importlib
import os
import re
import runpy
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from alias import alias
from isolation import isolated

WORKLOADS = Path(__file__).parent / "workloads"


def first_call_and_peak(library, path, cache):
    """In seconds and megabytes."""
    os.environ["TINYFN_CACHE_DIR"] = cache
    if library != "tinyfn":
        alias("tinyfn", library)
    fn = importlib.import_module("tinyfn")
    fn.block_until_ready(fn.jit(lambda x: x + 1)(np.ones(3, np.float32)))
    step, args = runpy.run_path(path)["build"](np.random.default_rng(0))
    step, args = fn.jit(step), fn.block_until_ready(fn.device_put(args))
    start = time.perf_counter()
    fn.block_until_ready(step(*args))
    first = time.perf_counter() - start
    for _ in range(5):
        fn.block_until_ready(step(*args))
    return first, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def growth(name, batched):
    """The time of a step with ten times the batch, over that with its own, which is its last arguments."""
    import tinyfn

    calls = []
    for factor in (1, 10):
        step, args = runpy.run_path(str(WORKLOADS / f"{name}.py"))["build"](np.random.default_rng(0))
        args = tinyfn.device_put((*args[:-batched], *(np.concatenate([x] * factor) for x in args[-batched:])))
        step.__globals__["BATCH"] = len(args[-1])
        calls.append((tinyfn.jit(step), args))

    def seconds(step, args):
        step(*args)
        start = time.perf_counter()
        step(*args)
        return time.perf_counter() - start

    return statistics.median(seconds(*calls[1]) / seconds(*calls[0]) for _ in range(11))


def main():
    print(f"{'workload':20}{'peak MB':>9}{'JAX':>7}{'warm first s':>14}{'JAX, cold':>11}")
    sooner = []
    for path in sorted(WORKLOADS.glob("*.py")):
        with tempfile.TemporaryDirectory() as cache:
            (_, peak), (warm, _), (cold, theirs) = (
                isolated(first_call_and_peak, library, str(path), cache)
                for library in ("tinyfn", "tinyfn", "jax")
            )
        sooner.append(cold / warm)
        print(f"{path.stem:20}{peak:9.0f}{theirs:7.0f}{warm:14.3f}{cold:11.3f}", flush=True)
    print(f"with a warm cache, the first call is {statistics.geometric_mean(sooner):.1f}x sooner")
    for name, batched in (("mlp_train", 2), ("transformer_train", 1)):
        print(f"{name}: ten times the batch takes {growth(name, batched):.1f} times as long")


if __name__ == "__main__":
    main()
