"""Takes a value that a branch or a loop returns unchanged straight from its operand.

The result then does not depend on the predicate, so under `vmap` and `shard_map` a shared value stays shared.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import convert
from tinyfn.core.trace import stack
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.nested import Nested
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


@per_body
def _origins(body: Body) -> list[UOp | None]:
    """For each result, the parameter or constant that it is, looking through calls of jitted functions."""

    def origin(x: UOp) -> UOp | None:
        while x.op is Op.GET and (call := x.src[0]).op is Op.FUNCTION and call.arg.rule is None:
            inner = _origins(call.arg.body)[x.arg]
            if inner is None or inner.op is Op.CONST:
                return inner
            x = call.src[inner.arg.number]
        return x if x.op is Op.PARAM or (x.op is Op.CONST and not x.shape) else None

    return list(map(origin, body.results))


def _as_result(x: Array, result: Array) -> Array:
    """A trace knows an array by its identity. Outside one, donating the result must not delete the operand."""
    return convert(x if stack.top else copy.copy(x), result._aval.dtype, result._aval.weak)


def around_branches(arg: Nested, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
    """The `results` of a COND, with the operand or constant in place of each that all branches pass through."""
    found = []
    for x, origin, *others in zip(results, *map(_origins, arg.bodies)):
        if origin is None or any(other is not origin for other in others):
            found.append(x)
        elif origin.op is Op.CONST:
            found.append(Literal(origin.arg.value, origin.dtype, x._aval.weak))
        else:
            found.append(_as_result(operands[origin.arg.number], x))
    return found


def around_loop(arg: Nested, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
    """The `results` of a loop, with the first value in place of each carry that the body passes through."""
    found, origins = list(results), _origins(arg.body)
    for number, output in arg.carries:
        if output < len(found) and origins[output] is arg.body.params[number]:  # The token is not among them.
            found[output] = _as_result(operands[number], found[output])
    return found
