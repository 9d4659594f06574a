"""Products in which one axis is split into groups, whose sizes are known only at run time."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.placement import placing
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Shape, Type
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import MOST_DYNAMIC, is_dynamic, typical
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.conversion import convert_element_type
from tinyfn.lax.movement import broadcast, transpose
from tinyfn.lax.operands import INTEGER, checked, distinct_axes, integers, unsupported
from tinyfn.lax.products import DotDimensionNumbers, PrecisionLike, apply_product, dot_general, factors
from tinyfn.transforms.vmap import vmap


def _rows(x: UOp, positions: UOp) -> UOp:
    """`x[positions]`, with the positions clamped into range."""
    taken = build.gather(x, [positions], (0,), (1, *x.shape[1:]))
    return build.reshape(taken, positions.shape + x.shape[1:])


def _group_of(count: int, ends: UOp) -> UOp:
    """For each of `count` positions, the number of the run that it lies in, given where the runs end."""
    shape = (count, *ends.shape)
    is_past = build.iota(dtypes.int32, shape, 0) >= build.expand(ends, shape, (1,))
    return build.reduce(build.cast(is_past, dtypes.int32), Op.ADD, [1])


class _Tiles(NamedTuple):
    """Rows laid out so that each group is padded to whole tiles.

    A tile is as high as the average group, so there are at most twice as many padded rows as real ones.
    """

    ends: UOp  # The row after each group.
    shifts: UOp  # For each group, from a row's position to its padded one.
    groups: UOp  # The group of each tile.
    height: int

    def of(self, x: UOp) -> UOp:
        """The rows of `x` by tile, with zeros as padding."""
        grid = (*self.groups.shape, self.height)
        padded = build.reshape(build.iota(dtypes.int32, (math.prod(grid),), 0), grid)
        source = padded - build.expand(_rows(self.shifts, self.groups), grid, (0,))
        is_real = source < build.expand(_rows(self.ends, self.groups), grid, (0,))
        return build.where(build.expand(is_real, (*grid, x.shape[1]), (0, 1)), _rows(x, source), 0)


def _tiles(count: int, sizes: UOp, unit: int) -> _Tiles:
    """For `count` rows. A group has `unit` times as many as its size says."""
    (groups,) = sizes.shape
    height, most = max(typical(count) // max(typical(groups), 1), 1), count // unit
    limit = min(MOST_DYNAMIC if is_dynamic(most) else most, int(sizes.dtype.highest.real))
    sizes = build.cast(build.clamp(sizes, 0, limit), dtypes.int32)
    sizes = (sizes.apply(Op.MIN, most) if is_dynamic(most) else sizes) * unit
    ends = build.clamp(build.cumulate(sizes, Op.ADD, 0), 0, count)
    starts = build.pad_axis(build.shrink_axis(ends, 0, 0, groups - 1), 0, 0, 1, 0)
    tile_counts = build.elementwise(Op.DIV, ends - starts + (height - 1), const(height, dtypes.int32))
    tile_ends = build.cumulate(tile_counts, Op.ADD, 0)
    of_tile = _group_of((count + groups * (height - 1)) // height, tile_ends)
    return _Tiles(ends, (tile_ends - tile_counts) * height - starts, of_tile, height)


def _ragged_rows(lhs: UOp, rhs: UOp, sizes: UOp, unit: int, dtype: DType) -> UOp:
    """Multiplies every tile by its own group's matrix: (m, k) and (g, k, n) give (m, n)."""
    (count, depth), (groups, _, width) = lhs.shape, rhs.shape
    if not (count and groups and depth and width):
        return build.zeros(Type((count, width), dtype))
    tiles = _tiles(count, sizes, unit)
    products = build.contract(tiles.of(lhs), _rows(rhs, tiles.groups), (0, 1, 2), (0, 2, 3), (0, 1, 3))
    of_row = _group_of(count, tiles.ends)
    places = build.iota(dtypes.int32, (count,), 0) + _rows(tiles.shifts, of_row)
    result = _rows(build.reshape(products, (products.size // width, width)), places)
    return build.cast(build.where(build.expand(of_row < groups, result.shape, (0,)), result, 0), dtype)


def _ragged_sums(lhs: UOp, rhs: UOp, sizes: UOp, unit: int, dtype: DType) -> UOp:
    """Adds every tile's product to its own group's total: (k, m) and (k, n) give (g, m, n)."""
    totals = build.zeros(Type((*sizes.shape, lhs.shape[1], rhs.shape[1]), dtype))
    if not (totals.size and lhs.size):
        return totals
    tiles = _tiles(lhs.shape[0], sizes, unit)
    left, right = (build.cast(tiles.of(x), dtype) for x in (lhs, rhs))
    products = build.contract(left, right, (0, 1, 2), (0, 1, 3), (0, 2, 3))
    updates = build.reshape(products, (products.shape[0], 1, *products.shape[1:]))
    # A tile after the last group's holds only zeros.
    groups = build.clamp(tiles.groups, 0, sizes.size - 1)
    return build.scatter(totals, updates, [groups], (0,), Op.OR if dtype.is_bool else Op.ADD)


@placing
def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: None = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Multiplies the first `group_sizes[0]` rows of `lhs` by `rhs[0]`, the next by `rhs[1]`, and so on.

    `lhs` is `(m, k)`, `rhs` is `(groups, k, n)`, and the result is `(m, n)`. The sizes may be traced, as when
    tokens are routed to experts. Rows beyond the last group give zeros. Unlike in JAX, a NaN reaches only the
    results that it is a term of, and `group_offset` must be None. The other arguments are as for `dot_general`.

    Examples:
        >>> experts = fnp.array([[[10]], [[-1]]])
        >>> lax.ragged_dot(fnp.array([[1], [2], [3]]), experts, fnp.array([2, 1])).ravel()
        Array([10, 20, -3], dtype=int32)
    """
    unsupported("ragged_dot", group_offset=group_offset)
    a, b, dtype = factors("ragged_dot", lhs, rhs, precision, preferred_element_type)
    sizes = checked("ragged_dot", INTEGER, group_sizes)
    if a.ndim != 2 or b.ndim != 3 or a.shape[1] != b.shape[1] or sizes.shape != b.shape[:1]:
        raise TypeError(
            f"ragged_dot needs shapes (m, k), (g, k, n) and (g,), got {a.shape}, {b.shape}, {sizes.shape}."
        )
    return apply_product(precision, _ragged_rows, a, b, sizes, 1, dtype)


@dataclasses.dataclass(unsafe_hash=True)
class RaggedDotDimensionNumbers:
    """The axes of `dot_general`, the one axis of `lhs` that is split, and the axis of `rhs` with the groups, if any."""

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]

    def __post_init__(self) -> None:
        summed, batch = ((integers(left), integers(right)) for left, right in self.dot_dimension_numbers)
        self.dot_dimension_numbers = summed, batch
        self.lhs_ragged_dimensions = integers(self.lhs_ragged_dimensions)
        self.rhs_group_dimensions = integers(self.rhs_group_dimensions)


def _lengths(x: Array, axes: Sequence[int]) -> Shape:
    return tuple([x.shape[axis] for axis in axes])


def _merged(x: Array, *runs: Sequence[int]) -> Array:
    """With one axis for each run of axes."""
    moved = transpose(x, [axis for run in runs for axis in run])
    return moved.reshape([math.prod(_lengths(x, run)) for run in runs])


def _free_axes(x: Array, *named: int) -> Axes:
    distinct_axes("ragged_dot_general", named, x.ndim, TypeError)
    return tuple([axis for axis in range(x.ndim) if axis not in named])


def _sizes_for(group_sizes: ArrayLike, outer: Shape) -> Array:
    sizes = checked("ragged_dot_general", INTEGER, group_sizes)
    if not sizes.ndim or sizes.shape[:-1] not in ((), outer):
        raise TypeError(
            f"ragged_dot_general: group_sizes needs one axis, alone or after axes of sizes {outer}, "
            f"but has shape {sizes.shape}."
        )
    return broadcast(sizes, outer) if sizes.ndim == 1 else sizes


@placing
def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: None = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """`dot_general`, with one axis of `lhs` split into consecutive groups. What they do depends on that axis.

    If it is a free axis, each group is multiplied by its own slice of `rhs`, as in `ragged_dot`. If it is summed,
    each group has its own sum, along a new first axis. If it is a batch axis, the groups change nothing.

    `group_sizes` is a vector, or has one for each index of the batch axes and of the axes of the split axis's
    kind that come before it.
    """
    name, numbers = "ragged_dot_general", ragged_dot_dimension_numbers
    unsupported(name, group_offset=group_offset)
    a, b, dtype = factors(name, lhs, rhs, precision, preferred_element_type)
    (a_summed, b_summed), (a_batch, b_batch) = numbers.dot_dimension_numbers
    split, by_group = distinct_axes(name, numbers.lhs_ragged_dimensions, a.ndim), numbers.rhs_group_dimensions
    a_free, b_free = _free_axes(a, *a_batch, *a_summed), _free_axes(b, *b_batch, *b_summed, *by_group)
    if len(split) != 1 or len(by_group) != (1 if split[0] in a_free else 0):
        raise TypeError(
            f"{name}: lhs needs one ragged axis. rhs needs one group axis if that is neither summed nor a batch "
            f"axis, and otherwise none. Got {numbers}."
        )
    if (_lengths(a, a_batch), _lengths(a, a_summed)) != (_lengths(b, b_batch), _lengths(b, b_summed)):
        raise TypeError(f"{name}: the axes that {numbers} pairs differ in size, in {a.shape} and {b.shape}.")
    kind = next(axes for axes in (a_batch, a_summed, a_free) if split[0] in axes)
    place = kind.index(split[0])
    if split[0] in a_batch:
        _sizes_for(group_sizes, _lengths(a, kind[:place]))
        return dot_general(a, b, numbers.dot_dimension_numbers, precision, dtype.storage)

    outer, inner, unit = kind[:place], kind[place:], math.prod(_lengths(a, kind[place + 1 :]))
    sizes = _sizes_for(group_sizes, _lengths(a, (*a_batch, *outer)))
    sizes = _merged(sizes, range(len(a_batch)), range(len(a_batch), sizes.ndim - 1), [sizes.ndim - 1])
    shape = _lengths(a, (*a_batch, *a_free)) + _lengths(b, b_free)

    def product(builder: Any, summed_in: DType, *operands: Array) -> Array:
        return apply_product(precision, builder, *operands, unit, summed_in)

    if by_group:
        if _lengths(b, by_group) != sizes.shape[-1:]:
            raise TypeError(
                f"{name}: rhs has {b.shape[by_group[0]]} groups, but there are {sizes.shape[-1]} sizes."
            )
        a, b = _merged(a, a_batch, outer, inner, a_summed), _merged(b, b_batch, by_group, b_summed, b_free)
        return vmap(vmap(functools.partial(product, _ragged_rows, dtype), (0, None, 0)))(a, b, sizes).reshape(
            shape
        )
    a, b = (
        _merged(a, a_batch, outer, inner, a_free),
        _merged(b, b_batch, b_summed[:place], b_summed[place:], b_free),
    )
    wide = dtypes.float32 if a._aval.dtype.is_narrow_float else a._aval.dtype
    totals = vmap(vmap(functools.partial(product, _ragged_sums, wide)))(a, b, sizes).sum(1)
    return convert_element_type(totals.swapaxes(0, 1).reshape(sizes.shape[-1:] + shape), dtype.storage)
