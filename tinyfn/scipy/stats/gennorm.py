"""The generalized normal distribution, with density proportional to exp(-|x|^beta)."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import (
    positive,
)


@rounded_once
def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The logarithm of the density of the generalized normal distribution at `x`. See `pdf` for the parameters."""
    x, beta = floating("stats.gennorm.logpdf", x, beta)
    beta = positive(beta)
    return -math.log(2) - special.gammaln(1 + 1 / beta) - fnp.abs(x) ** beta


@rounded_once
def pdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The density of the generalized normal distribution at `x`.

    It is proportional to `exp(-abs(x)**beta)`. A `beta` of 1 gives the Laplace distribution, and 2 a Gaussian. The
    result is NaN if `beta` is not positive.
    """
    x, beta = floating("stats.gennorm.pdf", x, beta)
    far = fnp.abs(x) ** beta == math.inf
    return fnp.where(far & (beta > 0), 0, fnp.exp(logpdf(fnp.where(far, 1, x), beta)))


@rounded_once
def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability of a value up to `x` under the generalized normal distribution. See `pdf` for the parameters."""
    x, beta = floating("stats.gennorm.cdf", x, beta)
    beta = positive(beta)
    # Near 0 the power may underflow. There the density is flat, and the probability is linear in x.
    power = fnp.abs(x) ** beta
    near, far = power < float(fnp.finfo(x.dtype).eps), power == math.inf
    tail = special.gammaincc(1 / beta, fnp.where(near | far, 1, fnp.abs(x)) ** beta) / 2
    tail = fnp.where(far, 0, tail)
    linear = 0.5 + 0.5 * fnp.where(near, x, 0) * fnp.exp(-special.gammaln(1 + 1 / beta))
    return fnp.where(near, linear, fnp.where(x < 0, tail, 1 - tail))
