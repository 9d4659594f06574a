"""Haiku: an unrolled recurrent network that keeps state agrees with a loop in NumPy."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np


@hk.transform_with_state
def network(xs):
    core = hk.VanillaRNN(5, name="rnn")
    outputs, last = hk.dynamic_unroll(core, xs, core.initial_state(xs.shape[1]))
    hk.set_state("total", hk.get_state("total", (), init=jnp.zeros) + last.sum())
    return outputs


xs = np.random.default_rng(0).normal(size=(7, 2, 3)).astype(np.float32)
params, state = network.init(jax.random.key(0), xs)
apply = jax.jit(network.apply)
for _ in range(2):
    outputs, state = apply(params, state, None, xs)

from_input, from_hidden = (np.asarray(params[f"rnn/{name}"]["w"]) for name in ("linear", "linear_1"))
hidden = np.zeros((2, 5))
for x, output in zip(xs, outputs):
    hidden = np.maximum(x @ from_input + hidden @ from_hidden, 0)
    np.testing.assert_allclose(output, hidden, atol=1e-5)
assert hidden.any()
np.testing.assert_allclose(state["~"]["total"], 2 * hidden.sum(), rtol=1e-5)
