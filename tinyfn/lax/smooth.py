"""Makes a differentiable function of arrays from a formula and its partial derivatives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert, zeros
from tinyfn.ir import dtypes
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import widened
from tinyfn.lax.operands import Kinds, matched
from tinyfn.transforms.custom.functions import custom_jvp

_Slope = Callable[..., Array] | None


def _in_float32(x: Array) -> Array:
    return convert(x, dtypes.float32) if x._aval.dtype.is_narrow_float else x


def with_slopes(
    name: str, kinds: Kinds, value: Callable[..., Array], *slopes: _Slope
) -> Callable[..., Array]:
    """The elementwise function `value`. Each of `slopes` takes its result and then its operands; None is 0.

    Differentiating `value` itself would be slow and inexact, and would meet NaN in the cases that it
    computes and discards. For narrow floats, the slopes get float32 and the tangent is rounded once.
    """
    function = custom_jvp(value)

    def rule(xs: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        out = function(*xs)
        dtype, weak = out._aval[1:]
        wide = [_in_float32(x) for x in xs]
        result = function(*wide) if dtype.is_narrow_float else out
        terms = [
            _in_float32(dx) * slope(result, *wide)
            for dx, slope in zip(tangents, slopes)
            if slope and isinstance(dx, Array)
        ]
        return out, convert(functools.reduce(operator.add, terms), dtype, weak) if terms else zeros(out._aval)

    function.defjvp(rule, symbolic_zeros=True)

    def call(*xs: ArrayLike) -> Array:
        return function(*matched(name, kinds, *xs))

    return call


def smooth(name: str, kinds: Kinds, formula: Callable[..., UOp], *slopes: _Slope) -> Callable[..., Array]:
    """`with_slopes`, for a formula on nodes."""

    def value(*xs: Array) -> Array:
        return apply(widened, formula, *xs, weak=xs[0]._aval.weak)

    value.__name__ = name
    return with_slopes(name, kinds, value, *slopes)
