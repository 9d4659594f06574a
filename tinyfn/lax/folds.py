"""Reductions by any associative function, over whole axes or over sliding windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, overload

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.convert import ArrayLike, as_array, aval_of, scalar
from tinyfn.core.placement import placing
from tinyfn.core.pytree import TreeDef, flatten, flatten_sorted
from tinyfn.core.trace import Trace, Tracer
from tinyfn.ir import build
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.ops import COMBINERS, Op
from tinyfn.ir.sizes import is_dynamic, typical
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import ShardingLike, Tree
from tinyfn.lax.control_flow import associative_scan
from tinyfn.lax.movement import concatenate, reshape, transpose
from tinyfn.lax.operands import ANY, distinct_axes, matched
from tinyfn.lax.reductions import first_extreme, positions
from tinyfn.lax.slicing import slice_in_dim
from tinyfn.lax.windows import Padding, Slide, padded, slides, windowed
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.vmap import vmap

_Computation = Callable[[Any, Any], Any]
_Moves = tuple[Slide | None, ...]
_MOST_OVERLAP = 9  # As of 3 by 3 windows. Up to here, dense passes over all the windows are the quickest way.


def _operands(name: str, operands: Any, init_values: Any) -> tuple[list[Array], list[Array], TreeDef]:
    (leaves, structure), (starts, start_structure) = flatten_sorted(operands), flatten(init_values)
    if structure != start_structure or not leaves:
        raise ValueError(f"{name}: the operands {structure} and initial values {start_structure} must match.")
    pairs = [matched(name, ANY, x, start) for x, start in zip(leaves, starts)]
    arrays, starts = [x for x, _ in pairs], [start for _, start in pairs]
    if len({x.shape for x in arrays}) > 1 or any(start.shape for start in starts):
        raise TypeError(
            f"{name} needs operands of one shape and scalar initial values, got {[x.shape for x in arrays]} "
            f"and {[start.shape for start in starts]}."
        )
    return arrays, starts, structure


def _combiner(name: str, computation: _Computation, arrays: list[Array], structure: TreeDef) -> Op | None:
    """The one operation of the IR that `computation` comes to, if there is one."""
    if not structure.is_leaf():
        return None
    aval = Aval((), arrays[0]._aval.dtype)
    with Trace(name, computation) as trace:
        a, b = trace.argument(aval), trace.argument(aval)
        result = computation(a, b)
    if not isinstance(result, Tracer) or result._trace is not trace:
        return None
    node = result._node
    return node.op if node.op in COMBINERS and set(node.src) == {a._node, b._node} else None


def _from_start(total: Array, start: Array, combiner: Op) -> Array:
    if type(start) is Literal and start._value == build.identity(combiner, start._aval.dtype):
        return total
    return apply(build.elementwise, combiner, start, total, weak=total._aval.weak)


def _on_scalars(computation: _Computation, structure: TreeDef) -> Callable[..., list[Array]]:
    def on_leaves(left: list[Array], right: list[Array]) -> list[Array]:
        result = computation(structure.unflatten(left), structure.unflatten(right))
        leaves, found = flatten_sorted(result)
        if found != structure:
            raise ValueError(f"a reduction's computation returned {found}, but its operands are {structure}.")
        return [as_array(x, "a reduction's computation") for x in leaves]

    return on_leaves


def _fold(
    computation: _Computation, arrays: list[Array], starts: list[Array], structure: TreeDef, axes: Axes
) -> Any:
    """Combines neighbours in rounds, so that the graph grows with the logarithm of the element count."""
    kept = [axis for axis in range(arrays[0].ndim) if axis not in axes]
    shape, count = [arrays[0].shape[axis] for axis in kept], math.prod(arrays[0].shape[axis] for axis in axes)
    width = math.prod(shape)

    on_scalars = _on_scalars(computation, structure)
    rows = [reshape(transpose(x, [*axes, *kept]), (count, width)) for x in arrays]
    firsts = [apply(build.broadcast, start, (1, width), weak=start._aval.weak) for start in starts]
    rows = [concatenate(pair, 0) for pair in zip(firsts, rows)]
    if is_dynamic(count):
        rows = [slice_in_dim(x, count, None) for x in associative_scan(vmap(vmap(on_scalars)), rows)]
    while (count := len(rows[0])) > 1:
        even = count - count % 2
        halves = ([slice_in_dim(x, first, even, 2) for x in rows] for first in (0, 1))
        paired = vmap(vmap(on_scalars))(*halves)
        if count % 2:
            paired = [concatenate([y, slice_in_dim(x, even, count)], 0) for x, y in zip(rows, paired)]
        rows = paired
    return structure.unflatten([reshape(x, shape) for x in rows])


@overload
def reduce(
    operands: ArrayLike,
    init_values: ArrayLike,
    computation: Callable[[Array, Array], ArrayLike],
    dimensions: Sequence[int],
    out_sharding: ShardingLike | None = None,
) -> Array: ...
@overload
def reduce(
    operands: Tree,
    init_values: object,
    computation: Callable[[Tree, Tree], Tree],
    dimensions: Sequence[int],
    out_sharding: ShardingLike | None = None,
) -> Tree: ...
@placing  # type: ignore[misc]  # It is typed for functions that return one array.
def reduce(
    operands: Any,
    init_values: Any,
    computation: _Computation,
    dimensions: Sequence[int],
    out_sharding: ShardingLike | None = None,
) -> Any:
    """Combines `init_values` and the elements over the axes `dimensions` by `computation`, which must be associative.

    `computation` takes two scalars and returns one. `operands` may be a pytree of arrays of one shape.
    `init_values` then has a scalar for each, and `computation` takes and returns such trees.

    Examples:
        >>> lax.reduce(fnp.array([[12, 18], [10, 25]]), 0, fnp.gcd, (1,))
        Array([6, 5], dtype=int32)
    """
    arrays, starts, structure = _operands("reduce", operands, init_values)
    axes = tuple(sorted(distinct_axes("reduce", dimensions, arrays[0].ndim)))
    if (combiner := _combiner("reduce", computation, arrays, structure)) is None:
        return _fold(computation, arrays, starts, structure, axes)
    return _from_start(
        apply(build.reduce, arrays[0], combiner, axes, weak=arrays[0]._aval.weak), starts[0], combiner
    )


def _inner_axes(moves: _Moves) -> Axes:
    """The axes of `windowed` that run inside a window."""
    return tuple([axis + k + 1 for k, axis in enumerate(axis for axis, move in enumerate(moves) if move)])


def _pool(x: UOp, combiner: Op, moves: _Moves) -> UOp:
    return build.reduce(windowed(x, build.identity(combiner, x.dtype), moves), combiner, _inner_axes(moves))


def _overlap_much(shape: Shape, moves: _Moves) -> bool:
    """Whether the windows together are so much larger than the array that nothing of their size may be made."""
    sizes = [move.windows_along(n) * move.size if move else n for move, n in zip(moves, shape)]
    return typical(math.prod(sizes)) > _MOST_OVERLAP * typical(math.prod(shape))


def _at_positions(x: UOp, position: UOp, moves: _Moves) -> UOp:
    """The element of each window of `x` at the given row-major position inside it."""
    starts = []
    for axis, move in reversed(list(enumerate(moves))):
        start = build.iota(position.dtype, position.shape, axis)
        if move:
            start = start * move.stride + position.apply(Op.REM, move.size) * move.dilation
            position = position / move.size
        starts.append(start)
    picked = build.gather(padded(x, 0, moves), starts[::-1], tuple(range(x.ndim)), (1,) * x.ndim)
    return build.reshape(picked, position.shape)


def _at_first_extreme(x: UOp, tangent: UOp, combiner: Op, moves: _Moves) -> UOp:
    windows, axes = windowed(x, build.identity(combiner, x.dtype), moves), _inner_axes(moves)
    first = first_extreme(windows, combiner, axes)
    if _overlap_much(x.shape, moves):
        return _at_positions(tangent, first, moves)
    chosen = positions(windows, axes).eq(build.unreduce(first, windows.shape, axes))
    return build.reduce(build.where(chosen, windowed(tangent, 0, moves), 0), Op.ADD, axes)


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def _pool_extreme(x: Array, combiner: Op, moves: _Moves) -> Array:
    """Where a window's extreme is tied, only the first has a derivative. REDUCE would share it out."""
    return apply(_pool, x, combiner, moves, weak=x._aval.weak)


@_pool_extreme.defjvp
def _pool_extreme_jvp(
    combiner: Op, moves: _Moves, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return _pool_extreme(x, combiner, moves), apply(_at_first_extreme, x, dx, combiner, moves)


def _fold_by_doubling(
    computation: _Computation, arrays: list[Array], starts: list[Array], structure: TreeDef, moves: _Moves
) -> Any:
    """Folds overlapping windows one axis at a time, in steps whose number is the logarithm of their size.

    The folds of the runs of one length, at every place, give those of twice the length. A window is a few such runs.
    """

    def combined(left: list[Array], right: list[Array]) -> list[Array]:
        flat = [[reshape(x, (x.size,)) for x in each] for each in (left, right)]
        return [reshape(x, left[0].shape) for x in vmap(_on_scalars(computation, structure))(*flat)]

    def part(xs: list[Array], axis: int, first: int, count: int, stride: int = 1) -> list[Array]:
        return [slice_in_dim(x, first, first + (count - 1) * stride + 1, stride, axis) for x in xs]

    shape = arrays[0].shape
    runs = [apply(padded, x, start, moves, weak=x._aval.weak) for x, start in zip(arrays, starts)]
    for axis, move in reversed(list(enumerate(moves))):
        if not move:
            continue
        count, pieces = move.windows_along(shape[axis]), []
        for power in range(move.size.bit_length()):
            if power:
                shift = move.dilation << power - 1
                fewer = runs[0].shape[axis] - shift
                runs = combined(part(runs, axis, 0, fewer), part(runs, axis, shift, fewer))
            if move.size >> power & 1:
                pieces.append(part(runs, axis, move.size % (1 << power) * move.dilation, count, move.stride))
        runs = functools.reduce(combined, pieces)
    firsts = [apply(build.broadcast, start, runs[0].shape, weak=start._aval.weak) for start in starts]
    return structure.unflatten(combined(firsts, runs))


@overload
def reduce_window(
    operand: ArrayLike,
    init_value: ArrayLike,
    computation: Callable[[Array, Array], ArrayLike],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Array: ...
@overload
def reduce_window(
    operand: Tree,
    init_value: object,
    computation: Callable[[Tree, Tree], Tree],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Tree: ...
def reduce_window(
    operand: Any,
    init_value: Any,
    computation: _Computation,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """`reduce` over each place of a sliding window. `nn.max_pool` and `nn.avg_pool` are simpler for images.

    Where the largest or smallest element of a window is tied, only the first has a derivative.

    Args:
        operand: An array, or a pytree of arrays of one shape.
        init_value: The identity of `computation`, such as 0 for `lax.add` or `-inf` for `lax.max`. It also fills
            the padding.
        computation: An associative function of two scalars.
        window_dimensions: The window's size along every axis, which is 1 for batch and channel axes.
        window_strides: The step between windows along every axis, by default 1.
        padding: `"VALID"`, `"SAME"`, `"SAME_LOWER"`, or a `(low, high)` pair for every axis.
        base_dilation: The distance to which the operand's elements are spread first.
        window_dilation: The distance between the elements of a window.

    Examples:
        >>> lax.reduce_window(fnp.array([1, 2, 3, 4, 5]), 0, lax.add, (3,))
        Array([ 6,  9, 12], dtype=int32)
    """
    if type(init_value) is float and math.isinf(init_value) and hasattr(operand, "dtype"):
        dtype = aval_of(operand, "reduce_window").dtype  # Pooling code writes an infinity whatever the dtype.
        init_value = (
            scalar(dtype.lowest if init_value < 0 else dtype.highest, dtype)
            if dtype.is_integer
            else init_value
        )
    arrays, starts, structure = _operands("reduce_window", operand, init_value)
    x = arrays[0]
    every = slides(
        "reduce_window", x.shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    moves = tuple([None if move == Slide() else move for move in every])
    combiner = _combiner("reduce_window", computation, arrays, structure)
    is_static = not any(move and is_dynamic(n, *move) for move, n in zip(moves, x.shape))
    # A product's derivative stores windows.
    if combiner in (None, Op.MUL) and is_static and _overlap_much(x.shape, moves):
        return _fold_by_doubling(computation, arrays, starts, structure, moves)
    if combiner is None:
        windows = [apply(windowed, x, start, moves, weak=x._aval.weak) for x, start in zip(arrays, starts)]
        return _fold(computation, windows, starts, structure, _inner_axes(moves))
    if combiner in (Op.MAX, Op.MIN) and x._aval.dtype.is_float and any(moves):
        return _from_start(_pool_extreme(x, combiner, moves), starts[0], combiner)
    return _from_start(apply(_pool, x, combiner, moves, weak=x._aval.weak), starts[0], combiner)
