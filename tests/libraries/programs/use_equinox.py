"""Equinox: an ensemble's outputs and gradients agree with NumPy, and a run-time check raises."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np


@eqx.filter_vmap
def make(key):
    return eqx.nn.MLP(3, "scalar", width_size=4, depth=1, activation=jnp.tanh, key=key)


@eqx.filter_jit
@eqx.filter_vmap(in_axes=(eqx.if_array(0), None))
@eqx.filter_value_and_grad
def evaluate(model, x):
    return model(x)


@eqx.filter_jit
def checked_root(x):
    return jnp.sqrt(eqx.error_if(x, x < 0, "a negative radicand"))


x = np.array([0.5, -1, 2], np.float32)
ensemble = make(jax.random.split(jax.random.key(0), 2))
values, gradients = evaluate(ensemble, x)
(w1, b1), (w2, b2) = ((np.asarray(layer.weight), np.asarray(layer.bias)) for layer in ensemble.layers)
hidden = np.tanh(w1 @ x + b1)
np.testing.assert_allclose(values, (w2[:, 0] * hidden).sum(1) + b2[:, 0], atol=1e-5)
np.testing.assert_allclose(gradients.layers[0].bias, w2[:, 0] * (1 - hidden**2), atol=1e-5)

assert checked_root(jnp.array(9.0)) == 3
with np.testing.assert_raises_regex(eqx.EquinoxRuntimeError, "a negative radicand"):
    checked_root(jnp.array(-9.0))
