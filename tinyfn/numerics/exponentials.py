"""Sums of exponentials, shifted by the largest term so that nothing overflows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, overload

import tinyfn.numpy as fnp
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.numerics.arguments import floating, inexact
from tinyfn.numpy.operands import Axis, to_axes, widened
from tinyfn.transforms.custom.functions import custom_jvp


def sorted_axes(caller: str, axis: Axis, ndim: int) -> Axes:
    return tuple(sorted(to_axes(caller, axis, ndim)))


def _widened(x: UOp) -> UOp:
    return build.cast(x, dtypes.float32) if x.dtype.is_narrow_float else x


def _spread(x: UOp, combiner: Op, axes: Axes) -> UOp:
    """A reduction, repeated back to the shape of `x`."""
    return build.unreduce(build.reduce(x, combiner, axes), x.shape, axes)


def _shifted(x: UOp, axes: Axes) -> UOp:
    x = _widened(x)
    return x - _spread(x.apply(Op.STOP_GRADIENT), Op.MAX, axes)


def _softmax(x: UOp, axes: Axes) -> UOp:
    terms = _shifted(x, axes).apply(Op.EXP)
    return build.cast(terms / _spread(terms, Op.ADD, axes), x.dtype)


def _softmax_tangent(y: UOp, dx: UOp, axes: Axes) -> UOp:
    wide, dx = _widened(y), _widened(dx)
    return build.cast(wide * (dx - _spread(wide * dx, Op.ADD, axes)), y.dtype)


def _log_softmax(x: UOp, axes: Axes) -> UOp:
    shifted = _shifted(x, axes)
    normalizer = build.reduce(shifted.apply(Op.EXP), Op.ADD, axes).apply(Op.LOG)
    return build.cast(shifted - build.unreduce(normalizer, x.shape, axes), x.dtype)


def _apply_softmax(axes: Axes, x: Array) -> Array:
    return apply(_softmax, x, axes)


softmax_over: custom_jvp[[Axes, Array], Array] = custom_jvp(_apply_softmax, nondiff_argnums=(0,))


@softmax_over.defjvp
def _softmax_jvp(axes: Axes, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """In terms of the result alone, so that the backward pass keeps one array."""
    y = softmax_over(axes, *primals)
    return y, apply(_softmax_tangent, y, *tangents, axes)


def log_softmax_over(axes: Axes, x: Array) -> Array:
    return apply(_log_softmax, x, axes)


def softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, without overflow. Unlike in `nn.softmax`, the default is every axis."""
    (x,) = floating("softmax", x)
    return softmax_over(sorted_axes("softmax", axis, x.ndim), x)


def log_softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """The logarithm of `softmax` over `axis`, accurate also where that underflows. The default is every axis."""
    (x,) = floating("log_softmax", x)
    return log_softmax_over(sorted_axes("log_softmax", axis, x.ndim), x)


def _shift(x: UOp, axes: Axes) -> UOp:
    """The largest real part. If it is infinite, subtracting it would give NaN, so 0 takes its place."""
    real = build.elementwise(Op.REAL, x) if x.dtype.is_complex else x
    largest = build.reduce(real.apply(Op.STOP_GRADIENT), Op.MAX, axes)
    return build.cast(build.where(abs(largest) < math.inf, largest, 0), x.dtype)


def _shifted_sum(x: UOp, shift: UOp, axes: Axes) -> UOp:
    return build.reduce((x - build.unreduce(shift, x.shape, axes)).apply(Op.EXP), Op.ADD, axes)


def _weighted_sum(x: Array, weights: Array, shift: Array, axes: Axes) -> Array:
    """A term of weight 0 adds nothing, even if it is NaN or overflows. Its weight still has a derivative."""
    shifted, largest = x - fnp.expand_dims(shift, axes), math.floor(math.log(fnp.finfo(x.dtype).max))
    harmless = fnp.where(
        fnp.isnan(shifted), -math.inf, fnp.where(fnp.real(shifted) > largest, largest, shifted)
    )
    return fnp.sum(weights * fnp.exp(fnp.where(weights == 0, harmless, shifted)), axes)


def _shifted_log(total: UOp, shift: UOp) -> UOp:
    """An empty sum gives a constant -inf. The logarithm's infinite slope would make its derivative NaN."""
    empty = total.eq(0)
    return build.where(empty, -math.inf, build.where(empty, 1, total).apply(Op.LOG) + shift)


def _finite_terms(x: UOp, axes: Axes) -> tuple[UOp, UOp]:
    """The largest element, and `exp(x - largest)`. An element of +inf counts as the largest finite number."""
    largest, limit = (
        build.reduce(x.apply(Op.STOP_GRADIENT), Op.MAX, axes),
        float(fnp.finfo(x.dtype.storage).max),
    )
    shifted = x - build.unreduce(build.clamp(largest, -limit, limit), x.shape, axes)
    return largest, build.where(shifted > 0, 0, shifted).apply(Op.EXP)


def _log_sum(x: UOp, axes: Axes) -> UOp:
    largest, terms = _finite_terms(x, axes)
    return _shifted_log(build.reduce(terms, Op.ADD, axes), largest)


def _log_sum_tangent(x: UOp, dx: UOp, axes: Axes) -> UOp:
    _, terms = _finite_terms(x, axes)
    total = build.reduce(terms, Op.ADD, axes)
    return build.reduce(terms * dx, Op.ADD, axes) / build.where(total.eq(0), 1, total)


def _apply_log_sum(axes: Axes, x: Array) -> Array:
    return apply(_log_sum, x, axes)


_real_log_sum = custom_jvp(_apply_log_sum, nondiff_argnums=(0,))


@_real_log_sum.defjvp
def _log_sum_jvp(axes: Axes, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """The slopes are the softmax, which the elements of +inf share if there are any."""
    return _real_log_sum(axes, *primals), apply(_log_sum_tangent, *primals, *tangents, axes)


@overload
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
    where: ArrayLike | None = None,
) -> Array: ...
@overload
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
    where: ArrayLike | None = None,
) -> tuple[Array, Array]: ...
@overload
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Array | tuple[Array, Array]: ...
@hiding_frames
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Array | tuple[Array, Array]:
    """`log(sum(b * exp(a)))` over `axis`, without overflow.

    Unlike JAX's, its gradient is 0 if every term is `-inf`, is shared among terms of `+inf`, and is the true slope
    in a weight of 0.

    Args:
        axis: One axis or several. None is all of them.
        b: Weights that broadcast against `a`, by default ones. They may be negative.
        keepdims: Whether the summed axes stay, with size 1.
        return_sign: Whether to return the logarithm of the sum's magnitude, and the sum's sign. If not, a negative
            sum gives NaN.
        where: Booleans that are true at the terms to include.

    Examples:
        >>> round(float(nn.logsumexp(fnp.array([1000.0, 1000.0]))), 2)
        1000.69
    """
    given = inexact("logsumexp", a) if b is None else inexact("logsumexp", a, b)
    x, *weights = map(widened, given)
    if isinstance(b, int | float):  # It may be beyond the range of a 16-bit `a`.
        weights = [fnp.asarray(b, x.dtype)]
    if where is not None:
        x = fnp.where(where, x, -math.inf)
        weights = [fnp.where(where, w, 0) for w in weights]
    counted = fnp.where(weights[0] != 0, x, -math.inf) if weights else x
    axes = sorted_axes("logsumexp", axis, counted.ndim)
    dtype = given[0]._aval.dtype
    if isinstance(x, Tracer) and not (weights or return_sign or dtype.is_complex):
        result = _real_log_sum(axes, x)
        return convert(fnp.expand_dims(result, axes) if keepdims else result, dtype)
    shift = apply(_shift, counted, axes)
    total = _weighted_sum(x, weights[0], shift, axes) if weights else apply(_shifted_sum, x, shift, axes)
    if keepdims:
        shift, total = fnp.expand_dims(shift, axes), fnp.expand_dims(total, axes)
    if not return_sign:
        return convert(apply(_shifted_log, total, shift), dtype)
    size = apply(_shifted_log, fnp.abs(total), fnp.real(shift))
    return size if dtype.is_complex else convert(size, dtype), convert(fnp.sign(total), dtype)


# `nn` and `scipy.special` export this one function, so `publish` does not wrap it for either.
logsumexp.__module__ = "tinyfn.scipy.special"
