"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax import coefficients as fit
from tinyfn.lax import elementwise
from tinyfn.lax.formulas import bits_of, copysign, exp, log, log1p, polynomial, sqrt
from tinyfn.lax.operands import FLOAT
from tinyfn.lax.smooth import smooth

# From M. Giles, "Approximating the erfinv function" (2010). JAX draws its normal numbers with these.
# fmt: off
_GILES_CENTRE = (
    1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087,
    -4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08,
)
_GILES_TAIL = (
    2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773,
    -0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257,
)
# fmt: on
_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


def _upper_tail(x: UOp) -> UOp:
    """erfc for x >= 0. The square in `exp(-x * x)` is split, so that its larger part is exact."""
    single = x.dtype is dtypes.float32
    x = x.apply(Op.MIN, 10.5 if single else 28)
    head = build.bitcast(bits_of(x) & -(1 << (12 if single else 27)), x.dtype)
    scaled = polynomial((x - 4) / (x + 4), fit.ERFC_32 if single else fit.ERFC_64) / (1 + 2 * x)
    rest = (head - x) * (head + x)  # Under 0.09, or 3e-5 in float64, so a short series gives its exponential.
    series = [1 / math.factorial(k) for k in range(6 if single else 4)]
    return scaled * polynomial(rest, series) * exp(-head * head)


def _erf_formula(x: UOp) -> UOp:
    square = x * x
    if x.dtype is dtypes.float32:
        quotient = x * polynomial(square, fit.ERF_TOP_32) / polynomial(square, fit.ERF_BOTTOM_32)
        return build.clamp(build.where(abs(x) > 3.92, x, quotient), -1, 1)
    return build.where(square > 1, copysign(1 - _upper_tail(abs(x)), x), x * polynomial(square, fit.ERF_64))


def _erfc_formula(x: UOp) -> UOp:
    tail = build.where(x.eq(0), 1, _upper_tail(abs(x)))
    return build.where(x < 0, 2 - tail, tail)


def _erf_inv_formula(x: UOp) -> UOp:
    if x.dtype is dtypes.float32:
        w = -log1p(-x * x)
        ratio = build.where(w < 5, polynomial(w - 2.5, _GILES_CENTRE), polynomial(sqrt(w) - 3, _GILES_TAIL))
    else:
        w = -log((1 - x) * (1 + x))
        near = polynomial(sqrt(w) - 3.25, fit.ERF_INV_TAIL_64)
        far = polynomial(sqrt(w) - 5, fit.ERF_INV_FAR_TAIL_64)
        ratio = build.where(
            w < 6.25, polynomial(w - 3.125, fit.ERF_INV_CENTRE_64), build.where(w < 16, near, far)
        )
    return x * build.where(abs(x).eq(1), math.inf, ratio)


_erf = smooth("erf", FLOAT, _erf_formula, lambda out, x: _SLOPE_AT_ZERO * elementwise.exp(-x * x))
_erfc = smooth("erfc", FLOAT, _erfc_formula, lambda out, x: -_SLOPE_AT_ZERO * elementwise.exp(-x * x))
_erf_inv = smooth(
    "erf_inv", FLOAT, _erf_inv_formula, lambda out, x: elementwise.exp(out * out) / _SLOPE_AT_ZERO
)


def erf(x: ArrayLike) -> Array:
    """The error function: the integral of `2 / sqrt(pi) * exp(-t * t)` from 0 to `x`."""
    return _erf(x)


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate where it is tiny."""
    return _erfc(x)


def erf_inv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return _erf_inv(x)
