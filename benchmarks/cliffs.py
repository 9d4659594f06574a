#!/usr/bin/env python3
"""Searches for programs on which tinyfn is far slower than JAX, and prints the worst.

    python benchmarks/cliffs.py --count 500 --seed 1
    python benchmarks/cliffs.py --family fft sort
    python benchmarks/cliffs.py --draws 1000017 1000233

A draw is one operation, with a dtype, a shape and a layout, perhaps inside `grad`, `vmap`, `scan` or `cond`. It follows
from its number (see cliff_draws.py). Each library has a process of its own, and the two are timed in turn.
A ratio is JAX's time over tinyfn's, for a jitted call that has been compiled.
"""

import argparse
import importlib
import multiprocessing
import statistics
import sys
import time
import traceback

import numpy as np
from cliff_draws import FAMILIES, drawn
from compare import receive, worst_error

ROUNDS, ROUND_SECONDS, SETTLE_SECONDS = 3, 0.02, 0.005
TOLERANCE = 1e-2  # It only shows whether the two compute the same thing.
SUSPECT, CLIFF = 0.9, 0.5  # A draw below the first is timed for longer.


def serve(library: str, pipe) -> None:
    """Compiles each draw that it is sent, and times the last one whenever it is sent None."""
    fn = importlib.import_module(library)
    for name in ("numpy", "scipy.special", "scipy.linalg"):
        importlib.import_module(f"{library}.{name}")
    step = x = None
    while True:
        request = pipe.recv()
        try:
            if request:
                draw = drawn(*request)
                fn.clear_caches()
                fn.config.update("jax_enable_x64", draw.dtype == "float64")
                step, x = fn.jit(draw.function(fn)), fn.numpy.asarray(draw.argument(), draw.dtype)
                pipe.send([np.array(leaf) for leaf in fn.tree.leaves(step(x))])
                continue
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
                fn.block_until_ready(step(x))
                calls += 1
            pipe.send(elapsed / calls)
        except Exception:
            pipe.send(RuntimeError(f"{library}: {traceback.format_exc().strip().splitlines()[-1]}"))


class Peers:
    """The two processes."""

    def __init__(self, timeout: float) -> None:
        context, self.timeout, self.pipes, self.processes = (
            multiprocessing.get_context("spawn"),
            timeout,
            [],
            [],
        )
        for library in ("tinyfn", "jax"):
            ours, theirs = context.Pipe()
            self.processes.append(context.Process(target=serve, args=(library, theirs), daemon=True))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def ask(self, request):
        answers = []
        for pipe in self.pipes:
            time.sleep(SETTLE_SECONDS)  # Lets the other process's threads go to sleep.
            pipe.send(request)
            answers.append(receive(pipe, self.timeout))
        return answers

    def times(self, rounds: int) -> list[float]:
        return [min(series) for series in zip(*(self.ask(None) for _ in range(rounds)))]

    def close(self) -> None:
        for process in self.processes:
            process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--draws", nargs="+", type=int, help="repeat these, with the same --family")
    parser.add_argument("--worst", type=int, default=30, help="how many to print")
    parser.add_argument("--timeout", type=float, default=120)
    options = parser.parse_args()
    numbers = options.draws or range(options.seed * 1_000_000, options.seed * 1_000_000 + options.count)
    peers, rows, failed = Peers(options.timeout), [], 0
    for number in numbers:
        draw = drawn(number, options.family)
        try:
            error = worst_error(*peers.ask((number, options.family)))
            ours, theirs = peers.times(ROUNDS)
            if theirs / ours < SUSPECT:
                ours, theirs = peers.times(4 * ROUNDS)
        except RuntimeError as problem:
            print(f"{number} FAILED {draw}: {problem}", flush=True)
            peers.close()
            peers, failed = Peers(options.timeout), failed + 1
            continue
        if draw.is_comparable and not error <= TOLERANCE:
            print(f"{number} differs from JAX by {error:.1e}: {draw}", flush=True)
        rows.append((theirs / ours, number, ours, theirs, draw))
    peers.close()
    print(f"{'ratio':>7}{'draw':>10}{'ms':>10}{'JAX':>10}")
    for ratio, number, ours, theirs, draw in sorted(rows)[: options.worst]:
        print(f"{ratio:6.2f}x{number:10}{ours * 1e3:10.4f}{theirs * 1e3:10.4f}  {draw}")
    ratios = [row[0] for row in rows]
    level, cliffs = sum(x >= SUSPECT for x in ratios), sum(x < CLIFF for x in ratios)
    print(
        f"{len(rows)} draws: {statistics.geometric_mean(ratios):.2f}x in the geometric mean, "
        f"{level / len(rows):.1%} at least {SUSPECT}x, {cliffs} under {CLIFF}x; {failed} more failed"
    )
    return bool(cliffs or failed)


if __name__ == "__main__":
    sys.exit(main())
