"""Removes a distribution's location and scale from its argument."""

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating


def standardized(
    caller: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> list[Array]:
    """(x - loc) / scale, then the scale and the shape parameters, all in one floating dtype."""
    x, loc, *parameters = floating(caller, x, loc, scale, *shapes)
    return [(x - loc) / parameters[0], *parameters]
