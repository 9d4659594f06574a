"""The modified Bessel functions of orders 0 and 1, scaled so that they do not overflow."""

from __future__ import annotations

import itertools
import math
import operator

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build, dtypes
from tinyfn.ir.uop import UOp
from tinyfn.lax.creation import full_like
from tinyfn.lax.elementwise import select, sign
from tinyfn.lax.formulas import copysign, exp, polynomial, sqrt
from tinyfn.lax.operands import FLOAT
from tinyfn.lax.smooth import smooth


def _switch(x: UOp) -> int:
    """From here on the error of the asymptotic series, about exp(-2x), is negligible."""
    return 9 if x.dtype is dtypes.float32 else 20


def _asymptotic(order: int, x: UOp) -> list[float]:
    """The coefficients of x**-0.5, x**-1.5 and so on."""
    terms = 14 if x.dtype is dtypes.float32 else 30
    ratios = (((2 * k - 1) ** 2 - 4 * order * order) / (8 * k) for k in range(1, terms))
    return list(itertools.accumulate(ratios, operator.mul, initial=1 / math.sqrt(2 * math.pi)))


def _scaled_bessel(order: int, x: UOp) -> UOp:
    """For x >= 0: the power series, and further out the asymptotic one."""
    switch, terms = _switch(x), 16 if x.dtype is dtypes.float32 else 36
    scale = switch * switch / 4  # It keeps the last coefficients from underflowing.
    power = [scale**k / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]
    near = polynomial(x * x / (4 * scale), power) * exp(-x)
    far = polynomial(1 / x, _asymptotic(order, x)) / sqrt(x)
    return build.where(x < switch, near * (x * 0.5) if order else near, far)


def _slope(order: int, x: UOp, near: UOp) -> UOp:
    """`near` is a difference of the two functions, which cancels far out. There the series is differentiated."""
    wide = build.cast(x, dtypes.float32) if x.dtype.is_narrow_float else x
    is_far = abs(wide) >= _switch(wide)
    r = 1 / build.where(is_far, abs(wide), 1)
    far = r * sqrt(r) * polynomial(r, [-(k + 0.5) * c for k, c in enumerate(_asymptotic(order, wide))])
    return build.where(is_far, build.cast(far if order else build.where(x < 0, -far, far), x.dtype), near)


def _i0e_formula(x: UOp) -> UOp:
    return _scaled_bessel(0, abs(x))


def _i1e_formula(x: UOp) -> UOp:
    return copysign(_scaled_bessel(1, abs(x)), x)


def _i0e_slope(out: Array, x: Array) -> Array:
    return apply(_slope, 0, x, bessel_i1e(x) - sign(x) * out, weak=x.weak_type)


def _i1e_slope(out: Array, x: Array) -> Array:
    at_zero = x == 0
    slope = bessel_i0e(x) - out * (sign(x) + 1 / select(at_zero, full_like(x, 1), x))
    return apply(_slope, 1, x, select(at_zero, full_like(x, 0.5), slope), weak=x.weak_type)


_i0e = smooth("bessel_i0e", FLOAT, _i0e_formula, _i0e_slope)
_i1e = smooth("bessel_i1e", FLOAT, _i1e_formula, _i1e_slope)


def bessel_i0e(x: ArrayLike) -> Array:
    """`exp(-abs(x))` times the modified Bessel function of the first kind and order 0."""
    return _i0e(x)


def bessel_i1e(x: ArrayLike) -> Array:
    """`exp(-abs(x))` times the modified Bessel function of the first kind and order 1."""
    return _i1e(x)
