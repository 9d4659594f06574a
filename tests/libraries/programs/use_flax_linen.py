"""Flax linen: a scanned residual stack and batch normalisation agree with NumPy, gradients included."""

import flax.linen as nn
import jax
import numpy as np


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + nn.tanh(nn.Dense(4, name="dense")(x)), None


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False, momentum=0.75, name="norm")(x)
        stack = nn.scan(Residual, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
        return stack(name="stack")(x, None)[0]


def reference(kernels):
    h = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
    for kernel in kernels:
        h = h + np.tanh(h @ kernel)
    return np.mean(h**2)


def loss(params):
    y, updated = Network().apply({**variables, "params": params}, x, mutable="batch_stats")
    return (y**2).mean(), updated


rng = np.random.default_rng(0)
x = rng.normal(1, 2, (6, 4)).astype(np.float32)
variables = jax.jit(Network().init)(jax.random.key(0), x)
(value, updated), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(variables["params"])

kernels = np.asarray(variables["params"]["stack"]["dense"]["kernel"], np.float64)
assert not np.allclose(kernels[0], kernels[1]), "each layer has its own key"
np.testing.assert_allclose(value, reference(kernels), rtol=1e-4)
np.testing.assert_allclose(updated["batch_stats"]["norm"]["mean"], 0.25 * x.mean(0), atol=1e-5)
step = 1e-6 * rng.normal(size=kernels.shape)
slope = np.sum(np.asarray(gradient["stack"]["dense"]["kernel"]) * step)
np.testing.assert_allclose(slope, (reference(kernels + step) - reference(kernels - step)) / 2, rtol=1e-3)
