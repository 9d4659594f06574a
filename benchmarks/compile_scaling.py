"""Times the first call of `jit(grad(f))` as programs grow tenfold: in operations, in layers and in arguments.

Operations and constants are drawn at random, so no part of a program repeats another.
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


def values(*shape):
    return fnp.asarray(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def operations(count, draw):
    def f(x):
        for _ in range(count):
            x = draw.choice(OPERATIONS)(x, draw.uniform(0.5, 1.5))
        return x.sum()

    return f, values(64)


def layers(count, draw):
    def f(weights):
        x = values(256, 128)
        for w in weights:
            h = (x - x.mean(-1, keepdims=True)) / fnp.sqrt(x.var(-1, keepdims=True) + draw.uniform(0.5, 1.5))
            x = x + fn.nn.softmax(h @ w * draw.uniform(0.5, 1.5)) @ w.T
        return (x * x).mean()

    return f, [values(128, 128) for _ in range(count)]


def arguments(count, draw):
    def f(xs):
        return sum((draw.choice(OPERATIONS)(x, draw.uniform(0.5, 1.5)) ** 2).sum() for x in xs)

    return f, [values(draw.randrange(1, 500)) for _ in range(count)]


SMALLEST = {operations: 1000, layers: 20, arguments: 200}


def first_call_seconds(kind, count):
    f, x = kind(3, random.Random(0))
    fn.jit(fn.grad(f))(x)  # The compiler's one-off set-up would flatter the larger program.
    f, x = kind(count, random.Random(1))
    start = time.perf_counter()
    fn.block_until_ready(fn.jit(fn.grad(f))(x))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    print(f"{'':12}{'count':>7}{'first call s':>14}{'ten times as many':>19}{'ratio':>8}")
    for kind, count in SMALLEST.items():
        small, large = (
            statistics.median(isolated(first_call_seconds, kind, n) for _ in rounds)
            for n in (count, 10 * count)
        )
        print(f"{kind.__name__:12}{count:7}{small:14.2f}{large:19.2f}{large / small:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
