"""Thirty Sinkhorn iterations in the log domain, between 900 and 1,100 points."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp


def step(x, y):
    cost = ((x[:, None] - y) ** 2).sum(-1) / 0.5

    def iterate(_, potentials):
        f = -fn.nn.logsumexp(potentials[1] - cost, 1)
        return f, -fn.nn.logsumexp(f[:, None] - cost, 0)

    return fn.lax.fori_loop(0, 30, iterate, (fnp.zeros(len(x)), fnp.zeros(len(y))))


def build(rng):
    return step, (rng.standard_normal((900, 3), np.float32), rng.standard_normal((1100, 3), np.float32))
