"""Times the first call of `jit(grad(f))`, per operation, for a short and a long chain of operations.

The operations and their constants are drawn at random, so no stretch of the chain repeats another.
"""

import argparse
import random
import statistics
import time

import numpy as np
from isolation import isolated

import tinyfn as fn
import tinyfn.numpy as fnp

OPERATIONS = [
    lambda x, c: x * c,
    lambda x, c: x + c,
    lambda x, c: c - x,
    lambda x, c: fnp.sin(x),
    lambda x, c: fnp.tanh(x),
]


def chain(length, seed):
    def f(x):
        draw = random.Random(seed)
        for _ in range(length):
            x = draw.choice(OPERATIONS)(x, draw.uniform(0.5, 1.5))
        return x.sum()

    return f


def first_call_seconds(length):
    x = fnp.asarray(np.linspace(-1, 1, 64, dtype=np.float32))
    fn.jit(fn.grad(chain(10, seed=0)))(x)  # The compiler's one-off set-up would flatter the long chain.
    start = time.perf_counter()
    fn.jit(fn.grad(chain(length, seed=1)))(x).block_until_ready()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[200, 2000, 10_000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'operations':>10}{'first call s':>14}{'us per op':>11}{'ratio':>8}")
    costs = []
    for length in options.lengths:
        seconds = statistics.median(isolated(first_call_seconds, length) for _ in range(options.rounds))
        costs.append(seconds / length)
        print(f"{length:10}{seconds:14.3f}{costs[-1] * 1e6:11.0f}{costs[-1] / costs[0]:7.2f}x", flush=True)


if __name__ == "__main__":
    main()
