"""Functions that normalize along an axis."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.numpy.operands import Axis
from tinyfn.scipy.special.arguments import floating, inexact, rounded_once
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


@rounded_once
def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """log(mean(exp(x))) over the elements that `where` selects, without overflow."""
    (x,) = inexact("nn.logmeanexp", x)
    count = fnp.sum(fnp.ones_like(x), axis, keepdims=keepdims, where=where)
    return logsumexp(x, axis, keepdims=keepdims, where=where) - fnp.log(count)


@rounded_once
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

    The statistics are those of the elements that `where` selects. The mean is subtracted before anything is
    squared, so `algorithm` matters only when `mean` is given without `variance`: 'fast' then takes the
    variance as mean(x^2) - mean^2, and 'stable' as mean((x - mean)^2).
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"nn.standardize: algorithm={algorithm!r} is unknown. Use 'fast' or 'stable'.")
    (x,) = inexact("nn.standardize", x)
    selected = is_empty = None
    if where is not None:
        # A row with nothing selected has no statistics. It stands in as zeros, so that no derivative is NaN.
        selected = fnp.broadcast_to(where, x.shape)
        is_empty = ~fnp.any(selected, axis, keepdims=True)

    def average(values: Array, power: int) -> Array:
        if selected is None:
            return fnp.mean(values**power, axis, keepdims=True)
        return fnp.mean(
            fnp.where(selected, values, 0) ** power, axis, keepdims=True, where=selected | is_empty
        )

    centre = average(x, 1) if mean is None else as_array(mean, "nn.standardize")
    if variance is not None:
        spread = as_array(variance, "nn.standardize")
    elif mean is None or algorithm == "stable":
        spread = average(x - centre, 2)
    else:
        spread = fnp.maximum(average(x, 2) - centre * centre, 0)
    result = (x - centre) * lax.rsqrt(spread + epsilon)
    if is_empty is None or (mean is not None and variance is not None):
        return result
    return fnp.where(is_empty, math.nan, result)
