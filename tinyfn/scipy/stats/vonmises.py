"""The von Mises distribution of angles, with density proportional to exp(kappa cos(x))."""

import math

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy import special
from tinyfn.scipy.special.arguments import floating


def logpdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The logarithm of the density at `x`."""
    x, kappa = floating("stats.vonmises.logpdf", x, kappa)
    return fnp.where(
        kappa > 0, kappa * (fnp.cos(x) - 1) - fnp.log(2 * math.pi * special.i0e(kappa)), math.nan
    )


def pdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The density at `x`."""
    return fnp.exp(logpdf(x, kappa))
