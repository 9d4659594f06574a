"""Cuts a MAP into a loop over chunks of its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind, Type
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Map, Role, Scan, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.sums import plus
from tinyfn.ir.uop import UOp

# The results of a MAP over some members, from their operands.
_Part = Callable[[Map, Sequence[UOp]], list[UOp]]


def _members(arg: Map, operands: Sequence[UOp], first: int, count: int) -> list[UOp]:
    """The operands for `count` members, from `first` on."""
    pairs = zip(operands, arg.inputs)
    return [build.shrink_axis(x, 0, first, count) if role is Role.SLICE else x for x, role in pairs]


def in_shares(arg: Map, operands: Sequence[UOp], steps: int, part: _Part, threaded: bool) -> list[UOp]:
    """A loop that applies `part` to each of `steps` equal shares of the members."""
    size, pairs = arg.length // steps, list(zip(operands, arg.inputs))
    types = [Type((size, *x.shape[1:]), x.dtype) if role is Role.SLICE else x.type for x, role in pairs]
    rows = [build.reshape(x, (steps, size, *x.shape[1:])) if role is Role.SLICE else x for x, role in pairs]
    body = Body.of(lambda *xs: part(arg.but(length=size), xs), types)

    def with_carried_effects(roles: Sequence[Role], values: Sequence[UOp]) -> tuple[Role, ...]:
        return tuple([Role.CARRY if x.dtype is dtypes.token else role for role, x in zip(roles, values)])

    inputs = with_carried_effects(arg.inputs, body.params)
    # Threads cannot add to one sum. So each step returns its own, and those are added afterwards.
    outputs = (
        (Role.SLICE,) * len(arg.outputs) if threaded else with_carried_effects(arg.outputs, body.results)
    )
    layout = (body,), inputs, outputs, steps
    results = multi_result(Map(*layout, RangeKind.THREAD) if threaded else Scan(*layout), rows)
    return [
        build.reduce(x, Op.ADD, [0]) if threaded and role is Role.WHOLE else build.reshape(x, type.shape)
        for x, role, type in zip(results, arg.outputs, arg.results)
    ]


def in_chunks(arg: Map, operands: Sequence[UOp], chunk: int, pushed: _Part, threads: int) -> list[UOp]:
    """A loop that applies `pushed` to chunks of `chunk` members, and then the same for those that are left over."""

    def in_turn(arg: Map, xs: Sequence[UOp]) -> list[UOp]:
        return in_shares(arg, xs, arg.length // chunk, pushed, threaded=False)

    # If an output is a sum, each thread takes one share and adds up its chunks, so that there are few partial sums.
    share_each = threads > 1 and Role.WHOLE in arg.outputs and arg.length >= chunk * threads
    count = arg.length - arg.length % (chunk * threads if share_each else chunk)
    even, taken = arg.but(length=count), _members(arg, operands, 0, count)
    if threads == 1:
        results = in_turn(even, taken)
    elif share_each:
        results = in_shares(even, taken, threads, in_turn, threaded=True)
    else:
        results = in_shares(even, taken, count // chunk, pushed, threaded=True)
    if count == arg.length:
        return results
    token = [x for x in results if x.dtype is dtypes.token]  # The last chunk's effects come after the loop's.
    rest = _members(arg, operands, count, arg.length - count)
    rest = [token[0] if x.dtype is dtypes.token else x for x in rest]
    left = arg.but(length=arg.length - count)
    more = pushed(left, rest) if left.length < 2 * chunk else in_chunks(left, rest, chunk, pushed, threads)
    return [
        build.concat([a, b], 0) if role is Role.SLICE else b if a in token else plus(a, b)
        for a, b, role in zip(results, more, arg.outputs)
    ]
