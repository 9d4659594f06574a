"""Joins arrays into one, and splits one into several."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis, promote
from tinyfn.ir import build
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lax.movement import stacked
from tinyfn.lax.spans import span_of
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.manipulation import atleast_1d, atleast_2d, atleast_3d, moveaxis, ndim, ravel, reshaped
from tinyfn.numpy.operands import reject_out, required, to_sizes

Arrays = Sequence[ArrayLike] | Array | np.ndarray[Any, Any]


def _parts(caller: str, arrays: Arrays, dtype: DTypeLike | None) -> list[Array]:
    if not len(arrays):
        raise ValueError(f"{caller} needs at least one array.")
    return (
        promote(caller, *arrays) if dtype is None else [asarray(as_array(x, caller), dtype) for x in arrays]
    )


def _joined(parts: Sequence[UOp], axis: int) -> UOp:
    whole = build.concat(parts, axis)  # Checks the shapes of the empty parts too.
    filled = [part for part in parts if part.shape[axis]]
    return whole if len(filled) == len(parts) else build.concat(filled or parts[:1], axis)


def concatenate(arrays: Arrays, axis: int | None = 0, dtype: DTypeLike | None = None) -> Array:
    """Joins arrays along an axis that they have. With `axis=None` they are flattened first.

    Their other axes must have equal sizes. They are promoted to one dtype, or converted to `dtype`.

    Examples:
        >>> fnp.concatenate([fnp.array([1, 2]), fnp.array([3])])
        Array([1, 2, 3], dtype=int32)
    """
    if isinstance(arrays, Array | np.ndarray) and arrays.ndim > 1 and axis is not None:
        whole = asarray(arrays, dtype)
        axis = normalize_axis(axis, whole.ndim - 1, "concatenate")
        count, *sizes = whole.shape
        sizes[axis] *= count
        return reshaped(moveaxis(whole, 0, axis), tuple(sizes))
    if isinstance(arrays, Array) and axis is None and is_dynamic(*arrays.shape):
        return ravel(asarray(arrays, dtype))
    parts = _parts("concatenate", arrays, dtype)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if not parts[0].ndim:
        raise ValueError("concatenate: scalars have no axis to be joined along. Use stack.")
    return apply(_joined, parts, normalize_axis(axis, parts[0].ndim, "concatenate"), weak=parts[0]._aval.weak)


def concat(arrays: Arrays, /, *, axis: int | None = 0) -> Array:
    """`concatenate`, under its name in the array API standard."""
    return concatenate(arrays, axis)


def stack(arrays: Arrays, axis: int = 0, out: None = None, dtype: DTypeLike | None = None) -> Array:
    """Joins arrays of one shape along a new axis.

    `axis` is its position in the result. The arrays are promoted to one dtype, or converted to `dtype`.

    Examples:
        >>> fnp.stack([fnp.array([1, 2]), fnp.array([3, 4])], axis=1)
        Array([[1, 3],
               [2, 4]], dtype=int32)
    """
    reject_out("stack", out)
    if isinstance(arrays, Array | np.ndarray):
        return moveaxis(asarray(arrays, dtype), 0, axis)
    parts = _parts("stack", arrays, dtype)
    return apply(stacked, parts, normalize_axis(axis, parts[0].ndim + 1, "stack"), weak=parts[0]._aval.weak)


def vstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """Joins arrays along axis 0, taking vectors as rows.

    Examples:
        >>> fnp.vstack([fnp.array([1, 2]), fnp.array([3, 4])])
        Array([[1, 2],
               [3, 4]], dtype=int32)
    """
    return concatenate([atleast_2d(x) for x in tup], 0, dtype)


def hstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """Joins arrays along axis 1, or vectors end to end.

    Examples:
        >>> fnp.hstack([fnp.array([1, 2]), 3])
        Array([1, 2, 3], dtype=int32)
    """
    parts = [atleast_1d(x) for x in tup]
    return concatenate(parts, 0 if parts and parts[0].ndim == 1 else 1, dtype)


def dstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """Joins arrays along axis 2, after `atleast_3d`."""
    return concatenate([atleast_3d(x) for x in tup], 2, dtype)


def column_stack(tup: Arrays) -> Array:
    """Joins arrays along axis 1, taking vectors as columns."""
    parts = [as_array(x, "column_stack") for x in tup]
    return concatenate([reshaped(x, (x.size, 1)) if x.ndim < 2 else x for x in parts], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values`. Without an axis, both are flattened.

    Examples:
        >>> fnp.append(fnp.array([1, 2]), 3)
        Array([1, 2, 3], dtype=int32)
    """
    return concatenate([arr, values], axis)


def _block(arrays: Any) -> tuple[Array, int]:
    """The assembled array, and how deep its lists were nested."""
    if isinstance(arrays, tuple):
        raise ValueError("block: the blocks must be nested in lists, not in tuples.")
    if not isinstance(arrays, list):
        return as_array(arrays, "block"), 0
    if not arrays:
        raise ValueError("block: a list of blocks is empty.")
    parts, depths = zip(*map(_block, arrays))
    if len(set(depths)) > 1:
        raise ValueError(f"block: every block must be nested equally deep, but found depths {depths}.")
    depth = depths[0] + 1
    rank = max(depth, *(x.ndim for x in parts))
    return concatenate([reshaped(x, (1,) * (rank - x.ndim) + x.shape) for x in parts], -depth), depth


def block(arrays: ArrayLike | list[Any]) -> Array:
    """Assembles nested lists of blocks. The innermost lists are joined along the last axis.

    The lists around those are joined along the axis before it, and so on. So `block([[a, b], [c, d]])` is a
    matrix of four blocks.
    """
    return _block(arrays)[0]


def _member(x: UOp, axis: int, position: int) -> UOp:
    return build.reshape(build.shrink_axis(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along `axis`, each without that axis."""
    x = as_array(x, "unstack")
    axis = normalize_axis(axis, x.ndim, "unstack")
    return tuple([apply(_member, x, axis, i, weak=x._aval.weak) for i in range(x.shape[axis])])


def _split(caller: str, x: ArrayLike, where: Any, axis: int) -> list[Array]:
    x = as_array(x, caller)
    axis = normalize_axis(axis, x.ndim, caller)
    n = x.shape[axis]
    if isinstance(where, list | tuple) or np.ndim(where):
        cuts = itertools.pairwise([None, *to_sizes(caller, where), None])
        starts, sizes, _ = zip(*[span_of(slice(*ends), n)[0] for ends in cuts])
    else:
        count, is_even = operator.index(where), caller != "array_split"
        if left_over := 1 if count < 1 else is_even and n % count:
            message = f"{caller}: size {n} has no {count} equal parts. array_split allows unequal ones."
            x = required(x, left_over, 0, ValueError, message)
        sizes = tuple([(n if is_even else n + count - 1 - i) // count for i in range(count)])
        starts = tuple(itertools.accumulate(sizes, initial=0))
    return [apply(build.shrink_axis, x, axis, *span, weak=x._aval.weak) for span in zip(starts, sizes)]


def split(
    ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[SupportsIndex], axis: int = 0
) -> list[Array]:
    """Cuts an axis into a number of equal parts, or at a sequence of positions.

    A number must divide the axis's size; `array_split` allows any. Neither it nor the positions may be traced.

    Examples:
        >>> [part.tolist() for part in fnp.split(fnp.arange(6), 2)]
        [[0, 1, 2], [3, 4, 5]]
        >>> [part.tolist() for part in fnp.split(fnp.arange(6), [1, 3])]
        [[0], [1, 2], [3, 4, 5]]
    """
    return _split("split", ary, indices_or_sections, axis)


def array_split(
    ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[SupportsIndex], axis: int = 0
) -> list[Array]:
    """Like `split`, but the first parts may be one longer than the rest."""
    return _split("array_split", ary, indices_or_sections, axis)


def vsplit(ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[SupportsIndex]) -> list[Array]:
    """`split` along axis 0."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[SupportsIndex]) -> list[Array]:
    """`split` along axis 1, or along a vector's only axis."""
    return _split("hsplit", ary, indices_or_sections, 0 if ndim(ary) == 1 else 1)


def dsplit(ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[SupportsIndex]) -> list[Array]:
    """`split` along axis 2."""
    return _split("dsplit", ary, indices_or_sections, 2)
