"""Changes an array's shape and the order of its axes and elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, overload

from tinyfn import lax
from tinyfn.core.annotations import ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, aval_of, normalize_axis
from tinyfn.core.placement import placing
from tinyfn.core.resizing import trimmed
from tinyfn.core.trace import Tracer
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import are_equal, as_size, is_dynamic, is_valid_shape, surely_less, typical
from tinyfn.ir.uop import UOp, const
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.operands import Axis, along, required, to_axes, to_shape, to_sizes


def reshaped(a: Array, shape: Shape) -> Array:
    return a if a._aval.shape == shape else apply(build.reshape, a, shape, weak=a._aval.weak)


def _permuted(a: Array, order: Sequence[int]) -> Array:
    return apply(build.permute, a, tuple(order), weak=a._aval.weak)


def shape(a: Any) -> Shape:
    """The size of each axis."""
    if hasattr(a, "shape"):
        return tuple(a.shape)
    return asarray(a).shape if isinstance(a, list | tuple) else aval_of(a, "shape").shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axis = None) -> int:
    """The number of elements, in all or along `axis`."""
    sizes = shape(a)
    return math.prod(sizes[each] for each in to_axes("size", axis, len(sizes)))


@placing
def reshape(
    a: ArrayLike,
    shape: ShapeLike,
    order: str = "C",
    *,
    copy: bool | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """The same elements in another shape. One size may be -1, and is then worked out.

    With `order="C"` elements are read and placed with the last axis varying fastest, and with "F" the first.
    `copy=True` gives the result its own buffer even if the shape is unchanged.

    Examples:
        >>> fnp.reshape(fnp.arange(6), (2, -1))
        Array([[0, 1, 2],
               [3, 4, 5]], dtype=int32)
    """
    a, sizes = as_array(a, "reshape"), to_sizes("reshape", shape)
    if -1 in sizes:
        rest = -math.prod(sizes)
        is_valid = sizes.count(-1) == 1 and not surely_less(rest, 1)
        if left_over := a.size % rest if is_valid else 1:
            message = f"cannot reshape an array of shape {a.shape} (size {a.size}) into shape {sizes}."
            # Only a dynamic size passes this check. Flattened, it can be stated as a multiple of `rest`.
            flat = ravel(required(a, left_over, 0, TypeError, message), order)
            a = trimmed(flat, (a.size // rest * rest,))
        sizes = tuple([a.size // rest if n == -1 else n for n in sizes])
    if order == "F":
        return transpose(reshaped(transpose(a), sizes[::-1]))
    if order != "C":
        error = NotImplementedError if order in ("A", "K") else ValueError
        raise error(f"reshape: order must be 'C' or 'F', got {order!r}.")
    return reshaped(asarray(a, copy=True) if copy else a, sizes)


@placing
def ravel(a: ArrayLike, order: str = "C", *, out_sharding: Placement | None = None) -> Array:
    """The elements as a vector: row by row, or with `order="F"` column by column.

    Examples:
        >>> fnp.ravel(fnp.array([[1, 2], [3, 4]]))
        Array([1, 2, 3, 4], dtype=int32)
    """
    a = as_array(a, "ravel")
    return reshape(a, a.size, order)


def squeeze(a: ArrayLike, axis: Axis = None) -> Array:
    """Removes axes of size 1: those given, or all.

    Examples:
        >>> fnp.squeeze(fnp.zeros((1, 3, 1)), 0).shape
        (3, 1)
    """
    a = as_array(a, "squeeze")
    axes = to_axes("squeeze", axis, a.ndim)
    if axis is not None and not all(are_equal(a.shape[each], 1) for each in axes):
        raise ValueError(
            f"squeeze: only axes of size 1 can be removed, but got axis {axis} of shape {a.shape}."
        )
    return reshaped(
        a, tuple([n for each, n in enumerate(a.shape) if each not in axes or not are_equal(n, 1)])
    )


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """Inserts axes of size 1, at these positions of the result.

    Examples:
        >>> fnp.expand_dims(fnp.zeros(3), (0, -1)).shape
        (1, 3, 1)
    """
    a, axes = as_array(a, "expand_dims"), to_sizes("expand_dims", axis)
    sizes = list(a.shape)
    for position in sorted(to_axes("expand_dims", axes, a.ndim + len(axes))):
        sizes.insert(position, 1)
    return reshaped(a, tuple(sizes))


def _at_least(caller: str, arrays: Sequence[ArrayLike], shapes: Sequence[Shape]) -> Any:
    """`shapes` gives the new shape for each rank that is too low; -1 stands for an existing axis."""
    results = []
    for x in arrays:
        x = as_array(x, caller)
        if x.ndim < len(shapes):
            sizes = iter(x.shape)
            x = reshaped(x, tuple([next(sizes) if n == -1 else n for n in shapes[x.ndim]]))
        results.append(x)
    return results[0] if len(results) == 1 else results


@overload
def atleast_1d(ary: ArrayLike, /) -> Array: ...
@overload
def atleast_1d(*arys: ArrayLike) -> list[Array]: ...
def atleast_1d(*arys: ArrayLike) -> Array | list[Array]:
    """Each argument with at least one axis. Several come back as a list."""
    return _at_least("atleast_1d", arys, [(1,)])


@overload
def atleast_2d(ary: ArrayLike, /) -> Array: ...
@overload
def atleast_2d(*arys: ArrayLike) -> list[Array]: ...
def atleast_2d(*arys: ArrayLike) -> Array | list[Array]:
    """Each argument with at least two axes: a vector becomes a row."""
    return _at_least("atleast_2d", arys, [(1, 1), (1, -1)])


@overload
def atleast_3d(ary: ArrayLike, /) -> Array: ...
@overload
def atleast_3d(*arys: ArrayLike) -> list[Array]: ...
def atleast_3d(*arys: ArrayLike) -> Array | list[Array]:
    """Each argument with at least three axes: shape (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _at_least("atleast_3d", arys, [(1, 1, 1), (1, -1, 1), (-1, -1, 1)])


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Puts the axes in the order `axes`, or reverses them.

    Axis `i` of the result is axis `axes[i]` of `a`.

    Examples:
        >>> fnp.transpose(fnp.zeros((2, 3, 4)), (1, 2, 0)).shape
        (3, 4, 2)
    """
    a = as_array(a, "transpose")
    if axes is None:
        return _permuted(a, range(a.ndim)[::-1])
    return _permuted(a, [normalize_axis(axis, a.ndim, "transpose") for axis in to_sizes("transpose", axes)])


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Puts the axes in the order `axes`."""
    return transpose(a, axes)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Swaps the last two axes."""
    x = as_array(x, "matrix_transpose")
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, got shape {x.shape}.")
    return swapaxes(x, -1, -2)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Swaps two axes.

    Examples:
        >>> fnp.swapaxes(fnp.zeros((2, 3, 4)), 0, -1).shape
        (4, 3, 2)
    """
    a = as_array(a, "swapaxes")
    first, second = (normalize_axis(axis, a.ndim, "swapaxes") for axis in (axis1, axis2))
    order = list(range(a.ndim))
    order[first], order[second] = second, first
    return _permuted(a, order)


def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Moves the axes `source` to the positions `destination`. The others keep their order.

    Examples:
        >>> fnp.moveaxis(fnp.zeros((2, 3, 4)), 0, -1).shape
        (3, 4, 2)
    """
    a = as_array(a, "moveaxis")
    sources, destinations = to_axes("moveaxis", source, a.ndim), to_axes("moveaxis", destination, a.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: source {source} and destination {destination} differ in length.")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources)):
        order.insert(position, axis)
    return _permuted(a, order)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Moves `axis` to just before the axis that is now at `start`."""
    a = as_array(a, "rollaxis")
    axis = normalize_axis(axis, a.ndim, "rollaxis")
    before = start if start == a.ndim else normalize_axis(start, a.ndim, "rollaxis")
    return moveaxis(a, axis, before - (before > axis))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    sizes = [to_shape("broadcast_shapes", each) for each in shapes]
    try:
        return build.broadcast_shapes("broadcast_shapes", *sizes)
    except TypeError as error:
        raise ValueError(*error.args) from None


@placing
def broadcast_to(array: ArrayLike, shape: ShapeLike, *, out_sharding: Placement | None = None) -> Array:
    """Repeats `array` along new leading axes and along its axes of size 1.

    Examples:
        >>> fnp.broadcast_to(fnp.array([1, 2]), (2, 2))
        Array([[1, 2],
               [1, 2]], dtype=int32)
    """
    x, sizes = as_array(array, "broadcast_to"), to_shape("broadcast_to", shape)
    if x.shape == sizes:
        return x
    if x.ndim > len(sizes) or any(n not in (1, m) for n, m in zip(x.shape[::-1], sizes[::-1])):
        raise ValueError(
            f"cannot broadcast shape {x.shape} to {sizes}: from the last axis back, sizes must match or be 1."
        )
    return apply(build.broadcast, x, sizes, weak=x._aval.weak)


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """The arguments, broadcast to one shape."""
    arrays = [as_array(x, "broadcast_arrays") for x in args]
    common = broadcast_shapes(*(x.shape for x in arrays))
    return [broadcast_to(x, common) for x in arrays]


def flip(m: ArrayLike, axis: Axis = None) -> Array:
    """Reverses the elements along some axes, or along all.

    Examples:
        >>> fnp.flip(fnp.array([[1, 2], [3, 4]]), axis=1)
        Array([[2, 1],
               [4, 3]], dtype=int32)
    """
    m = as_array(m, "flip")
    return apply(build.flip, m, to_axes("flip", axis, m.ndim), weak=m._aval.weak)


def fliplr(m: ArrayLike) -> Array:
    """Reverses the elements along axis 1."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """Reverses the elements along axis 0."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Turns by `k` right angles, from the first of `axes` toward the second."""
    m = as_array(m, "rot90")
    if len(axes) != 2:
        raise ValueError(f"rot90 needs two axes, got {axes}.")
    first, second = to_axes("rot90", axes, m.ndim)
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


def _rolled(x: UOp, shift: int | UOp, axis: int) -> UOp:
    n = x.shape[axis]
    if not isinstance(shift, UOp) and is_dynamic(n, shift):
        shift = const(shift, dtypes.counting(abs(typical(shift))))
    if not isinstance(shift, UOp):
        cut = -shift % n
        parts = [build.shrink_axis(x, axis, cut, n - cut), build.shrink_axis(x, axis, 0, cut)]
        return build.concat(parts, axis) if cut else x
    shift = build.cast(shift, dtypes.int32 if shift.dtype.itemsize < 4 else shift.dtype)
    rest = build.cast(shift.apply(Op.REM, n), dtypes.int32)
    start = build.where(rest > 0, n - rest, -rest)
    return build.gather(build.concat([x, x], axis), [start], (axis,), x.shape)


def roll(a: ArrayLike, shift: Any, axis: Axis = None) -> Array:
    """Shifts elements along axes; those that leave at one end come back at the other.

    A positive `shift` moves them to higher positions. It may be traced, and may have an entry for each of
    `axis`. Without an axis, the flattened array is shifted, and gets its shape back.

    Examples:
        >>> fnp.roll(fnp.arange(5), 2)
        Array([3, 4, 0, 1, 2], dtype=int32)
    """
    a = as_array(a, "roll")
    if axis is None:
        return reshaped(roll(ravel(a), shift, 0), a.shape)
    shifts = list(shift) if isinstance(shift, list | tuple) or ndim(shift) else [shift]
    axes = to_sizes("roll", axis)
    (count,) = broadcast_shapes(len(shifts), len(axes))
    for n in range(count):
        by, position = shifts[n % len(shifts)], normalize_axis(axes[n % len(axes)], a.ndim, "roll")
        if isinstance(by, Tracer) and (by.ndim or not by._aval.dtype.is_integer):
            raise TypeError(f"roll: each shift must be one integer, got {by._aval}.")
        if a.size:
            a = apply(_rolled, a, by if isinstance(by, Tracer) else as_size(by), position, weak=a.weak_type)
    return a


def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    """Copies of `A` side by side, `reps` of them along each axis.

    The shape of `A` and `reps` are matched from the end, and the shorter gets leading ones. To repeat each
    element where it stands, use `repeat`.

    Examples:
        >>> fnp.tile(fnp.array([1, 2]), 3)
        Array([1, 2, 1, 2, 1, 2], dtype=int32)
    """
    A, counts = as_array(A, "tile"), to_shape("tile", reps)
    rank = max(A.ndim, len(counts))
    A = reshaped(A, (1,) * (rank - A.ndim) + A.shape)
    return lax.tile(A, (1,) * (rank - len(counts)) + counts)


def _cycled(flat: UOp, count: int) -> UOp:
    """`count` elements of `flat` over and over. A zero is put behind them, which is read only if there are none."""
    positions = build.iota(dtypes.counting(count), (count,), 0)
    positions = positions.apply(Op.REM, positions.like(flat.size).apply(Op.MAX, 1))
    return build.reshape(build.gather(build.pad_axis(flat, 0, 0, 0, 1), [positions], (0,), (1,)), (count,))


def resize(a: ArrayLike, new_shape: ShapeLike) -> Array:
    """An array of `new_shape`, filled with the elements of `a` over and over, or with zeros if none."""
    flat, sizes = along("resize", a, None)[0], to_sizes("resize", new_shape)
    if not is_valid_shape(sizes):
        raise ValueError(f"resize: the shape {sizes} has a negative size.")
    if not flat.size:
        return broadcast_to(asarray(0, flat.dtype), sizes)
    count = math.prod(sizes)
    if is_dynamic(count, flat.size):
        return reshaped(apply(_cycled, flat, count, weak=flat._aval.weak), sizes)
    return reshaped(tile(flat, -(-count // flat.size))[:count], sizes)
