"""Euclidean lengths whose squares neither overflow nor underflow, and exact scaling by powers of two."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Tracer
from tinyfn.core.convert import convert
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import bits_of, real_and_imag
from tinyfn.lax.linalg.matrices import choose
from tinyfn.transforms import custom_jvp

# A vector up to this long is simply summed twice. It is in cache by then, and a branch would keep the sum
# from fusing with its neighbours.
_SHORT = 128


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
    return _length(axes, all(x._aval.dtype is dtypes.float16 for x in parts), wide)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _length(axes: Axes | None, squares_fit: bool, parts: list[Array]) -> Array:
    total = _total([apply(_squares, x, axes) for x in parts])
    if squares_fit:
        return lax.sqrt(total)

    def plain() -> Array:
        return lax.sqrt(total)

    def rescaled() -> Array:
        factor = apply(_rescue, total, 1)
        squares = _total([apply(_scaled_squares, x, factor, axes) for x in parts])
        return lax.sqrt(squares) * apply(_rescue, total, -1)

    if not isinstance(total, Tracer):
        return plain() if apply(_all_in_range, total) else rescaled()
    if sum(x.size for x in parts) <= _SHORT * total.size:
        return rescaled()
    return lax.cond(apply(_all_in_range, total), plain, rescaled)


def _total(terms: list[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _summed(x: UOp, axes: Axes | None) -> UOp:
    return build.reduce(x, Op.ADD, range(x.ndim) if axes is None else axes)


def _spread(value: UOp, x: UOp, axes: Axes | None) -> UOp:
    """A value for each length, repeated over the elements of `x` that make up that length."""
    value = build.cast(value, dtypes.REAL_PART.get(x.dtype, x.dtype))
    return build.unreduce(value, x.shape, tuple(range(x.ndim)) if axes is None else axes)


def _reals(x: UOp) -> Sequence[UOp]:
    return real_and_imag(x) if x.dtype.is_complex else [x]


def _squares(x: UOp, axes: Axes | None) -> UOp:
    return _summed(functools.reduce(operator.add, [y * y for y in _reals(x)]), axes)


def _scaled_squares(x: UOp, factor: UOp, axes: Axes | None) -> UOp:
    scaled = [y * _spread(factor, x, axes) for y in _reals(x)]
    return _summed(functools.reduce(operator.add, [y * y for y in scaled]), axes)


def _of_range(dtype: DType, share: float) -> float:
    """Two to a share of the largest exponent, which for float32 is 128."""
    return 2.0 ** (share * np.finfo(dtype.storage).maxexp)


def _too_small(total: UOp) -> UOp:
    """Above 2**-80, a float32 sum cannot have lost anything that counts to squares that underflowed."""
    return total < _of_range(total.dtype, -80 / 128)


def _all_in_range(total: UOp) -> UOp:
    return build.reduce(~_too_small(total) & total.ne(math.inf), Op.AND, range(total.ndim))


def _rescue(total: UOp, power: int) -> UOp:
    """The factor, or for a `power` of -1 its reciprocal, that brings the squares behind `total` in range."""
    up, down = (_of_range(total.dtype, power * exponent / 128) for exponent in (100, -80))
    return build.where(_too_small(total), up, build.where(total.eq(math.inf), down, total.like(1)))


@_length.defjvp
def _length_jvp(axes: Axes | None, squares_fit: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    size = _length(axes, squares_fit, *primals)
    slopes = [
        apply(_inner, _direction(x, apply(_spread, size, x, axes)), dx, axes)
        for x, dx in zip(primals[0], tangents[0])
    ]
    return size, _total(slopes)


def _inner(x: UOp, y: UOp, axes: Axes | None) -> UOp:
    return _summed(functools.reduce(operator.add, map(operator.mul, _reals(x), _reals(y))), axes)


@custom_jvp
def _direction(x: Array, size: Array) -> Array:
    return x / choose(size == 0, 1, size)


@_direction.defjvp
def _direction_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # This is not finite at zero. Any finite value would make the Hessian of a squared length silently zero.
    unit = _direction(*primals)
    return unit, (tangents[0] - unit * tangents[1]) / primals[1]
