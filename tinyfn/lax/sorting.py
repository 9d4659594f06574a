"""Sorting. The IR sorts only integers, so keys are mapped to integers of the same order."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, overload

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.ir import build, dtypes
from tinyfn.ir.sizes import as_size, bits_for, is_dynamic, surely_less
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import bits_of, real_and_imag
from tinyfn.lax.operands import FLOAT, NUMBER_OR_BOOL, ORDERED, checked, provided
from tinyfn.transforms.custom.functions import custom_jvp

_MOST_SELECTED = 256  # Beyond this, selecting does no less work than sorting.


def _mirror_negatives(bits: UOp) -> UOp:
    """Takes the bits of floats, as signed integers, to integers in the floats' order; and back."""
    return bits ^ bits >> bits.dtype.bits - 1 & bits.dtype.highest


def _ranks(x: UOp) -> UOp:
    """Unsigned integers in the order of real `x`. As IEEE's total order does, they rank by sign first."""
    if x.dtype.is_bool or x.dtype.is_unsigned:
        return build.cast(x, dtypes.UNSIGNED[x.dtype.itemsize])
    signed = _mirror_negatives(build.bitcast(x, dtypes.SIGNED[x.dtype.itemsize])) if x.dtype.is_float else x
    return bits_of(signed) ^ 1 << x.dtype.bits - 1


def _nan_last(x: UOp) -> UOp:
    return build.where(x.eq(x), x, math.nan)


def _take_along(x: UOp, positions: UOp, axis: int) -> UOp:
    """Without the other axes of size 1. A gather doubles the rank, and NumPy evaluates at most 64 axes."""
    kept = [a for a, extent in enumerate(x.shape) if extent != 1 or a == axis]
    values, places = (build.reshape(y, tuple([y.shape[a] for a in kept])) for y in (x, positions))
    return build.reshape(build.take_along(values, places, kept.index(axis)), positions.shape)


def _order(ranks: Sequence[UOp], axis: int) -> UOp:
    """The stable permutation that sorts by unsigned `ranks`, of which the first matters most.

    Each pass sorts as many ranks as fit into one integer above a position, beginning with the last.
    """
    shape = ranks[0].shape
    position_bits = max(bits_for(shape[axis] - 1), 1)
    digits: list[UOp] = []
    for rank in ranks:
        wide = rank.dtype.bits == 64
        digits += [build.cast(half, dtypes.uint32) for half in (rank >> 32, rank)] if wide else [rank]
    order = None
    while digits:
        taken, width = [], position_bits
        while digits and width + digits[-1].dtype.bits <= 64:
            taken.append((digits.pop(), width))
            width += taken[-1][0].dtype.bits
        word = dtypes.uint32 if width <= 32 else dtypes.uint64
        packed = functools.reduce(operator.or_, (build.cast(digit, word) << shift for digit, shift in taken))
        packed = packed if order is None else _take_along(packed, order, axis)
        packed = build.sort(packed | build.iota(word, shape, axis), axis)
        moves = build.cast(packed & (1 << position_bits) - 1, dtypes.int32)
        order = moves if order is None else _take_along(order, moves, axis)
    assert order is not None
    return order


def _argsort(keys: list[UOp], axis: int) -> UOp:
    """Zeros of either sign are equal, and so are all NaNs."""
    parts = [part for key in keys for part in (real_and_imag(key) if key.dtype.is_complex else [key])]
    parts = [build.where(x.eq(0), 0, _nan_last(x)) if x.dtype.is_float else x for x in parts]
    return _order(list(map(_ranks, parts)), axis)


def _take(x: Array, order: Array, axis: int) -> Array:
    return apply(_take_along, x, order, axis, weak=x._aval.weak)


def _sorted(x: UOp, axis: int) -> UOp:
    """Sorts without positions. Equal elements cannot be told apart, except that -0.0 precedes 0.0."""
    if not x.dtype.is_float:
        return build.cast(build.sort(build.cast(x, dtypes.uint8) if x.dtype.is_bool else x, axis), x.dtype)
    bits = build.bitcast(_nan_last(x), dtypes.SIGNED[x.dtype.itemsize])
    return build.bitcast(_mirror_negatives(build.sort(_mirror_negatives(bits), axis)), x.dtype)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _sort_floats(x: Array, axis: int) -> Array:
    return apply(_sorted, x, axis, weak=x._aval.weak)


@_sort_floats.defjvp
def _sort_floats_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    order = apply(_argsort, list(primals), axis)
    return _take(primals[0], order, axis), _take(tangents[0], order, axis)


@overload
def sort(operand: ArrayLike, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Array: ...
@overload
def sort(
    operand: Sequence[ArrayLike], dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> tuple[Array, ...]: ...
def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sorts along the axis `dimension`, rising, with NaN last. It is always stable, whatever `is_stable` says.

    Given a sequence of arrays of one shape, it moves their elements together and returns a tuple. The first array
    decides the order, and ties go to the next, up to `num_keys` of them.

    Examples:
        >>> ages, ids = lax.sort([fnp.array([40, 25, 31]), fnp.array([0, 1, 2])])
        >>> ages.tolist(), ids.tolist()
        ([25, 31, 40], [1, 2, 0])
    """
    if not isinstance(operand, Sequence):
        return sort([operand], dimension, is_stable, num_keys)[0]
    arrays = [as_array(x, "sort") for x in operand]
    if len({x.shape for x in arrays}) != 1:
        raise TypeError(f"sort needs one or more arrays of one shape, got {[x.shape for x in arrays]}.")
    if not 1 <= num_keys <= len(arrays):
        raise ValueError(f"sort: num_keys={num_keys} must be from 1 to the number of arrays, {len(arrays)}.")
    keys = [checked("sort", NUMBER_OR_BOOL, x) for x in arrays[:num_keys]]
    first = keys[0]
    axis, dtype = normalize_axis(dimension, first.ndim, "sort"), first._aval.dtype
    if first.shape[axis] == 1 or not first.size:
        return tuple(arrays)
    if len(arrays) == 1 and dtype.is_float:
        return (_sort_floats(first, axis),)
    if len(arrays) == 1 and not dtype.is_complex:
        return (apply(_sorted, first, axis, weak=first._aval.weak),)
    order = apply(_argsort, keys, axis)
    return tuple([_take(x, order, axis) for x in arrays])


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """`keys` sorted along the axis `dimension`, as by `sort`, and `values` of the same shape moved with them."""
    sorted_keys, moved = sort([keys, values], dimension, is_stable)
    return sorted_keys, moved


def _extreme_positions(x: UOp, count: int, axis: int, largest: bool) -> UOp:
    """Every NaN is largest, as in `sort`. Its sign depends on the instruction that made it."""
    ranks = _ranks(_nan_last(x) if x.dtype.is_float else x)
    ranks = ~ranks if largest else ranks
    if x.dtype.bits > 32 or not x.size or is_dynamic(count) or not 0 < count <= _MOST_SELECTED:
        return build.shrink_axis(_order([ranks], axis), axis, 0, count)
    ranks = build.cast(build.moveaxis(ranks, axis, x.ndim - 1), dtypes.uint64)
    keys = build.least(ranks << 32 | build.iota(dtypes.uint64, ranks.shape, x.ndim - 1), x.ndim - 1, count)
    return build.moveaxis(build.cast(keys & 0xFFFFFFFF, dtypes.int32), x.ndim - 1, axis)


def _extremes(name: str, x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    k, axis = as_size(k), normalize_axis(axis, x.ndim, name)
    x = provided(
        x,
        [(0, k), (k, x.shape[axis])],
        ValueError,
        lambda: f"{name}: k={k} must be from 0 to the size of axis {axis} of shape {x.shape}.",
    )
    if surely_less(2**31, x.shape[axis]):
        raise ValueError(f"{name}: int32 cannot hold the positions along axis {axis} of shape {x.shape}.")
    positions = apply(_extreme_positions, x, k, axis, largest)
    values = _take(x, positions, axis) if x.size else apply(build.shrink_axis, x, axis, 0, k)
    return values, positions


def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along `axis`, falling, and their int32 positions. `k` cannot be traced.

    Among equals the earlier wins, and 0.0 is above -0.0. Unlike in JAX, a NaN is largest whatever its sign.

    Examples:
        >>> values, positions = lax.top_k(fnp.array([3, 9, 4, 9, 1]), 3)
        >>> values.tolist(), positions.tolist()
        ([9, 9, 4], [1, 3, 2])
    """
    return _extremes("top_k", checked("top_k", ORDERED, operand), k, axis, largest=True)


def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """`top_k` of floats along the axis `reduction_dimension`: the `k` largest, and their positions.

    Unlike JAX's it is exact on every device, and always returns just `k` elements. So `recall_target`,
    `reduction_input_size_override` and `aggregate_to_topk` change nothing.
    """
    return top_k(checked("approx_max_k", FLOAT, operand), k, axis=reduction_dimension)


def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """`approx_max_k` for the smallest elements, rising."""
    x = checked("approx_min_k", FLOAT, operand)
    return _extremes("approx_min_k", x, k, reduction_dimension, largest=False)
