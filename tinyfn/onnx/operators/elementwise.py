"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax, nn
from tinyfn.core.array import Array
from tinyfn.core.trace import Tracer
from tinyfn.onnx.formats import (
    DType,
    Rounding,
    converted,
    dtype_of,
    is_float,
    is_integer,
    widened,
)
from tinyfn.onnx.rules import Data, Flag, Measured, Setting, rule, rules
from tinyfn.onnx.values import (
    items_of,
)

_LARGEST_UNROLLED_POWER = 16


def _unary(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x).astype(x.dtype)


rules(
    Abs=_unary(fnp.abs),
    Acos=_unary(fnp.arccos),
    Acosh=_unary(fnp.arccosh),
    Asin=_unary(fnp.arcsin),
    Asinh=_unary(fnp.arcsinh),
    Atan=_unary(fnp.arctan),
    Atanh=_unary(fnp.arctanh),
    Ceil=_unary(fnp.ceil),
    Cos=_unary(fnp.cos),
    Cosh=_unary(fnp.cosh),
    Erf=_unary(lambda x: lax.erf(widened(x))),
    Exp=_unary(fnp.exp),
    Expm1=_unary(fnp.expm1),
    Floor=_unary(fnp.floor),
    Log=_unary(fnp.log),
    Log1p=_unary(fnp.log1p),
    Round=_unary(fnp.round),
    Sign=_unary(fnp.sign),
    Sin=_unary(fnp.sin),
    Sinh=_unary(fnp.sinh),
    Sqrt=_unary(fnp.sqrt),
    Tan=_unary(fnp.tan),
    Tanh=_unary(fnp.tanh),
    Neg=lambda x: -x,
    Reciprocal=lambda x: 1 / x,
    Add=lambda a, b: a + b,
    Sub=lambda a, b: a - b,
    Mul=lambda a, b: a * b,
    Div=lambda a, b: lax.div(*fnp.broadcast_arrays(a, b)) if is_integer(a.dtype) else a / b,
    Max=lambda *xs: functools.reduce(fnp.maximum, xs),
    Min=lambda *xs: functools.reduce(fnp.minimum, xs),
    Sum=lambda *xs: functools.reduce(fnp.add, map(widened, xs)).astype(xs[0].dtype),
    Mean=lambda *xs: (functools.reduce(fnp.add, map(widened, xs)) / len(xs)).astype(xs[0].dtype),
)

rules(
    Equal=lambda a, b: a == b,
    Greater=lambda a, b: a > b,
    GreaterOrEqual=lambda a, b: a >= b,
    Less=lambda a, b: a < b,
    LessOrEqual=lambda a, b: a <= b,
    IsNaN=lambda x: fnp.isnan(x),
    Not=lambda x: ~x,
    And=lambda a, b: a & b,
    Or=lambda a, b: a | b,
    Xor=lambda a, b: a ^ b,
    BitwiseNot=lambda x: ~x,
    BitwiseAnd=lambda a, b: a & b,
    BitwiseOr=lambda a, b: a | b,
    BitwiseXor=lambda a, b: a ^ b,
)

rules(
    Relu=_unary(nn.relu),
    Sigmoid=_unary(nn.sigmoid),
    Softplus=_unary(nn.softplus),
    Mish=_unary(nn.mish),
    HardSwish=_unary(nn.hard_swish),
    Softsign=lambda x: x / (1 + abs(x)),
    Celu=lambda x, alpha: nn.celu(x, alpha),
    Elu=lambda x, alpha: nn.elu(x, alpha),
    Selu=lambda x, alpha, gamma: gamma * nn.elu(x, alpha),
    Swish=lambda x, alpha: x * nn.sigmoid(alpha * x),
    HardSigmoid=lambda x, alpha, beta: fnp.clip(alpha * x + beta, 0, 1),
    LeakyRelu=lambda x, alpha: fnp.where(x < 0, alpha * x, x),
    PRelu=lambda x, slope: fnp.where(x < 0, slope * x, x),
    ThresholdedRelu=lambda x, alpha: fnp.where(x > alpha, x, 0),
    Shrink=lambda x, bias, lambd: fnp.where(x < -lambd, x + bias, fnp.where(x > lambd, x - bias, 0)).astype(
        x.dtype
    ),
)


@rule("Gelu")
def gelu(x: Array, *, approximate: Literal["none", "tanh"]) -> Array:
    return nn.gelu(x, approximate=approximate == "tanh")


@rule("Pow")
def power(x: Array, exponent: Setting) -> Array:
    """A small whole exponent, as in the `x**2` of a norm, becomes multiplications."""
    is_constant = exponent.size == 1 and exponent.ndim <= x.ndim and not isinstance(exponent, Tracer)
    if is_constant and exponent.item() in range(_LARGEST_UNROLLED_POWER + 1):
        return lax.integer_pow(x, int(exponent.item()))
    if is_float(x.dtype):
        return fnp.power(widened(x), exponent.astype(widened(x).dtype)).astype(x.dtype)
    if is_float(exponent.dtype):
        return fnp.power(x.astype(np.float64), exponent.astype(np.float64)).astype(x.dtype)
    # A negative power of an integer is a fraction that rounds to zero, unless the integer is 1 or -1.
    whole = fnp.power(x.astype(np.int64), abs(exponent).astype(np.int64)).astype(x.dtype)
    return fnp.where((exponent < 0) & (abs(x) != 1), 0, whole)


@rule("Mod")
def remainder(a: Array, b: Array, *, fmod: Flag) -> Array:
    if fmod:
        return fnp.fmod(a, b)
    return fnp.copysign(a % b, b) if is_float(a.dtype) else a % b


@rule("BitShift")
def shift(x: Array, count: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    return x << count if direction == "LEFT" else x >> count


@rule("IsInf")
def is_infinite(x: Array, *, detect_negative: Flag, detect_positive: Flag) -> Array:
    return fnp.isinf(x) & fnp.where(x < 0, bool(detect_negative), bool(detect_positive))


@rule("Clip")
def clip(x: Array, low: Setting | None = None, high: Setting | None = None) -> Array:
    x = x if low is None else fnp.maximum(x, low.reshape(()))
    return x if high is None else fnp.minimum(x, high.reshape(()))


@rule("Where")
def where(condition: Array, a: Data, b: Data) -> Array:
    return fnp.where(condition, a, b)


@rule("Dropout")
def dropout(x: Array, ratio: Setting | None = None, training: Setting | None = None, *, seed: int = 0) -> Any:
    """Outside training it does nothing. In training it is random, and a pure function has no source for that."""
    is_off = (
        training is None or items_of(training) == [False] or (ratio is not None and items_of(ratio) == [0])
    )
    if not is_off:
        raise NotImplementedError(
            "tinyfn does not support Dropout in training mode, or in a mode that is traced."
        )
    return x, fnp.ones(x.shape, bool)


@rule("Cast")
def cast(x: Array, *, to: int, saturate: Flag = 1, round_mode: Rounding = "up") -> Array:
    return converted(x, dtype_of(to), bool(saturate), round_mode)


@rule("CastLike")
def cast_like(
    x: Array, target: Measured, *, like: DType | None, saturate: Flag = 1, round_mode: Rounding = "up"
) -> Array:
    """`like` is the target's type, if that is a narrow one."""
    return converted(x, target.dtype if like is None else like, bool(saturate), round_mode)


@rule("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    if dtype_of(to).itemsize != x.itemsize:
        raise TypeError(f"{x.dtype} and {dtype_of(to)} differ in width.")
    return x.view(dtype_of(to))
