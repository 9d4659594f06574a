"""Brings a distribution's argument to its standard form, and into its support."""

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating


def standardized(
    caller: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> list[Array]:
    """(x - loc) / scale, then the scale and the shape parameters, all in one floating dtype."""
    x, loc, *parameters = floating(caller, x, loc, scale, *shapes)
    return [(x - loc) / parameters[0], *parameters]


def confined(z: Array, low: float, high: float = float("inf")) -> Array:
    """`z` clipped. With `clip`, an infinite slope at a bound would make the derivative beyond it NaN."""
    return fnp.where(z < low, low, fnp.where(z > high, high, z))
