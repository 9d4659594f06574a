"""A SCAN or a MAP whose length is dynamic. Its bodies and operands are padded already."""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.body import Body
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.nested import Cond, Nested, Role, multi_result, while_loop
from tinyfn.ir.uop import UOp, const


def scan_until(arg: Nested, operands: Sequence[UOp], length: UOp) -> list[UOp]:
    """The results of a scan over the first `length` rows. It is a while loop, which carries the stacked results."""
    is_carry = [role is Role.CARRY for role in arg.inputs]
    carries, others = pick(operands, is_carry), omit(operands, is_carry)
    # The while loop returns what it carries, and then its sums.
    order = sorted(
        range(len(arg.outputs)), key=lambda o: [Role.CARRY, Role.SLICE, Role.WHOLE].index(arg.outputs[o])
    )
    stacks = [build.zeros(type) for type, role in zip(arg.results, arg.outputs) if role is Role.SLICE]
    stacked, shared = len(carries), len(carries) + len(stacks)

    def step(_: UOp, done: UOp, *xs: UOp) -> list[UOp]:
        row = xs[-1] - 1 - done if arg.reverse else done
        given = [
            build.reshape(build.gather(x, [row], (0,), (1, *x.shape[1:])), x.shape[1:])
            if role is Role.SLICE
            else x
            for x, role in zip(merge(is_carry, xs[:stacked], xs[shared:-1]), arg.inputs)
        ]
        results = [*map(arg.body(*given).__getitem__, order)]
        for k in range(stacked, shared):
            results[k] = build.scatter(
                xs[k], build.reshape(results[k], (1, *results[k].shape)), [row], (0,), None
            )
        return [done + 1 < xs[-1], done + 1, *results]

    results = while_loop(step, [length > 0, length.like(0), *carries, *stacks], [*others, length])[2:]
    return [results[order.index(o)] for o in range(len(order))]


def map_until(arg: Nested, operands: Sequence[UOp], length: UOp) -> list[UOp]:
    """The results of a map in which the members from `length` on do nothing, and add nothing to a sum."""
    members = build.iota(length.dtype, (arg.length,), 0)
    is_real = build.cast(members < build.broadcast(length, members.shape), dtypes.int32)
    types = [const(0, dtypes.int32), *arg.body.params]

    def idle(_: UOp, *xs: UOp) -> list[UOp]:
        tokens = [x for x in xs if x.dtype is dtypes.token]
        return [tokens[0] if tokens and x.dtype is dtypes.token else build.zeros(x) for x in arg.body.results]

    branch = Cond.of(Body.of(idle, types), Body.of(lambda _, *xs: arg.body(*xs), types))
    guarded = Body(branch.body.params, multi_result(branch, branch.body.params))
    return multi_result(arg.but(bodies=(guarded,), inputs=(Role.SLICE, *arg.inputs)), [is_real, *operands])
