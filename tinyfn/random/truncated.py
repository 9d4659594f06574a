"""The truncated Gaussian, by inverting its distribution function."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.core.placement import placing
from tinyfn.lax.annotations import ShardingLike
from tinyfn.numerics.arguments import is_double
from tinyfn.numerics.gaussian_tail import mills_ratio
from tinyfn.random.arguments import float_parameters
from tinyfn.random.uniforms import positive_unit

_TAIL_FROM = 1.5  # For an interval that starts further out, `erf` is too close to 1 to tell samples apart.
_SQRT_2 = math.sqrt(2)


def _central_quantile(u: Array, lower: Array, upper: Array) -> Array:
    low, high = lax.erf(lower / _SQRT_2), lax.erf(upper / _SQRT_2)
    last = 1 - float(fnp.finfo(u.dtype).epsneg)  # At -1 and 1 the inverse is infinite.
    return _SQRT_2 * lax.erf_inv(fnp.clip(u * (high - low) + low, -last, last))


def _tail_quantile(below: Array, above: Array, near: Array, far: Array) -> Array:
    """The point of [near, far], right of 0, that has the shares `below` and `above` of its mass on each side.

    It works with the distance from `near`, and with masses relative to that beyond `near`, so nothing underflows.
    """
    at_near = mills_ratio(near)

    def decay(distance: Array, mills: Array) -> Array:
        """Minus the logarithm of the relative mass beyond `near + distance`."""
        return distance * (near + distance / 2) - fnp.log(mills / at_near)

    is_open = (far - near) * near > 800  # No dtype can hold the relative mass beyond `far`.
    width = fnp.where(is_open, 0, far - near)
    beyond = fnp.where(is_open, 0, fnp.exp(-decay(width, mills_ratio(near + width))))
    wanted = -fnp.log(above + below * beyond)
    # The decay is nearly a parabola, whose root starts Newton's method.
    linear = wanted * at_near
    distance = 2 * linear / (1 + fnp.sqrt(1 + 2 * linear * at_near))
    for _ in range(3 if is_double(near) else 2):
        mills = mills_ratio(near + distance)
        distance = distance + (wanted - decay(distance, mills)) * mills
    return near + distance


def _quantile(u: Array, lower: Array, upper: Array) -> Array:
    left = upper < -_TAIL_FROM
    in_tail = left | (lower > _TAIL_FROM)
    near = fnp.where(in_tail, fnp.where(left, -upper, lower), _TAIL_FROM)
    far = fnp.where(in_tail, fnp.where(left, -lower, upper), math.inf)
    tail = _tail_quantile(fnp.where(left, 1 - u, u), fnp.where(left, u, 1 - u), near, far)
    return fnp.where(in_tail, fnp.where(left, -tail, tail), _central_quantile(u, lower, upper))


@placing
def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Standard Gaussian samples that lie strictly between `lower` and `upper`.

    The parameters must broadcast to `shape`, which by default is theirs. Unlike JAX's, the samples have the right
    distribution however far from 0 the bounds are.

    Examples:
        >>> x = random.truncated_normal(random.key(0), 8.0, 9.0, (1000,))
        >>> bool(((8 < x) & (x < 9)).all())
        True
    """
    shape, dtype, (low, high) = float_parameters("random.truncated_normal", shape, dtype, lower, upper)
    # Initializers pass Python numbers around 0, and need not pay for the tails.
    is_central = isinstance(lower, int | float) and isinstance(upper, int | float) and lower <= 0 <= upper
    x = (_central_quantile if is_central else _quantile)(positive_unit(key, shape, dtype), low, high)
    # Rounding can land on a bound, or beyond it. Moving the sample back inside leaves its derivative alone.
    fixed, low, high = (lax.stop_gradient(each) for each in (x, low, high))
    first, last = fnp.nextafter(convert(low, dtype), math.inf), fnp.nextafter(convert(high, dtype), -math.inf)
    return fnp.clip(convert(fixed, dtype), first, last) + convert(x - fixed, dtype)
