"""Diffrax: adaptive solves of logistic growth, batched and differentiated, agree with the closed form."""

import diffrax
import jax
import numpy as np

START, END = 0.1, 2.0


def population(rate):
    term = diffrax.ODETerm(lambda t, y, rate: rate * y * (1 - y))
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-7)
    solution = diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, END, 0.1, START, rate, stepsize_controller=controller
    )
    return solution.ys[0], solution.stats["num_steps"]


rates = np.array([0.3, 1, 2.5], np.float32)
(values, steps), slopes = jax.jit(jax.vmap(jax.value_and_grad(population, has_aux=True)))(rates)
exact = 1 / (1 + (1 / START - 1) * np.exp(-rates * END))
np.testing.assert_allclose(values, exact, rtol=1e-4)
np.testing.assert_allclose(slopes, END * exact * (1 - exact), rtol=1e-3)
assert steps[0] < steps[2], "each member takes its own steps"
