"""The Dirichlet distribution of probability vectors, with concentrations `alpha`."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.saddle_point import log_gamma_density
from tinyfn.numerics.arguments import floating, like
from tinyfn.numpy.operands import widened
from tinyfn.scipy.stats.arguments import excess_over_one, restricted


def _wide_logpdf(caller: str, x: ArrayLike, alpha: ArrayLike) -> tuple[Array, Array]:
    """The result in at least 32 bits, and an array of the dtype to round it to."""
    x, alpha = floating(caller, x, alpha)
    if alpha.ndim != 1 or not x.ndim or alpha.size - x.shape[0] not in (0, 1):
        raise ValueError(
            f"{caller} needs alpha of shape (n,) and x of shape (n, ...) or (n - 1, ...), "
            f"but got {alpha.shape} and {x.shape}."
        )
    given, alpha = fnp.moveaxis(x, 0, -1), widened(alpha)
    x, excess = widened(given), excess_over_one(given)
    if x.shape[-1] != alpha.size:
        last = 1 - fnp.sum(x, axis=-1, keepdims=True)
        x = fnp.concatenate([x, fnp.where(last < 0, 0, last)], axis=-1)
        excess = fnp.where(last[..., 0] >= 0, 0, excess)
    inside = fnp.all((x > 0) | (x == 0) & (alpha <= 1), axis=-1) & (fnp.abs(excess) < 1e-6)
    # The entries are independent gamma variables, given their sum. The likeliest sum keeps each term small.
    shape = fnp.sum(alpha)
    total = fnp.where(shape < 1, 1, shape)
    terms = log_gamma_density(alpha, total * fnp.where(inside[..., None], x, 1))
    value = fnp.sum(terms, axis=-1) - log_gamma_density(shape, total) + (alpha.size - 1) * fnp.log(total)
    value = value + total * fnp.where(inside, excess, 0)
    return restricted(value, excess, inside, fnp.all(alpha > 0)), given


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density of the Dirichlet distribution at `x`. See `pdf` for the shapes."""
    return like(*_wide_logpdf("stats.dirichlet.logpdf", x, alpha))


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The density of the Dirichlet distribution at the probability vectors `x`.

    `alpha` is a vector of `n` positive concentrations. The vectors lie along the **first** axis of `x`. It has size
    `n`, or `n - 1` if the last entry is left to make the sum 1. The density is 0 for a vector that does not sum to
    1.
    """
    value, given = _wide_logpdf("stats.dirichlet.pdf", x, alpha)
    return like(fnp.exp(value), given)
