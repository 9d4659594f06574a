"""Sorting and partitioning. NaN sorts last, and every sort is stable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyfn import lax
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.core.resizing import trimmed
from tinyfn.ir import build
from tinyfn.ir.sizes import MOST_DYNAMIC, as_size, has_negative, is_dynamic, maximum
from tinyfn.numpy.creation import zeros
from tinyfn.numpy.datatypes import promote_types
from tinyfn.numpy.joining import concatenate, split
from tinyfn.numpy.manipulation import flip
from tinyfn.numpy.operands import required


def _with_axis(
    caller: str, a: ArrayLike, axis: int | None, kind: Any = None, order: Any = None
) -> tuple[Array, int]:
    if kind is not None or order is not None:
        raise TypeError(
            f"{caller} does not support kind={kind!r} or order={order!r}. Use stable and descending."
        )
    a = as_array(a, caller)
    return (a.ravel(), 0) if axis is None else (a, normalize_axis(axis, a.ndim, caller))


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along `axis`, or flattened if it is None.

    NaN counts as the largest, and complex numbers are ordered by their real parts first. `stable` keeps equal
    elements in order. `kind` and `order` must be None.

    Examples:
        >>> fnp.sort(fnp.array([2, 3, 1]), descending=True)
        Array([3, 2, 1], dtype=int32)
    """
    a, axis = _with_axis("sort", a, axis, kind, order)
    result = lax.sort(a, axis, stable)
    return lax.rev(result, (axis,)) if descending else result


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The positions that sort `a` along `axis`. Ties keep their order, also when descending.

    The arguments are those of `sort`. `dtype` is that of the positions. Unlike in JAX, one that is too small to
    hold them raises.

    Examples:
        >>> fnp.argsort(fnp.array([30, 10, 20]))
        Array([1, 2, 0], dtype=int32)
    """
    a, axis = _with_axis("argsort", a, axis, kind, order)
    positions = lax.broadcasted_iota(int if dtype is None else dtype, a.shape, axis)
    n, integer = a.shape[axis], positions._aval.dtype
    room = int(integer.highest.real) + 1 if integer.is_integer else -1
    if not (is_dynamic(n) and room > MOST_DYNAMIC):
        message = f"argsort: dtype must be an integer that holds {n} positions, got {dtype}."
        positions = required(positions, n, room, ValueError, message)
    if not descending:
        return lax.sort((a, positions), axis, stable)[1]
    return lax.rev(lax.sort((lax.rev(a, (axis,)), lax.rev(positions, (axis,))), axis, stable)[1], (axis,))


def sort_complex(a: ArrayLike) -> Array:
    """Sorts the last axis by real part and then by imaginary part, and gives a complex array."""
    result = sort(as_array(a, "sort_complex"))
    return result.astype(promote_types(result.dtype, "complex64"))


def order_by_each(keys: Array, axis: int) -> Array:
    """`lexsort` of a dynamic number of keys, as a stable sort by each in turn. `axis` is that of one key."""

    def refined(order: Array, key: Array) -> tuple[Array, None]:
        return lax.sort((apply(build.take_along, key, order, axis), order), axis)[1], None

    return lax.scan(refined, lax.broadcasted_iota(int, keys.shape[1:], axis), lax.stop_gradient(keys))[0]


def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The positions that sort by the last of `keys`, with ties broken by the one before it, and so on."""
    if isinstance(keys, Array) and keys.ndim > 1 and is_dynamic(keys.shape[0]):
        keys = required(keys, 1, keys.shape[0], TypeError, "lexsort needs at least one key.")
        return order_by_each(keys, normalize_axis(axis, keys.ndim - 1, "lexsort"))
    arrays = [as_array(key, "lexsort") for key in keys]  # type: ignore[union-attr]
    if not arrays:
        raise TypeError("lexsort needs at least one key.")
    if len({key.shape for key in arrays}) > 1:
        raise ValueError(f"lexsort needs keys of one shape, but got {[key.shape for key in arrays]}.")
    if not arrays[0].ndim:
        return zeros((), int)
    axis = normalize_axis(axis, arrays[0].ndim, "lexsort")
    positions = lax.broadcasted_iota(int, arrays[0].shape, axis)
    return lax.sort((*reversed(arrays), positions), axis, num_keys=len(arrays))[-1]


def _split_after(caller: str, x: Array, kth: int, axis: int) -> list[Array]:
    n, kth = x.shape[axis], as_size(kth)
    message = f"{caller}: kth={kth} is out of bounds for an axis of size {n}."
    count = kth + 1 + (n if has_negative([kth]) else 0)
    x = required(required(x, 1, count, ValueError, message), count, n, ValueError, message)
    return split(x, [maximum(count, 0)], axis)


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Puts the element of rank `kth` in place, with smaller ones before it and larger ones after.

    `kth` counts from 0, and must not be traced. This costs a whole sort; for the few largest, use `lax.top_k`.
    """
    a, axis = _with_axis("partition", a, axis)
    low, high = _split_after("partition", sort(a, axis), kth, axis)
    return trimmed(concatenate([low, flip(high, axis)], axis), a.shape)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The positions that partition `a` around its element of rank `kth`.

    See `partition`.
    """
    a, axis = _with_axis("argpartition", a, axis)
    low, high = _split_after("argpartition", argsort(a, axis, dtype="int32"), kth, axis)
    return trimmed(concatenate([low, sort(high, axis)], axis), a.shape)
