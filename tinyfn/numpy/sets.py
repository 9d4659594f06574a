"""Distinct elements, and arrays as sets. A result's size is counted at run time, unless `size=` fixes it."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, overload

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, normalize_axis, promote
from tinyfn.core.promotion import join
from tinyfn.core.resizing import trimmed
from tinyfn.ir.sizes import is_dynamic, minimum, typical
from tinyfn.numpy.conversion import as_element
from tinyfn.numpy.creation import arange, full, ones, zeros
from tinyfn.numpy.datatypes import iscomplexobj
from tinyfn.numpy.editing import diff
from tinyfn.numpy.indexing import read
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.logic import isnan
from tinyfn.numpy.manipulation import moveaxis, roll
from tinyfn.numpy.operands import required
from tinyfn.numpy.reductions import cumsum
from tinyfn.numpy.searching import comparable, equal_exactly, searchsorted, static_size, true_positions
from tinyfn.numpy.selection import where
from tinyfn.numpy.sorting import argsort, lexsort, order_by_each, sort

_FEW = 64  # Up to here, comparing with every candidate is faster than sorting them and searching.


class UniqueAllResult(NamedTuple):
    """The result of `unique_all`. `indices` says where each value first occurs."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """The result of `unique_counts`."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """The result of `unique_inverse`. `values[inverse_indices]` is the input."""

    values: Array
    inverse_indices: Array


def _selected(caller: str, x: Array, mask: Array, size: int | None, fill_value: ArrayLike | None) -> Array:
    """The rows of `x` where `mask` holds. The padding is by default the first of them, or else zero."""
    positions, real = true_positions(mask, size, caller)
    if not x.shape[0]:
        return full(real.shape + x.shape[1:], 0 if fill_value is None else fill_value, x.dtype)
    rows = read(x, positions, if_empty=0)
    if size is None:
        return rows
    real = real.reshape(real.shape + (1,) * (x.ndim - 1))
    if fill_value is None:
        fill_value = where(read(real, 0, if_empty=0), read(rows, 0, if_empty=0), 0)
    return where(real, rows, as_element(fill_value, x._aval.dtype))


def _run_starts(ordered: Array, equal_nan: bool = True) -> Array:
    """Which rows of a sorted array differ from the row before."""
    later, earlier = ordered[1:], ordered[:-1]
    differs = later != earlier
    if equal_nan and ordered._aval.dtype.is_inexact:
        differs = differs & ~(isnan(later) & isnan(earlier))
    first, others = ones(minimum(1, ordered.shape[0]), bool), differs.any(tuple(range(1, ordered.ndim)))
    return trimmed(concatenate([first, others]), ordered.shape[:1])


@overload
def unique(
    ar: ArrayLike,
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Array: ...
@overload
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> tuple[Array, ...]: ...
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Array | tuple[Array, ...]:
    """The distinct elements, or slices along `axis`, in sorted order.

    If any of the three flags is set, the result is a tuple of the values and what they ask for, in this order.

    Args:
        return_index: Adds where each value first occurs.
        return_inverse: Adds, for each input, its position among the values.
        return_counts: Adds how often each value occurs.
        equal_nan: Whether all NaNs count as one value.
        size: Cuts or pads the values to this many. Unlike in JAX it is optional under `jit`: without it, the
            size is counted at run time.
        fill_value: The padding. By default, the smallest value.
        sorted: Has no effect, as the result is always sorted.

    Examples:
        >>> fnp.unique(fnp.array([3, 1, 3]), return_counts=True)
        (Array([1, 3], dtype=int32), Array([1, 2], dtype=int32))
    """
    ar = as_array(ar, "unique")
    rows = ar.ravel() if axis is None else moveaxis(ar, normalize_axis(axis, ar.ndim, "unique"), 0)
    n = rows.shape[0]
    if size is not None and fill_value is None:
        message = f"unique: an empty array has no element to pad to size={size} with. Pass fill_value."
        rows = required(rows, minimum(1, static_size(size, "unique")), n, ValueError, message)
    keys = rows.reshape(n, math.prod(rows.shape[1:]))
    if iscomplexobj(keys):  # All NaNs must sort together, whichever part they are in.
        keys = where(isnan(keys), math.nan, keys)
    if is_dynamic(keys.shape[1]):
        order = order_by_each(keys.T[::-1], 0)
    else:
        order = lexsort(keys.T[::-1]) if keys.size else arange(n)
    ordered = rows[order]
    starts = _run_starts(ordered, equal_nan)
    values = _selected("unique", ordered, starts, size, fill_value)
    results = [values if axis is None else moveaxis(values, 0, axis)]
    if return_index:
        results.append(_selected("unique", order, starts, size, None))
    if return_inverse:
        inverse = zeros(n, int).at[order].set(cumsum(starts) - 1, unique_indices=True)
        results.append(inverse.reshape(ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(diff(true_positions(starts, values.shape[0] + 1, "unique", fill=n)[0]))
    return tuple(results) if len(results) > 1 else results[0]


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> Array:
    """The sorted distinct elements. Every NaN is distinct.

    `size` and `fill_value` are as for `unique`.
    """
    return unique(x, equal_nan=False, size=size, fill_value=fill_value)


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    return UniqueCountsResult(
        *unique(x, return_counts=True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """`unique_values`, and the indices into them that rebuild `x`."""
    return UniqueInverseResult(
        *unique(x, return_inverse=True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """`unique_values`, with their first positions, the indices that rebuild `x`, and their counts."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value))


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each of `element` equals any of `test_elements`, or with `invert` none of them.

    `method="compare_all"` compares every pair. The other methods sort and search, if both arrays are large.
    `assume_unique` has no effect. Unlike in JAX, large integers are compared with floats exactly.

    Examples:
        >>> fnp.isin(fnp.arange(4), fnp.array([1, 3]))
        Array([False,  True, False,  True], dtype=bool)
    """
    element, candidates = comparable("isin", element, test_elements)
    if method not in ("auto", "compare_all", "binary_search", "sort"):
        raise ValueError(
            f"isin: method must be 'auto', 'compare_all', 'binary_search' or 'sort', got {method!r}."
        )
    if method == "compare_all" or min(typical(candidates.size), typical(element.size)) <= _FEW:
        found = equal_exactly(element[..., None], candidates.ravel()).any(-1)
    else:
        candidates = sort(candidates, None)
        found = equal_exactly(read(candidates, searchsorted(candidates, element), if_empty=0), element)
        found = found & (as_array(candidates.size) > 0) if is_dynamic(candidates.size) else found
    return ~found if invert else found


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The sorted values that are in either array.

    `size` and `fill_value` are as for `unique`.
    """
    return unique(
        concatenate([x.ravel() for x in promote("union1d", ar1, ar2)]), size=size, fill_value=fill_value
    )


@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: Literal[False] = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array: ...
@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> tuple[Array, ...]: ...
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array | tuple[Array, ...]:
    """The sorted values that are in both arrays; with `return_indices`, also their first places in each.

    `size` and `fill_value` are as for `unique`. `assume_unique` has no effect.
    """
    a, b = (x.ravel() for x in comparable("intersect1d", ar1, ar2))
    order = argsort(a)
    ordered = a[order]
    common = _run_starts(ordered) & isin(ordered, b)
    dtype, weak = join([aval_of(x)[1:] for x in (ar1, ar2)])
    values = _selected("intersect1d", convert(ordered, dtype, weak), common, size, fill_value)
    if not return_indices:
        return values
    other = argsort(b)
    partners = read(other, searchsorted(b[other], ordered), if_empty=0)
    return values, *[
        _selected("intersect1d", x, common, size, of.size) for x, of in ((order, a), (partners, b))
    ]


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct values of `ar1` that are not in `ar2`: sorted, unless `assume_unique`.

    `assume_unique` promises that `ar1` has no repeats. With `size`, the result is cut to it, or padded with
    `fill_value`, which is 0 by default.
    """
    a = as_array(ar1, "setdiff1d").ravel()
    fill_value = 0 if fill_value is None else fill_value
    a = a if assume_unique else sort(a)
    kept = isin(a, ar2, invert=True)
    return _selected("setdiff1d", a, kept if assume_unique else kept & _run_starts(a), size, fill_value)


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The sorted values that are in exactly one of the arrays.

    `assume_unique` promises that neither has repeats. `size` and `fill_value` are as for `unique`.
    """
    parts = [x.ravel() for x in promote("setxor1d", ar1, ar2)]
    if assume_unique:
        ordered = sort(concatenate(parts))
        starts = _run_starts(ordered, equal_nan=False)
        alone = starts & roll(starts, -1)
    else:
        a, b = map(sort, parts)
        kept = [_run_starts(x) & isin(x, other, invert=True) for x, other in ((a, b), (b, a))]
        ordered, alone = lax.sort_key_val(concatenate([a, b]), concatenate(kept))
    return _selected("setxor1d", ordered, alone, size, fill_value)
