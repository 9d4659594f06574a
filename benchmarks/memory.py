"""Measures how much two gradients add to the peak resident size of a process, compiling included.

It reads /proc, so it needs Linux.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np
from isolation import isolated

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


def vmapped_rnn(rng, width=512, members=256, steps=32):
    """A weight gradient for each member would take 268 MB."""

    def member_loss(w, xs):
        def step(h, x):
            return fnp.tanh(w @ h + x), None

        return (lax.scan(step, fnp.zeros(width), xs)[0] ** 2).sum()

    def loss(w, batch):
        return fn.vmap(member_loss, (None, 0))(w, batch).mean()

    w = rng.standard_normal((width, width), np.float32) / width**0.5
    return fn.grad(loss), (w, rng.standard_normal((members, steps, width), np.float32))


def long_while_loop(rng, width=10_000, steps=100_000):
    """A carry kept for each step would take 4 GB."""

    def loss(x, steps):
        def step(carry):
            count, x = carry
            return count + 1, x + 1e-5 * fnp.sin(x)

        return lax.while_loop(lambda carry: carry[0] < steps, step, (0, x))[1].sum()

    return fn.grad(loss), (rng.standard_normal(width, np.float32), steps)


CASES = {case.__name__: case for case in (vmapped_rnn, long_while_loop)}


def megabytes(field):
    kibibytes = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kibibytes) * 1024 / 1e6


def measure(name):
    """The megabytes added and the seconds taken by the first call."""
    gradient, args = CASES[name](np.random.default_rng(0))
    args = fn.device_put(args)
    fn.jit(lambda x: x + 1)(1.0)  # Loads the compiler.
    before, start = megabytes("VmRSS"), time.perf_counter()
    result = fn.jit(gradient)(*args).block_until_ready()
    added, seconds = megabytes("VmHWM") - before, time.perf_counter() - start
    if not (np.isfinite(result).all() and np.any(result)):
        raise RuntimeError(f"{name}: the gradient is zero or not finite")
    return added, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES)
    only = parser.parse_args().only
    print(f"{'gradient of':18}{'added MB':>10}{'first call s':>14}")
    for name in [only] if only else CASES:
        added, seconds = isolated(measure, name)
        print(f"{name:18}{added:10.0f}{seconds:14.2f}", flush=True)


if __name__ == "__main__":
    main()
