"""Functions that normalize along an axis."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.numpy.operands import Axis
from tinyfn.scipy.special.arguments import floating, inexact
from tinyfn.scipy.special.exponentials import log_softmax_over, logsumexp, softmax_over, sorted_axes


def _masked(x: Array, where: ArrayLike, axis: Axis) -> Array:
    """-inf where `where` is false. A row with nothing left gets zeros, so no derivative is NaN."""
    mask = fnp.broadcast_to(where, fnp.broadcast_shapes(x.shape, fnp.shape(where)))
    filler = fnp.where(fnp.any(mask, axis, keepdims=True), -math.inf, 0.0)
    return fnp.where(mask, x, filler)


def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """exp(x), scaled to sum to 1 over `axis`. Elements that `where` leaves out become 0."""
    (x,) = floating("nn.softmax", x)
    if where is not None:
        return fnp.where(where, softmax(_masked(x, where, axis), axis), 0)
    return softmax_over(sorted_axes("nn.softmax", axis, x.ndim), x)


def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, accurate also where that underflows. Elements left out become -inf."""
    (x,) = floating("nn.log_softmax", x)
    if where is not None:
        return fnp.where(where, log_softmax(_masked(x, where, axis), axis), -math.inf)
    return log_softmax_over(sorted_axes("nn.log_softmax", axis, x.ndim), x)


def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """log(mean(exp(x))) over the elements that `where` selects, without overflow."""
    (x,) = inexact("nn.logmeanexp", x)
    count = fnp.sum(fnp.ones_like(x), axis, keepdims=keepdims, where=where)
    return logsumexp(x, axis, keepdims=keepdims, where=where) - fnp.log(count)


def standardize(
    x: ArrayLike,
    axis: Axis = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """(x - mean) / sqrt(variance + epsilon), with the statistics of `axis` unless they are given.

    The 'fast' algorithm takes the variance as mean(x^2) - mean^2, in one pass. 'stable' subtracts the
    mean first, which matters when the mean is much larger than the spread.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"nn.standardize: algorithm={algorithm!r} is unknown. Use 'fast' or 'stable'.")
    x = as_array(x, "nn.standardize")

    def average(values: Array) -> Array:
        return fnp.mean(values, axis, keepdims=True, where=where)

    mean = average(x) if mean is None else as_array(mean, "nn.standardize")
    centred = x - mean
    if variance is None and algorithm == "stable":
        variance = average(centred * centred)
    elif variance is None:
        variance = fnp.maximum(average(x * x) - mean * mean, 0)  # Rounding can take it below zero.
    return centred * lax.rsqrt(fnp.add(variance, epsilon))
