"""The modified Bessel functions of orders 0 and 1, scaled so that they do not overflow."""

from __future__ import annotations

import itertools
import math
import operator

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build, dtypes
from tinyfn.ir.uop import UOp
from tinyfn.lax.creation import full_like
from tinyfn.lax.elementwise import select, sign
from tinyfn.lax.formulas import copysign, exp, polynomial, sqrt
from tinyfn.lax.operands import FLOAT
from tinyfn.lax.smooth import smooth


def _scaled_bessel(order: int, x: UOp) -> UOp:
    """For x >= 0: the power series, until the error of the asymptotic one, about exp(-2x), is negligible."""
    switch, power_terms, asymptotic_terms = (9, 16, 10) if x.dtype is dtypes.float32 else (20, 36, 24)
    scale = switch * switch / 4  # It keeps the last coefficients from underflowing.
    power = [scale**k / (math.factorial(k) * math.factorial(k + order)) for k in range(power_terms)]
    ratios = (((2 * k - 1) ** 2 - 4 * order * order) / (8 * k) for k in range(1, asymptotic_terms))
    asymptotic = list(itertools.accumulate(ratios, operator.mul, initial=1 / math.sqrt(2 * math.pi)))
    near = polynomial(x * x / (4 * scale), power) * exp(-x)
    return build.where(
        x < switch, near * (x * 0.5) if order else near, polynomial(1 / x, asymptotic) / sqrt(x)
    )


def _i0e_formula(x: UOp) -> UOp:
    return _scaled_bessel(0, abs(x))


def _i1e_formula(x: UOp) -> UOp:
    return copysign(_scaled_bessel(1, abs(x)), x)


def _i1e_slope(out: Array, x: Array) -> Array:
    at_zero = x == 0
    slope = bessel_i0e(x) - out * (sign(x) + 1 / select(at_zero, full_like(x, 1), x))
    return select(at_zero, full_like(x, 0.5), slope)


_i0e = smooth("bessel_i0e", FLOAT, _i0e_formula, lambda out, x: bessel_i1e(x) - sign(x) * out)
_i1e = smooth("bessel_i1e", FLOAT, _i1e_formula, _i1e_slope)


def bessel_i0e(x: ArrayLike) -> Array:
    """`exp(-abs(x))` times the modified Bessel function of the first kind and order 0."""
    return _i0e(x)


def bessel_i1e(x: ArrayLike) -> Array:
    """`exp(-abs(x))` times the modified Bessel function of the first kind and order 1."""
    return _i1e(x)
