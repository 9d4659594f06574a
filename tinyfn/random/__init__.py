"""Random numbers from explicit keys. A key gives the same bits as it does in JAX.

There is no global state. Make a key with `key`, derive more with `split` or `fold_in`, and use each one once.
Every sampler takes a single key first, so use `vmap` for several. Most also take these:

- `shape` is the shape of the result, and cannot be traced.
- `dtype` is by default float32 or int32, or their 64-bit forms under `enable_x64`.
- `out_sharding` lays the result out over devices, and does not change its values.
"""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.random.continuous import (
    cauchy,
    double_sided_maxwell,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    maxwell,
    normal,
    pareto,
    rayleigh,
    triangular,
    wald,
    weibull_min,
)
from tinyfn.random.counts import binomial, multinomial, poisson
from tinyfn.random.discrete import bernoulli, categorical, choice, geometric, permutation, rademacher
from tinyfn.random.gammas import beta, chisquare, dirichlet, f, gamma, generalized_normal, loggamma, t
from tinyfn.random.keys import (
    PRNGKey,
    clone,
    fold_in,
    key,
    key_data,
    key_dtype,
    key_impl,
    split,
    wrap_key_data,
)
from tinyfn.random.multivariate import ball, multivariate_normal, orthogonal
from tinyfn.random.truncated import truncated_normal
from tinyfn.random.uniforms import bits, randint, uniform

__all__ = [
    "PRNGKey",
    "ball",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "clone",
    "dirichlet",
    "double_sided_maxwell",
    "exponential",
    "f",
    "fold_in",
    "gamma",
    "generalized_normal",
    "geometric",
    "gumbel",
    "key",
    "key_data",
    "key_dtype",
    "key_impl",
    "laplace",
    "loggamma",
    "logistic",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "triangular",
    "truncated_normal",
    "uniform",
    "wald",
    "weibull_min",
    "wrap_key_data",
]
_publish(globals())
