"""The Cauchy distribution wrapped around [0, 2 pi], with concentration `c` in (0, 1)."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy.stats.arguments import (
    restricted,
)


@rounded_once
def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The logarithm of the density of the wrapped Cauchy distribution at `x`. See `pdf` for the parameters."""
    x, c = floating("stats.wrapcauchy.logpdf", x, c)
    inside = (x >= 0) & (x <= 2 * math.pi)
    # 1 + c^2 - 2 c cos(x), as a sum in which nothing cancels when c is close to 1.
    spread = fnp.square(1 - c) + 4 * c * fnp.square(fnp.sin(fnp.where(inside, x, 0) / 2))
    value = fnp.log1p(-c) + fnp.log1p(c) - fnp.log(2 * math.pi * spread)
    return restricted(value, x, inside, (c > 0) & (c < 1))


@rounded_once
def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The density of the wrapped Cauchy distribution at `x`.

    `x` is an angle from 0 to 2 pi. A larger `c` gathers the density closer to those two ends. The result is NaN if
    `c` is not strictly between 0 and 1.
    """
    return fnp.exp(logpdf(x, c))
