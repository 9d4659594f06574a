"""Functions that rearrange, repeat, join and split the elements of arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from tinyfn.core.annotations import ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.convert import ArrayLike, as_array, aval_of, normalize_axis
from tinyfn.core.placement import placing
from tinyfn.ir import build
from tinyfn.ir.args import Shape
from tinyfn.ir.shapes import padded_size
from tinyfn.ir.sizes import are_equal
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.operands import ANY, as_shape, as_sizes, distinct_axes, integers, matched, provided


@placing
def reshape(
    operand: ArrayLike,
    new_sizes: ShapeLike,
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The elements of `operand` in row-major order, in the shape `new_sizes`, which may not hold -1.

    `dimensions` is a permutation by which `operand` is transposed first.
    """
    x = as_array(operand, "reshape") if dimensions is None else transpose(operand, dimensions)
    shape = as_shape("reshape", new_sizes)
    return x if x.shape == shape else apply(build.reshape, x, shape, weak=x._aval.weak)


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Axis k of the result is axis `permutation[k]` of `operand`."""
    x = as_array(operand, "transpose")
    return apply(build.permute, x, integers(permutation), weak=x._aval.weak)


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`operand` reversed along each of `dimensions`."""
    x = as_array(operand, "rev")
    return apply(build.flip, x, distinct_axes("rev", dimensions, x.ndim, TypeError), weak=x._aval.weak)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Removes `dimensions`, which must have size 1."""
    x = as_array(array, "squeeze")
    axes = distinct_axes("squeeze", (normalize_axis(axis, x.ndim, "squeeze") for axis in dimensions), x.ndim)
    if not all(are_equal(x.shape[axis], 1) for axis in axes):
        raise ValueError(f"squeeze: axes {axes} of shape {x.shape} do not all have size 1.")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Inserts axes of size 1, at the positions `dimensions` of the result."""
    x = as_array(array, "expand_dims")
    ndim, sizes = x.ndim + len(dimensions), iter(x.shape)
    axes = distinct_axes(
        "expand_dims", (normalize_axis(axis, ndim, "expand_dims") for axis in dimensions), ndim
    )
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(ndim)])


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merges the axes from `start_dimension` up to `stop_dimension` into one."""
    x = as_array(operand, "collapse")
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(
            f"collapse: axes {start_dimension}:{stop_dimension} of shape {x.shape} run backwards."
        )
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


# Repeating


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that arrays of `shapes` broadcast to."""
    sizes = [as_shape("broadcast_shapes", shape) for shape in shapes]
    try:
        return build.broadcast_shapes("broadcast_shapes", *sizes)
    except TypeError as error:
        raise ValueError(*error.args) from None


@placing
def broadcast_in_dim(
    operand: ArrayLike,
    shape: ShapeLike,
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Repeats `operand` to fill `shape`. Its axis k becomes axis `broadcast_dimensions[k]`.

    Each axis of `operand` has the size of the axis that it becomes, or size 1.

    Examples:
        >>> lax.broadcast_in_dim(fnp.array([1, 2]), (2, 3), (0,))
        Array([[1, 1, 1],
               [2, 2, 2]], dtype=int32)
    """
    x, sizes = as_array(operand, "broadcast_in_dim"), as_shape("broadcast_in_dim", shape)
    axes = distinct_axes("broadcast_in_dim", broadcast_dimensions, len(sizes), TypeError)
    if len(axes) != x.ndim or any(size not in (1, sizes[axis]) for size, axis in zip(x.shape, axes)):
        raise TypeError(
            f"broadcast_in_dim cannot place shape {x.shape} on axes {axes} of {sizes}: it needs one axis for "
            "each of the operand's, whose size must be the same or 1."
        )
    if list(axes) != sorted(axes):
        x = transpose(x, sorted(range(x.ndim), key=axes.__getitem__))
    return apply(build.expand, x, sizes, tuple(sorted(axes)), weak=x._aval.weak)


@placing
def broadcast(operand: ArrayLike, sizes: ShapeLike, *, out_sharding: ShardingLike | None = None) -> Array:
    """Repeats `operand` along new leading axes of the given `sizes`."""
    x = as_array(operand, "broadcast")
    return apply(build.broadcast, x, as_shape("broadcast", sizes) + x.shape, weak=x._aval.weak)


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike | ShapeDtypeStruct) -> Array:
    """`arr` broadcast to the shape of `like_arr`."""
    x, shape = as_array(arr, "broadcast_like"), aval_of(like_arr, "broadcast_like").shape
    return broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Adds leading axes of size 1 until there are `rank` axes."""
    x = as_array(x, "broadcast_to_rank")
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _tile(x: UOp, counts: Shape) -> UOp:
    """Axes of size 1 are left out meanwhile, or twice the rank could be more than an array may have."""
    pairs = list(zip(counts, x.shape))
    kept = [(place % 2, n) for place, n in enumerate(itertools.chain(*pairs)) if n != 1]
    own = tuple([axis for axis, (is_own, _) in enumerate(kept) if is_own])
    shape = tuple([n for _, n in kept])
    repeated = build.expand(build.reshape(x, tuple([shape[axis] for axis in own])), shape, own)
    return build.reshape(repeated, tuple(map(math.prod, pairs)))


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """`reps[k]` copies of `operand`, end to end along each axis k."""
    x, counts = as_array(operand, "tile"), as_shape("tile", reps)
    if len(counts) != x.ndim:
        raise TypeError(f"tile needs one count for each axis of shape {x.shape}, got {counts}.")
    return apply(_tile, x, counts, weak=x._aval.weak)


# Joining and splitting


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[Sequence[int]]) -> Array:
    """Pads `operand` with the scalar `padding_value`, by one `(low, high, interior)` of `padding_config` for each axis.

    Those are the counts before the first element, after the last, and between neighbours. A negative `low` or
    `high` removes elements.

    Examples:
        >>> lax.pad(fnp.array([1, 2, 3]), 0, [(2, 0, 1)])
        Array([0, 0, 1, 0, 2, 0, 3], dtype=int32)
    """
    x, value = matched("pad", ANY, operand, padding_value)
    config = tuple(map(as_sizes, padding_config))
    if len(config) != x.ndim or any(len(each) != 3 or operator.index(each[2]) < 0 for each in config):
        raise ValueError(
            f"pad needs (low, high, interior) with interior >= 0 for each axis of shape {x.shape}, "
            f"got {config}."
        )
    left = [(0, padded_size(n, *each)) for n, each in zip(x.shape, config)]
    x = provided(
        x, left, ValueError, lambda: f"pad: {config} removes more elements than shape {x.shape} has."
    )
    return apply(build.pad, x, value, config, weak=x._aval.weak)


def _parts(name: str, operands: Sequence[ArrayLike] | Array) -> list[Array]:
    if not len(operands):
        raise ValueError(f"{name} needs at least one array.")
    return matched(name, ANY, *operands)


def concatenate(operands: Sequence[ArrayLike] | Array, dimension: int) -> Array:
    """Joins arrays of one dtype along the axis `dimension`, which cannot be negative. Other sizes must agree."""
    parts = _parts("concatenate", operands)
    (axis,) = distinct_axes("concatenate", [dimension], parts[0].ndim, TypeError)
    return apply(build.concat, parts, axis, weak=parts[0]._aval.weak)


def stacked(parts: Sequence[UOp], axis: int) -> UOp:
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise ValueError(f"cannot stack arrays of different shapes: {shapes}.")
    return build.concat([build.reshape(part, shape[:axis] + (1,) + shape[axis:]) for part in parts], axis)


def stack(operands: Sequence[ArrayLike] | Array, axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""
    parts = _parts("stack", operands)
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"stack needs arrays of one shape, got {[part.shape for part in parts]}.")
    return apply(stacked, parts, normalize_axis(axis, parts[0].ndim + 1, "stack"), weak=parts[0]._aval.weak)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Cuts `operand` along `axis` into pieces of the given `sizes`, which add up to the size of that axis."""
    x, sizes = as_array(operand, "split"), as_sizes(sizes)
    axis = normalize_axis(axis, x.ndim, "split")

    def problem() -> str:
        return f"split: sizes {sizes} must be non-negative and add up to {x.shape[axis]}."

    total, extent = sum(sizes), x.shape[axis]
    x = provided(x, [(total, extent), (extent, total), *[(0, n) for n in sizes]], ValueError, problem)
    starts = itertools.accumulate(sizes, initial=0)
    return [apply(build.shrink_axis, x, axis, start, n, weak=x._aval.weak) for start, n in zip(starts, sizes)]


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`, without that axis."""
    x = as_array(x, "unstack")
    axis = normalize_axis(axis, x.ndim, "unstack")
    return tuple(squeeze(piece, (axis,)) for piece in split(x, [1] * x.shape[axis], axis))
