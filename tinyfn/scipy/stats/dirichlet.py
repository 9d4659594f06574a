"""The Dirichlet distribution of probability vectors, with concentrations `alpha`."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density. The first axis of `x` is the vector, whose last entry may be left out."""
    x, alpha = floating("stats.dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(
            f"stats.dirichlet.logpdf needs alpha of shape (n,) and x of shape (n, ...) or (n - 1, ...), "
            f"but got {alpha.shape} and {x.shape}."
        )
    if len(x) < len(alpha):
        x = fnp.concatenate([x, 1 - fnp.sum(x, axis=0, keepdims=True)])
    x = fnp.moveaxis(x, 0, -1)
    normalizer = fnp.sum(special.gammaln(alpha)) - special.gammaln(fnp.sum(alpha))
    on_simplex = fnp.all(x > 0, axis=-1) & (fnp.abs(fnp.sum(x, axis=-1) - 1) < 1e-6)
    return fnp.where(on_simplex, fnp.sum(special.xlogy(alpha - 1, x), axis=-1) - normalizer, -math.inf)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, alpha))
