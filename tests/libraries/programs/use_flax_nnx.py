"""Flax NNX: a model that is updated in place under `nnx.jit` follows gradient descent in NumPy."""

import numpy as np
import optax
from flax import nnx


class Counted(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(3, 2, rngs=rngs)
        self.calls = nnx.BatchStat(np.int32(0))

    def __call__(self, x):
        self.calls.set_value(self.calls.get_value() + 1)
        return self.linear(x)


@nnx.jit
def train(model, optimizer, x, y):
    optimizer.update(model, nnx.grad(lambda model: ((model(x) - y) ** 2).mean())(model))


rng = np.random.default_rng(0)
x, y = rng.normal(size=(8, 3)).astype(np.float32), rng.normal(size=(8, 2)).astype(np.float32)
model = Counted(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
kernel, bias = np.array(model.linear.kernel[...], np.float64), np.zeros(2)
for _ in range(5):
    train(model, optimizer, x, y)
    error = 2 * (x @ kernel + bias - y) / y.size
    kernel, bias = kernel - 0.1 * x.T @ error, bias - 0.1 * error.sum(0)

assert model.calls.get_value() == 5
np.testing.assert_allclose(model.linear.kernel[...], kernel, atol=1e-5)
np.testing.assert_allclose(nnx.merge(*nnx.split(model))(x), x @ kernel + bias, atol=1e-5)
