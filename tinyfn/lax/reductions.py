"""Reductions and running totals by one of the IR's combiners, and the positions of extremes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.requirements import chosen
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.formulas import widened
from tinyfn.lax.operands import BITS, NUMBER, ORDERED, Kinds, checked, distinct_axes


def _reduced(x: UOp, combiner: Op, axes: Axes) -> UOp:
    result = build.reduce(x, combiner, axes)
    return chosen(result, x.shape, axes, combiner.name.lower()) if combiner in (Op.MAX, Op.MIN) else result


def _reduce(name: str, combiner: Op, kinds: Kinds, operand: ArrayLike, axes: Iterable[int]) -> Array:
    x = checked(name, kinds, operand)
    axes = distinct_axes(name, axes, x.ndim)
    if combiner in (Op.MAX, Op.MIN) and any(not x.shape[axis] for axis in axes):
        raise ValueError(f"{name}: axes {axes} of shape {x.shape} hold no element to choose.")
    return apply(_reduced, x, combiner, axes, weak=x._aval.weak and combiner not in (Op.AND, Op.OR, Op.XOR))


@placing
def reduce_sum(operand: ArrayLike, axes: Iterable[int], *, out_sharding: ShardingLike | None = None) -> Array:
    """The sum over `axes`, in the operand's own dtype."""
    return _reduce("reduce_sum", Op.ADD, NUMBER, operand, axes)


def reduce_prod(operand: ArrayLike, axes: Iterable[int]) -> Array:
    """The product over `axes`, in the operand's own dtype."""
    return _reduce("reduce_prod", Op.MUL, NUMBER, operand, axes)


def reduce_max(operand: ArrayLike, axes: Iterable[int]) -> Array:
    """The largest element over `axes`, or NaN if there is one."""
    return _reduce("reduce_max", Op.MAX, ORDERED, operand, axes)


def reduce_min(operand: ArrayLike, axes: Iterable[int]) -> Array:
    """The smallest element over `axes`, or NaN if there is one."""
    return _reduce("reduce_min", Op.MIN, ORDERED, operand, axes)


def reduce_and(operand: ArrayLike, axes: Iterable[int]) -> Array:
    """The bits that are set in every element over `axes`."""
    return _reduce("reduce_and", Op.AND, BITS, operand, axes)


def reduce_or(operand: ArrayLike, axes: Iterable[int]) -> Array:
    """The bits that are set in some element over `axes`."""
    return _reduce("reduce_or", Op.OR, BITS, operand, axes)


def reduce_xor(operand: ArrayLike, axes: Iterable[int]) -> Array:
    """The bits that are set in an odd number of elements over `axes`."""
    return _reduce("reduce_xor", Op.XOR, BITS, operand, axes)


def positions(x: UOp, axes: Axes) -> UOp:
    """The row-major position of each element within `axes`."""
    dtype = dtypes.counting(x.size)
    position = build.iota(dtype, x.shape, axes[0])
    for axis in axes[1:]:
        position = position * x.shape[axis] + build.iota(dtype, x.shape, axis)
    return position


def first_extreme(x: UOp, combiner: Op, axes: Axes) -> UOp:
    """The first of `positions` that holds the largest or smallest element, or a NaN."""
    hit = x.eq(build.unreduce(build.reduce(x, combiner, axes), x.shape, axes))
    hit, position = hit | x.ne(x) if x.dtype.is_float else hit, positions(x, axes)
    return build.reduce(build.where(hit, position, position.dtype.highest), Op.MIN, axes)


def _extreme_position(x: UOp, combiner: Op, axis: int, dtype: DType) -> UOp:
    position = build.cast(first_extreme(x, combiner, (axis,)), dtype)
    return chosen(position, x.shape, (axis,), f"arg{combiner.name.lower()}")


def _position(name: str, combiner: Op, operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    x, dtype = checked(name, ORDERED, operand), to_dtype(index_dtype)
    (axis,) = distinct_axes(name, [axis], x.ndim)
    if not x.shape[axis]:
        raise ValueError(f"{name}: axis {axis} of shape {x.shape} is empty, so no position can be returned.")
    if not dtype.is_integer:
        raise TypeError(f"{name}: index_dtype must be an integer type, got {dtype}.")
    return apply(_extreme_position, x, combiner, axis, dtype)


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The first position of the largest element along `axis`, in the integer `index_dtype`. NaN counts as largest."""
    return _position("argmax", Op.MAX, operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The first position of the smallest element along `axis`, in the integer `index_dtype`. NaN counts as smallest."""
    return _position("argmin", Op.MIN, operand, axis, index_dtype)


def running(x: UOp, combiner: Op, axis: int, reverse: bool = False) -> UOp:
    """`build.cumulate`. The derivative of a product takes many steps, so narrow floats are widened for it."""
    if combiner is Op.MUL:
        return widened(lambda wide: build.cumulate(wide, combiner, axis, reverse), x)
    return build.cumulate(x, combiner, axis, reverse)


def _cumulate(name: str, combiner: Op, kinds: Kinds, operand: ArrayLike, axis: int, reverse: bool) -> Array:
    x = checked(name, kinds, operand)
    (axis,) = distinct_axes(name, [axis], x.ndim)
    return apply(running, x, combiner, axis, bool(reverse), weak=x._aval.weak)


def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along `axis`, which cannot be negative. With `reverse`, it runs from the end.

    Examples:
        >>> lax.cumsum(fnp.array([1, 2, 3]), reverse=True)
        Array([6, 5, 3], dtype=int32)
    """
    return _cumulate("cumsum", Op.ADD, NUMBER, operand, axis, reverse)


def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along `axis`; with `reverse`, from its end."""
    return _cumulate("cumprod", Op.MUL, NUMBER, operand, axis, reverse)


def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The largest element so far along `axis`; with `reverse`, from its end."""
    return _cumulate("cummax", Op.MAX, ORDERED, operand, axis, reverse)


def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The smallest element so far along `axis`; with `reverse`, from its end."""
    return _cumulate("cummin", Op.MIN, ORDERED, operand, axis, reverse)
