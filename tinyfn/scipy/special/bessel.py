"""Modified Bessel functions of the first kind."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, rounded_once
from tinyfn.numerics.polynomials import polynomial


def i0e(x: ArrayLike) -> Array:
    """exp(-|x|) i0(x), which does not overflow."""
    return lax.bessel_i0e(*floating("i0e", x))


def i1e(x: ArrayLike) -> Array:
    """exp(-|x|) i1(x), which does not overflow."""
    return lax.bessel_i1e(*floating("i1e", x))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 0."""
    return fnp.i0(*floating("i0", x))


@rounded_once
def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 1."""
    (x,) = floating("i1", x)
    # The two factors have corners at 0, which spoil higher derivatives there. The power series has none.
    near = fnp.abs(x) < 1
    small, far = fnp.where(near, x, 0) / 2, fnp.where(near, 1, x)
    half = fnp.exp(fnp.abs(far) / 2)  # exp(|x|) overflows before the result does.
    series = small * polynomial(
        small * small, [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(9)]
    )
    return fnp.where(near, series, fnp.where(fnp.isinf(x), x, half * lax.bessel_i1e(far) * half))
