"""The pieces of an elimination over nodes: loops whose counter may be static, and rows picked by it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind, Shape, Type
from tinyfn.ir.body import Body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.nested import Map, Role, Scan, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import Dim, as_size, is_dynamic, minimum
from tinyfn.ir.uop import UOp, const

Position = UOp | int  # A scalar int32 node inside a loop, and a number where the loop is unrolled.
Step = Callable[..., Sequence[UOp]]


def repeat(
    step: Step,
    positions: range | Dim,
    carries: Sequence[UOp],
    shared: Sequence[UOp] = (),
    *,
    reverse: bool = False,
    unroll: bool = False,
) -> Sequence[UOp]:
    """Does `carries = step(k, *carries, *shared)` for each k of `positions`, or below a dynamic size."""
    if isinstance(positions, Dim):
        counter = build.iota(dtypes.int32, (as_size(positions),), 0)
    elif unroll or not positions:
        for k in reversed(positions) if reverse else positions:
            carries = step(k, *carries, *shared)
        return carries
    else:
        counter = build.iota(dtypes.int32, (len(positions),), 0) * positions.step + positions.start
    roles = (Role.CARRY,) * len(carries)
    body = Body.of(step, [Type((), dtypes.int32), *carries, *shared])
    arg = Scan((body,), (Role.SLICE, *roles, *[Role.WHOLE] * len(shared)), roles, counter.size, reverse)
    return multi_result(arg, [counter, *carries, *shared])


def each_matrix(function: Step, operands: Sequence[UOp]) -> Sequence[UOp]:
    """Maps a function of matrices over the leading axes, which all operands share."""
    batch = operands[0].shape[:-2]
    if not batch:
        return function(*operands)
    count = math.prod(batch)
    body = Body.of(function, [Type(x.shape[-2:], x.dtype) for x in operands])
    inputs, outputs = (Role.SLICE,) * len(operands), (Role.SLICE,) * len(body.results)
    arg = Map((body,), inputs, outputs, count, kind=RangeKind.OUTER)
    results = multi_result(arg, [build.reshape(x, (count, *x.shape[-2:])) for x in operands])
    return [build.reshape(x, batch + x.shape[1:]) for x in results]


def band(x: UOp, axis: int, start: Position, size: int) -> UOp:
    """`size` consecutive rows or columns."""
    if isinstance(start, int):
        return build.shrink_axis(x, axis, start, size)
    return build.gather(x, [start], (axis,), x.shape[:axis] + (size,) + x.shape[axis + 1 :])


def with_band(x: UOp, axis: int, start: UOp, values: UOp) -> UOp:
    return build.scatter(x, values, [start], (axis,), None)


def line(x: UOp, axis: int, k: Position) -> UOp:
    """What indexing `axis` with `k` gives."""
    return build.reshape(band(x, axis, k, 1), x.shape[:axis] + x.shape[axis + 1 :])


def spread(x: UOp, like: UOp, axis: int) -> UOp:
    """A vector laid along `axis` of the matrix `like`, and repeated along the other."""
    return build.expand(x, like.shape, (axis,))


def offsets(x: UOp, axis: int, k: Position = 0) -> UOp:
    """How far past `k` each element of `x` lies along `axis`."""
    positions = build.iota(dtypes.int32, x.shape, axis)
    return positions if isinstance(k, int) and k == 0 else positions - filled(k, x)


def filled(k: Position, like: UOp) -> UOp:
    """A scalar, repeated over the shape of `like`."""
    return const(k, dtypes.int32, like.shape) if isinstance(k, int) else build.broadcast(k, like.shape)


def shorter_side(shape: Shape) -> int:
    """Of the last two axes. A square matrix counts as tall, and so shares a trace with those."""
    return 0 if 0 in shape[-2:] else minimum(shape[-1], shape[-2])


def diagonal(x: UOp) -> UOp:
    """Of the last two axes."""
    (*batch, m, n), count = x.shape, shorter_side(x.shape)
    if not is_dynamic(n) or not count:
        return build.shrink_axis(
            build.reshape(x, (*batch, m * n)), len(batch), 0, count, n + 1 if count else 1
        )
    at = build.iota(dtypes.int32, (count,), 0)
    entries = build.gather(x, [at, at], (x.ndim - 2, x.ndim - 1), (*batch, 1, 1))
    return build.moveaxis(build.reshape(entries, (count, *batch)), 0, len(batch))


def product(a: UOp, b: UOp) -> UOp:
    return build.contract(a, b, (0, 1), (1, 2), (0, 2))


def transposed(x: UOp) -> UOp:
    return build.permute(x, (1, 0))


def in_order(x: UOp, order: UOp) -> UOp:
    """Row i of the result is row `order[i]` of `x`."""
    return build.reshape(build.gather(x, [order], (0,), (1, *x.shape[1:])), x.shape)


def identity(shape: Shape, dtype: DType) -> UOp:
    return build.cast(build.iota(dtypes.int32, shape, 0).eq(build.iota(dtypes.int32, shape, 1)), dtype)


def all_finite(x: UOp) -> UOp:
    finite = functools.reduce(UOp.__and__, [abs(part) < math.inf for part in build.parts_of(x)])
    return build.reduce(finite, Op.AND, range(x.ndim))


def or_nan(condition: UOp, x: UOp) -> UOp:
    """`x` if the scalar `condition` holds, and otherwise all NaN."""
    return build.where(condition, x, complex(math.nan, math.nan) if x.dtype.is_complex else math.nan)
