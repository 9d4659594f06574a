"""Resident memory over a million calls, and over 2,000 functions compiled and dropped. It needs Linux.

Growth is counted from the end of the first fifth, by when the bounded caches that a run uses are full.
"""

import gc
import os
import sys
import tempfile
from pathlib import Path

import tinyfn as fn
import tinyfn.numpy as fnp

MOST_GROWTH = 4.0  # Megabytes. llvmlite loses 1.6 KB whenever it inlines kernels into a loop.
X, LARGE = fnp.ones(100), fnp.ones(4000)
step = fn.jit(lambda state: {"small": fnp.tanh(state["small"]), "large": state["large"][::-1] + 1})


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def call(number):
    step({"small": X, "large": LARGE})


def compile_and_drop(number):
    table = X + 1

    def loss(x):
        return fn.lax.fori_loop(0, 3, lambda i, c: c * x + table * float(number), x).sum()

    fn.jit(fn.grad(loss))(X)


def growth(work, count):
    sizes = []
    for number in range(1, count + 1):
        work(number)
        if not number % (count // 5):
            sizes.append(resident_megabytes())
    print(f"{work.__name__:18}{count:>10,} times, MB after each fifth:", *(f"{size:.1f}" for size in sizes))
    return sizes[-1] - sizes[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TINYFN_CACHE_DIR"]:
        sys.exit(max(growth(call, 1_000_000), growth(compile_and_drop, 2000)) > MOST_GROWTH)
