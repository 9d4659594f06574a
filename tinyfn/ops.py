"""Reductions over segments: groups of rows that share an id."""

from __future__ import annotations

from collections.abc import Callable

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, scalar
from tinyfn.core.errors import ConcretizationTypeError, TracerIntegerConversionError
from tinyfn.core.placement import placing
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, is_valid_shape
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.indexed import ON_BOOLEANS, Mode
from tinyfn.lax.positions import as_positions, at_least_32_bits

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_SCATTERS: dict[str, tuple[Op, Callable[..., Array]]] = {
    "segment_sum": (Op.ADD, lax.scatter_add),
    "segment_prod": (Op.MUL, lax.scatter_mul),
    "segment_max": (Op.MAX, lax.scatter_max),
    "segment_min": (Op.MIN, lax.scatter_min),
}


def _segment_count(name: str, ids: Array, num_segments: int | None) -> int:
    try:
        if num_segments is None:
            return max(int(lax.reduce_max(ids, range(ids.ndim))) + 1, 0) if ids.size else 0
        count = as_size(num_segments)
    except (ConcretizationTypeError, TracerIntegerConversionError):
        raise ConcretizationTypeError(
            f"{name}: the number of segments fixes the result's shape, so it cannot come from a traced "
            "value. Pass num_segments as a Python int, or as the size of an axis."
        ) from None
    if not is_valid_shape([count]):
        raise ValueError(f"{name}: num_segments cannot be negative, got {count}.")
    return count


def _segments(
    name: str,
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None,
    unique: bool,
    bucket_size: int | None,
    mode: Mode,
) -> Array:
    combiner, scatter = _SCATTERS[name]
    x, ids = as_array(data, name), as_positions(name, segment_ids)
    x = x if x.ndim else lax.broadcast(x, ids.shape)
    if x.shape[: ids.ndim] != ids.shape:
        raise ValueError(
            f"{name}: data of shape {x.shape} must begin with the shape of segment_ids, {ids.shape}."
        )
    dtype, row = x._aval.dtype, x.shape[ids.ndim :]
    x, combiner = convert(x, dtype), ON_BOOLEANS[combiner] if dtype.is_bool else combiner
    shape, places = (_segment_count(name, ids, num_segments), *row), lax.expand_dims(ids, (-1,))
    if bucket_size is not None and bucket_size < 1:
        raise ValueError(f"{name}: bucket_size must be positive, got {bucket_size}.")
    bucket_size = None if ids.size in (0, 1) else bucket_size
    if bucket_size is not None:  # Each bucket of rows gets its own totals, which keeps every sum short.
        places = at_least_32_bits(places)
        buckets = lax.div(lax.broadcasted_iota(places.dtype, places.shape, 0), bucket_size)
        places = lax.concatenate([buckets, places], ids.ndim)
        shape = ((ids.shape[0] + bucket_size - 1) // bucket_size, *shape)
        x = convert(x, dtypes.float32) if dtype.is_narrow_float else x
    indexed = tuple(range(places.shape[-1]))
    numbers = lax.ScatterDimensionNumbers(tuple(range(ids.ndim, x.ndim)), indexed, indexed)
    empty = lax.full(shape, scalar(build.identity(combiner, dtype), x._aval.dtype))
    totals = scatter(empty, places, x, numbers, unique_indices=unique, mode=mode)
    return totals if bucket_size is None else convert(apply(build.reduce, totals, combiner, (0,)), dtype)


@placing
def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Sums the rows of `data` that share an id: row k of the result is the sum of those whose id is k.

    Args:
        segment_ids: An integer for each row, in any order. Its shape is that of the leading axes of `data`.
        num_segments: How many rows the result has, by default the largest id plus one. Under `jit` it must be
            given, and cannot be traced.
        indices_are_sorted: A hint that changes nothing.
        unique_indices: A promise that no id occurs twice.
        bucket_size: If given, each run of this many rows is summed by itself first, which lessens the rounding
            error.
        mode: What becomes of an id that is negative or too large. By default its row is dropped, and with `"clip"`
            it goes to the nearest segment.
        out_sharding: How to lay the result out over devices.

    Examples:
        >>> from tinyfn.ops import segment_sum
        >>> segment_sum(fnp.array([1, 20, 300, 4000]), fnp.array([2, 0, 2, -1]), num_segments=3)
        Array([ 20,   0, 301], dtype=int32)
    """
    return _segments("segment_sum", data, segment_ids, num_segments, unique_indices, bucket_size, mode)


@placing
def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """`segment_sum` for products. An empty segment gives 1."""
    return _segments("segment_prod", data, segment_ids, num_segments, unique_indices, bucket_size, mode)


@placing
def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """`segment_sum` for the largest element. An empty segment gives the dtype's lowest value."""
    return _segments("segment_max", data, segment_ids, num_segments, unique_indices, bucket_size, mode)


@placing
def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Mode = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """`segment_sum` for the smallest element. An empty segment gives the dtype's highest value."""
    return _segments("segment_min", data, segment_ids, num_segments, unique_indices, bucket_size, mode)


_publish(globals())
