"""Checked mode: a rewrite that makes a function raise at its first NaN, bad index or integer division by zero.

Checks are on what the user's calls return. Inside a library function a NaN may be made and then masked, and an
index may be out of bounds on purpose.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import Callback, Type
from tinyfn.ir.body import Body, params
from tinyfn.ir.nested import Cond, Nested, Role, bundle, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.uop import UOp, const, users_of

NAN, BOUNDS, DIVISION = "NaN", "index out of bounds", "integer division by zero"
_ERRORS: dict[str, type[Exception]] = {
    NAN: FloatingPointError,
    BOUNDS: IndexError,
    DIVISION: ZeroDivisionError,
}
_UPDATES = "set add subtract multiply min max divide power apply"
_INDEXING = frozenset(f"read get take take_along_axis put put_along_axis gather {_UPDATES}".split())
# Their scatters, in either pass, have starts that were first moved into bounds.
_CLAMPING = ("dynamic_", "read", "get", "gather", "take")
_DIVIDING = frozenset("floor_divide remainder mod fmod divmod div rem".split())
_SPELLINGS = {"read": "indexing", **{name: f".at[].{name}" for name in ("get", "set")}}


def _raise(fault: str, origin: Origin, counters: Sequence[str], *values: Any) -> NoReturn:
    where = "".join(f", {name} {int(value)}" for name, value in zip(counters, values))
    is_update = fault == BOUNDS and origin.operation in _UPDATES.split()  # Elsewhere, `max` is the function.
    operation = (
        f".at[].{origin.operation}" if is_update else _SPELLINGS.get(origin.operation, origin.operation)
    )
    raise _ERRORS[fault](f"{fault} in {operation or 'an operation'} at {origin}{where}.")


def _any(flags: UOp) -> UOp:
    return build.reduce(flags, Op.OR, range(flags.ndim))


def _has_nan(x: UOp) -> UOp | None:
    return _any(x.ne(x)) if x.dtype.is_inexact and x.size else None


def _is_users_nan(constant: UOp) -> bool:
    """Any other constant NaN is a library function's way to say that it has failed."""
    origin = origins.of(constant)
    return origin is not None and origin.given_nan


def _either(flags: Sequence[UOp | None]) -> UOp | None:
    present = list(dict.fromkeys(x for x in flags if x is not None))
    return functools.reduce(UOp.__or__, present) if present else None


def _out_of_bounds(node: UOp, origin: Origin) -> UOp | None:
    """A `mode=` says what an index beyond the bounds means, so there it is no fault."""
    is_indexing = origin.operation in _INDEXING or origin.operation.startswith(("dynamic_", "scatter"))
    if (
        node.op not in (Op.GATHER, Op.SCATTER)
        or not is_indexing
        or origin.mode not in ("", "promise_in_bounds")
    ):
        return None
    x, starts = node.src[0], node.src[1 + (node.op is Op.SCATTER) :]
    sizes = node.arg.sizes if node.op is Op.GATHER else node.src[1].shape[starts[0].ndim :]
    if node.op is Op.SCATTER and origin.operation.startswith(_CLAMPING):
        starts = tuple([x.src[0].src[0] if x.op is Op.MIN and x.src[0].op is Op.MAX else x for x in starts])
    unsigned = [build.cast(build.cast(start, dtypes.int64), dtypes.uint64) for start in starts]
    return _either(
        [_any(start > x.shape[axis] - sizes[axis]) for start, axis in zip(unsigned, node.arg.axes)]
    )


def _by_zero(node: UOp, origin: Origin) -> UOp | None:
    """The library replaces a zero divisor where its result is defined, so the choice is looked through."""
    if node.op not in (Op.DIV, Op.REM) or not node.dtype.is_integer or origin.operation not in _DIVIDING:
        return None
    divisor = node.src[1]
    while divisor.op is Op.EXPAND:
        divisor = divisor.src[0]
    choices = divisor.src[1:] if divisor.op is Op.WHERE and divisor.src[0].op is Op.EQ else [divisor]
    return _either([_any(x.eq(0)) for x in choices])


class _Checker:
    """The body takes one more parameter for each loop and map around it: its step or member."""

    def __init__(
        self,
        body: Body,
        faults: frozenset[str],
        counters: tuple[str, ...],
        use: Origin | None,
        outside: Origin | None,
    ) -> None:
        self.body, self.faults, self.counters = body, faults, counters
        self.use, self.outside = (
            use,
            outside,
        )  # What the body's origins are relative to, and the nested node's own.
        self.counts = params([Type((), dtypes.int32)] * len(counters), first=len(body.params))
        self.token = self.start = const(0, dtypes.token)
        self.new: dict[UOp, UOp] = {}

    def checked(self) -> Body:
        body, users = self.body, users_of(self.body.nodes)
        own = origins.of_all(body.nodes)
        lines = {x: origins.joined(self.use, own[x]) if x in own else self.outside for x in body.nodes}
        results = set(body.results)
        given: dict[UOp, UOp | None] = {}  # Whether the call that made a node was given a NaN.
        for node in body.nodes:
            origin = lines.get(node)
            src = tuple([self.new[x] for x in node.src])
            self.new[node] = self.nested(node, src, origin) if node.op in NESTED else node.with_src(src)
            origins.inherit(self.new[node], node)
            if origin is None or origin == self.outside or node.op is Op.PARAM:
                continue
            self.check(BOUNDS, origin, _out_of_bounds(self.new[node], origin))
            self.check(DIVISION, origin, _by_zero(self.new[node], origin))
            given[node] = _either(
                [
                    given[x] if x in given and lines[x] == origin else _has_nan(self.new[x])
                    for x in node.src
                    if x.op is not Op.CONST or _is_users_nan(x)
                ]
            )
            leaves_call = node in results or any(lines.get(user) != origin for user in users[node])
            if (
                leaves_call
                and node.src
                and not origin.given_nan
                and (nan := _has_nan(self.new[node])) is not None
            ):
                was_given = given[node]
                self.check(NAN, origin, nan if was_given is None else nan & ~was_given)
        return Body([*body.params, *self.counts], [self.after_checks(self.new[x]) for x in body.results])

    def after_checks(self, x: UOp) -> UOp:
        return x if self.token is self.start else build.barrier(x, [self.token])

    def check(self, fault: str, origin: Origin, failed: UOp | None) -> None:
        if failed is None or fault not in self.faults:
            return
        report = Callback(functools.partial(_raise, fault, origin, self.counters), (self.token.type,))
        operands = [build.cast(failed, dtypes.int32), *self.counts, self.token]
        inputs = params(operands)
        bodies = Body(inputs, inputs[-1:]), Body(inputs, multi_result(report, inputs[1:]))
        (self.token,) = multi_result(Cond.of(*bodies), operands)

    def nested(self, node: UOp, src: tuple[UOp, ...], origin: Origin | None) -> UOp:
        arg: Nested = node.arg
        own: tuple[str, ...] = () if node.op is Op.COND else ("step",)
        if node.op is Op.MAP:
            own = ("device" if arg.axis and arg.axis.mesh else "member",)
        use = origins.joined(self.use, origins.use_of(node))
        with origins.inside(node):
            bodies = [
                _Checker(body, self.faults, self.counters + own, use, origin).checked() for body in arg.bodies
            ]
        if all(new.results == old.results for new, old in zip(bodies, arg.bodies)):
            return node.with_src(src)
        operands = [*map(self.after_checks, src[:1]), *src[1:], *self.counts]
        inputs, outputs = arg.inputs + (Role.WHOLE,) * len(self.counts), arg.outputs
        if node.op is Op.WHILE:
            bodies = [Body(bodies[0].params, [*bodies[0].results, bodies[0].params[-1] + 1])]
            operands.append(const(0, dtypes.int32))
            inputs += (Role.CARRY,)
            outputs += (Role.CARRY,)
        elif own:
            operands.append(build.iota(dtypes.int32, (arg.length,), 0))
            inputs += (Role.SLICE,)
        return bundle(multi_result(arg.but(bodies=tuple(bodies), inputs=inputs, outputs=outputs), operands))


def with_checks(body: Body, faults: frozenset[str]) -> Body:
    """The same function, but it raises at any of `faults`. The lines come from the active table."""
    return _Checker(drop_dead(inline(body)), faults, (), None, None).checked() if faults else body
