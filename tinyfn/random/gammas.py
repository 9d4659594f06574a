"""The gamma distribution, and those built from it. All are differentiable in their parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.placement import placing
from tinyfn.ir.args import Shape
from tinyfn.lax.annotations import ShardingLike
from tinyfn.numerics.exponentials import softmax
from tinyfn.random.arguments import float_dtype, float_parameters, sample_shape, working_dtype
from tinyfn.random.continuous import exponential, normal
from tinyfn.random.discrete import rademacher
from tinyfn.random.keys import single_key, split
from tinyfn.random.rejection import first_accepted
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.jit.jit import jit


@jit
def _factors(key: Array, a: Array) -> tuple[Array, Array]:
    """Gamma samples by Marsaglia and Tsang's method (2000), as one factor and the logarithm of another.

    The method needs a >= 1. Below that, a sample for a + 1 is scaled by u^(1/a), which may underflow.
    """
    small = a < 1
    d = fnp.where(a < 0, np.nan, a + small - 1 / 3)
    c = lax.rsqrt(9 * d)

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        x = normal(first, a.shape, a.dtype)
        w = c * x
        log_ratio = x * x / 2 + d * (3 * fnp.log1p(w) - w * (3 + w * (3 + w)))
        return d * (1 + w) ** 3, (w <= -1) | (-exponential(second, a.shape, a.dtype) > log_ratio)

    key, scale_key = split(key)
    log_scale = fnp.where(a == 0, -np.inf, -exponential(scale_key, a.shape, a.dtype) / a)
    return first_accepted(key, a, propose), fnp.where(small, log_scale, 0)


@custom_jvp
def _gamma(key: Array, a: Array) -> Array:
    factor, log_scale = _factors(key, a)
    return factor * fnp.exp(log_scale)


@_gamma.defjvp
def _gamma_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """A sample moves with `a` so that its quantile stays the same (Figurnov et al., 2018)."""
    x = _gamma(*primals)
    return x, tangents[1] * lax.random_gamma_grad(primals[1], x)


@custom_jvp
def _log_gamma(key: Array, a: Array) -> Array:
    factor, log_scale = _factors(key, a)
    return fnp.log(factor) + log_scale


@_log_gamma.defjvp
def _log_gamma_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Near 0, where x may underflow, the distribution function is x^a / Gamma(a + 1)."""
    a, log_x = primals[1], _log_gamma(*primals)
    tiny = log_x < np.log(np.finfo(a.dtype).eps).item()
    x = fnp.exp(fnp.where(tiny, 0, log_x))
    slope = fnp.where(tiny, (lax.digamma(a + 1) - log_x) / a, lax.random_gamma_grad(a, x) / x)
    return log_x, tangents[1] * slope


def _log_mean_square(key: ArrayLike, df: Array, shape: Shape) -> Array:
    """The logarithm of a chi-squared sample over `df`. It does not underflow, and is 0 for infinite `df`."""
    half = fnp.where(df == np.inf, 1, df / 2)
    return fnp.where(df == np.inf, 0, loggamma(key, half, shape, df.dtype) - fnp.log(half))


def finite_exponent(p: Array) -> Array:
    """A huge exponent in place of an infinite one. It has the same effect, and leads to no NaN."""
    return fnp.where(p == np.inf, 1e30, p)


@placing
def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density proportional to `x**(a - 1) * exp(-x)`. Divide by a rate to set one.

    They are differentiable in `a`. The parameters must broadcast to `shape`, which by default is theirs. The
    distribution is JAX's, but a key gives other values.

    Examples:
        >>> round(float(random.gamma(random.key(0), 3.0, (10_000,)).mean()))
        3
    """
    shape, dtype, (a,) = float_parameters("random.gamma", shape, dtype, a)
    return convert(_gamma(single_key(key, "random.gamma"), fnp.broadcast_to(a, shape)), dtype)


@placing
def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The logarithm of `gamma` for the same key. It stays finite for a small `a`, where that underflows.

    The parameters must broadcast to `shape`, which by default is theirs. The distribution is JAX's, but a key gives
    other values.
    """
    shape, dtype, (a,) = float_parameters("random.loggamma", shape, dtype, a)
    return convert(_log_gamma(single_key(key, "random.loggamma"), fnp.broadcast_to(a, shape)), dtype)


@placing
def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples between 0 and 1, with density proportional to `x**(a - 1) * (1 - x)**(b - 1)`.

    They are differentiable in `a` and `b`. The parameters must broadcast to `shape`, which by default is theirs.
    The distribution is JAX's, but a key gives other values.

    Examples:
        >>> round(float(random.beta(random.key(0), 1.0, 4.0, (10_000,)).mean()), 1)
        0.2
    """
    shape, dtype, (a, b) = float_parameters("random.beta", shape, dtype, a, b)
    first, second = (_log_gamma(k, fnp.broadcast_to(x, shape)) for k, x in zip(split(key), (a, b)))
    return convert(lax.logistic(first - second), dtype)


@placing
def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Probability vectors along a last axis, with the concentrations along the last axis of `alpha`.

    `shape` leaves that axis out, and by default is the other axes of `alpha`. The distribution is JAX's, but a key
    gives other values.
    """
    alpha = as_array(alpha, "random.dirichlet")
    if not alpha.ndim:
        raise ValueError("random.dirichlet needs a concentration for each category, but alpha is a scalar.")
    shape = sample_shape("random.dirichlet", shape, alpha.shape[:-1]) + alpha.shape[-1:]
    dtype = float_dtype(dtype, "random.dirichlet")
    return convert(softmax(loggamma(key, alpha, shape, working_dtype(dtype)), axis=-1), dtype)


@placing
def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The sum of the squares of `df` standard Gaussians. `df` need not be whole.

    The parameters must broadcast to `shape`, which by default is theirs. The distribution is JAX's, but a key gives
    other values.
    """
    shape, dtype, (df,) = float_parameters("random.chisquare", shape, dtype, df)
    return convert(2 * gamma(key, df / 2, shape, df.dtype), dtype)


@placing
def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The ratio of two chi-squared samples, each divided by its degrees of freedom: `dfnum` above and `dfden` below.

    The parameters must broadcast to `shape`, which by default is theirs. The distribution is JAX's, but a key gives
    other values.
    """
    shape, dtype, (dfnum, dfden) = float_parameters("random.f", shape, dtype, dfnum, dfden)
    above, below = (_log_mean_square(k, df, shape) for k, df in zip(split(key), (dfnum, dfden)))
    return convert(fnp.exp(above - below), dtype)


@placing
def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples of Student's t with `df` degrees of freedom.

    The parameters must broadcast to `shape`, which by default is theirs. The distribution is JAX's, but a key gives
    other values.
    """
    shape, dtype, (df,) = float_parameters("random.t", shape, dtype, df)
    normal_key, scale_key = split(key)
    scale = fnp.exp(-0.5 * _log_mean_square(scale_key, df, shape))
    return convert(normal(normal_key, shape, df.dtype) * scale, dtype)


@placing
def generalized_normal(
    key: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density proportional to `exp(-abs(x)**p)`. `p` must broadcast to `shape`.

    The distribution is JAX's, but a key gives other values.
    """
    shape, dtype, (p,) = float_parameters("random.generalized_normal", shape, dtype, p)
    size_key, sign_key = split(key)
    p = finite_exponent(p)
    size = fnp.exp(loggamma(size_key, 1 / p, shape, p.dtype) / p)
    return rademacher(sign_key, shape, dtype) * convert(size, dtype)
