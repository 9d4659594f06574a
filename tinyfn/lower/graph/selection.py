"""Finds the smallest few elements of each line with far less work than sorting it."""

from __future__ import annotations

import math
from collections.abc import Callable

from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

_FEWEST_MEMBERS = 2
_PIECE = 1024  # One group of any GPU sorts so many elements in its shared memory.

_Sort = Callable[[UOp], UOp]  # Along the last axis.


def selected(node: UOp, sort: _Sort, target: Target) -> UOp:
    """For a LEAST."""
    (x,), (axis, count) = node.src, node.arg
    if not x.size:
        return build.zeros(node)
    front = build.moveaxis(x, axis, x.ndim - 1)
    keys = build.reshape(front, (x.size // x.shape[axis], x.shape[axis]))
    if count == 1:
        found = build.reduce(keys, Op.MIN, [1])
    else:
        found = (_by_pieces if target.simt else _by_leaders)(keys, count, sort)
    return build.moveaxis(build.reshape(found, (*front.shape[:-1], count)), x.ndim - 1, axis)


def _padded(keys: UOp, first: int, second: int) -> UOp:
    """Each line as a table of that shape."""
    rows, length = keys.shape
    lines = build.pad_axis(keys, keys.dtype.highest, 1, 0, first * second - length)
    return build.reshape(lines, (rows, first, second))


def _by_leaders(keys: UOp, count: int, sort: _Sort) -> UOp:
    """They lie in the `count` groups whose own smallest are smallest, so only those groups are looked at again."""
    rows, length = keys.shape
    members = math.isqrt(length // count)
    if members < _FEWEST_MEMBERS:
        return build.shrink_axis(sort(keys), 1, 0, count)
    groups = -(-length // members)
    table, shape = _padded(keys, members, groups), (rows, count, groups)
    leaders = build.reduce(table, Op.MIN, [1])
    winners = _by_leaders(leaders, count, sort)
    is_its = build.unreduce(winners, shape, (2,)).eq(build.unreduce(leaders, shape, (1,)))
    chosen = build.reduce(build.where(is_its, build.iota(dtypes.int32, shape, 2), 0), Op.MAX, [2])
    taken = build.take_along(table, build.unreduce(chosen, (rows, members, count), (1,)), 2)
    return _by_leaders(build.reshape(taken, (rows, members * count)), count, sort)


def _by_pieces(keys: UOp, count: int, sort: _Sort) -> UOp:
    """Sorts the pieces of each line and keeps the start of each, until one piece is left. That takes few launches."""
    while keys.shape[1] > _PIECE:
        pieces = -(-keys.shape[1] // _PIECE)
        starts = build.shrink_axis(sort(_padded(keys, pieces, _PIECE)), 2, 0, count)
        keys = build.reshape(starts, (keys.shape[0], pieces * count))
    return build.shrink_axis(sort(keys), 1, 0, count)
