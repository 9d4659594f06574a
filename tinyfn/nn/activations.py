"""Elementwise activations.

Where one has pieces, a WHERE picks among them, and each piece is smooth by itself. So the derivatives
of every order follow from the ordinary rules, and at a corner the comparison decides which side counts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, normalize_axis, promote
from tinyfn.core.trace import Tracer
from tinyfn.ir import build
from tinyfn.ir.build import clamp, where
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import widened
from tinyfn.lax.operands import FLOAT, provided
from tinyfn.lax.smooth import smooth
from tinyfn.numerics.arguments import inexact, rounded_once

# The constants that give SELU a fixed point at mean 0 and variance 1 (Klambauer et al., 2017).
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_SATURATED = 1e3  # Beyond this, every gate is exactly 0 or 1, even in float64.


def _floating(formula: Callable[[UOp], UOp], x: Any) -> Array:
    (x,) = inexact(f"nn.{formula.__name__[1:]}", x)
    return apply(widened, formula, x, weak=x.weak_type)


def _gated(x: UOp, gate: Callable[[UOp], UOp]) -> UOp:
    """`x * gate(x)`, for a gate that rises from 0 to 1. Far out, the product or its slope would be 0 * inf."""
    if x.dtype.is_complex:
        return x * gate(x)
    far = abs(x) > _SATURATED
    near = where(far, 0, x)
    return where(x > _SATURATED, x, near * gate(near))


def _sigmoid_gated(
    name: str, logit: Callable[[UOp], UOp], logit_slope: Callable[[UOp], UOp | float]
) -> Callable[[ArrayLike], Array]:
    """`x * sigmoid(logit(x))`, for a rising `logit`.

    These are the hottest activations. With the slope written out, clamping `x` is enough to keep 0 * inf
    out of both, and that is cheaper than the selections of `_gated`.
    """

    def clamped(x: UOp) -> tuple[UOp, UOp]:
        """`x` held above the left end of the gate's rise, and between both ends."""
        above = x.like(-_SATURATED).apply(Op.MAX, x)
        return above, x.like(_SATURATED).apply(Op.MIN, above)

    def value(x: UOp) -> UOp:
        above, near = (x, x) if x.dtype.is_complex else clamped(x)
        return above * _sigmoid(logit(near))

    def slope(x: UOp) -> UOp:
        _, near = clamped(x)
        gate = _sigmoid(logit(near))
        return gate + near * logit_slope(near) * (gate * (1 - gate))

    with_slope = smooth(name, FLOAT, value, lambda out, x: apply(slope, x))

    def activation(given: ArrayLike) -> Array:
        (x,) = inexact(name, given)
        if isinstance(x, Tracer) and not x._aval.dtype.is_complex:
            return with_slope(x)
        return apply(widened, value, x, weak=x.weak_type)

    return activation


def _numeric(formula: Callable[[UOp], UOp], x: Any) -> Array:
    x, _ = promote(f"nn.{formula.__name__[1:]}", x, 0)
    return apply(formula, x, weak=x.weak_type)


def identity(x: ArrayLike) -> Array:
    """`x` itself, as an array."""
    return as_array(x, "nn.identity")


def _relu(x: UOp) -> UOp:
    return where(x <= 0, 0, x)


def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`, element by element. Its derivative at 0 is 0.

    Examples:
        >>> nn.relu(fnp.array([-1.5, 0.0, 2.0]))
        Array([0., 0., 2.], dtype=float32)
    """
    return _numeric(_relu, x)


def _relu6(x: UOp) -> UOp:
    return where(x >= 6, 6, _relu(x))


def relu6(x: ArrayLike) -> Array:
    """`x` clipped to between 0 and 6. Its derivative at both corners is 0."""
    x, _ = promote("nn.relu6", x, 6.0)
    return apply(_relu6, x, weak=x.weak_type)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x` where it is not negative, and `negative_slope * x` elsewhere.

    Examples:
        >>> nn.leaky_relu(fnp.array([-4.0, 3.0]), negative_slope=0.25)
        Array([-1.,  3.], dtype=float32)
    """
    x = as_array(x, "nn.leaky_relu")
    return fnp.where(x >= 0, x, x * negative_slope)


def _hard_tanh(x: UOp) -> UOp:
    return where(x > 1, 1, where(x < -1, -1, x) if x.dtype.lowest.real < 0 else x)


def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to between -1 and 1."""
    return _numeric(_hard_tanh, x)


def _hard_sigmoid(x: UOp) -> UOp:
    return _relu6(x + 3) / 6


def hard_sigmoid(x: ArrayLike) -> Array:
    """A ramp from 0 at x = -3 to 1 at x = 3."""
    return _floating(_hard_sigmoid, x)


def _hard_silu(x: UOp) -> UOp:
    return _gated(x, _hard_sigmoid)


def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`. Also called `hard_swish`."""
    return _floating(_hard_silu, x)


def _sigmoid(x: UOp) -> UOp:
    return x.apply(Op.LOGISTIC)


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`, which rises from 0 to 1, and so turns a logit into a probability.

    Examples:
        >>> nn.sigmoid(fnp.array([-fnp.inf, 0.0, 2.0])).round(2)
        Array([0.  , 0.5 , 0.88], dtype=float32)
    """
    return _floating(_sigmoid, x)


_silu = _sigmoid_gated("nn.silu", lambda x: x, lambda x: 1)


def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`. Also called `swish`. Unlike JAX's, it gives its limit of 0 at `-inf`.

    Examples:
        >>> nn.silu(fnp.array([-1.0, 0.0, 10.0])).round(2)
        Array([-0.27,  0.  , 10.  ], dtype=float32)
    """
    return _silu(x)


def _softplus(x: UOp) -> UOp:
    negative = x < 0
    return where(negative, 0, x) + where(negative, x, -x).apply(Op.EXP).apply(Op.LOG1P)


def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, without overflow: a smooth `relu`, often used to keep a parameter positive.

    Examples:
        >>> nn.softplus(fnp.array([-500.0, 500.0]))
        Array([  0., 500.], dtype=float32)
    """
    return _floating(_softplus, x)


def _log_sigmoid(x: UOp) -> UOp:
    return -_softplus(-x)


def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, accurate in both tails.

    Examples:
        >>> nn.log_sigmoid(fnp.array([-500.0, 0.0])).round(2)
        Array([-500.  ,   -0.69], dtype=float32)
    """
    return _floating(_log_sigmoid, x)


def _mish(x: UOp) -> UOp:
    return _gated(x, lambda x: _softplus(x).apply(Op.TANH))


def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`. Unlike JAX's, it gives its limit of 0 at `-inf`."""
    return _floating(_mish, x)


def _soft_sign(x: UOp) -> UOp:
    if x.dtype.is_complex:
        return x / (build.cast(abs(x), x.dtype) + 1)
    # Far out, the quotient's derivative cancels, and that of the distance from 1 does not.
    far, gap = abs(x) > 1, 1 / (abs(x) + 1)
    return where(far, where(x < 0, gap - 1, 1 - gap), where(far, 0, x) * gap)


def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + abs(x))`, which rises from -1 to 1. Unlike JAX's, it gives those limits at the infinities."""
    return _floating(_soft_sign, x)


def _sparse_plus(x: UOp) -> UOp:
    rise = where(abs(x) >= 1, 0, x + 1)
    return where(x >= 1, x, rise * rise * 0.25)


def sparse_plus(x: ArrayLike) -> Array:
    """`relu` with its corner rounded off by a parabola between -1 and 1."""
    return _floating(_sparse_plus, x)


def _sparse_sigmoid(x: UOp) -> UOp:
    return clamp(x + 1, 0, 2) * 0.5


def sparse_sigmoid(x: ArrayLike) -> Array:
    """A ramp from 0 at x = -1 to 1 at x = 1: the derivative of `sparse_plus`."""
    return _floating(_sparse_sigmoid, x)


@rounded_once
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`, a smooth `relu` that needs no exponential. A larger `b` makes it smoother."""
    x, b = inexact("nn.squareplus", x, b)
    # The results at x and -x multiply to b / 4, which gives the small one without cancellation.
    negative = x < 0
    size = fnp.where(negative, -x, x)
    huge = size > 1e18  # Its square may overflow, and `b` adds nothing to it.
    modest = fnp.where(huge, 1, size)
    larger = fnp.where(huge, size, (modest + fnp.sqrt(modest * modest + b)) * 0.5)
    return fnp.where(negative, 0.25 * b / fnp.where(negative, larger, 1), larger)


@rounded_once
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere, which levels off at `-alpha`.

    Examples:
        >>> nn.elu(fnp.array([-50.0, 0.0, 3.0])).round(2)
        Array([-1.,  0.,  3.], dtype=float32)
    """
    x, alpha = inexact("nn.elu", x, alpha)
    positive = x > 0
    # The inner `where` keeps an overflow in the unused piece out of the derivative.
    return fnp.where(positive, x, alpha * fnp.expm1(fnp.where(positive, 0, x)))


@rounded_once
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere, so the slope is continuous."""
    x, alpha = inexact("nn.celu", x, alpha)
    positive = x > 0
    return fnp.where(positive, x, alpha * fnp.expm1(fnp.where(positive, 0, x) / alpha))


@rounded_once
def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that activations keep mean 0 and variance 1 from layer to layer."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


# (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer nodes and does not cancel for negative u.
_gelu = _sigmoid_gated(
    "nn.gelu",
    lambda x: x * (x * x * _GELU_CUBIC + _GELU_LINEAR),
    lambda x: x * x * (3 * _GELU_CUBIC) + _GELU_LINEAR,
)


@rounded_once
def _exact_gelu(x: Array) -> Array:
    near = fnp.where(fnp.abs(x) > _SATURATED, 0, x)
    return fnp.where(x > _SATURATED, x, 0.5 * near * lax.erfc(near * -math.sqrt(0.5)))


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the probability that a standard Gaussian is below `x`.

    With `approximate`, the default, that probability is `(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`.
    Without, it comes from the error function. Unlike JAX's, both give their limit of 0 at `-inf`.

    Examples:
        >>> nn.gelu(fnp.array([-1.0, 0.0, 1.0])).round(2)
        Array([-0.16,  0.  ,  0.84], dtype=float32)
    """
    (x,) = inexact("nn.gelu", x)
    if not approximate:
        return _exact_gelu(x)
    return _gelu(convert(x, x._aval.dtype))  # As in JAX, the result is not weakly typed.


@rounded_once
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `x` along `axis`, times the sigmoid of the second half. The size of that axis must be even."""
    x = as_array(x, "nn.glu")
    size = x.shape[normalize_axis(axis, x.ndim, "nn.glu")]
    x = provided(
        x,
        [(size % 2, 0)],
        ValueError,
        lambda: f"nn.glu halves axis {axis}, but its size in shape {x.shape} is odd.",
    )
    value, gate = (lax.slice_in_dim(x, start, start + size // 2, axis=axis) for start in (0, size // 2))
    return value * sigmoid(gate)


def _log1mexp(x: UOp) -> UOp:
    """Each formula is accurate on one side of log 2 (Maechler, 2012)."""
    small = x < math.log(2)
    near = (-(-x).apply(Op.EXPM1)).apply(Op.LOG)
    return where(small, near, (-(-where(small, 1, x)).apply(Op.EXP)).apply(Op.LOG1P))


def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))` for `x >= 0`, accurate for small and for large `x`."""
    return _floating(_log1mexp, x)
