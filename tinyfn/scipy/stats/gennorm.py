"""The generalized normal distribution, with density proportional to exp(-|x|^beta)."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The logarithm of the density at `x`."""
    x, beta = floating("stats.gennorm.logpdf", x, beta)
    return fnp.log(beta / 2) - special.gammaln(1 / beta) - fnp.abs(x) ** beta


def pdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, beta))


def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability of a value up to `x`."""
    x, beta = floating("stats.gennorm.cdf", x, beta)
    tail = special.gammaincc(1 / beta, fnp.abs(x) ** beta) / 2
    return fnp.where(x < 0, tail, 1 - tail)
