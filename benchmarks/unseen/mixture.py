"""Ten rounds of expectation-maximisation for 12 full-covariance Gaussians on 5,000 points."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 2e-3


def step(x, means):
    def improve(_, state):
        density = fn.vmap(fn.scipy.stats.multivariate_normal.logpdf, (None, 0, 0))(x, *state)
        weights = fn.nn.softmax(density, 0)
        weights /= weights.sum(1, keepdims=True)
        centred = x - (weights @ x)[:, None]
        return weights @ x, fnp.einsum("kn,kni,knj->kij", weights, centred, centred) + 0.01 * fnp.eye(
            x.shape[1]
        )

    return fn.lax.fori_loop(0, 10, improve, (means, fnp.tile(fnp.eye(x.shape[1]), (len(means), 1, 1))))


def build(rng):
    means = 3 * rng.standard_normal((12, 8), np.float32)
    return step, (means[rng.integers(12, size=5000)] + rng.standard_normal((5000, 8), np.float32), means)
