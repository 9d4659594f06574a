"""The gradient of a gated linear recurrence, by associative scan, on 6 sequences of 500 steps."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp


def loss(params, x):
    decay, gate = fn.nn.sigmoid(x @ params[0] + 2), fn.nn.silu(x @ params[1])
    _, states = fn.lax.associative_scan(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (decay, x @ params[2]), axis=1
    )
    return fnp.mean((states * gate) ** 2)


def build(rng):
    return fn.grad(loss), (
        list(0.1 * rng.standard_normal((3, 48, 96), np.float32)),
        rng.standard_normal((6, 500, 48), np.float32),
    )
