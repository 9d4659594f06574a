"""Optax: clipped AdamW on a cosine schedule takes the steps that the formulas give in NumPy."""

import jax
import numpy as np
import optax

STEPS = 10
schedule = optax.cosine_decay_schedule(0.1, STEPS)
optimizer = optax.chain(optax.clip_by_global_norm(2.0), optax.adamw(schedule, weight_decay=0.01))


@jax.jit
def step(x, state):
    updates, state = optimizer.update(jax.grad(lambda x: (x**4).sum() / 4)(x), state, x)
    return optax.apply_updates(x, updates), state


x = np.array([1.5, -0.7, 0.9], np.float32)
state = optimizer.init(x)
expected, m, v = x.astype(np.float64), 0, 0
for t in range(STEPS):
    x, state = step(x, state)
    g = expected**3 * min(1, 2 / np.linalg.norm(expected**3))
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    direction = m / (1 - 0.9 ** (t + 1)) / (np.sqrt(v / (1 - 0.999 ** (t + 1))) + 1e-8)
    expected -= 0.05 * (1 + np.cos(np.pi * t / STEPS)) * (direction + 0.01 * expected)
np.testing.assert_allclose(x, expected, atol=1e-4)
