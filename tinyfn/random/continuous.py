"""Continuous distributions whose samples are a closed formula of uniform ones.

Each is computed in at least float32 and rounded once, so a 16-bit sample has its whole tail.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.lax.annotations import ShardingLike
from tinyfn.random.arguments import float_dtype, float_parameters, to_shape, working_dtype
from tinyfn.random.keys import single_key, split
from tinyfn.random.uniforms import RARE, bits, positive_unit, spare_digits, uniform, unit

_SQRT_2 = math.sqrt(2)


def _limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(working_dtype(dtype).storage)


def _standard(caller: str, key: ArrayLike, shape: ShapeLike, dtype: Any) -> tuple[Array, Shape, DType]:
    """The checked arguments of a sampler that has no parameters."""
    return single_key(key, caller), to_shape(shape, caller), float_dtype(dtype, caller)


def _symmetric(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """Uniform on (-1, 1), with both ends left out."""
    return unit(key, shape, dtype) * 2 + (float(_limits(dtype).epsneg) - 1)


def _normal(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    return _SQRT_2 * lax.erf_inv(_symmetric(key, shape, dtype))


def _exponential(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    return -fnp.log1p(-unit(key, shape, dtype))


def waiting_time(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """An exponential sample with further digits near 0, where it decides whether a rare event happens."""
    u = unit(key, shape, dtype)
    return -fnp.log1p(-fnp.where(u < 0.5, u + spare_digits(key, shape, dtype), u))


@placing
def normal(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Gaussian samples of mean 0 and variance 1. For others, multiply by a standard deviation and add a mean.

    A complex dtype has half the variance in each part.

    Examples:
        >>> random.normal(random.key(0), (3,)).round(2)
        Array([ 1.62,  2.03, -0.43], dtype=float32)
    """
    key = single_key(key, "random.normal")
    if dtype is not None and (dtype := to_dtype(dtype)).is_complex:
        real, imag = (normal(each, shape, dtypes.REAL_PART[dtype]) / _SQRT_2 for each in split(key))
        return lax.complex(real, imag)
    key, shape, dtype = _standard("random.normal", key, shape, dtype)
    return convert(_normal(key, shape, dtype), dtype)


@placing
def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples whose logarithm is Gaussian with mean 0 and standard deviation `sigma`.

    The parameters must broadcast to `shape`, which by default is theirs.
    """
    shape, dtype, (sigma,) = float_parameters("random.lognormal", shape, dtype, sigma)
    return convert(fnp.exp(sigma * _normal(key, shape, dtype)), dtype)


@placing
def exponential(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density `exp(-x)` on `x >= 0`, and so of mean 1. Divide by a rate to set one.

    Examples:
        >>> random.exponential(random.key(0), (3,)).round(2)
        Array([2.95, 3.84, 0.4 ], dtype=float32)
    """
    key, shape, dtype = _standard("random.exponential", key, shape, dtype)
    return convert(_exponential(key, shape, dtype), dtype)


def is_precise(mode: str | None, caller: str) -> bool:
    """Whether a `mode` argument asks for two uniform numbers per sample."""
    if mode not in (None, "low", "high", "highest"):
        raise ValueError(f"{caller}: mode={mode!r} is not supported. Use 'low', 'high' or 'highest'.")
    return mode in ("high", "highest")


def _fraction(words: Array) -> Array:
    """Pairs of uint32 along the first axis, as the binary digits of a float32 above 0."""
    high, low = convert(words, dtypes.float32)
    return (high + (low + 0.5) * 2.0**-32) * 2.0**-32


@placing
def gumbel(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    mode: str | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density `exp(-x - exp(-x))`. Added to logits, they make the largest a draw from the softmax.

    `mode` is `"low"`, the default, or `"high"` or `"highest"`, which draw twice the bits to reach further into the
    tail.
    """
    key, shape, dtype = _standard("random.gumbel", key, shape, dtype)
    limits = _limits(dtype)
    if mode == "highest" and dtype is dtypes.float32:
        # A 64-bit uniform number is converted from whichever end of (0, 1) it is closer to.
        words = bits(key, (2, *shape), "uint32")
        above, below = _fraction(words), _fraction(~words)
        return -fnp.log(-fnp.where(above < 0.5, fnp.log1p(-above), fnp.log(below)))
    if is_precise(mode, "random.gumbel"):
        coarse, fine = unit(key, (2, *shape), dtype)
        u = fnp.where(coarse >= 0.5, coarse, coarse + float(limits.eps) * fine + float(limits.tiny))
        return convert(-fnp.log(-fnp.log1p(-u)), dtype)
    return convert(-fnp.log(-fnp.log(positive_unit(key, shape, dtype))), dtype)


def gumbel_for(logits: Array, key: ArrayLike, shape: Shape, mode: str | None) -> Array:
    """`gumbel` noise to add to `logits`, whose largest is about 0, so as to draw a class.

    A very unlikely class wins only when its uniform number is within a few steps of 1. So its noise takes
    further digits, through a series of -log(u) in the distance from 1.
    """
    dtype = logits._aval.dtype
    if is_precise(mode, "random.categorical") or dtype is dtypes.float64:
        return gumbel(key, shape, dtype, mode)
    u = positive_unit(key, shape, dtype)
    gap = (1 - u) - spare_digits(key, shape, dtype)
    is_refined = (gap < RARE) & (logits < math.log(RARE))
    return -fnp.log(fnp.where(is_refined, gap * (1 + gap / 2), -fnp.log(u)))


@placing
def laplace(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density `exp(-abs(x)) / 2`."""
    key, shape, dtype = _standard("random.laplace", key, shape, dtype)
    u = _symmetric(key, shape, dtype)
    return convert(fnp.sign(u) * fnp.log1p(-fnp.abs(u)), dtype)


@placing
def logistic(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples whose distribution function is the sigmoid."""
    key, shape, dtype = _standard("random.logistic", key, shape, dtype)
    u = positive_unit(key, shape, dtype)
    return convert(fnp.log(u) - fnp.log1p(-u), dtype)


@placing
def cauchy(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density `1 / (pi * (1 + x**2))`."""
    key, shape, dtype = _standard("random.cauchy", key, shape, dtype)
    low = float(_limits(dtype).eps)
    return convert(fnp.tan(math.pi * (unit(key, shape, dtype) * (1 - low) + low - 0.5)), dtype)


@placing
def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples with density `b / x**(b + 1)` on `x >= 1`.

    The parameters must broadcast to `shape`, which by default is theirs.
    """
    shape, dtype, (b,) = float_parameters("random.pareto", shape, dtype, b)
    return convert(fnp.exp(_exponential(key, shape, dtype) / b), dtype)


@placing
def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The length of a Gaussian vector in the plane, whose coordinates have standard deviation `scale`.

    The parameters must broadcast to `shape`, which by default is theirs.
    """
    shape, dtype, (scale,) = float_parameters("random.rayleigh", shape, dtype, scale)
    return convert(scale * fnp.sqrt(-2 * fnp.log(positive_unit(key, shape, dtype))), dtype)


def _maxwell(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    x = _normal(key, (*shape, 3), dtype)
    return fnp.sqrt(fnp.sum(x * x, axis=-1))


@placing
def maxwell(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The length of a standard Gaussian vector in three dimensions."""
    key, shape, dtype = _standard("random.maxwell", key, shape, dtype)
    return convert(_maxwell(key, shape, dtype), dtype)


def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None
) -> Array:
    """`maxwell` with a random sign, times `scale`, plus `loc`. The parameters' axes come after those of `shape`."""
    caller = "random.double_sided_maxwell"
    inner, dtype, (loc, scale) = float_parameters(caller, None, dtype, loc, scale)
    shape = (to_shape(shape, caller) or inner) + inner
    size_key, sign_key = split(key)
    size = _maxwell(size_key, shape, dtype)
    return convert(fnp.where(uniform(sign_key, shape) < 0.5, size, -size) * scale + loc, dtype)


def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """Weibull samples: those for which `(x / scale) ** concentration` is exponential."""
    _, dtype, (scale, concentration) = float_parameters(
        "random.weibull_min", None, dtype, scale, concentration
    )
    x = _exponential(key, to_shape(shape, "random.weibull_min"), dtype)
    return convert(x ** (1 / concentration) * scale, dtype)


@placing
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Samples whose density rises linearly from `left` to `mode`, and falls to `right`.

    The parameters must broadcast to `shape`, which by default is theirs.
    """
    shape, dtype, (left, mode, right) = float_parameters("random.triangular", shape, dtype, left, mode, right)
    u, width = positive_unit(key, shape, dtype), right - left
    rising = u < (mode - left) / width
    # The root is of a share of the width, since the square of the width itself may overflow.
    side = fnp.where(rising, u * (mode - left), (1 - u) * (right - mode))
    distance = width * fnp.sqrt(fnp.where(width == 0, 0.25, side / fnp.where(width == 0, 1, width)))
    return convert(fnp.where(rising, left + distance, right - distance), dtype)


@placing
def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Inverse Gaussian samples with the given `mean`, and a shape parameter of 1.

    The method is that of Michael, Schucany and Haas (1976). The parameters must broadcast to `shape`, which by
    default is theirs.
    """
    shape, dtype, (mean,) = float_parameters("random.wald", shape, dtype, mean)
    root_key, choice_key = split(key)
    y = mean * fnp.square(_normal(root_key, shape, dtype)) / 2
    # The two roots are mean / ratio and mean * ratio. In this form nothing cancels.
    ratio = 1 + y + fnp.sqrt(y) * fnp.sqrt(2 + y)
    is_smaller = unit(choice_key, shape, dtype) <= ratio / (1 + ratio)
    return convert(fnp.where(is_smaller, mean / ratio, mean * ratio), dtype)
