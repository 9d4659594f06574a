"""Student's t distribution with `df` degrees of freedom."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import rounded_once
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import (
    log1p_square,
    positive,
    standardized,
)


@rounded_once
def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density of Student's t distribution at `x`. See `pdf` for the parameters."""
    z, scale, df = standardized("stats.t.logpdf", x, loc, scale, df)
    is_gaussian = df == math.inf
    df = fnp.where(is_gaussian, 1, positive(df))
    infinite = fnp.isinf(z)
    decay = fnp.where(
        infinite, math.inf, (df + 1) / 2 * log1p_square(fnp.where(infinite, 0, z) / fnp.sqrt(df))
    )
    value = -decay - (special.betaln(df / 2, 0.5) + 0.5 * fnp.log(df))
    gaussian = -0.5 * fnp.square(fnp.where(is_gaussian, z, 0)) - math.log(2 * math.pi) / 2
    return fnp.where(is_gaussian, gaussian, value) - fnp.log(scale)


@rounded_once
def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density of Student's t distribution at `x`.

    `df` is the number of degrees of freedom, and an infinite one gives a Gaussian. `loc` shifts the distribution,
    and `scale` stretches it. The result is NaN if `df` or `scale` is not positive.
    """
    return fnp.exp(logpdf(x, df, loc, scale))
