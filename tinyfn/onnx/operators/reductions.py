"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax, nn
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.onnx.formats import (
    highest,
    is_float,
    lowest,
    widened,
)
from tinyfn.onnx.rules import Flag, Number, Static, rules

Axes = tuple[int, ...]


def _reduction(total: Callable[[Array, Axes], Array]) -> Callable[..., Array]:
    """The rule for a function that reduces over axes and removes them."""

    def reduce(
        x: Array, axes: Static | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
    ) -> Array:
        axes = axes or (() if noop_with_empty_axes else range(x.ndim))
        chosen = tuple(sorted({normalize_axis(axis, x.ndim) for axis in axes}))
        result = total(x, chosen).astype(x.dtype)
        return fnp.expand_dims(result, chosen) if keepdims else result

    return reduce


def _summable(x: Array) -> Array:
    """Floats are widened. Integers stay exact."""
    return widened(x) if is_float(x.dtype) else x


def _mean(x: Array, axes: Axes) -> Array:
    if is_float(x.dtype):
        return x.mean(axes)
    total = x.sum(axes)
    return lax.div(total, fnp.full_like(total, math.prod(x.shape[axis] for axis in axes)))


def norm(x: Array, axes: Axes, p: int = 2) -> Array:
    """The p-norm. At zero, where it has no derivative, it is given one of zero."""
    return root((abs(widened(x)) ** p).sum(axes), p)


def root(powers: Array, p: int) -> Array:
    safe = fnp.where(powers == 0, 1, powers)
    return powers if p == 1 else fnp.where(powers == 0, 0, fnp.sqrt(safe) if p == 2 else safe ** (1 / p))


rules(
    ReduceSum=_reduction(lambda x, axes: x.sum(axes)),
    ReduceProd=_reduction(lambda x, axes: x.prod(axes)),
    ReduceMean=_reduction(_mean),
    ReduceMax=_reduction(lambda x, axes: x.max(axes, initial=lowest(x.dtype))),
    ReduceMin=_reduction(lambda x, axes: x.min(axes, initial=highest(x.dtype))),
    ReduceL1=_reduction(lambda x, axes: abs(x).sum(axes)),
    ReduceL2=_reduction(norm),
    ReduceSumSquare=_reduction(lambda x, axes: (_summable(x) ** 2).sum(axes)),
    ReduceLogSum=_reduction(lambda x, axes: fnp.log(widened(x).sum(axes))),
    ReduceLogSumExp=_reduction(lambda x, axes: nn.logsumexp(widened(x), axes)),
    LogCumSumExp=lambda x, axis: lax.cumlogsumexp(widened(x), normalize_axis(axis, x.ndim)).astype(x.dtype),
)


def _position(find: Callable[..., Array]) -> Callable[..., Array]:
    def position(x: Array, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Array:
        found = find(fnp.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return (x.shape[axis] - 1 - found if select_last_index else found).astype(np.int64)

    return position


def _running(accumulate: Callable[..., Array], identity: int) -> Callable[..., Array]:
    def running(x: Array, axis: Number, *, exclusive: Flag, reverse: Flag) -> Array:
        axis = normalize_axis(axis, x.ndim)
        if exclusive:
            shift = (-1, 1, 0) if reverse else (1, -1, 0)
            x = lax.pad(
                x, fnp.full((), identity, x.dtype), [shift if k == axis else (0, 0, 0) for k in range(x.ndim)]
            )
        return accumulate(x, axis, reverse=bool(reverse))

    return running


rules(
    ArgMax=_position(fnp.argmax),
    ArgMin=_position(fnp.argmin),
    CumSum=_running(lax.cumsum, 0),
    CumProd=_running(lax.cumprod, 1),
)
