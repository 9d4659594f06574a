"""While loops that take a known number of steps.

A derivative runs a loop's steps again, in other kernels, where a long sum or a matrix product may round otherwise.
Testing the condition again could then give another number of steps, or never end. So the forward pass counts its
steps, and whatever repeats them is a *counted* loop, whose first two carries are `left > 0` and `left`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, param
from tinyfn.ir.flags import Flags, pick
from tinyfn.ir.nested import Cond, Nested, Role, Scan, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.liveness import live_positions
from tinyfn.ir.passes.updates import all_elements_touched, is_small_part
from tinyfn.ir.sizes import typical
from tinyfn.ir.uop import UOp, const

_COUNTER = Type((), dtypes.int64)


def _count_down(left: UOp) -> tuple[UOp, UOp]:
    return left > 1, left - 1


def is_counted(arg: Nested) -> bool:
    carries_counter = arg.inputs[:2] == arg.outputs[:2] == (Role.CARRY, Role.CARRY)
    return carries_counter and arg.body.results[:2] == _count_down(param(1, _COUNTER))


def counting(arg: Nested, operands: Sequence[UOp]) -> list[UOp]:
    """The results of a WHILE, and then the number of steps that it took."""
    steps = param(len(operands), _COUNTER)
    body = Body([*arg.body.params, steps], [*arg.body.results, steps + 1])
    longer = arg.but(bodies=(body,), inputs=(*arg.inputs, Role.CARRY), outputs=(*arg.outputs, Role.CARRY))
    return multi_result(longer, [*operands, const(0, _COUNTER.dtype)])


def repeated(arg: Nested, operands: Sequence[UOp], steps: UOp) -> list[UOp]:
    """The results of a WHILE that takes so many steps, whatever its own condition says."""
    operands, counters = [steps > 0, steps, *operands], (Role.CARRY, Role.CARRY)
    body = Body.of(lambda _, left, *xs: [*_count_down(left), *arg.body(*xs)], operands)
    counted = arg.but(bodies=(body,), inputs=counters + arg.inputs, outputs=counters + arg.outputs)
    return multi_result(counted, operands)[2:]


def in_chunks(node: UOp, is_linear: Flags) -> tuple[Nested, UOp]:
    """A counted loop, perhaps with its steps grouped into chunks for reverse mode, and the number of those.

    At every step, reverse mode copies the primal carries that the linear outputs need. Where a step touches only a
    small part of them, many steps become one: a scan, whose stacked residuals take about the memory of one copy.
    """
    arg: Nested = node.arg
    assert is_counted(arg), "separation leaves only counted loops among the linear nodes"
    steps = build.where(node.src[0], node.src[1].apply(Op.MAX, 1), 0)
    needed, _ = live_positions(node, set(pick(range(len(is_linear)), is_linear)))
    carried = typical(sum(node.src[i].size for i, o in arg.carries if needed[i] and not is_linear[o]))
    touched = all_elements_touched(arg.body)
    if not is_small_part(touched, carried):
        return arg, steps
    length, inputs = carried // touched, {o: i for i, o in arg.carries}

    def idle(_: UOp, *xs: UOp) -> list[UOp]:
        return [xs[inputs[o]] if o in inputs else build.zeros(x) for o, x in enumerate(arg.body.results)]

    def step_unless_done(*xs: UOp) -> list[UOp]:
        operands = [build.cast(xs[0], dtypes.int32), *xs]
        branches = Body.of(idle, operands), Body.of(lambda _, *xs: arg.body(*xs), operands)
        return multi_result(Cond.of(*branches), operands)

    scan = Scan((Body.of(step_unless_done, node.src),), arg.inputs, arg.outputs, length)
    chunk = Body(arg.body.params, multi_result(scan, arg.body.params))
    return arg.but(bodies=(chunk,)), (steps + (length - 1)) / length
