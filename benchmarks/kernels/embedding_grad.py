"""The gradient of 16384 Zipf-distributed look-ups in an 8192x128 table: a scatter-add that collides."""

import numpy as np

import tinyfn as fn


def step(table, tokens, cotangent):
    _, pullback = fn.vjp(lambda table: table[tokens], table)
    return pullback(cotangent)


def build(rng):
    tokens = (rng.zipf(1.1, 16384) % 8192).astype(np.int32)
    return step, (
        rng.standard_normal((8192, 128), np.float32),
        tokens,
        rng.standard_normal((16384, 128), np.float32),
    )
