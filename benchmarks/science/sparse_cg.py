"""Gradient through 40 steps of preconditioned CG on a COO graph Laplacian with 10,000 nodes, in float64."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.scipy.sparse.linalg import cg

fn.config.update("jax_enable_x64", True)
N, EDGES = 10_000, 40_000
TOLERANCE = 1e-6


def loss(log_weights, rows, columns, b):
    values = fnp.tile(fnp.exp(log_weights), 2)
    diagonal = 0.1 + fn.ops.segment_sum(values, rows, N)

    def matvec(x):
        return diagonal * x - fn.ops.segment_sum(values * x[columns], rows, N)

    x, _ = cg(matvec, b, tol=0.0, maxiter=40, M=lambda r: r / diagonal)
    return fnp.mean(x**2)


def build(rng):
    i, j = rng.integers(N, size=(2, EDGES), dtype=np.int32)
    return fn.value_and_grad(loss), (
        0.3 * rng.normal(size=EDGES),
        np.r_[i, j],
        np.r_[j, i],
        rng.normal(size=N),
    )
