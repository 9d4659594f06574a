"""The von Mises distribution of angles, with density proportional to exp(kappa cos(x))."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.scipy import special


@rounded_once
def logpdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The logarithm of the density of the von Mises distribution at `x`. See `pdf` for the parameters."""
    x, kappa = floating("stats.vonmises.logpdf", x, kappa)
    # cos(x) - 1 would cancel at the small angles of a concentrated distribution.
    drop = 2 * fnp.square(fnp.sin(x / 2))
    # At 0, `i0e` has a corner, and only its slope to the right applies.
    log_i0e = fnp.where(kappa == 0, -kappa, fnp.log(special.i0e(kappa)))
    return fnp.where(kappa >= 0, -kappa * drop - log_i0e - math.log(2 * math.pi), math.nan)


@rounded_once
def pdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The density of the von Mises distribution at `x`.

    It is proportional to `exp(kappa * cos(x))`, for an angle `x` in radians. A larger `kappa` gathers it closer to
    0. The result is NaN if `kappa` is negative.
    """
    return fnp.exp(logpdf(x, kappa))
