"""Functions that normalize along an axis."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const
from tinyfn.numerics.arguments import floating, inexact, rounded_once
from tinyfn.numerics.exponentials import log_softmax_over, logsumexp, softmax_over, sorted_axes
from tinyfn.numpy.operands import Axis


def _masked(x: Array, where: ArrayLike, axis: Axis) -> Array:
    """-inf where `where` is false. A row with nothing left gets zeros, so no derivative is NaN."""
    mask = fnp.broadcast_to(where, fnp.broadcast_shapes(x.shape, fnp.shape(where)))
    filler = fnp.where(fnp.any(mask, axis, keepdims=True), -math.inf, 0.0)
    return fnp.where(mask, x, filler)


def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, without overflow. It turns logits into probabilities.

    `axis` may be several axes, or None for all. Elements at which the boolean `where` is false take no part, and
    become 0.

    Examples:
        >>> nn.softmax(fnp.array([1000.0, 1000.0, 1000.0, 1000.0]))
        Array([0.25, 0.25, 0.25, 0.25], dtype=float32)
        >>> nn.softmax(fnp.array([1.0, 7.0, 1.0]), where=fnp.array([True, False, True]))
        Array([0.5, 0. , 0.5], dtype=float32)
    """
    (x,) = inexact("nn.softmax", x)
    if x._aval.dtype.is_complex:
        largest = fnp.max(x.real, axis, keepdims=True, where=where, initial=-math.inf)
        terms = fnp.exp(x - lax.stop_gradient(largest))
        terms = terms if where is None else fnp.where(where, terms, 0)
        shares = terms / fnp.sum(terms, axis, keepdims=True)
        return shares if where is None else fnp.where(where, shares, 0)
    if where is not None:
        return fnp.where(where, softmax(_masked(x, where, axis), axis), 0)
    return softmax_over(sorted_axes("nn.softmax", axis, x.ndim), x)


def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, accurate also where that underflows. Use it for a cross-entropy loss.

    `axis` may be several axes, or None for all. Elements at which the boolean `where` is false take no part, and
    become `-inf`.

    Examples:
        >>> nn.log_softmax(fnp.array([0.0, 200.0]))
        Array([-200.,    0.], dtype=float32)
    """
    (x,) = floating("nn.log_softmax", x)
    if where is not None:
        return fnp.where(where, log_softmax(_masked(x, where, axis), axis), -math.inf)
    return log_softmax_over(sorted_axes("nn.log_softmax", axis, x.ndim), x)


@rounded_once
def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))` over `axis`, without overflow. The arguments are as for `logsumexp`."""
    (x,) = inexact("nn.logmeanexp", x)
    count = fnp.sum(fnp.ones_like(x), axis, keepdims=keepdims, where=where)
    return logsumexp(x, axis, keepdims=keepdims, where=where) - fnp.log(count)


def _standardized(x: UOp, epsilon: UOp, selected: UOp | None, axes: Axes) -> UOp:
    """`x` standardized by the statistics of its `selected` elements, or of all. A row with none gives NaN."""
    real = dtypes.REAL_PART.get(x.dtype, x.dtype)
    limits = fnp.finfo(real.storage)

    def summed(values: UOp) -> UOp:
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return build.reshape(build.reduce(values, Op.ADD, axes), kept)

    count = None if selected is None else summed(build.cast(selected, real))

    def chosen(values: UOp) -> UOp:
        return values if selected is None else build.where(selected, values, 0)

    def average(values: UOp) -> UOp:
        total = summed(values)
        if count is None:
            return total / math.prod(x.shape[axis] for axis in axes)
        return total / build.cast(count.apply(Op.MAX, 1), values.dtype)

    # A row whose squares could overflow is shrunk by a power of two, which the quotient cancels.
    half_range = limits.maxexp // 2
    is_huge = average(abs(chosen(x))) > 2.0 ** (half_range - 24)
    shrink = build.where(is_huge, const(2.0 ** -(half_range + 8), x.dtype, is_huge.shape), 1)
    mean = average(chosen(x))
    centred = build.elementwise(Op.MUL, build.elementwise(Op.SUB, x, mean), shrink)
    variance = average(chosen(centred) * chosen(centred))
    floor = build.elementwise(Op.WHERE, is_huge, const(float(limits.tiny), x.dtype), epsilon)
    result = build.elementwise(Op.MUL, centred, build.elementwise(Op.ADD, variance, floor).apply(Op.RSQRT))
    return (
        result if count is None else build.where(build.broadcast(count > 0, result.shape), result, math.nan)
    )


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
    """`(x - mean) / sqrt(variance + epsilon)`, with the mean and variance of `x` over `axis` unless they are given.

    This is layer normalization without its learned scale and shift. The statistics are those of the elements that
    the boolean `where` selects.

    Unlike in JAX, the mean is subtracted before anything is squared. So `algorithm` matters only when `mean` is
    given without `variance`: `"fast"` then takes the variance as the mean of `x**2` less `mean**2`, and `"stable"`
    as the mean of `(x - mean)**2`.

    Examples:
        >>> nn.standardize(fnp.array([[10.0, 30.0], [5.0, 1.0]])).round(3)
        Array([[-1.,  1.],
               [ 1., -1.]], dtype=float32)
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"nn.standardize: algorithm={algorithm!r} is unknown. Use 'fast' or 'stable'.")
    caller = "nn.standardize"
    (x,) = inexact(caller, x)
    selected = None if where is None else fnp.broadcast_to(where, x.shape).astype(bool)
    if mean is None and variance is None:
        x, epsilon = inexact(caller, x, epsilon)
        return apply(_standardized, x, epsilon, selected, sorted_axes(caller, axis, x.ndim))

    def average(values: Array, power: int) -> Array:
        chosen = values if selected is None else fnp.where(selected, values, 0)
        return fnp.mean(chosen**power, axis, keepdims=True, where=selected)

    mean = average(x, 1) if mean is None else as_array(mean, caller)
    if variance is None and algorithm == "stable":
        variance = average(x - mean, 2)
    elif variance is None:
        variance = fnp.maximum(average(x, 2) - mean * mean, 0)  # Rounding can take it below zero.
    return (x - mean) * lax.rsqrt(fnp.add(variance, epsilon))
