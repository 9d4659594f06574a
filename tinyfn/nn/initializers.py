"""Initial values for weights. An initializer is a function of a key, a shape and optionally a dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import tinyfn.numpy as fnp
from tinyfn import random
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis
from tinyfn.core.promotion import default_dtype, to_dtype
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir import dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.numpy.operands import to_axes, widened
from tinyfn.random.arguments import float_dtype, to_shape
from tinyfn.random.uniforms import unit

__all__ = [
    "Initializer",
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

_Axes = int | Sequence[int]
_Sampler = Callable[[Array, Shape, DType], Array]


class Initializer(Protocol):
    """A function that draws an array of `shape` from `key`. Its `dtype` overrides the one that it was made with."""

    def __call__(self, key: Array, shape: Sequence[int], dtype: DTypeLike | None = None) -> Array: ...


def _initializer(sample: _Sampler, default: DTypeLike | None) -> Initializer:
    def init(key: Array, shape: Sequence[int], dtype: DTypeLike | None = default) -> Array:
        result = default_dtype(float) if dtype is None else to_dtype(dtype)
        return convert(sample(key, to_shape(shape, "an initializer"), result), result)

    return init


def _scaled(x: Array, factor: ArrayLike) -> Array:
    """In at least 32 bits, since rounding the factor would shift every weight the same way."""
    x = widened(x)
    return x * convert(as_array(factor, "an initializer"), x._aval.dtype)


def zeros(key: Array, shape: Sequence[int], dtype: DTypeLike | None = None) -> Array:
    """An initializer that gives zeros, whatever the key."""
    return fnp.zeros(shape, dtype)


def ones(key: Array, shape: Sequence[int], dtype: DTypeLike | None = None) -> Array:
    """An initializer that gives ones, whatever the key."""
    return fnp.ones(shape, dtype)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Initializer:
    """Makes an initializer that broadcasts `value` to the shape, whatever the key."""
    return _initializer(lambda key, shape, dtype: fnp.full(shape, value, dtype), dtype)


def uniform(scale: ArrayLike = 0.01, dtype: DTypeLike | None = None) -> Initializer:
    """Makes an initializer that is uniform from 0 up to, but not including, `scale`."""
    return _initializer(lambda key, shape, dtype: _scaled(random.uniform(key, shape, dtype), scale), dtype)


def normal(stddev: ArrayLike = 0.01, dtype: DTypeLike | None = None) -> Initializer:
    """Makes an initializer that is Gaussian around 0, with standard deviation `stddev`.

    Examples:
        >>> init = nn.initializers.normal(stddev=0.02)
        >>> round(float(init(random.key(0), (100, 100)).std()), 2)
        0.02
    """
    return _initializer(lambda key, shape, dtype: _scaled(random.normal(key, shape, dtype), stddev), dtype)


def truncated_normal(
    stddev: ArrayLike = 0.01, dtype: DTypeLike | None = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """Makes an initializer that draws a standard Gaussian between `lower` and `upper`, and multiplies it by `stddev`.

    The cut is not made up for, so the weights' standard deviation is less than `stddev`.
    """

    def sample(key: Array, shape: Shape, dtype: DType) -> Array:
        return _scaled(random.truncated_normal(key, lower, upper, shape, dtype), stddev)

    return _initializer(sample, dtype)


def _circular(key: Array, shape: Shape, dtype: DType, squared_radius: Callable[[Array], Array]) -> Array:
    """Complex numbers of any phase, whose squared magnitude is a function of a uniform number."""
    u, turns = (random.uniform(each, shape, dtypes.REAL_PART[dtype]) for each in random.split(key))
    return fnp.sqrt(squared_radius(u)) * fnp.exp(2j * math.pi * turns)


def _unit_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    if dtype.is_complex:
        return _circular(key, shape, dtype, lambda u: 2 * u)
    return (unit(key, shape, float_dtype(dtype, "variance_scaling")) * 2 - 1) * math.sqrt(3)


def _unit_truncated_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    """Cut at a magnitude of 2, then stretched to make up for the variance that the cut removed."""
    if dtype.is_complex:
        variance = 1 - 5 * math.exp(-4)  # To give JAX's numbers. The exact variance is 2% more.
        return _circular(key, shape, dtype, lambda u: -fnp.log1p(math.expm1(-4) * u) / variance)
    variance = 1 - 4 * math.exp(-2) / (math.sqrt(2 * math.pi) * math.erf(math.sqrt(2)))
    return _scaled(random.truncated_normal(key, -2, 2, shape, dtype), variance**-0.5)


_UNIT_VARIANCE: dict[str, _Sampler] = {
    "truncated_normal": _unit_truncated_normal,
    "normal": random.normal,
    "uniform": _unit_uniform,
}
_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}


def variance_scaling(
    scale: float | Array,
    mode: str,
    distribution: str,
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """Makes an initializer of mean 0 and variance `scale / fan`, where the fan counts one unit's connections.

    Axes that no argument names form a convolution's window, whose size multiplies both fans.

    Args:
        mode: `"fan_in"` to count a unit's inputs, `"fan_out"` its outputs, or `"fan_avg"` or `"fan_geo_avg"` for
            the arithmetic or geometric mean of the two.
        distribution: `"normal"`, `"uniform"`, or `"truncated_normal"`, which is cut at two standard deviations and
            then stretched to the variance.
        in_axis: The axis or axes of the weights that run over inputs.
        out_axis: Those that run over outputs.
        batch_axis: Those that run over separate layers, and count toward neither fan.
        dtype: The dtype of the weights, unless the initializer is called with another.

    Examples:
        >>> init = nn.initializers.variance_scaling(4.0, "fan_in", "uniform")
        >>> round(float(init(random.key(0), (100, 200)).var()), 2)
        0.04
    """
    for name, value, known in ("mode", mode, _FANS), ("distribution", distribution, _UNIT_VARIANCE):
        if value not in known:
            raise ValueError(f"variance_scaling: {name}={value!r} is not one of {', '.join(known)}.")

    def sample(key: Array, shape: Shape, dtype: DType) -> Array:
        inputs, outputs, batch = (
            math.prod(shape[axis] for axis in to_axes(f"variance_scaling of shape {shape}", axes, len(shape)))
            for axes in (in_axis, out_axis, batch_axis)
        )
        if 0 in shape:
            return fnp.zeros(shape, dtype)
        window = math.prod(shape) / (inputs * outputs * batch)
        fan = _FANS[mode](inputs * window, outputs * window)
        return _scaled(_UNIT_VARIANCE[distribution](key, shape, dtype), (scale / fan) ** 0.5)

    return _initializer(sample, dtype)


def glorot_normal(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: DTypeLike | None = None
) -> Initializer:
    """Makes a truncated Gaussian initializer of variance 2 / (fan_in + fan_out).

    Also called `xavier_normal`. The arguments are as for `variance_scaling`.
    """
    return variance_scaling(1.0, "fan_avg", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def glorot_uniform(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: DTypeLike | None = None
) -> Initializer:
    """Makes a uniform initializer of variance 2 / (fan_in + fan_out).

    Also called `xavier_uniform`. The arguments are as for `variance_scaling`.

    Examples:
        >>> nn.initializers.glorot_uniform()(random.key(0), (784, 10)).shape
        (784, 10)
    """
    return variance_scaling(1.0, "fan_avg", "uniform", in_axis, out_axis, batch_axis, dtype)


def he_normal(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: DTypeLike | None = None
) -> Initializer:
    """Makes a truncated Gaussian initializer of variance 2 / fan_in, which suits `relu`.

    Also called `kaiming_normal`. The arguments are as for `variance_scaling`.

    Examples:
        >>> weights = nn.initializers.he_normal()(random.key(0), (50, 400))
        >>> round(float(weights.var()), 2)
        0.04
    """
    return variance_scaling(2.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def he_uniform(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: DTypeLike | None = None
) -> Initializer:
    """Makes a uniform initializer of variance 2 / fan_in, which suits `relu`.

    Also called `kaiming_uniform`. The arguments are as for `variance_scaling`.
    """
    return variance_scaling(2.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def lecun_normal(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: DTypeLike | None = None
) -> Initializer:
    """Makes a truncated Gaussian initializer of variance 1 / fan_in.

    The arguments are as for `variance_scaling`.
    """
    return variance_scaling(1.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def lecun_uniform(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: DTypeLike | None = None
) -> Initializer:
    """Makes a uniform initializer of variance 1 / fan_in.

    The arguments are as for `variance_scaling`.
    """
    return variance_scaling(1.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


xavier_normal = glorot_normal
xavier_uniform = glorot_uniform
kaiming_normal = he_normal
kaiming_uniform = he_uniform


def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike | None = None) -> Initializer:
    """Makes an initializer of random orthogonal matrices, times `scale`.

    `column_axis` runs over the columns, and all other axes together over the rows. Whichever are fewer are
    orthonormal.
    """

    def sample(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(
                f"the orthogonal initializer needs at least two axes, but got the shape {shape}."
            )
        axis = normalize_axis(column_axis, len(shape), "orthogonal")
        rows = shape[:axis] + shape[axis + 1 :]
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, shape[axis])
        return _scaled(fnp.moveaxis(matrix.reshape(*rows, shape[axis]), -1, axis), scale)

    return _initializer(sample, dtype)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike | None = None
) -> Initializer:
    """Makes an initializer of convolution kernels that are orthogonal at the centre and zero elsewhere.

    The shape is `(*window, inputs, outputs)`, with one to three window axes and at least as many outputs as inputs.
    `scale` and `column_axis` are as for `orthogonal`.
    """

    def sample(key: Array, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-2] > shape[-1]:
            raise ValueError(
                "the delta_orthogonal initializer needs one to three window axes, then inputs, then at "
                f"least as many outputs, but got the shape {shape}."
            )
        centre = tuple([(size - 1) // 2 for size in shape[:-2]])
        return fnp.zeros(shape, dtype).at[centre].set(orthogonal(scale, column_axis)(key, shape[-2:], dtype))

    return _initializer(sample, dtype)


_publish(globals())
