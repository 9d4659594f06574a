"""Picks and places elements by conditions and by positions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval
from tinyfn.core.array_annotations import IndexMode, Placement
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, promote, zeros
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.placement import placing
from tinyfn.core.resizing import trimmed
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.ops import Op
from tinyfn.ir.requirements import looked_up
from tinyfn.ir.sizes import as_size, is_dynamic, maximum, minimum
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.positions import at_least_32_bits
from tinyfn.numpy.conversion import asarray, astype
from tinyfn.numpy.creation import arange
from tinyfn.numpy.index_plan import index_array
from tinyfn.numpy.indexing import or_if_empty, position, read, to_fill, to_mode, within
from tinyfn.numpy.joining import stack
from tinyfn.numpy.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    ndim,
    ravel,
    reshaped,
    resize,
)
from tinyfn.numpy.operands import ArrayOrList, along, pair, reject_out, required, truth
from tinyfn.transforms.vmap import vmap


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike,
    /,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> tuple[Array, ...]: ...
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> Array | tuple[Array, ...]:
    """`x` where `condition` holds and `y` elsewhere. With only a condition, `nonzero(condition)`.

    The three broadcast together, and both sides are computed. A NaN in the derivative of the side not taken
    still reaches the gradient, so guard its input too: `where(x > 0, log(where(x > 0, x, 1)), 0)`. `size` and
    `fill_value` are for `nonzero`.

    Examples:
        >>> x = fnp.array([-1, 2, -3])
        >>> fnp.where(x > 0, x, 0)
        Array([0, 2, 0], dtype=int32)
    """
    mask = truth("where", condition)
    if x is None and y is None:
        return mask.nonzero(size=size, fill_value=fill_value)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither.")
    if size is not None or fill_value is not None:
        raise ValueError("where: size and fill_value apply only when x and y are left out.")
    x, y, _, weak = pair("where", x, y)
    return apply(build.elementwise, Op.WHERE, mask, x, y, weak=weak)


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """Each element comes from the first choice whose condition holds there, or else from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select needs one choice per condition, got {len(choicelist)} for {len(condlist)}.")
    result, *choices = promote("select", default, *choicelist)
    for condition, choice in reversed([*zip(condlist, choices)]):
        result = where(condition, choice, result)
    return result


def piecewise(
    x: ArrayLike,
    condlist: ArrayOrList,
    funclist: Sequence[ArrayLike | Callable[..., ArrayLike]],
    *args: Any,
    **kw: Any,
) -> Array:
    """Applies to each element the function, or constant, of the last condition that holds there.

    One extra function is for the elements that meet no condition; without it they become 0.

    A function is called as `f(element, *args, **kw)`, and must be traceable. The result has the dtype of `x`.
    """
    x, conditions = as_array(x, "piecewise"), asarray(condlist, bool)
    if conditions.ndim == x.ndim:
        conditions = conditions[None]
    count = len(conditions)
    if len(funclist) not in (count, count + 1):
        raise ValueError(
            f"piecewise: {count} conditions need {count} or {count + 1} functions, got {len(funclist)}."
        )

    def branch(piece: Any) -> Callable[[Array], Array]:
        return lambda element: astype(piece(element, *args, **kw) if callable(piece) else piece, x.dtype)

    which = zeros(Aval(x.shape, dtypes.int32)) + count
    for n, condition in enumerate(conditions):
        which = where(condition, n, which)
    branches = [branch(piece) for piece in [*funclist, 0][: count + 1]]
    return reshaped(vmap(lambda n, v: lax.switch(n, branches, v))(ravel(which), ravel(x)), x.shape)


def _whole_numbers(caller: str, values: Any) -> Array:
    array = index_array(values)
    if not (array._aval.dtype.is_integer or array._aval.dtype.is_bool):
        raise TypeError(f"{caller}: indices must be integers, got {array._aval}. Use astype(int).")
    return array


def _integers(caller: str, indices: Any, modulo: int | None = None) -> Array:
    """With `modulo`, the indices wrap around. NumPy's do so before they are narrowed to 32 bits."""
    is_long = isinstance(indices, np.ndarray | np.integer) and indices.dtype in (np.int64, np.uint64)
    if is_long and modulo and not is_dynamic(modulo):
        indices = indices % modulo
    wide = at_least_32_bits(_whole_numbers(caller, indices))
    return wide % modulo if modulo else wide


def take(
    a: ArrayLike,
    indices: ArrayOrList,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The slices at `indices` along `axis`, which the axes of `indices` replace. Without one, `a` is flattened.

    Args:
        mode: What an index out of bounds gives. "fill", the default, gives `fill_value`, and counts negative
            indices from the end. "clip" gives the nearest element, so the first for a negative index. "wrap"
            takes the index modulo the size.
        unique_indices: A promise that has no effect, as is `indices_are_sorted`.
        fill_value: By default NaN for floats, the lowest value for signed integers, and the highest for other
            dtypes.

    Examples:
        >>> fnp.take(fnp.array([10.0, 20.0, 30.0]), fnp.array([2, 0, 5]))
        Array([30., 10., nan], dtype=float32)
    """
    reject_out("take", out)
    a, axis = along("take", a, axis)
    indices = _integers("take", indices, a.shape[axis] if mode == "wrap" else None)
    if mode not in (None, "fill", "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f"take: mode must be 'fill', 'clip' or 'wrap', got {mode!r}.")
    if not a.shape[axis] and indices.size:
        raise IndexError(f"take: axis {axis} of shape {a.shape} has no elements to take.")
    fill = to_fill(fill_value, a._aval.dtype) if mode in (None, "fill") else None
    if fill is not None and is_dynamic(a.shape[axis]):
        a = apply(looked_up, a, indices.size, a.shape[axis], weak=a._aval.weak)
    return read(a, (slice(None),) * axis + (indices,), fill, wrap=fill is not None)


def _taken_along(x: UOp, indices: UOp, axis: int, wrap: bool, fill: UOp | None) -> UOp:
    shape = broadcast_shapes(x.shape[:axis] + (1,) + x.shape[axis + 1 :], indices.shape)
    chosen = build.broadcast(position(indices, x.shape[axis], wrap), shape)
    first = const(0, dtypes.int32, shape)
    starts = [first if n == 1 else build.iota(dtypes.int32, shape, a) for a, n in enumerate(x.shape)]
    starts[axis] = chosen
    taken = build.reshape(build.gather(x, starts, tuple(range(x.ndim)), (1,) * x.ndim), shape)
    return taken if fill is None else build.where(within(chosen, x.shape[axis]), taken, fill)


def _lined_up(
    caller: str, arr: ArrayLike, indices: ArrayLike, axis: int | None
) -> tuple[Array, Array, int, Shape]:
    """The array, the indices, the axis, and the shape of the elements that they select."""
    (arr, axis), indices = along(caller, arr, axis), index_array(indices)
    if not indices._aval.dtype.is_integer:
        raise TypeError(f"{caller}: indices must be integers, got {indices._aval}. Use astype(int).")
    if indices.ndim != arr.ndim:
        raise ValueError(
            f"{caller}: indices of shape {indices.shape} need as many axes as shape {arr.shape}."
        )
    shape = broadcast_shapes(arr.shape[:axis] + (1,) + arr.shape[axis + 1 :], indices.shape)
    return arr, indices, axis, shape


def _essential(x: Array, axis: int, shape: Shape) -> tuple[Array, int]:
    """`x` without the other axes on which `shape` has size 1, and where `axis` is then.

    A gather or a scatter along an axis doubles the rank, and an array has at most 64 axes.
    """
    kept = [each for each, n in enumerate(shape) if n != 1 or each == axis]
    return reshaped(x, tuple([x.shape[each] for each in kept])), kept.index(axis)


def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: IndexMode = None,
    fill_value: ArrayLike | None = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Array:
    """Picks from each line along `axis` at that line's `indices`, such as those of `argsort`.

    `indices` has as many axes as `arr`, and the others broadcast. Out of bounds it gives `fill_value`, as
    `take` does, or with `mode="clip"` the nearest element. With `wrap_negative_indices=False`, a negative index
    is out of bounds.

    Examples:
        >>> fnp.take_along_axis(fnp.array([[1, 2], [3, 4]]), fnp.array([[1], [0]]), axis=1)
        Array([[2],
               [3]], dtype=int32)
    """
    arr, indices, axis, shape = _lined_up("take_along_axis", arr, indices, axis)
    _, dtype, weak = arr._aval
    fill = to_fill(fill_value, dtype) if to_mode(mode, "drop") == "drop" else None
    if 0 in shape or not arr.size:
        return broadcast_to(convert(to_fill(fill_value, dtype), dtype, weak), shape)
    (arr, _), (indices, axis) = _essential(arr, axis, shape), _essential(indices, axis, shape)
    taken = apply(_taken_along, arr, indices, axis, wrap_negative_indices is not False, fill, weak=weak)
    if fill is None and is_dynamic(arr.shape[axis]):
        taken = apply(or_if_empty, taken, arr.shape[axis], to_fill(fill_value, dtype), weak=weak)
    return reshaped(taken, shape)


def require_copy(caller: str, inplace: bool, error: type[Exception] = ValueError) -> None:
    if inplace:
        raise error(f"{caller}: arrays are immutable. Pass inplace=False and use the result.")


def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: IndexMode = None,
) -> Array:
    """`arr` with `values` where `take_along_axis` would read. Needs `inplace=False`.

    That is because arrays are immutable: the result is a new one. `mode` is as for `Array.at`.
    """
    require_copy("put_along_axis", inplace)
    x, indices, axis, shape = _lined_up("put_along_axis", arr, indices, axis)
    if ndim(values):
        values = _essential(broadcast_to(asarray(values), shape), axis, shape)[0]
    (x, _), (indices, axis) = _essential(x, axis, shape), _essential(indices, axis, shape)
    grid = [reshaped(arange(n), (n,) + (1,) * (x.ndim - 1 - a)) for a, n in enumerate(x.shape)]
    grid[axis] = indices
    return reshaped(x.at[tuple(grid)].set(values, mode=mode), aval_of(arr).shape)


def put(
    a: ArrayLike, ind: ArrayOrList, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """`a` with the values `v`, repeated as needed, at the flat positions `ind`. Needs `inplace=False`.

    That is because arrays are immutable: the result is a new one. A position out of bounds is clipped, or with
    `mode="wrap"` taken modulo the size. Negative ones count from the end, unless `mode` is "clip".
    """
    require_copy("put", inplace)
    a, values = as_array(a, "put"), ravel(v)
    indices = ravel(_integers("put", ind, a.size if mode == "wrap" else None))
    if mode not in (None, "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f"put: mode must be None, 'clip' or 'wrap', got {mode!r}.")
    if not (a.size and values.size):
        return a
    indices = trimmed(indices, (indices.size * minimum(1, values.size),))
    flat = (
        ravel(a)
        .at[indices]
        .set(resize(values, indices.shape), mode="clip", wrap_negative_indices=mode is None)
    )
    return reshaped(flat, a.shape)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """`arr` with `vals`, in order and repeated as needed, where `mask` holds. Needs `inplace=False`.

    That is because arrays are immutable: the result is a new one.
    """
    require_copy("place", inplace)
    arr, mask, values = as_array(arr, "place"), ravel(truth("place", mask)), ravel(vals)
    message = f"place needs some values and a mask of size {arr.size}, got {values.size} and {mask.size}."
    if mask.size != arr.size:
        raise ValueError(message)
    values = required(values, 1, values.size, ValueError, message)
    chosen = astype(values, arr.dtype)[(mask.cumsum() - 1) % values.size]
    return reshaped(where(mask, chosen, ravel(arr)), arr.shape)


def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """Each element comes from the choice that `a` numbers there. Under `jit`, use mode "clip" or "wrap".

    `a` and the `choices` broadcast together. `mode` is for a number that names no choice: "raise" needs its
    value, "clip" takes the nearest choice, and "wrap" takes it modulo their count.
    """
    reject_out("choose", out)
    count = choices.shape[0] if isinstance(choices, Array) and choices.ndim else len(choices)
    which = _integers("choose", a, count if mode == "wrap" else None)
    if mode == "raise":
        outside = ((which < 0) | (which >= count)).any()
        if outside._scalar(ConcretizationTypeError, "by choose with mode='raise'"):
            raise ValueError(
                f"choose: an index is not one of the {count} choices. Use mode 'clip' or 'wrap'."
            )
    elif mode not in ("clip", "wrap"):
        raise ValueError(f"choose: mode must be 'raise', 'clip' or 'wrap', got {mode!r}.")
    if is_dynamic(count):
        choices = required(choices, 1, count, ValueError, "choose needs at least one choice.")
        which = broadcast_to(which, broadcast_shapes(which.shape, choices.shape[1:]))
        options = reshaped(choices, (count,) + (1,) * (which.ndim + 1 - choices.ndim) + choices.shape[1:])
    else:
        which, *each = broadcast_arrays(which, *choices)
        options = stack(each)
    return take_along_axis(options, which[None], 0, "clip", wrap_negative_indices=False)[0]


def _repeated(x: UOp, count: int, axis: int) -> UOp:
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    return build.reshape(
        build.unreduce(x, (*before, n, count, *after), (axis + 1,)), (*before, n * count, *after)
    )


@placing
def repeat(
    a: ArrayLike,
    repeats: ArrayOrList,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """Repeats each slice along `axis`, by one count or by a count for each.

    Traced counts need `total_repeat_length`; the result is cut to it, or filled with the last slice.

    Without an axis, `a` is flattened.

    Examples:
        >>> fnp.repeat(fnp.array([1, 2]), 2)
        Array([1, 1, 2, 2], dtype=int32)
        >>> fnp.repeat(fnp.array([1, 2]), fnp.array([3, 1]))
        Array([1, 1, 1, 2], dtype=int32)
    """
    a, axis = along("repeat", a if ndim(a) else ravel(a), axis)
    if is_dynamic(repeats) and total_repeat_length is None:
        a = required(a, 0, repeats, ValueError, f"repeat: counts must not be negative, got {repeats}.")
        return apply(_repeated, a, maximum(repeats, 0), axis, weak=a._aval.weak)
    n, counts = a.shape[axis], _whole_numbers("repeat", repeats)
    if counts.shape not in ((), (1,), (n,)):
        raise ValueError(f"repeat: {n} slices need one count or {n}, got shape {counts.shape}.")
    if total_repeat_length is None:
        use = "as the counts of repeat without total_repeat_length"
        static = counts._read(ConcretizationTypeError, use)
        if (static < 0).any():
            raise ValueError(f"repeat: counts must not be negative, got {static}.")
        if static.size == 1:
            return apply(_repeated, a, int(static.item()), axis, weak=a._aval.weak)
        total_repeat_length = int(static.sum())
    length = as_size(total_repeat_length)
    if not n:
        return zeros(a._aval._replace(shape=a.shape[:axis] + (length,) + a.shape[axis + 1 :]))
    ends = broadcast_to(counts, (n,)).cumsum(dtype=int)[:-1]
    sources = zeros(Aval((length,), dtypes.int32)).at[ends].add(1).cumsum()
    return read(a, (slice(None),) * axis + (sources,), wrap=False, if_empty=0)
