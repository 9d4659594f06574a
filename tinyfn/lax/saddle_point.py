"""Logarithms of the gamma and beta densities that stay accurate for large shapes.

Written with `lgamma`, such a logarithm is a small difference of huge terms. Stirling's formula lets those
cancel on paper (C. Loader, "Fast and accurate computation of binomial probabilities", 2000). The Poisson,
binomial and Dirichlet distributions and their relatives are all products of gamma densities.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.creation import full_like
from tinyfn.lax.formulas import log, log1p, polynomial
from tinyfn.lax.gamma import ASYMPTOTIC_FROM, digamma, digamma_remainder, lgamma_from_half, stirling_remainder
from tinyfn.lax.operands import FLOAT, matched
from tinyfn.lax.smooth import smooth


def where(condition: Array, a: Array | float, b: Array | float) -> Array:
    """`select` for floats, with broadcasting and Python scalars."""
    a, b = matched("where", FLOAT, a, b)
    return apply(build.elementwise, Op.WHERE, condition, a, b, weak=a.weak_type)


def log1p_curvature(u: UOp) -> UOp:
    """`(u - log1p(u)) / u**2` for u from -1/2 to 1, from the series of `log1p(u) = 2 atanh(u / (2 + u))`."""
    r = 1 / (2 + u)
    v, terms = u * r, 7 if u.dtype is dtypes.float32 else 16
    return r * (1 - 2 * v * r * polynomial(v * v, [1 / (2 * n + 3) for n in range(terms)]))


def _is_normal(x: UOp) -> UOp:
    return (x > float(np.finfo(x.dtype.storage).tiny)) & (x < math.inf)


def _log_quotient(x: UOp, y: UOp, log_y: UOp) -> UOp:
    """`log(x / y)`, also where the quotient overflows or underflows."""
    in_range = _is_normal(x / y)
    return log(build.where(in_range, x / y, x)) - build.where(in_range, 0, log_y)


def _log_ratio_formula(x: UOp, y: UOp, excess: UOp) -> UOp:
    return build.where(abs(excess) < 0.5 * y, log1p(excess / y), _log_quotient(x, y, log(y)))


def _deviance_from(k: UOp, excess: UOp, log_quotient: UOp) -> UOp:
    u = excess / k
    return build.where((u > -0.5) & (u < 1), excess * u * log1p_curvature(u), excess - k * log_quotient)


def _deviance_formula(k: UOp, mean: UOp, excess: UOp) -> UOp:
    return _deviance_from(k, excess, _log_quotient(mean, k, log(k)))


def _log_density_formula(a: UOp, x: UOp, excess: UOp) -> UOp:
    k = a - 1
    is_small, is_tiny = k < ASYMPTOTIC_FROM, a < 0.5
    # The cases share their logarithms, which are most of the cost.
    log_size = log(build.where(is_small, build.where(is_tiny, a, 1), k))
    log_x = _log_quotient(x, build.where(is_small, 1, k), build.where(is_small, 0, log_size))
    log_gamma = lgamma_from_half(build.where(is_tiny, a + 1, a)) - log_size
    small = build.where(k.eq(0) & x.eq(0), 0, k * log_x) - x - log_gamma
    at_mode = 0.5 * (log_size + math.log(2 * math.pi)) + stirling_remainder(k)
    large = -_deviance_from(k, excess, log_x) - at_mode
    is_infinite = (a + x).eq(math.inf) & (a.eq(math.inf) ^ x.eq(math.inf))
    return build.where(is_infinite, -math.inf, build.where(is_small, small, large))


def _slope_in_shape(out: Array, a: Array, x: Array, excess: Array) -> Array:
    """`log(x) - digamma(a)`. Where the density is 0, it stays so as `a` moves."""
    flat = (x == 0) | (x == math.inf)
    small = flat | (a - 1 < ASYMPTOTIC_FROM)
    x = where(flat, 1, x)
    k, excess = where(small, 1, a - 1), where(small, x - 1, excess)
    gap = where(small, digamma(a), 0.5 / k + apply(digamma_remainder, k))
    return where(flat, 0, log_ratio(x, k, excess) - gap)


def _slope_in_x(out: Array, a: Array, x: Array, excess: Array) -> Array:
    """`(a - 1) / x - 1`."""
    is_linear = (x == 0) & (a == 1) | (x == math.inf)
    x = where(is_linear, 1, x)
    return where(is_linear, -1, where(a - 1 < ASYMPTOTIC_FROM, a - 1 - x, -where(is_linear, 0, excess)) / x)


# Each takes the difference of its first two arguments as a third, since a caller often knows it to more
# digits than a subtraction would leave. The slopes of the first two account for it.

# log(x / y), given x - y. The quotient may overflow.
log_ratio: Callable[..., Array] = smooth(
    "log_ratio",
    FLOAT,
    _log_ratio_formula,
    lambda out, x, y, _: full_like(out, 1) / x,
    lambda out, x, y, _: full_like(out, -1) / y,
    None,
)
# k log(k / mean) + mean - k, given mean - k. It is never negative.
deviance: Callable[..., Array] = smooth(
    "deviance",
    FLOAT,
    _deviance_formula,
    lambda out, k, mean, excess: -log_ratio(mean, k, excess),
    lambda out, k, mean, excess: excess / mean,
    None,
)
_log_density = smooth("log_gamma_density", FLOAT, _log_density_formula, _slope_in_shape, _slope_in_x, None)


def log_gamma_density(a: Array, x: Array, from_mode: Array | None = None) -> Array:
    """`log(x**(a - 1) * exp(-x) / gamma(a))`. `from_mode` is `x - (a - 1)`, if that is known more exactly."""
    return _log_density(a, x, x - a + 1 if from_mode is None else from_mode)


def log_poisson(k: Array, mean: Array, excess: Array | None = None) -> Array:
    """`log(mean**k * exp(-mean) / k!)`. `excess` is `mean - k`, if that is known more exactly."""
    return log_gamma_density(k + 1, mean, mean - k if excess is None else excess)


def log_beta_density(a: Array, b: Array, x: Array) -> Array:
    """`log(x**(a - 1) * (1 - x)**(b - 1) / beta(a, b))`.

    It is the density of two gamma variables given their sum. Any sum would do, and the likeliest keeps
    each term small. It is held to 1 or more, so that `total * x` does not underflow.
    """
    total, below_mean = where(a + b < 1, 1, a + b), a * (1 - x) - b * x
    first = log_gamma_density(a, total * x, 1 - below_mean)
    second = log_gamma_density(b, total * (1 - x), 1 + below_mean)
    both = log_gamma_density(a + b, total, total - (a + b) + 1)
    return first + second - both + apply(log, total, weak=total.weak_type)
