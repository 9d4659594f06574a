"""Elementary functions as branch-free arithmetic that vectorises, for targets whose math library is scalar.

Each reduces its argument to a short interval and sums a Taylor series there, to as many terms as the
dtype needs. docs/accuracy.md has the measured errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.build import bitcast, cast, signed_bits, where
from tinyfn.ir.math.threefry import threefry
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


class _Format(NamedTuple):
    mantissa: int  # Its number of stored bits.
    bias: int  # Of the exponent.
    exp_terms: int  # How many terms each series needs.
    log_terms: int
    sine_terms: int
    ln2_high: float  # The leading bits of log(2): few enough that their product with any exponent is exact.
    ln2_low: float  # The rest of log(2).


_FORMATS = {
    dtypes.float32: _Format(23, 127, 7, 4, 5, 0.693359375, math.log(2) - 0.693359375),
    dtypes.float64: _Format(52, 1023, 13, 10, 9, 0.6931471803691238, 1.9082149292705877e-10),
}
# Pi / 2 as its first 25 bits and the rest. For angles up to the limit, the first times the quadrant's number is exact.
_HALF_PI = (1.5707963109016418, 1.5893254773528196e-08)
TRIGONOMETRIC_LIMIT = 2.0**28


def _fma(a: UOp, b: UOp | float, c: UOp | float) -> UOp:
    return a.apply(Op.FMA, b, c)


def _series(x: UOp, coefficients: Sequence[float]) -> UOp:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _with_sign_of(magnitude: UOp, x: UOp) -> UOp:
    return bitcast(signed_bits(magnitude) | (signed_bits(x) & -(1 << x.dtype.bits - 1)), x.dtype)


def _reduced_exp(x: UOp) -> tuple[UOp, UOp]:
    """`(q, n)` with `exp(x) == (1 + q) * 2**n`. `n` is shifted to where a float's exponent is."""
    form = _FORMATS[x.dtype]
    rounder = 1.5 * 2.0**form.mantissa  # Adding it leaves the nearest integer in the lowest bits.
    shifted = _fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = _fma(n, -form.ln2_low, _fma(n, -form.ln2_high, x))
    tail = _series(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    return _fma(tail, r * r, r), signed_bits(shifted) << form.mantissa


def _exp_limits(x: UOp) -> tuple[float, float]:
    """Outside these, the exponential is subnormal or overflows."""
    bias = _FORMATS[x.dtype].bias
    margin = 1 - 2.0 ** -(_FORMATS[x.dtype].mantissa + 1)
    return (1 - bias) * math.log(2) * margin, (bias + 1) * math.log(2) * margin


def exp(x: UOp) -> UOp:
    q, n = _reduced_exp(x)
    low, high = _exp_limits(x)
    return where(x <= high, where(x < low, 0, bitcast(signed_bits(q + 1) + n, x.dtype)), x + math.inf)


def expm1(x: UOp) -> UOp:
    q, n = _reduced_exp(x)
    half = bitcast(signed_bits(x.like(0.5)) + n, x.dtype)  # The whole power of two may overflow.
    result = where(abs(x) < 0.25, _with_sign_of(q, x), _fma(half, q, half - 0.5) * 2)
    return where(x <= _exp_limits(x)[1], where(x < -40, -1, result), x + math.inf)


def tanh(x: UOp) -> UOp:
    magnitude = abs(x)
    q, n = _reduced_exp(where(magnitude > 20, 20, magnitude) * 2)
    scale = bitcast(signed_bits(x.like(1)) + n, x.dtype)
    grown = _fma(scale, q, scale - 1)
    return _with_sign_of(grown / (grown + 2), x)


def _log_of_normal(x: UOp, more_exponent: UOp | None = None, correction: UOp | None = None) -> UOp:
    """With `x == (1 + f) * 2**e` and `s == f / (2 + f)`, the logarithm of `1 + f` is `2 * atanh(s)`."""
    form = _FORMATS[x.dtype]
    least = signed_bits(x.like(math.sqrt(0.5)))
    above = signed_bits(x) - least
    e = cast(cast(above >> form.mantissa, dtypes.int32), x.dtype)
    e = e + more_exponent if more_exponent else e
    f = bitcast((above & (1 << form.mantissa) - 1) + least, x.dtype) - 1
    s = f / (f + 2)
    z, half_square = s * s, f * f * 0.5
    tail = _fma(z, _series(z, [2 / (2 * k + 3) for k in range(form.log_terms)]), half_square)
    small = _fma(e, form.ln2_low, correction) if correction else e * form.ln2_low
    return _fma(e, form.ln2_high, f - (half_square - _fma(s, tail, small)))


def _log_edges(x: UOp, result: UOp) -> UOp:
    return where(x > 0, where(x < math.inf, result, x), where(x.eq(0), x.like(-math.inf), math.nan))


def log(x: UOp) -> UOp:
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    normal = where(subnormal, x * 2.0**form.mantissa, x)
    return _log_edges(x, _log_of_normal(normal, where(subnormal, x.like(-form.mantissa), 0)))


def log1p(x: UOp) -> UOp:
    whole = x + 1
    return where(whole.eq(1), x, _log_edges(whole, _log_of_normal(whole, None, (x - (whole - 1)) / whole)))


def sine_and_cosine(r: UOp) -> tuple[UOp, UOp]:
    """Of an angle between -pi / 4 and pi / 4."""
    z, terms = r * r, _FORMATS[r.dtype].sine_terms
    sine = _fma(r * z, _series(z, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms)]), r)
    return sine, _series(z, [(-1) ** k / math.factorial(2 * k) for k in range(terms + 1)])


def _quadrant(x: UOp) -> tuple[UOp, UOp, UOp]:
    """For float32: the sine and cosine of the distance to the nearest multiple of pi / 2, and which multiple."""
    wide, rounder = cast(x, dtypes.float64), 1.5 * 2.0**52
    shifted = _fma(wide, 2 / math.pi, rounder)
    k = shifted - rounder
    r = cast(_fma(k, -_HALF_PI[1], _fma(k, -_HALF_PI[0], wide)), x.dtype)
    sine, cosine = sine_and_cosine(r)
    return where(x.eq(0), x, sine), cosine, cast(signed_bits(shifted), dtypes.int32)


def _sine_after(quarter_turns: int, x: UOp) -> UOp:
    sine, cosine, k = _quadrant(x)
    k = k + quarter_turns
    return bitcast(signed_bits(where((k & 1).eq(0), sine, cosine)) ^ ((k & 2) << 30), x.dtype)


def _tan(x: UOp) -> UOp:
    sine, cosine, k = _quadrant(x)
    even = (k & 1).eq(0)
    return where(even, sine, -cosine) / where(even, cosine, sine)


def _power(x: UOp, y: UOp) -> UOp:
    """For float32, through float64, whose spare bits absorb the error that the exponent multiplies."""
    magnitude = abs(cast(x, dtypes.float64))
    logarithm = _log_edges(magnitude, _log_of_normal(magnitude))
    result = cast(exp(cast(y, dtypes.float64) * logarithm), x.dtype)
    result = where(y.eq(0) | abs(x).eq(1) & (y.eq(y) | x.eq(1)), 1, result)
    whole = y.apply(Op.FLOOR).eq(y)
    odd = whole & (y * 0.5).apply(Op.FLOOR).ne(y * 0.5)
    return where((x < 0) & (x > -math.inf) & ~whole, math.nan, where(odd, _with_sign_of(result, x), result))


def _arctangent(y: UOp, x: UOp) -> UOp:
    """For float32, through float64. Symmetries bring the angle within pi / 8 of an axis or a diagonal."""
    a, b = (abs(cast(each, dtypes.float64)) for each in (x, y))
    is_steep = a < b
    low, high = where(is_steep, a, b), where(is_steep, b, a)
    is_diagonal = low > high * math.tan(math.pi / 8)
    t = where(is_diagonal, low - high, low) / where(is_diagonal, low + high, high)
    t = where(a.eq(b), 0, t)  # Two zeros or two infinities have no quotient.
    angle = t * _series(t * t, [(-1) ** k / (2 * k + 1) for k in range(12)])
    angle = where(is_diagonal | low.eq(math.inf), angle + math.pi / 4, angle)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return _with_sign_of(abs(cast(where(signed_bits(x) < 0, math.pi - angle, angle), x.dtype)), y)


Formula = Callable[..., UOp]
_ANY_FLOAT: dict[Op, Formula] = {
    Op.EXP: exp,
    Op.EXPM1: expm1,
    Op.LOG: log,
    Op.LOG1P: log1p,
    Op.TANH: tanh,
    Op.LOGISTIC: lambda x: 1 / (1 + exp(-x)),
    Op.RSQRT: lambda x: 1 / x.apply(Op.SQRT),
}
# The trigonometric ones hold up to TRIGONOMETRIC_LIMIT.
FORMULAS: dict[tuple[Op, dtypes.DType], Formula] = {
    **{(op, dtype): formula for op, formula in _ANY_FLOAT.items() for dtype in _FORMATS},
    (Op.SIN, dtypes.float32): lambda x: _sine_after(0, x),
    (Op.COS, dtypes.float32): lambda x: _sine_after(1, x),
    (Op.TAN, dtypes.float32): _tan,
    (Op.POW, dtypes.float32): _power,
    (Op.ATAN2, dtypes.float32): _arctangent,
    (Op.THREEFRY, dtypes.uint64): lambda key, counter: threefry(key, counter, cast),
}
