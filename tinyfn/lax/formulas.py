"""Small pieces of arithmetic on nodes, from which the library's elementwise functions are composed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


def broadcast_together(*xs: UOp) -> list[UOp]:
    shape = build.broadcast_shapes("an elementwise function", *(x.shape for x in xs))
    return [build.broadcast(x, shape) for x in xs]


def widened(formula: Callable[..., UOp], *xs: UOp) -> UOp:
    """`formula` on operands of one shape. Narrow floats go through float32, and so are rounded once."""
    dtype = xs[0].dtype
    if not dtype.is_narrow_float:
        return formula(*broadcast_together(*xs))
    return build.cast(formula(*broadcast_together(*(build.cast(x, dtypes.float32) for x in xs))), dtype)


def real_and_imag(z: UOp) -> tuple[UOp, UOp]:
    return build.elementwise(Op.REAL, z), build.elementwise(Op.IMAG, z)


def bits_of(x: UOp) -> UOp:
    return build.bitcast(x, dtypes.UNSIGNED[x.dtype.itemsize])


def copysign(magnitude: UOp, model: UOp) -> UOp:
    """`magnitude`, whose sign bit is clear, with the sign of `model`. It has no derivative."""
    return build.bitcast(bits_of(magnitude) | bits_of(model) & 1 << model.dtype.bits - 1, model.dtype)


def polynomial(x: UOp, coefficients: Sequence[float | UOp]) -> UOp:
    """By Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.apply(Op.FMA, x, coefficient) if x.dtype.is_float else total * x + coefficient
    return total


def exp(x: UOp) -> UOp:
    return x.apply(Op.EXP)


def log(x: UOp) -> UOp:
    return x.apply(Op.LOG)


def log1p(x: UOp) -> UOp:
    return x.apply(Op.LOG1P)


def sqrt(x: UOp) -> UOp:
    return x.apply(Op.SQRT)
