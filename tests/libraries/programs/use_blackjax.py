"""BlackJAX: chains of NUTS under `vmap` have the mean and covariance of the Gaussian that they sample."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

mean, covariance = np.array([1.0, -2.0]), np.array([[1.0, 0.6], [0.6, 0.8]])
precision = np.linalg.inv(covariance)
nuts = blackjax.nuts(lambda x: -(x - mean) @ precision @ (x - mean) / 2, 0.4, jnp.ones(2))


def step(state, key):
    state, _ = nuts.step(key, state)
    return state, state.position


def chain(key):
    return jax.lax.scan(step, nuts.init(jnp.zeros(2)), jax.random.split(key, 2100))[1][100:]


draws = np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), 4))).reshape(-1, 2)
# About five standard errors.
np.testing.assert_allclose(draws.mean(0), mean, atol=0.12)
np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.14)
