"""Brings a distribution's argument to its standard form, and into its support."""

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, is_double
from tinyfn.numpy.operands import widened


def positive(parameter: Array) -> Array:
    """`parameter`, and NaN where it is not positive."""
    return fnp.where(parameter > 0, parameter, math.nan)


def located(caller: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike) -> list[Array]:
    """The arguments in one floating dtype. A scale that is not positive becomes NaN."""
    x, loc, scale, *parameters = floating(caller, x, loc, scale, *shapes)
    return [x, loc, positive(scale), *parameters]


def standardized(
    caller: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> list[Array]:
    """(x - loc) / scale, then the scale and the shape parameters, all in one floating dtype."""
    x, loc, scale, *parameters = located(caller, x, loc, scale, *shapes)
    # An infinite point stays where it is as the parameters move. The quotient's derivative would be NaN.
    offset = x - loc
    infinite = fnp.isinf(offset)
    z = fnp.where(infinite, lax.stop_gradient(offset / scale), fnp.where(infinite, 0, offset) / scale)
    return [z, scale, *parameters]


def is_count(k: Array) -> Array:
    """Whether `k` is finite and not negative. As in JAX, a formula for counts extends between whole numbers."""
    return (k >= 0) & (k < math.inf)


def is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def restricted(log_density: Array, x: Array, inside: Array, valid: Array) -> Array:
    """`log_density` where `x` is `inside` the support, else -inf. NaN unless the parameters are `valid`."""
    return fnp.where(valid & ~fnp.isnan(x), fnp.where(inside, log_density, -math.inf), math.nan)


def rising(log_density: Array, at_root: Array, tangent: Array) -> Array:
    """The density. Where it rises from 0 with a finite slope, which its logarithm cannot carry, it is `tangent`."""
    return fnp.where(at_root & (log_density == -math.inf), tangent, fnp.exp(log_density))


def excess_over_one(shares: Array) -> Array:
    """The sum along the last axis, less 1. What rounding can explain counts as 0, and keeps its derivative."""
    excess = fnp.sum(widened(shares), axis=-1) - 1
    rounding = max(2 * float(fnp.finfo(shares.dtype).eps), 1e-12 if is_double(shares) else 1e-6)
    return excess - lax.stop_gradient(fnp.where(fnp.abs(excess) < rounding, excess, 0))


def log1p_square(z: Array) -> Array:
    """log(1 + z^2), also where the square overflows."""
    large = fnp.abs(z) > 1
    outer = fnp.where(large, fnp.abs(z), 1)
    return 2 * fnp.log(outer) + fnp.log1p(fnp.square(fnp.where(large, 1 / outer, z)))


def confined(z: Array, low: float, high: float = float("inf")) -> Array:
    """`z` clipped. With `clip`, an infinite slope at a bound would make the derivative beyond it NaN."""
    return fnp.where(z < low, low, fnp.where(z > high, high, z))
