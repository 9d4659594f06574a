"""Student's t distribution with `df` degrees of freedom."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.stats.arguments import standardized


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density at `x`."""
    z, scale, df = standardized("stats.t.logpdf", x, loc, scale, df)
    return -(df + 1) / 2 * fnp.log1p(z * z / df) - special.betaln(df / 2, 0.5) - fnp.log(scale * fnp.sqrt(df))


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, df, loc, scale))
