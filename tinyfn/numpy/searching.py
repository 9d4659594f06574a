"""Finding and counting elements. A size that the data decides is counted at run time, unless `size=` fixes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.config import settings
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, promote, scalar
from tinyfn.core.counted_sizes import number_true
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.resizing import trimmed
from tinyfn.core.trace import known
from tinyfn.ir import build, dtypes, sizes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, is_dynamic, is_valid_shape, typical
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.formulas import broadcast_together
from tinyfn.lax.positions import saturated
from tinyfn.numpy.arithmetic import maximum
from tinyfn.numpy.conversion import as_element
from tinyfn.numpy.creation import arange, zeros
from tinyfn.numpy.joining import stack
from tinyfn.numpy.manipulation import atleast_1d, moveaxis, ndim
from tinyfn.numpy.masks import coordinates, flat_positions
from tinyfn.numpy.operands import along, numeric, reject_out, required, widened_integer
from tinyfn.numpy.selection import where

_METHODS = ("scan", "scan_unrolled", "sort", "compare_all")
_FEW = 16  # Comparing with this many elements in vector lanes is faster than gathering four of them.


def concrete(x: Array, caller: str, option: str) -> Any:
    """The contents of `x` as Python values, which a result's shape depends on."""
    value = known(x)
    if value is None:
        raise ConcretizationTypeError(
            f"{caller}: the result's shape depends on a traced value. Pass a static {option}=."
        )
    return value.tolist()


def static_size(size: Any, caller: str, option: str = "size") -> int:
    size = as_size(concrete(size, caller, option) if isinstance(size, Array) else size)
    if not is_valid_shape([size]):
        raise ValueError(f"{caller}: {option} must not be negative, but got {size}.")
    return size


def true_positions(mask: Array, size: int | None, caller: str, fill: int = 0) -> tuple[Array, Array]:
    """The first `size` positions where a vector is true, padded with `fill`; and which of them are real.

    Without a `size` it gives them all.
    """
    size = number_true(mask) if size is None else static_size(size, caller)
    return flat_positions(mask, size, fill), arange(size) < mask.sum()


def _has_more_digits(x: Array, real: DType) -> bool:
    return x._aval.dtype.is_integer and x._aval.dtype.bits >= real.bits


def comparable(caller: str, x: ArrayLike, y: ArrayLike) -> list[Array]:
    """Two arrays to compare exactly, where promotion would make 300 an int8, and 257 a bfloat16.

    They have one dtype, unless one holds floats and the other integers that those would round.
    """
    if not settings.enable_x64 and any(type(each) is int and each >= 2**31 for each in (x, y)):
        return promote(caller, x, y)  # Only the other's dtype can hold it.
    for number, other in ((x, y), (y, x)):
        if type(number) is int and not 0 <= number < 2**63 and aval_of(other, caller).dtype is dtypes.uint64:
            # No integer holds both signs of 64 bits. A negative number stays below every other as a float.
            dtype = dtypes.float64 if number < 0 else dtypes.uint64
            return [as_element(each, dtype) for each in (x, y)]
    both = [as_array(x, caller), as_array(y, caller)]
    first, second = sorted((each._aval.dtype for each in both), key=lambda d: (d.is_inexact, d.is_signed))
    if not first.is_integer or first is second:
        return promote(caller, *both)
    if second.is_float:
        real = dtypes.float32 if second.is_narrow_float else second
        return [each if _has_more_digits(each, real) else convert(each, real) for each in both]
    if second.is_integer and first is not dtypes.uint64:
        # A signed type holds every value of an unsigned one with half its bits.
        size = max(first.itemsize * (1 + (first.is_signed != second.is_signed)), second.itemsize)
        return [
            convert(each, (dtypes.SIGNED if second.is_signed else dtypes.UNSIGNED)[size]) for each in both
        ]
    return promote(caller, *both)


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
) -> Array:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or after with "right".

    Unlike in JAX, large integers are compared with floats exactly.

    Args:
        side: "left" or "right".
        sorter: The positions that sort `a`, if it is not sorted itself.
        method: "compare_all" compares with every element, as is done for a short `a` in any case. "scan",
            "scan_unrolled" and "sort" are all one binary search. The result is the same.

    Examples:
        >>> fnp.searchsorted(fnp.array([10, 20, 30]), fnp.array([5, 20, 25]))
        Array([0, 1, 2], dtype=int32)
    """
    a, v = comparable("searchsorted", a, v)
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', but got {side!r}.")
    if method not in _METHODS:
        raise ValueError(f"searchsorted: method must be one of {_METHODS}, but got {method!r}.")
    if a.ndim != 1:
        raise ValueError(f"searchsorted needs a sorted vector, but got shape {a.shape}.")
    a = a if sorter is None else a[as_array(sorter, "searchsorted")]
    compare_all = method == "compare_all" or typical(a.size) <= _FEW
    if is_dynamic(a.size) and not compare_all:
        return _search_in_loop(lax.stop_gradient(a), lax.stop_gradient(v), side == "right")
    return apply(_search, a, v, side == "right", compare_all)


def _passed(element: UOp, v: UOp, right: bool) -> UOp:
    return ~_sorts_before(v, element) if right else _sorts_before(element, v)


def _advanced(a: UOp, v: UOp, position: UOp, step: UOp | int, right: bool) -> UOp:
    """One round of a binary search: `position` moves on by `step` if `v` lies beyond all those elements."""
    step = build.broadcast(step, v.shape) if isinstance(step, UOp) else step
    element = build.reshape(build.gather(a, [position + (step - 1)], (0,), (1,)), v.shape)
    return build.where(_passed(element, v, right), position + step, position)


def _search_in_loop(a: Array, v: Array, right: bool) -> Array:
    """`_search`, where the number of rounds is not known while tracing."""

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        position, span = state
        return apply(_advanced, a, v, position, span - span // 2, right), span // 2

    start = zeros(v.shape, dtypes.int32), scalar(a.size, dtypes.int32)
    return lax.while_loop(lambda state: state[1] > 0, halve, start)[0]


def _search(a: UOp, v: UOp, right: bool, compare_all: bool) -> UOp:
    if compare_all:
        shape = a.shape + v.shape
        each = _passed(build.expand(a, shape, (0,)), build.broadcast(v, shape), right)
        return build.reduce(build.cast(each, dtypes.int32), Op.ADD, [0])
    # The answer lies in [position, position + span]. The span shrinks alike for every element.
    position, span = const(0, dtypes.int32, v.shape), a.size
    while span:
        position, span = _advanced(a, v, position, (span + 1) // 2, right), span // 2
    return position


def _rounded(x: UOp, real: DType) -> tuple[UOp, UOp, UOp]:
    """The floats nearest to the integers `x`, and whether they are above `x` and whether below."""
    nearest = build.cast(x, real)
    back = build.cast(nearest, x.dtype)  # It saturates, where the largest integers round up out of range.
    return nearest, (x < back) | (nearest >= float(int(x.dtype.highest.real) + 1)), back < x


def _equal(x: UOp, y: UOp) -> UOp:
    x, y = sorted(broadcast_together(x, y), key=lambda each: each.dtype.is_float)
    if x.dtype is y.dtype:
        return x.eq(y)
    nearest, above, below = _rounded(x, y.dtype)
    return nearest.eq(y) & ~(above | below)


def equal_exactly(x: Array, y: Array) -> Array:
    """`x == y`, for arrays from `comparable`."""
    return apply(_equal, x, y)


def _sorts_before(x: UOp, y: UOp) -> UOp:
    if x.dtype.is_integer and y.dtype.is_float:
        nearest, above, _ = _rounded(x, y.dtype)
        return _sorts_before(nearest, y) | (nearest.eq(y) & above)
    if x.dtype.is_float and y.dtype.is_integer:
        nearest, _, below = _rounded(y, x.dtype)
        return (x < nearest) | (nearest.eq(x) & below)
    if x.dtype.is_complex:
        (a, b), (c, d) = ((build.elementwise(Op.REAL, z), build.elementwise(Op.IMAG, z)) for z in (x, y))
        return _sorts_before(a, c) | (~_sorts_before(c, a) & _sorts_before(b, d))
    return ~(y <= x) & x.eq(x) if x.dtype.is_float else x < y


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> Array:
    """The number of the bin that holds each of `x`. The edges `bins` may rise or fall.

    For rising edges, it is the `i` with `bins[i - 1] <= x < bins[i]`: 0 below them all, and `len(bins)` above.
    With `right`, a bin includes its upper edge and not its lower. `method` is as for `searchsorted`.
    """
    bins = as_array(bins, "digitize")
    if bins.ndim != 1:
        raise ValueError(f"digitize needs a vector of bins, but got shape {bins.shape}.")
    first = bins[:1]
    rising = ~apply(_sorts_before, trimmed(bins[-1:], first.shape), first).any()
    ascending = where(rising, bins, bins[::-1])
    found = searchsorted(ascending, x, "left" if right else "right", method=method or "scan")
    return where(rising, found, bins.size - found)


def nonzero(
    a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | Sequence[ArrayLike] | None = None
) -> tuple[Array, ...]:
    """The coordinates of the nonzero elements, one array per axis. With `size`, they are cut or padded to it.

    The padding is `fill_value`, one for all axes or one for each, and by default 0. Unlike in JAX, `size` is
    optional under `jit`: without it, the size is counted at run time.

    Examples:
        >>> fnp.nonzero(fnp.array([0, 5, 0, 7]))
        (Array([1, 3], dtype=int32),)
        >>> fnp.nonzero(fnp.array([0, 5, 0, 7]), size=3, fill_value=-1)
        (Array([ 1,  3, -1], dtype=int32),)
    """
    a = as_array(a, "nonzero")
    if not a.ndim:
        raise ValueError("nonzero needs at least one axis. For a scalar, use nonzero(atleast_1d(a)).")
    flat, real = true_positions((a != 0).ravel(), size, "nonzero")
    indices = tuple(coordinates(flat, a.shape)) if a.size else (flat,) * a.ndim
    if fill_value is None:
        return indices
    fills = fill_value if isinstance(fill_value, Sequence) else (fill_value,) * a.ndim
    if len(fills) != a.ndim or any(map(ndim, fills)):
        raise ValueError(f"nonzero: fill_value must be a scalar or {a.ndim} of them, but got {fill_value}.")
    return tuple([where(real, x, fill) for x, fill in zip(indices, fills)])


def flatnonzero(
    a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | Sequence[ArrayLike] | None = None
) -> Array:
    """The positions of the nonzero elements in the flattened array.

    `size` and `fill_value` are as for `nonzero`.
    """
    return nonzero(as_array(a, "flatnonzero").ravel(), size=size, fill_value=fill_value)[0]


def argwhere(
    a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | Sequence[ArrayLike] | None = None
) -> Array:
    """The coordinates of the nonzero elements, one row for each.

    `size` and `fill_value` are as for `nonzero`.
    """
    a = as_array(a, "argwhere")
    return stack(nonzero(atleast_1d(a), size=size, fill_value=fill_value), 1)[:, : a.ndim]


def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of its `weights`.

    The result reaches the largest of `x`, and is at least `minlength` long. Under `jit`, pass `length` to fix
    its size; integers from there on are dropped. Negative ones count as 0. Unlike in JAX, small integer weights
    are widened, as by `sum`.

    Examples:
        >>> fnp.bincount(fnp.array([0, 2, 2]), length=4)
        Array([1, 0, 2, 0], dtype=int32)
    """
    x = as_array(saturated(x), "bincount")
    if x._aval.dtype.is_inexact:
        raise TypeError(f"bincount needs integers, but got {x.dtype}.")
    amounts = numeric("bincount", 1 if weights is None else weights)
    if x.ndim != 1 or (weights is not None and amounts.shape != x.shape):
        raise ValueError(
            f"bincount needs a vector, and weights of its shape, but got {x.shape} and {amounts.shape}."
        )
    x = maximum(x, 0)
    if length is None:
        needed = concrete(x.max(), "bincount", "length") + 1 if x.size else 0
        length = sizes.maximum(needed, static_size(minlength, "bincount", "minlength"))
    amounts = convert(amounts, widened_integer(amounts._aval.dtype))
    totals = zeros(static_size(length, "bincount", "length"), amounts.dtype)
    return totals.at[x].add(amounts, mode="drop") if totals.size else totals


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along `axis` where the vector `condition` holds. With `size`, they are cut or padded to it.

    The padding is `fill_value`. Without an axis, `a` is flattened. Under `jit` with no `size`, the size is
    counted at run time.
    """
    reject_out("compress", out)
    return _compress("compress", as_array(condition, "compress"), a, axis, size, fill_value)


def _compress(
    caller: str, condition: Array, a: ArrayLike, axis: int | None, size: int | None, fill: ArrayLike
) -> Array:
    mask, (a, axis) = condition != 0, along(caller, a, axis)
    if mask.ndim != 1:
        raise ValueError(f"{caller} needs a vector as its condition, but got shape {mask.shape}.")
    n = a.shape[axis]
    if size is not None:
        message = f"{caller}: size must be between 0 and {n}, but got {size}."
        a = required(required(a, 0, size, ValueError, message), size, n, ValueError, message)
    elif not sizes.surely_less(mask.size, n + 1):
        message = f"{caller}: the condition is true past the end of an axis of size {n}."
        a = required(a, number_true(mask[n:]), 0, ValueError, message)
    positions, real = true_positions(mask[:n], size, caller)
    chosen = moveaxis(a, axis, -1)[..., positions]
    if size is not None:
        chosen = where(real, chosen, as_element(fill, a._aval.dtype))
    return moveaxis(chosen, -1, axis)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """The elements of `arr` where `condition` holds, with both flattened.

    `size` and `fill_value` are as for `compress`.
    """
    return _compress("extract", as_array(condition, "extract").ravel(), arr, None, size, fill_value)
