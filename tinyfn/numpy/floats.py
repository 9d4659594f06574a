"""Functions on the representation of floats: signs, exponents, neighbours and special values."""

from __future__ import annotations

import math

import ml_dtypes

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.core.promotion import inexact_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.numpy.arithmetic import aligned
from tinyfn.numpy.conversion import astype
from tinyfn.numpy.logic import isnan, isneginf, isposinf
from tinyfn.numpy.manipulation import broadcast_arrays
from tinyfn.numpy.operands import floating, inexact_pair, number, pair, strong
from tinyfn.numpy.selection import where


def _has_sign(x: UOp) -> UOp:
    return build.signed_bits(x) < 0 if x.dtype.is_float else x < 0


def signbit(x: ArrayLike, /) -> Array:
    """Whether the sign bit is set, as it is for -0.0."""
    x = number("signbit", x)
    if x._aval.dtype.is_complex:
        raise ValueError(f"signbit: {x.dtype} has two signs. Test the real and imaginary parts.")
    return apply(_has_sign, x)


def _with_sign(x: UOp, y: UOp) -> UOp:
    return build.where(_has_sign(y), -abs(x), abs(x))


def _floats(caller: str, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    x, y, _, _ = inexact_pair(caller, x, y)
    return floating(caller, x), y


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    x1, x2 = _floats("copysign", x1, x2)
    return apply(_with_sign, x1, x2, weak=x1._aval.weak and x2._aval.weak)


def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The float next to `x` in the direction of `y`."""
    return lax.nextafter(*broadcast_arrays(*_floats("nextafter", x, y)))


def spacing(x: ArrayLike, /) -> Array:
    """The signed distance to the next float farther from zero. As in NumPy, float16 looks upward instead."""
    x = floating("spacing", x)
    towards = math.inf if x._aval.dtype is dtypes.float16 else copysign(math.inf, x)
    gap = nextafter(x, towards) - x
    least = float(ml_dtypes.finfo(x.dtype).smallest_subnormal)  # The subtraction may flush it to zero.
    return strong(where(gap == 0, copysign(least, towards).astype(x.dtype), gap))


def _layout(dtype: DType) -> tuple[int, int]:
    """The number of fraction bits, and the exponent's bias."""
    info = ml_dtypes.finfo(dtype.storage)
    return int(info.nmant), 1 - int(info.minexp)


def _two_to(exponent: UOp, dtype: DType) -> UOp:
    fraction_bits, bias = _layout(dtype)
    return build.bitcast(build.cast(exponent + bias, dtypes.SIGNED[dtype.itemsize]) << fraction_bits, dtype)


def _scaled(x: UOp, exponent: UOp) -> UOp:
    """Three normal powers of two span every exponent that leaves a result finite and nonzero."""
    wide = build.cast(x, dtypes.float32) if x.dtype.is_narrow_float else x
    limit = _layout(wide.dtype)[1] - 1
    if exponent.dtype.itemsize >= 4:
        exponent = build.clamp(exponent, -3 * limit * exponent.dtype.is_signed, 3 * limit)
    wide, rest = aligned("ldexp", wide, build.cast(exponent, dtypes.int32))
    steps = []
    for _ in range(3):
        steps.append(build.clamp(rest, -limit, limit))
        rest -= steps[-1]
    for step in reversed(steps):  # The largest comes last, so that only it can round.
        wide *= _two_to(step, wide.dtype)
    return build.cast(wide, x.dtype)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2` for integers `x2`, even where the power alone would overflow."""
    x1, x2 = number("ldexp", x1), number("ldexp", x2)
    if x1._aval.dtype.is_complex or x2._aval.dtype.is_inexact:
        raise ValueError(f"ldexp needs real numbers and integer exponents, got {x1.dtype} and {x2.dtype}.")
    return apply(_scaled, convert(x1, inexact_dtype(x1._aval.dtype)), x2)


def _exponent(x: UOp) -> UOp:
    x = build.cast(x, dtypes.float32) if x.dtype.is_narrow_float else x
    fraction_bits, bias = _layout(x.dtype)
    magnitude = build.signed_bits(abs(x))
    subnormal_by = (magnitude.apply(Op.CLZ) - (x.dtype.bits - fraction_bits - 1)).apply(Op.MAX, 0)
    exponent = (magnitude >> fraction_bits).apply(Op.MAX, 1) - subnormal_by - (bias - 1)
    return build.cast(build.where(x.ne(0) & (abs(x) < math.inf), exponent, 0), dtypes.int32)


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A fraction with magnitude in [0.5, 1) and an exponent, such that `x == fraction * 2**exponent`."""
    x = floating("frexp", x)
    exponent = apply(_exponent, x)
    return apply(_scaled, x, -exponent), exponent


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, `x2` where it is zero, and 1 where it is positive."""
    x1, x2 = _floats("heaviside", x1, x2)
    return where(x1 < 0, 0, where(x1 > 0, 1, where(isnan(x1), x1, x2)))


def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The larger of each pair, preferring a number to NaN."""
    x1, x2, _, _ = pair("fmax", x1, x2)
    return where((x1 > x2) | isnan(x2), x1, x2)


def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The smaller of each pair, preferring a number to NaN."""
    x1, x2, _, _ = pair("fmin", x1, x2)
    return where((x1 < x2) | isnan(x2), x1, x2)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replaces NaN and the infinities; by default with zero and the largest finite values.

    `nan`, `posinf` and `neginf` are the replacements. `copy` has no effect, as arrays are immutable.

    Examples:
        >>> fnp.nan_to_num(fnp.array([1.0, fnp.nan, fnp.inf]), posinf=9)
        Array([1., 0., 9.], dtype=float32)
    """
    # It is often mapped over a sampler's whole state.
    if isinstance(x, Array) and x._aval.dtype is dtypes.key:
        return x
    x = number("nan_to_num", x)
    if x._aval.dtype.is_complex:
        return lax.complex(*(nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag)))
    if not x._aval.dtype.is_float:
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    result = x
    for test, value, default in [(isnan, nan, 0), (isposinf, posinf, largest), (isneginf, neginf, -largest)]:
        result = where(test(x), astype(default if value is None else value, x.dtype), result)
    return result
