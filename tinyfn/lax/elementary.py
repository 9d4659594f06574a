"""Roots, hyperbolic functions and inverse trigonometric functions, composed from the IR's few.

The complex inverses follow W. Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
"""

from __future__ import annotations

import math

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir import build
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.elementwise import rsqrt
from tinyfn.lax.formulas import copysign, exp, log1p, real_and_imag, sqrt
from tinyfn.lax.operands import FLOAT, INEXACT, unsupported
from tinyfn.lax.smooth import smooth

_HUGE = 2.0**28  # From here on, x * x + 1 is x * x even in float64.
_LOG_2 = math.log(2)


def _complex(real: UOp, imag: UOp) -> UOp:
    return build.elementwise(Op.COMPLEX, real, imag)


def _sqrt_parts(real: UOp, imag: UOp) -> tuple[UOp, UOp]:
    return real_and_imag(sqrt(_complex(real, imag)))


def _swapped(z: UOp) -> UOp:
    """`i * conj(z)`, which turns each circular function into its hyperbolic twin and keeps signed zeros."""
    return _complex(*real_and_imag(z)[::-1])


def _exp2_formula(x: UOp) -> UOp:
    return exp(x * _LOG_2) if x.dtype.is_complex else x.like(2).apply(Op.POW, x)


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
    if x.dtype.is_complex:
        a, b = real_and_imag(x)
        return _complex(_sinh_formula(a) * b.apply(Op.COS), _cosh_formula(a) * b.apply(Op.SIN))
    size = abs(x)
    grown = size.apply(Op.EXPM1)
    return copysign(build.where(size < 80, 0.5 * (grown + grown / (grown + 1)), _half_exp(size)), x)


def _cosh_formula(x: UOp) -> UOp:
    if x.dtype.is_complex:
        a, b = real_and_imag(x)
        return _complex(_cosh_formula(a) * b.apply(Op.COS), _sinh_formula(a) * b.apply(Op.SIN))
    half = _half_exp(abs(x))
    return (half + 0.25 / half).apply(Op.MAX, 1)


def _asinh_formula(x: UOp) -> UOp:
    if x.dtype.is_complex:
        return _swapped(_asin_formula(_swapped(x)))
    size = abs(x)
    moderate = size < _HUGE
    logarithm = log1p(build.where(moderate, size + size * size / (1 + sqrt(1 + size * size)), size - 1))
    return copysign(build.where(moderate, logarithm, logarithm + _LOG_2), x)


def _acosh_formula(x: UOp) -> UOp:
    if x.dtype.is_complex:
        real, imag = real_and_imag(x)
        (a, b), (c, d) = _sqrt_parts(real - 1, imag), _sqrt_parts(real + 1, imag)
        return _complex(_asinh_formula(a * c + b * d), 2 * b.apply(Op.ATAN2, c))
    moderate = x < _HUGE
    logarithm = log1p(x - 1 + build.where(moderate, sqrt((x - 1) * (x + 1)), 0))
    return build.where(x < 1, math.nan, build.where(moderate, logarithm, logarithm + _LOG_2))


def _atanh_formula(x: UOp) -> UOp:
    if x.dtype.is_complex:
        real, imag = real_and_imag(x)
        size = abs(real)
        stretch = 0.25 * log1p(4 * size / ((1 - size) * (1 - size) + imag * imag))
        return _complex(
            copysign(stretch, real), 0.5 * (2 * imag).apply(Op.ATAN2, (1 - size) * (1 + size) - imag * imag)
        )
    size = abs(x)
    return copysign(0.5 * log1p(2 * size / (1 - size)), x)


def _asin_formula(x: UOp) -> UOp:
    if x.dtype.is_complex:
        real, imag = real_and_imag(x)
        (a, b), (c, d) = _sqrt_parts(1 - real, -imag), _sqrt_parts(1 + real, imag)
        return _complex(real.apply(Op.ATAN2, a * c - b * d), _asinh_formula(a * d - b * c))
    return x.apply(Op.ATAN2, sqrt((1 - x) * (1 + x)))


def _acos_formula(x: UOp) -> UOp:
    if x.dtype.is_complex:
        real, imag = real_and_imag(x)
        (a, b), (c, d) = _sqrt_parts(1 - real, -imag), _sqrt_parts(1 + real, imag)
        return _complex(2 * a.apply(Op.ATAN2, c), _asinh_formula(b * c - a * d))
    return sqrt((1 - x) * (1 + x)).apply(Op.ATAN2, x)


def _atan_formula(x: UOp) -> UOp:
    return _swapped(_atanh_formula(_swapped(x))) if x.dtype.is_complex else x.apply(Op.ATAN2, 1)


_exp2 = smooth("exp2", INEXACT, _exp2_formula, lambda out, x: out * _LOG_2)
_cbrt = smooth("cbrt", FLOAT, _cbrt_formula, lambda out, x: (1 / 3) / (out * out))
_sinh = smooth("sinh", INEXACT, _sinh_formula, lambda out, x: cosh(x))
_cosh = smooth("cosh", INEXACT, _cosh_formula, lambda out, x: sinh(x))
_asinh = smooth("asinh", INEXACT, _asinh_formula, lambda out, x: rsqrt(x * x + 1))
_acosh = smooth("acosh", INEXACT, _acosh_formula, lambda out, x: rsqrt(x - 1) * rsqrt(x + 1))
_atanh = smooth("atanh", INEXACT, _atanh_formula, lambda out, x: 1 / ((1 - x) * (1 + x)))
_asin = smooth("asin", INEXACT, _asin_formula, lambda out, x: rsqrt((1 - x) * (1 + x)))
_acos = smooth("acos", INEXACT, _acos_formula, lambda out, x: -rsqrt((1 - x) * (1 + x)))
_atan = smooth("atan", INEXACT, _atan_formula, lambda out, x: 1 / (x * x + 1))


def exp2(x: ArrayLike, *, accuracy: None = None) -> Array:
    """2 to the power `x`."""
    unsupported("exp2", accuracy=accuracy)
    return _exp2(x)


def cbrt(x: ArrayLike, *, accuracy: None = None) -> Array:
    """The real cube root."""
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
