"""Five rounds of k-means on 20,000 points with 24 features and 50 centres."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 5e-3


def step(points, centres):
    def improve(centres, _):
        nearest = fnp.argmin((centres**2).sum(1) - 2 * points @ centres.T, 1)
        counts = fnp.bincount(nearest, length=len(centres))
        return fn.ops.segment_sum(points, nearest, len(centres)) / fnp.maximum(counts, 1)[:, None], None

    return fn.lax.scan(improve, centres, length=5)[0]


def build(rng):
    centres = 3 * rng.standard_normal((50, 24), np.float32)
    return step, (
        centres[rng.integers(50, size=20000)] + rng.standard_normal((20000, 24), np.float32),
        centres,
    )
