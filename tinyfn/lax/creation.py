"""Arrays made from a shape: constants and counters."""

from __future__ import annotations

from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, normalize_axis, scalar
from tinyfn.core.placement import placing
from tinyfn.core.promotion import default_dtype, to_dtype
from tinyfn.ir import build
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.conversion import convert_element_type
from tinyfn.lax.movement import stack
from tinyfn.lax.operands import as_shape


@placing
def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    sharding: ShardingLike | None = None,
) -> Array:
    """An array of `shape` in which every element is the scalar `fill_value`, by default in that value's dtype."""
    value = (
        as_array(fill_value, "full") if dtype is None else convert_element_type(fill_value, to_dtype(dtype))
    )
    if value.shape:
        raise TypeError(f"full needs a scalar fill_value, got shape {value.shape}. Use tinyfn.numpy.full.")
    return apply(build.broadcast, value, as_shape("full", shape), weak=value._aval.weak)


@placing
def full_like(
    x: ArrayLike | ShapeDtypeStruct,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    sharding: ShardingLike | None = None,
) -> Array:
    """`full`, with the shape and dtype of `x` unless others are given."""
    aval = aval_of(x, "full_like")
    value = convert_element_type(fill_value, aval.dtype if dtype is None else dtype)
    value = convert(value, value._aval.dtype, aval.weak and dtype is None)
    return full(aval.shape if shape is None else shape, value)


@placing
def empty(shape: ShapeLike, dtype: DTypeLike, *, out_sharding: ShardingLike | None = None) -> Array:
    """An array whose contents the caller does not rely on. It holds zeros."""
    return full(shape, scalar(0, to_dtype(dtype)))


def iota(dtype: DTypeLike, size: int) -> Array:
    """The vector 0, 1, ..., `size - 1`."""
    return broadcasted_iota(dtype, (size,), 0)


@placing
def broadcasted_iota(
    dtype: DTypeLike, shape: ShapeLike, dimension: int, *, out_sharding: ShardingLike | None = None
) -> Array:
    """An array of `shape` in which each element is its own position along `dimension`."""
    sizes, element = as_shape("iota", shape), to_dtype(dtype)
    if not (element.is_integer or element.is_inexact):
        raise TypeError(f"iota counts in a numeric dtype, not {element}.")
    return apply(build.iota, element, sizes, normalize_axis(dimension, len(sizes), "iota"))


def shape_as_value(shape: ShapeLike) -> Array:
    """A shape as a vector of integers."""
    sizes = [scalar(size, default_dtype(int)) for size in as_shape("shape_as_value", shape)]
    return stack(sizes) if sizes else empty((0,), int)
