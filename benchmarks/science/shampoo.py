"""One blocked Shampoo update of 24 blocks of 64x64 (batched eigh) and one Muon update of a 512x256 matrix."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3


def inverse_root(a):
    values, vectors = fnp.linalg.eigh(a)
    return (vectors * (values + 1e-4) ** -0.25) @ vectors.T


def shampoo(g, left, right):
    left, right = 0.95 * left + 0.05 * g @ g.T, 0.95 * right + 0.05 * g.T @ g
    return inverse_root(left) @ g @ inverse_root(right), left, right


def muon(g):
    x = g.T / fnp.linalg.norm(g)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
    return x.T


def step(blocks, left, right, matrix):
    return fn.vmap(shampoo)(blocks, left, right), muon(matrix)


def build(rng):
    a = rng.standard_normal((2, 24, 64, 256)).astype(np.float32)
    left, right = a @ a.swapaxes(-1, -2) / 256
    return step, (
        rng.standard_normal((24, 64, 64)).astype(np.float32),
        left,
        right,
        rng.standard_normal((512, 256)).astype(np.float32),
    )
