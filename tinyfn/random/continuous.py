"""Continuous distributions whose samples are a closed formula of uniform ones."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.random.arguments import ShapeLike, float_dtype, float_parameters, to_shape
from tinyfn.random.keys import single_key, split
from tinyfn.random.uniforms import uniform

_SQRT_2 = math.sqrt(2)


def _limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.storage)


def _symmetric(key: ArrayLike, shape: ShapeLike, dtype: DType) -> Array:
    """Uniform on (-1, 1), with both ends left out."""
    return uniform(key, shape, dtype, float(_limits(dtype).epsneg) - 1, 1.0)


@placing
def normal(key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Gaussian samples of mean 0 and variance 1. A complex dtype has half the variance in each part."""
    key = single_key(key, "random.normal")
    if dtype is not None and (dtype := to_dtype(dtype)).is_complex:
        real, imag = (normal(each, shape, dtypes.REAL_PART[dtype]) / _SQRT_2 for each in split(key))
        return lax.complex(real, imag)
    return _SQRT_2 * lax.erf_inv(_symmetric(key, shape, float_dtype(dtype, "random.normal")))


@placing
def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard Gaussian samples that lie strictly between `lower` and `upper`."""
    shape, dtype, (lower, upper) = float_parameters("random.truncated_normal", shape, dtype, lower, upper)
    u = uniform(key, shape, dtype, lax.erf(lower / _SQRT_2), lax.erf(upper / _SQRT_2))
    # Rounding can land on a bound, or beyond it.
    first = fnp.nextafter(lax.stop_gradient(lower), math.inf)
    last = fnp.nextafter(lax.stop_gradient(upper), -math.inf)
    return fnp.clip(_SQRT_2 * lax.erf_inv(u), first, last)


@placing
def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples whose logarithm is Gaussian with mean 0 and standard deviation `sigma`."""
    shape, dtype, (sigma,) = float_parameters("random.lognormal", shape, dtype, sigma)
    return fnp.exp(sigma * normal(key, shape, dtype))


@placing
def exponential(
    key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None
) -> Array:
    """Samples with density exp(-x) on x >= 0."""
    return -fnp.log1p(-uniform(key, shape, float_dtype(dtype, "random.exponential")))


def is_precise(mode: str | None, caller: str) -> bool:
    """Whether a `mode` argument asks for two uniform numbers per sample."""
    if mode not in (None, "low", "high"):
        raise ValueError(f"{caller}: mode={mode!r} is not supported. Use 'low' or 'high'.")
    return mode == "high"


@placing
def gumbel(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: Any = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples with density exp(-x - exp(-x)). mode='high' draws twice the bits, and reaches further right."""
    dtype = float_dtype(dtype, "random.gumbel")
    limits = _limits(dtype)
    if not is_precise(mode, "random.gumbel"):
        return -fnp.log(-fnp.log(uniform(key, shape, dtype, float(limits.tiny), 1.0)))
    coarse, fine = uniform(key, (2, *to_shape(shape, "random.gumbel")), dtype)
    u = fnp.where(coarse >= 0.5, coarse, coarse + float(limits.eps) * fine + float(limits.tiny))
    return -fnp.log(-fnp.log1p(-u))


@placing
def laplace(key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Samples with density exp(-|x|) / 2."""
    u = _symmetric(key, shape, float_dtype(dtype, "random.laplace"))
    return fnp.sign(u) * fnp.log1p(-fnp.abs(u))


@placing
def logistic(key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Samples whose distribution function is the sigmoid."""
    dtype = float_dtype(dtype, "random.logistic")
    u = uniform(key, shape, dtype, float(_limits(dtype).tiny), 1.0)
    return fnp.log(u) - fnp.log1p(-u)


@placing
def cauchy(key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """Samples with density 1 / (pi (1 + x^2))."""
    dtype = float_dtype(dtype, "random.cauchy")
    return fnp.tan(math.pi * (uniform(key, shape, dtype, float(_limits(dtype).eps), 1.0) - 0.5))


@placing
def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples with density b / x^(b + 1) on x >= 1."""
    shape, dtype, (b,) = float_parameters("random.pareto", shape, dtype, b)
    return fnp.exp(exponential(key, shape, dtype) / b)


@placing
def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The length of a Gaussian vector in the plane, whose coordinates have standard deviation `scale`."""
    shape, dtype, (scale,) = float_parameters("random.rayleigh", shape, dtype, scale)
    return scale * fnp.sqrt(-2 * fnp.log(uniform(key, shape, dtype)))


@placing
def maxwell(key: ArrayLike, shape: ShapeLike = (), dtype: Any = None, *, out_sharding: Any = None) -> Array:
    """The length of a standard Gaussian vector in three dimensions."""
    x = normal(key, (*to_shape(shape, "random.maxwell"), 3), float_dtype(dtype, "random.maxwell"))
    return fnp.sqrt(fnp.sum(x * x, axis=-1))


def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: ShapeLike = (), dtype: Any = None
) -> Array:
    """`maxwell` with a random sign, scaled and shifted. The parameters' axes come after those of `shape`."""
    caller = "random.double_sided_maxwell"
    inner, dtype, (loc, scale) = float_parameters(caller, None, dtype, loc, scale)
    shape = (to_shape(shape, caller) or inner) + inner
    size_key, sign_key = split(key)
    size = maxwell(size_key, shape, dtype)
    return fnp.where(uniform(sign_key, shape) < 0.5, size, -size) * scale + loc


def weibull_min(
    key: ArrayLike, scale: ArrayLike, concentration: ArrayLike, shape: ShapeLike = (), dtype: Any = None
) -> Array:
    """Samples for which (x / scale)^concentration is exponential."""
    _, dtype, (scale, concentration) = float_parameters(
        "random.weibull_min", None, dtype, scale, concentration
    )
    return exponential(key, shape, dtype) ** (1 / concentration) * scale


@placing
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples whose density rises linearly from `left` to `mode`, and falls to `right`."""
    shape, dtype, (left, mode, right) = float_parameters("random.triangular", shape, dtype, left, mode, right)
    u, width = uniform(key, shape, dtype), right - left
    rising = u < (mode - left) / width
    distance = fnp.sqrt(width * fnp.where(rising, u * (mode - left), (1 - u) * (right - mode)))
    return fnp.where(rising, left + distance, right - distance)


@placing
def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Inverse Gaussian samples of shape parameter 1, by the method of Michael, Schucany and Haas (1976)."""
    shape, dtype, (mean,) = float_parameters("random.wald", shape, dtype, mean)
    root_key, choice_key = split(key)
    y = mean * fnp.square(normal(root_key, shape, dtype)) / 2
    # The two roots are mean / ratio and mean * ratio. In this form nothing cancels.
    ratio = 1 + y + fnp.sqrt(y * (2 + y))
    return fnp.where(uniform(choice_key, shape, dtype) <= ratio / (1 + ratio), mean / ratio, mean * ratio)
