"""The ten nearest of 6,000 points to each of 300 queries."""

import numpy as np

import tinyfn as fn


def step(points, queries):
    return fn.lax.top_k(2 * queries @ points.T - (points**2).sum(1), 10)[0]


def build(rng):
    return step, (rng.standard_normal((6000, 32), np.float32), rng.standard_normal((300, 32), np.float32))
