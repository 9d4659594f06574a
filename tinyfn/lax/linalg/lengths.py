"""Euclidean lengths whose squares neither overflow nor underflow, and exact scaling by powers of two."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import convert
from tinyfn.core.trace import Tracer, owner
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.build import each_part, parts_of
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import typical
from tinyfn.ir.uop import UOp
from tinyfn.lax.control_flow import cond
from tinyfn.lax.formulas import bits_of
from tinyfn.transforms.custom.functions import custom_jvp

# A vector up to this long is simply summed twice. It is in cache by then, and a branch would keep the sum
# from fusing with its neighbours.
_SHORT = 128
_FEW = 4  # With this many coordinates a length is elementwise arithmetic, which fuses with anything.
# As a share of the range: a float32 length above 2**-40 has lost nothing that counts to squares that underflowed.
_LEAST_EXACT = -40 / 128

_Term = TypeVar("_Term", Array, UOp)


def power_below(size: Array) -> Array:
    """The largest power of two up to `size`, within the range where its reciprocal is a normal float too.

    Dividing by it rounds nothing. It has no derivative.
    """
    return apply(_power_below, size)


def _power_below(size: UOp) -> UOp:
    info = np.finfo(size.dtype.storage)
    power = build.bitcast((bits_of(size) >> int(info.nmant)) << int(info.nmant), size.dtype)
    return build.clamp(power, float(info.tiny), 1 / float(info.tiny))


def length(parts: Sequence[Array], axes: Axes | None = None) -> Array:
    """The root of the squares of all `parts`, summed over `axes` or over everything, in at least float32.

    At zero its derivative is zero. That makes the derivative of its square right.
    """
    wide = [convert(x, dtypes.float32) if x._aval.dtype.is_narrow_float else x for x in parts]
    if owner(wide) is None:
        size = apply(_plain_length, wide, axes)
        if apply(_all_in_range, size):
            return size
    return _length(axes, all(x._aval.dtype is dtypes.float16 for x in parts), wide)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _length(axes: Axes | None, squares_fit: bool, parts: list[Array]) -> Array:
    size = apply(_plain_length, parts, axes)
    if squares_fit:
        return size
    if not isinstance(size, Tracer) or typical(sum(x.size for x in parts)) <= _SHORT * typical(size.size):
        return apply(_rescaled_length, parts, axes)
    return cond(apply(_all_in_range, size), lambda: size, lambda: apply(_rescaled_length, parts, axes, size))


def _total(terms: list[_Term]) -> _Term:
    return functools.reduce(operator.add, terms)


def _summed(x: UOp, axes: Axes | None) -> UOp:
    return build.reduce(x, Op.ADD, range(x.ndim) if axes is None else axes)


def _spread(value: UOp, x: UOp, axes: Axes | None) -> UOp:
    """A value for each length, repeated over the elements of `x` that make up that length."""
    value = build.cast(value, dtypes.REAL_PART.get(x.dtype, x.dtype))
    return build.unreduce(value, x.shape, tuple(range(x.ndim)) if axes is None else axes)


def _sum_of_squares(parts: Sequence[UOp], axes: Axes | None, factor: UOp | None = None) -> UOp:
    """Of the elements, each multiplied first by the `factor` of its length."""

    def of_part(x: UOp) -> UOp:
        scaled = [y if factor is None else y * _spread(factor, x, axes) for y in parts_of(x)]
        return _summed(_total([y * y for y in scaled]), axes)

    return _total(list(map(of_part, parts)))


def _plain_length(parts: Sequence[UOp], axes: Axes | None) -> UOp:
    return _sum_of_squares(parts, axes).apply(Op.SQRT)


def _rescaled_length(parts: Sequence[UOp], axes: Axes | None, plain: UOp | None = None) -> UOp:
    """Where the plain length is out of range, the elements are scaled by a power of two that brings it back."""
    if (
        plain is None
        and axes
        and len(axes) == 1
        and all(x.shape[axes[0]] in range(1, _FEW + 1) for x in parts)
    ):
        parts, axes = [y for x in parts for y in _coordinates(x, axes[0])], ()
    total = _sum_of_squares(parts, axes) if plain is None else plain
    small = total < _of_range(total.dtype, _LEAST_EXACT * (2 if plain is None else 1))

    def factor(power: int) -> UOp:
        up, down = (_of_range(total.dtype, power * exponent / 128) for exponent in (100, -80))
        return build.where(small, up, build.where(total.eq(math.inf), down, total.like(1)))

    return _sum_of_squares(parts, axes, factor(1)).apply(Op.SQRT) * factor(-1)


def _coordinates(x: UOp, axis: int) -> list[UOp]:
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    return [build.reshape(build.shrink_axis(x, axis, k, 1), rest) for k in range(x.shape[axis])]


def _of_range(dtype: DType, share: float) -> float:
    """Two to a share of the largest exponent, which for float32 is 128."""
    return 2.0 ** (share * np.finfo(dtype.storage).maxexp)


def _all_in_range(size: UOp) -> UOp:
    small = size < _of_range(size.dtype, _LEAST_EXACT)
    return build.reduce(~small & size.ne(math.inf), Op.AND, range(size.ndim))


@_length.defjvp
def _length_jvp(axes: Axes | None, squares_fit: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    size = _length(axes, squares_fit, *primals)
    slopes = [
        apply(_inner, _direction(x, apply(_spread, size, x, axes)), dx, axes)
        for x, dx in zip(primals[0], tangents[0])
    ]
    return size, _total(slopes)


def _inner(x: UOp, y: UOp, axes: Axes | None) -> UOp:
    return _summed(_total(list(map(operator.mul, parts_of(x), parts_of(y)))), axes)


@custom_jvp
def _direction(x: Array, size: Array) -> Array:
    return apply(_divided, x, size)


def _divided(x: UOp, size: UOp) -> UOp:
    """By two reciprocals, as one could overflow. They are found once for each length, and not each element."""
    size = build.where(size.eq(0), 1, size)
    unit = _power_below(size)
    return each_part(lambda y: y * (1 / unit) * (unit / size), x)


@_direction.defjvp
def _direction_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # This is not finite at zero. Any finite value would make the Hessian of a squared length silently zero.
    unit = _direction(*primals)
    return unit, (tangents[0] - unit * tangents[1]) / primals[1]
