"""Softmax and the normalisations. Their statistics are computed in at least float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax, nn
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.onnx.formats import (
    dtype_of,
    widened,
)
from tinyfn.onnx.operators.reductions import norm
from tinyfn.onnx.rules import Flag, rule, rules

Stash = Literal[1, 10, 11, 16]  # The types in which statistics may be asked for.


def _along_axis(function: Callable[[Array, int], Array]) -> Callable[..., Array]:
    """Before opset 13, the axis and all that follow it count as one."""

    def along_axis(x: Array, *, axis: int, opset: int) -> Array:
        axis = normalize_axis(axis, x.ndim)
        if opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis).reshape(x.shape)

    return along_axis


def _log_softmax(x: Array, axis: int) -> Array:
    """The largest term is 1. It is kept out of the sum, so that a logarithm near zero keeps its digits."""
    shifted = widened(x) - lax.stop_gradient(x.max(axis, keepdims=True, initial=-np.inf))
    is_largest = shifted == 0
    others = (fnp.exp(shifted) - is_largest).sum(axis, keepdims=True)
    ties = is_largest.sum(axis, shifted.dtype, keepdims=True) - 1
    return (shifted - fnp.log1p(others + ties)).astype(x.dtype)


def _hardmax(x: Array, axis: int) -> Array:
    return x if x.shape[axis] == 0 else nn.one_hot(x.argmax(axis), x.shape[axis], dtype=x.dtype, axis=axis)


rules(
    Softmax=_along_axis(nn.softmax),
    LogSoftmax=_along_axis(_log_softmax),
    Hardmax=_along_axis(_hardmax),
)


def _stashed(x: Array, stash_type: Stash) -> Array:
    """`x` in the type for its statistics, or a more precise one."""
    return x.astype(np.float64) if dtype_of(stash_type) == np.float64 else widened(x)


def _standardized(x: Array, first_axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    """Over the axes from `first_axis` on. With the mean, and the reciprocal of the standard deviation."""
    axes = tuple(range(normalize_axis(first_axis, x.ndim), x.ndim))
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    reciprocal = lax.rsqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
    return centred * reciprocal, mean, reciprocal


def per_channel(values: Array, rank: int) -> Array:
    """A vector in a form that broadcasts along axis 1."""
    return values.reshape(values.size, *[1] * (rank - 2))


@rule("LayerNormalization")
def layer_norm(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: Stash
) -> tuple[Array, ...]:
    y, *statistics = _standardized(_stashed(x, stash_type), axis, epsilon)
    y = y.astype(x.dtype) * scale
    return y if bias is None else y + bias, *[each.astype(dtype_of(stash_type)) for each in statistics]


@rule("RMSNormalization")
def rms_norm(x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: Stash) -> Array:
    wide, axes = _stashed(x, stash_type), tuple(range(normalize_axis(axis, x.ndim), x.ndim))
    y = wide * lax.rsqrt((wide * wide).mean(axes, keepdims=True) + epsilon)
    return y.astype(scale.dtype) * scale


@rule("InstanceNormalization")
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    y = _standardized(widened(x), 2, epsilon)[0]
    return (y * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)).astype(x.dtype)


@rule("GroupNormalization")
def group_norm(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, opset: int, stash_type: Stash = 1
) -> Array:
    """Before opset 21, there is a scale and a bias for each group, and not for each channel."""
    members = x.shape[1] // num_groups
    groups = _stashed(x, stash_type).reshape(x.shape[0], num_groups, members, *x.shape[2:])
    y = _standardized(groups, 2, epsilon)[0].reshape(x.shape).astype(x.dtype)
    if opset < 21:
        scale, bias = fnp.repeat(scale, members), fnp.repeat(bias, members)
    return y * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)


@rule("BatchNormalization")
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    outputs: Sequence[bool],
    training_mode: Flag = 0,
) -> list[Array]:
    wide, running = widened(x), []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        old, (mean, variance) = (mean, variance), (wide.mean(axes), wide.var(axes))
        running = [(a * momentum + b * (1 - momentum)).astype(a.dtype) for a, b in zip(old, (mean, variance))]
    elif any(outputs[1:]):
        raise NotImplementedError("tinyfn does not support the outputs for training without training_mode.")
    factor = widened(scale) * lax.rsqrt(widened(variance) + epsilon)
    y = (wide - per_channel(mean, x.ndim)) * per_channel(factor, x.ndim) + per_channel(bias, x.ndim)
    return [y.astype(x.dtype), *running]


@rule("LpNormalization")
def lp_norm(x: Array, *, axis: int, p: Literal[1, 2]) -> Array:
    length = fnp.expand_dims(norm(x, (axis,), p), axis)
    return (x / fnp.where(length == 0, 1, length)).astype(x.dtype)


@rule("LRN")
def local_response_norm(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    window = [size if axis == 1 else 1 for axis in range(x.ndim)]
    squares = lax.reduce_window(widened(x) ** 2, 0.0, lax.add, window, [1] * x.ndim, "SAME")
    return (x * (bias + alpha / size * squares) ** -beta).astype(x.dtype)
