"""Reverse mode for a loop whose length is not known in advance, in bounded memory.

The steps that the forward pass counted are visited from last to first. Each one's state is recomputed from a stack
of saved states, placed by binomial checkpointing (Griewank, "Achieving logarithmic growth of temporal
and spatial complexity in reverse automatic differentiation", 1992).
"""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir import build
from tinyfn.ir.body import Body
from tinyfn.ir.dtypes import float32, int32
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.nested import Nested, Role, while_loop
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const

# With this many saved states, 500 steps are each recomputed twice at most, and 400,000 five times.
SLOTS = 32


def _read(stack: UOp, top: UOp) -> UOp:
    return build.reshape(build.gather(stack, [top], (0,), (1, *stack.shape[1:])), stack.shape[1:])


def _write(stack: UOp, top: UOp, value: UOp) -> UOp:
    return build.scatter(stack, build.reshape(value, (1, *value.shape)), [top], (0,), None)


def _distance_to_next_save(distance: UOp, free: UOp) -> UOp:
    """With s slots and r recomputations, C(s + r, r) steps can be reversed, split in the ratio r : s."""
    steps, slots = build.cast(distance + 1, float32), build.cast(free, float32)

    def one_more(_: UOp, repeats: UOp, reach: UOp, steps: UOp, slots: UOp) -> list[UOp]:
        reach = reach * (slots + repeats + 1) / (repeats + 1)
        return [reach < steps, repeats + 1, reach]

    repeats = while_loop(one_more, [free > 1, steps.like(0), steps.like(1)], [steps, slots])[1]
    share = build.clamp(build.cast(steps * repeats / (slots + repeats), distance.dtype), 1, distance)
    return build.where(free > 1, share, distance)


def run_backwards(
    advance: Body, back: Nested, length: UOp, primals: Sequence[UOp], cotangents: Sequence[UOp]
) -> list[UOp]:
    """The outputs of the transpose of a loop that took `length` steps.

    `advance` takes the primal inputs to the next primal carries. The body of `back` takes a step's primal inputs
    and then the cotangents, of which some are carried.
    """
    is_carried = [role is Role.CARRY for role in back.inputs]
    is_carry, is_summed = is_carried[: len(primals)], [role is Role.WHOLE for role in back.outputs]
    start, shared = pick(primals, is_carry), omit(primals, is_carry)
    flowing, fixed = (select(cotangents, is_carried[len(primals) :]) for select in (pick, omit))
    n, carried, count = len(start), len(start) + len(flowing), len(start) + len(cotangents)

    # Three nested loops. The outermost undoes one step at a time. To reach that step's state it saves states on
    # the stack, whose step numbers are in `positions`, and between two saved states it skips steps.
    def skip_one(_: UOp, left: UOp, *inputs: UOp) -> list[UOp]:
        return [left > 1, left - 1, *advance(*merge(is_carry, inputs[:n], inputs[n:]))]

    def save_one(_: UOp, top: UOp, positions: UOp, *inputs: UOp) -> list[UOp]:
        stacks, target, shared = inputs[:n], inputs[n], inputs[n + 1 :]
        here = _read(positions, top)
        steps = _distance_to_next_save(target - here, SLOTS - 1 - top)
        state = while_loop(skip_one, [steps > 0, steps, *(_read(x, top) for x in stacks)], shared)[2:]
        top, here = top + 1, here + steps
        saved = [_write(x, top, y) for x, y in zip(stacks, state)]
        return [here < target, top, _write(positions, top, here), *saved]

    def undo_one(_: UOp, target: UOp, top: UOp, positions: UOp, *inputs: UOp) -> list[UOp]:
        stacks, shared = inputs[:n], inputs[count:]
        incoming = merge(is_carried[len(primals) :], inputs[n:carried], inputs[carried:count])
        behind = _read(positions, top) < target
        _, top, positions, *saved = while_loop(save_one, [behind, top, positions, *stacks], [target, *shared])
        results = back.body(*merge(is_carry, [_read(x, top) for x in saved], shared), *incoming)
        counters = [target > 0, target - 1, (top - 1).apply(Op.MAX, 0)]
        return [*counters, positions, *saved, *omit(results, is_summed), *pick(results, is_summed)]

    stacks = [build.broadcast(x, (SLOTS, *x.shape)) for x in (length.like(0), *start)]
    carries = [length > 0, length - 1, const(0, int32), *stacks, *flowing]
    results = while_loop(undo_one, carries, [*fixed, *shared])[3 + len(stacks) :]
    return merge(is_summed, results[len(flowing) :], results[: len(flowing)])
