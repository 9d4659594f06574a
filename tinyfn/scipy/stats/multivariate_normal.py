"""The Gaussian distribution of vectors."""

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once


@rounded_once
def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None) -> Array:
    """The logarithm of the Gaussian density of the vectors along the last axis of `x`.

    `mean` has the shape `(..., n)`, and the covariance `cov` has `(..., n, n)`. Leading axes broadcast. A scalar
    `cov` is a variance that all elements share. A `cov` that is not positive definite gives NaN, and
    `allow_singular=True` is not supported.

    Examples:
        >>> from tinyfn.scipy import stats
        >>> x = fnp.array([[0.0, 0.0], [1.0, 1.0]])
        >>> print(stats.multivariate_normal.logpdf(x, fnp.zeros(2), fnp.eye(2)).round(2))
        [-1.84 -2.84]
    """
    if allow_singular:
        raise NotImplementedError("stats.multivariate_normal.logpdf: allow_singular=True is not supported.")
    x, mean, cov = floating("stats.multivariate_normal.logpdf", x, mean, cov)
    offset = x - mean
    if not mean.ndim or not cov.ndim:
        each = -0.5 * (offset * (offset / cov) + (fnp.log(cov) + math.log(2 * math.pi)))
        return fnp.sum(each, axis=-1) if mean.ndim else each
    n = mean.shape[-1]
    if cov.shape[-2:] != (n, n):
        raise ValueError(f"stats.multivariate_normal.logpdf: cov must end in {(n, n)}, but is {cov.shape}.")
    # An infinite entry has density 0. In the solve it would meet the zeros of the factor, and give NaN.
    is_infinite = fnp.isinf(offset)
    offset = fnp.where(is_infinite, 0, offset)
    root = fnp.linalg.cholesky(cov)
    if cov.ndim == 2:  # One solve takes every vector.
        rows = offset.reshape(math.prod(offset.shape[:-1]), n)
        white = lax.linalg.triangular_solve(root, rows, lower=True, transpose_a=True).reshape(offset.shape)
    else:
        batch = fnp.broadcast_shapes(offset.shape[:-1], cov.shape[:-2])
        roots, rows = (
            fnp.broadcast_to(root, (*batch, n, n)),
            fnp.broadcast_to(offset[..., None, :], (*batch, 1, n)),
        )
        white = lax.linalg.triangular_solve(roots, rows, lower=True, transpose_a=True)[..., 0, :]
    log_volume = fnp.sum(fnp.log(fnp.diagonal(root, axis1=-2, axis2=-1)), axis=-1)
    squares = white * white + fnp.where(is_infinite, math.inf, 0)
    return -0.5 * fnp.sum(squares, axis=-1) - log_volume - n / 2 * math.log(2 * math.pi)


@rounded_once
def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The Gaussian density of the vectors along the last axis of `x`. See `logpdf` for the parameters."""
    return fnp.exp(logpdf(x, mean, cov))
