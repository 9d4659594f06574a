"""Roots, hyperbolic functions and inverse trigonometric functions, composed from the IR's few."""

from __future__ import annotations

import math
from collections.abc import Callable

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build
from tinyfn.ir.math import complex_math
from tinyfn.ir.math.complex_math import HUGE, Pair
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import copysign, exp, log1p, real_and_imag, sqrt
from tinyfn.lax.operands import FLOAT, INEXACT, unsupported
from tinyfn.lax.smooth import smooth

_LOG_2 = math.log(2)


# Values at real arguments


def _exp2_formula(x: UOp) -> UOp:
    return x.like(2).apply(Op.POW, x)


def _cbrt_formula(x: UOp) -> UOp:
    """One Newton step removes the error of 1/3 as an exponent."""
    size = abs(x)
    rough = size.apply(Op.POW, 1 / 3)
    refined = rough + (size / (rough * rough) - rough) / 3
    return copysign(build.where((size > 0) & (size < math.inf), refined, size), x)


def _half_exp(x: UOp) -> UOp:
    """`exp(x) / 2`, which is finite a little further than `exp(x)`."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def _sinh_formula(x: UOp) -> UOp:
    size = abs(x)
    grown = size.apply(Op.EXPM1)
    return copysign(build.where(size < 80, 0.5 * (grown + grown / (grown + 1)), _half_exp(size)), x)


def _cosh_formula(x: UOp) -> UOp:
    half = _half_exp(abs(x))
    return (half + 0.25 / half).apply(Op.MAX, 1)


def _acosh_formula(x: UOp) -> UOp:
    moderate = x < HUGE
    logarithm = log1p(x - 1 + build.where(moderate, sqrt((x - 1) * (x + 1)), 0))
    return build.where(x < 1, math.nan, build.where(moderate, logarithm, logarithm + _LOG_2))


def _atanh_formula(x: UOp) -> UOp:
    size = abs(x)
    return copysign(0.5 * log1p(2 * size / (1 - size)), x)


def _asin_formula(x: UOp) -> UOp:
    return x.apply(Op.ATAN2, sqrt((1 - x) * (1 + x)))


def _acos_formula(x: UOp) -> UOp:
    return sqrt((1 - x) * (1 + x)).apply(Op.ATAN2, x)


def _atan_formula(x: UOp) -> UOp:
    return x.apply(Op.ATAN2, 1)


# Slopes of the inverse functions. A complex one is taken factor by factor: the product could overflow, or
# land on the other side of a branch cut.


def _rsqrt(x: UOp) -> UOp:
    return x.apply(Op.RSQRT)


def _one_minus_and_plus(real: UOp, imag: UOp) -> Pair:
    """`1 - z` and `1 + z`, with the signed zeros that tell the sides of a cut apart."""
    return build.elementwise(Op.COMPLEX, 1 - real, -imag), build.elementwise(Op.COMPLEX, 1 + real, imag)


def _asin_slope(x: UOp) -> UOp:
    if not x.dtype.is_complex:
        return _rsqrt((1 - x) * (1 + x))
    below, above = _one_minus_and_plus(*real_and_imag(x))
    return _rsqrt(below) * _rsqrt(above)


def _asinh_slope(x: UOp) -> UOp:
    if not x.dtype.is_complex:
        huge = abs(x) > HUGE
        moderate = build.where(huge, 0, x)
        return build.where(huge, 1 / abs(build.where(huge, x, 1)), _rsqrt(moderate * moderate + 1))
    real, imag = real_and_imag(x)
    return _asin_slope(build.elementwise(Op.COMPLEX, -imag, real))


def _acosh_slope(x: UOp) -> UOp:
    if not x.dtype.is_complex:
        return _rsqrt(x - 1) * _rsqrt(x + 1)
    below, above = _one_minus_and_plus(*real_and_imag(x))
    return _rsqrt(-below) * _rsqrt(above)


def _atanh_slope(x: UOp) -> UOp:
    return 1 / (1 - x) / (1 + x)


def _atan_slope(x: UOp) -> UOp:
    return 1 / (x - 1j) / (x + 1j) if x.dtype.is_complex else 1 / (x * x + 1)


def _of_operand(slope: Callable[[UOp], UOp]) -> Callable[[Array, Array], Array]:
    return lambda out, x: apply(slope, x, weak=x._aval.weak)


def _function(
    name: str,
    on_real: Callable[[UOp], UOp],
    on_parts: Callable[[UOp, UOp], Pair],
    slope: Callable[..., Array],
) -> Callable[..., Array]:
    def formula(x: UOp) -> UOp:
        return complex_math.of_parts(on_parts, x) if x.dtype.is_complex else on_real(x)

    return smooth(name, INEXACT, formula, slope)


_cbrt = smooth("cbrt", FLOAT, _cbrt_formula, lambda out, x: (1 / 3) / (out * out))
_exp2 = _function("exp2", _exp2_formula, complex_math.exp2, lambda out, x: out * _LOG_2)
_sinh = _function("sinh", _sinh_formula, complex_math.sinh, lambda out, x: cosh(x))
_cosh = _function("cosh", _cosh_formula, complex_math.cosh, lambda out, x: sinh(x))
_asinh = _function("asinh", complex_math.real_asinh, complex_math.asinh, _of_operand(_asinh_slope))
_acosh = _function("acosh", _acosh_formula, complex_math.acosh, _of_operand(_acosh_slope))
_atanh = _function("atanh", _atanh_formula, complex_math.atanh, _of_operand(_atanh_slope))
_asin = _function("asin", _asin_formula, complex_math.asin, _of_operand(_asin_slope))
_acos = _function("acos", _acos_formula, complex_math.acos, _of_operand(lambda x: -_asin_slope(x)))
_atan = _function("atan", _atan_formula, complex_math.atan, _of_operand(_atan_slope))


def exp2(x: ArrayLike, *, accuracy: None = None) -> Array:
    """2 to the power `x`. JAX's `accuracy` option must be None."""
    unsupported("exp2", accuracy=accuracy)
    return _exp2(x)


def cbrt(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The real cube root, which is negative for a negative `x`. JAX's `accuracy` option must be None."""
    unsupported("cbrt", accuracy=accuracy)
    return _cbrt(x)


def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine."""
    return _sinh(x)


def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine."""
    return _cosh(x)


def asinh(x: ArrayLike) -> Array:
    """The inverse of `sinh`."""
    return _asinh(x)


def acosh(x: ArrayLike) -> Array:
    """The inverse of `cosh` that is not negative."""
    return _acosh(x)


def atanh(x: ArrayLike) -> Array:
    """The inverse of `tanh`."""
    return _atanh(x)


def asin(x: ArrayLike) -> Array:
    """The inverse of `sin`, from -pi/2 to pi/2."""
    return _asin(x)


def acos(x: ArrayLike) -> Array:
    """The inverse of `cos`, from 0 to pi."""
    return _acos(x)


def atan(x: ArrayLike) -> Array:
    """The inverse of `tan`, from -pi/2 to pi/2."""
    return _atan(x)
