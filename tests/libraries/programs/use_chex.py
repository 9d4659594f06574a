"""Chex: its dataclass passes through `jit`, and its assertions raise when, and only when, they should."""

import chex
import jax
import jax.numpy as jnp
import numpy as np


@chex.dataclass(frozen=True)
class Moments:
    mean: chex.Array
    variance: chex.Array


@jax.jit
@chex.assert_max_traces(n=1)
def moments(x):
    chex.assert_rank(x, 2)
    return Moments(mean=x.mean(0), variance=x.var(0))


@jax.jit
def logarithm(x):
    chex.assert_tree_all_finite(jnp.log(x))
    return jnp.log(x)


x = np.random.default_rng(0).uniform(1, 2, (5, 3)).astype(np.float32)
for y in (x, 2 * x):
    np.testing.assert_allclose(moments(y).variance, y.var(0), rtol=1e-5)
with np.testing.assert_raises_regex(AssertionError, "traced > 1 times"):
    moments(x[:4])

checked = chex.chexify(logarithm, async_check=False)
np.testing.assert_allclose(checked(x), np.log(x), atol=1e-6)
with np.testing.assert_raises_regex(AssertionError, "non-finite"):
    checked(-x)
