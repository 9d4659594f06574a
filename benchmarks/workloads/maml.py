"""The second-order MAML gradient for sine regression: 32 tasks, each adapted by 3 inner gradient steps."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TASKS, SHOTS, INNER_STEPS, INNER_RATE = 32, 16, 3, 0.01


def loss(params, x, y):
    for w, b in params[:-1]:
        x = fnp.tanh(x @ w + b)
    w, b = params[-1]
    return fnp.mean((x @ w + b - y) ** 2)


def adapted_loss(params, support, query):
    for _ in range(INNER_STEPS):
        params = fn.tree.map(lambda p, g: p - INNER_RATE * g, params, fn.grad(loss)(params, *support))
    return loss(params, *query)


def meta_loss(params, support, query):
    return fn.vmap(adapted_loss, in_axes=(None, 0, 0))(params, support, query).mean()


def step(params, support, query):
    return fn.value_and_grad(meta_loss)(params, support, query)


def build(rng):
    def normal(*shape, scale):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def examples():
        x = rng.uniform(-5, 5, (TASKS, SHOTS, 1))
        return x.astype(np.float32), (amplitude * np.sin(x + phase)).astype(np.float32)

    amplitude, phase = rng.uniform(0.1, 5, (TASKS, 1, 1)), rng.uniform(0, np.pi, (TASKS, 1, 1))
    params = [
        (normal(m, n, scale=0.7 * m**-0.5), normal(n, scale=0.3)) for m, n in [(1, 64), (64, 64), (64, 1)]
    ]
    return step, (params, examples(), examples())
