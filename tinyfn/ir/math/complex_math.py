"""Complex arithmetic and elementary functions, as formulas on real and imaginary parts.

Each function takes the two parts of each operand, in float32 or float64. The parts of a result are accurate
separately, also where one is far smaller than the other, and nothing overflows before the result does.
Signed zeros, infinities and NaN follow Annex G of the C standard.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tinyfn.ir import build
from tinyfn.ir.build import where
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp

Pair = tuple[UOp, UOp]

# An exponential of more than this is kept as two factors, since its product with a sine may still be finite.
_SPLIT_EXPONENT = 80


# Real helpers


def _is_finite(x: UOp) -> UOp:
    return abs(x) < math.inf


def _is_infinite(x: UOp) -> UOp:
    return abs(x).eq(math.inf)


def _nearly_overflows(x: UOp) -> UOp:
    return x > float(np.finfo(x.dtype.storage).max) / 4


def _larger(a: UOp, b: UOp) -> UOp:
    return abs(a).apply(Op.MAX, abs(b))


def _smaller(a: UOp, b: UOp) -> UOp:
    return abs(a).apply(Op.MIN, abs(b))


def signed(x: UOp, model: UOp) -> UOp:
    """`x`, negated where the sign bit of `model` is set."""
    return where(build.signed_bits(model) < 0, -x, x)


def _times(x: UOp, y: UOp) -> UOp:
    """A product in which a zero is exact, and so wins over infinity and NaN."""
    product = x * y
    return where(product.ne(product) & (x.eq(0) | y.eq(0)), signed(signed(x.like(0), x), y), product)


def _square_terms(x: UOp) -> list[UOp]:
    """Three floats whose sum is `x * x`. Each multiplies two halves of the digits of `x`, and so is exact."""
    dropped = np.finfo(x.dtype.storage).nmant // 2 + 1
    high = build.bitcast(build.signed_bits(x) & -(1 << dropped), x.dtype)
    low = x - high
    return [high * high, 2 * high * low, low * low]


def _compensated_sum(terms: Sequence[UOp]) -> UOp:
    """As accurate as a sum in twice the precision: Knuth's two-sum recovers the error of each addition."""
    total, errors = terms[0], terms[0].like(0)
    for term in terms[1:]:
        rounded = total + term
        added = rounded - total
        total, errors = rounded, errors + ((total - (rounded - added)) + (term - added))
    return total + errors


# Arithmetic


def hypot(a: UOp, b: UOp) -> UOp:
    large, small = _larger(a, b), _smaller(a, b)
    ratio = small / large
    length = where(large.eq(0), 0, large * (1 + ratio * ratio).apply(Op.SQRT))
    return where(_is_infinite(a) | _is_infinite(b), math.inf, length)


def direction(a: UOp, b: UOp) -> Pair:
    """The point of the unit circle towards `(a, b)`, or zero for zero. It can be differentiated."""
    size = _larger(a, b).apply(Op.STOP_GRADIENT)
    is_zero, is_infinite = size.eq(0), size.eq(math.inf)
    unit = where(is_zero, 1, size)
    p, q = (where(_is_infinite(x), signed(x.like(1), x), x / unit) for x in (a, b))
    length = where(is_zero, 1, p * p + q * q).apply(Op.SQRT)
    undefined = is_infinite & abs(a).eq(abs(b))
    x, y = (where(is_zero, 0, where(undefined, math.nan, part / length)) for part in (p, q))
    return x, y


def multiply(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    return a * c - b * d, a * d + b * c


def square(a: UOp, b: UOp) -> Pair:
    """Factored, the real part neither cancels nor overflows early. It can be differentiated."""
    return _times(a - b, a + b), _times(a, b) * 2


def divide(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    """Smith's method, which does not square the divisor."""
    wide = abs(c) >= abs(d)
    large, small, p, q = where(wide, c, d), where(wide, d, c), where(wide, a, b), where(wide, b, a)
    ratio = small / large
    ratio = where(ratio.eq(ratio), ratio, 0)  # Zeros or infinities. A NaN still reaches `scale`.
    shrink = where(_nearly_overflows(_larger(a, b).apply(Op.MAX, abs(large))), a.like(0.5), 1)
    on_axis = ratio.eq(0)
    scale = large * shrink + where(on_axis & small.eq(small), 0, small * shrink * ratio)
    p, q = p * shrink, q * shrink
    p_part, q_part = (where(on_axis & (x * ratio).ne(x * ratio), 0, x * ratio) for x in (p, q))
    return (p + q_part) / scale, where(wide, q - p_part, p_part - q) / scale


def sqrt(a: UOp, b: UOp) -> Pair:
    """Operands at either end of the range are first scaled by an even power of two."""
    size = _larger(a, b)
    root_scale = where(_nearly_overflows(size), 0.5, where(size < 2.0**-100, a.like(2.0**32), 1))
    x, y = (part * root_scale * root_scale for part in (a, b))
    large = ((abs(x) + hypot(x, y)) * 0.5).apply(Op.SQRT) / root_scale
    small = where(large.eq(0), 0, abs(b) / (2 * large))
    large, small = (where(_is_infinite(b), math.inf, part) for part in (large, small))
    return where(a < 0, small, large), signed(where(a < 0, large, small), b)


def rsqrt(a: UOp, b: UOp) -> Pair:
    return divide(a.like(1), a.like(0), *sqrt(a, b))


# Exponentials


def _cosine_and_sine(a: UOp, b: UOp) -> Pair:
    """The cosine and sine of `b`. If `a` is infinite, `exp(a + ib)` has a known size even where `b` is not finite."""
    return where(_is_infinite(a) & ~_is_finite(b), 1, b.apply(Op.COS)), b.apply(Op.SIN)


def _from_polar(a: UOp, first: UOp, second: UOp, angle: UOp) -> Pair:
    """The number at `angle` whose length, an exponential of `a`, is `first * second`."""
    cosine, sine = _cosine_and_sine(a, angle)
    sine = where(a.eq(-math.inf) & sine.ne(sine), 0, sine)
    return first * cosine * second, where(sine.eq(0), sine, first * sine * second)


def exp(a: UOp, b: UOp) -> Pair:
    is_split = a > _SPLIT_EXPONENT
    first = where(is_split, a * 0.5, a).apply(Op.EXP)
    return _from_polar(a, first, where(is_split, first, 1), b)


def exp2(a: UOp, b: UOp) -> Pair:
    part = where((a > _SPLIT_EXPONENT) & _is_finite(a), (a * 0.5).apply(Op.FLOOR), 0)
    first, second = (a.like(2).apply(Op.POW, exponent) for exponent in (a - part, part))
    return _from_polar(a, first, second, b * math.log(2))


def expm1(a: UOp, b: UOp) -> Pair:
    real, imag = exp(a, b)
    half = (b * 0.5).apply(Op.SIN)
    return where(abs(a) < 1, a.apply(Op.EXPM1) * b.apply(Op.COS) - 2 * half * half, real - 1), imag


def logistic(a: UOp, b: UOp) -> Pair:
    """Uses the smaller of `exp(z)` and `exp(-z)`. Near a pole its sum with 1 cancels, so that comes from `expm1`."""
    left = a < 0
    real, imag = exp(-abs(a), where(left, b, -b))
    half = (b * 0.5).apply(Op.COS)
    near_axis = 2 * half * half + (-abs(a)).apply(Op.EXPM1) * b.apply(Op.COS)
    return divide(where(left, real, 1), where(left, imag, 0), where(abs(a) < 1, near_axis, real + 1), imag)


def _hyperbolic(a: UOp, b: UOp, odd: bool) -> Pair:
    """`sinh(a + ib)` if `odd`, and otherwise `cosh(a + ib)`."""
    is_split = abs(a) > _SPLIT_EXPONENT
    grown = where(is_split, abs(a) * 0.5, abs(a)).apply(Op.EXPM1)
    whole = grown + 1
    sinh_a = signed(0.5 * where(is_split, whole, grown + grown / whole), a)
    cosh_a, second = 0.5 * (whole + 1 / whole), where(is_split, whole, 1)
    sizes = (sinh_a, cosh_a) if odd else (cosh_a, sinh_a)
    real, imag = (_times(_times(x, wave), second) for x, wave in zip(sizes, _cosine_and_sine(a, b)))
    return real, imag


sinh, cosh = partial(_hyperbolic, odd=True), partial(_hyperbolic, odd=False)


def tanh(a: UOp, b: UOp) -> Pair:
    """From the addition formula, in terms that stay bounded."""
    angle = where(_is_infinite(a) & ~_is_finite(b), 0, b)
    t, sine, cosine = a.apply(Op.TANH), angle.apply(Op.SIN), angle.apply(Op.COS)
    decay = (-2 * abs(a)).apply(Op.EXP)
    sech_squared = 4 * decay / ((1 + decay) * (1 + decay))
    scale = t * t + cosine * cosine * sech_squared
    return where(a.eq(0), a, t / scale), where(b.eq(0), b, sine * cosine * sech_squared / scale)


def _mirrored(function: Callable[[UOp, UOp], Pair]) -> Callable[[UOp, UOp], Pair]:
    """Swapping the parts of its operand and of its result turns a hyperbolic function into its circular twin,
    and back. Unlike multiplying by i, that keeps signed zeros."""
    return lambda a, b: function(b, a)[::-1]


sin, tan = _mirrored(sinh), _mirrored(tanh)


def cos(a: UOp, b: UOp) -> Pair:
    return cosh(-b, a)


# Logarithms and powers


def _log_length(a: UOp, b: UOp, excess: UOp | None = None) -> UOp:
    """`log(hypot(a, b))`. Near the unit circle it comes from `excess`, an accurate `a*a + b*b - 1`."""
    large = _larger(a, b)
    ratio = where(large.eq(0), 0, _smaller(a, b) / large)
    rest = ratio * ratio
    if excess is not None:
        near = (excess > -0.5) & (excess < 3)
        large, rest = where(near, 1, large), where(near, excess, rest)
    result = large.apply(Op.LOG) + 0.5 * rest.apply(Op.LOG1P)
    return where(_is_infinite(a) | _is_infinite(b), math.inf, result)


def log(a: UOp, b: UOp) -> Pair:
    excess = _compensated_sum([a.like(-1), *_square_terms(_larger(a, b)), *_square_terms(_smaller(a, b))])
    return _log_length(a, b, excess), b.apply(Op.ATAN2, a)


def log1p(a: UOp, b: UOp) -> Pair:
    excess = _compensated_sum([2 * a, *_square_terms(b), *_square_terms(a)])
    return _log_length(a + 1, b, excess), b.apply(Op.ATAN2, a + 1)


def power(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    length, angle = log(a, b)
    real, imag = exp(_times(length, c) - _times(angle, d), _times(length, d) + _times(angle, c))
    is_zero = a.eq(0) & b.eq(0) & (c > 0)
    return where(is_zero, 0, real), where(is_zero, 0, imag)


def atan2(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    """With `y == a + ib` and `x == c + id`, this is `-i log((x + iy) / sqrt(x*x + y*y))`."""
    size = _larger(a, b).apply(Op.MAX, _larger(c, d))
    is_zero = size.eq(0)
    a, b, c, d = a / size, b / size, c / size, d / size
    real, imag = log(*divide(c - b, d + a, *sqrt(*multiply(c - b, d + a, c + b, d - a))))
    return where(is_zero, 0, imag), where(is_zero, 0, -real)


# Inverse functions, after W. Kahan, "Branch Cuts for Complex Elementary Functions" (1987)

HUGE = 2.0**28  # From here on, x * x + 1 is x * x even in float64.


def _is_huge(a: UOp, b: UOp) -> UOp:
    return (abs(a) > HUGE) | (abs(b) > HUGE)


def real_asinh(x: UOp) -> UOp:
    size = abs(x)
    moderate = size < HUGE
    excess = where(moderate, size + size * size / (1 + (1 + size * size).apply(Op.SQRT)), size - 1)
    return signed(excess.apply(Op.LOG1P) + where(moderate, x.like(0), math.log(2)), x)


def _inverse_sine_and_cosine(a: UOp, b: UOp) -> tuple[UOp, UOp, UOp]:
    """The real parts of `asin(a + ib)` and `acos(a + ib)`, and the size of their imaginary parts."""
    (p, q), (r, s) = sqrt(1 - a, -abs(b)), sqrt(1 + a, abs(b))
    huge = _is_huge(a, b)
    sine = a.apply(Op.ATAN2, where(huge, abs(b), p * r - q * s))
    cosine = where(huge, abs(b), p).apply(Op.ATAN2, where(huge, a, r)) * where(huge, a.like(1), 2)
    height = where(huge, _log_length(a, b) + math.log(2), real_asinh(p * s - q * r))
    return where(a.eq(0), a, sine), where(a.eq(0), math.pi / 2, cosine), height


def asin(a: UOp, b: UOp) -> Pair:
    angle, _, height = _inverse_sine_and_cosine(a, b)
    return angle, signed(height, b)


def acos(a: UOp, b: UOp) -> Pair:
    _, angle, height = _inverse_sine_and_cosine(a, b)
    return angle, signed(-height, b)


def acosh(a: UOp, b: UOp) -> Pair:
    _, angle, height = _inverse_sine_and_cosine(a, b)
    return height, signed(angle, b)


def atanh(a: UOp, b: UOp) -> Pair:
    """Far from the origin it is `1 / z` and a quarter turn. Beside the poles, `b * b` would underflow."""
    size, length, huge = abs(a), hypot(a, b), _is_huge(a, b)
    stretch = 0.25 * (4 * size / ((1 - size) * (1 - size) + b * b)).apply(Op.LOG1P)
    stretch = where(size.eq(1) & (abs(b) < 1 / HUGE), 0.5 * (math.log(2) - abs(b).apply(Op.LOG)), stretch)
    angle = 0.5 * (2 * b).apply(Op.ATAN2, (1 - size) * (1 + size) - b * b)
    real, imag = (where(length.eq(math.inf), 0, abs(part) / length / length) for part in (a, b))
    stretch = where(a.eq(0), 0, where(huge, real, stretch))
    return signed(stretch, a), where(huge & b.eq(b), signed(math.pi / 2 - imag, b), angle)


asinh, atan = _mirrored(asin), _mirrored(atanh)


def of_parts(formula: Callable[..., Pair], *operands: UOp) -> UOp:
    """One of these formulas, applied to complex nodes."""
    parts = [build.elementwise(part, z) for z in operands for part in (Op.REAL, Op.IMAG)]
    return build.elementwise(Op.COMPLEX, *formula(*parts))


# The operations of the IR that have a complex result and a formula here.
FORMULAS: dict[Op, Callable[..., Pair]] = {
    Op.SQRT: sqrt,
    Op.RSQRT: rsqrt,
    Op.EXP: exp,
    Op.EXPM1: expm1,
    Op.LOG: log,
    Op.LOG1P: log1p,
    Op.SIN: sin,
    Op.COS: cos,
    Op.TAN: tan,
    Op.TANH: tanh,
    Op.LOGISTIC: logistic,
    Op.MUL: multiply,
    Op.DIV: divide,
    Op.POW: power,
    Op.ATAN2: atan2,
}
