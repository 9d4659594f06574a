"""Checked mode: a rewrite that makes a function raise at its first NaN, bad index or integer division by zero.

Checks are on what the user's calls return. Inside a library function a NaN may be made and then masked, and an
index may be out of bounds on purpose.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import Callback, Type
from tinyfn.ir.body import Body, params
from tinyfn.ir.nested import Cond, Nested, Role, bundle, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.passes.scatters import block_sizes
from tinyfn.ir.uop import UOp, const, users_of

NAN, BOUNDS, DIVISION = "NaN", "index out of bounds", "integer division by zero"
_ERRORS = {NAN: FloatingPointError, BOUNDS: IndexError, DIVISION: ZeroDivisionError}

# Which checks apply to a node depends on the library function that the user called, whose name is `Origin.operation`.
# `x[i]` is "read", and `x.at[i].add(v)` is "add".
_AT_UPDATES = {"set", "add", "subtract", "multiply", "min", "max", "divide", "power", "apply"}
_LOOKUPS = {"read", "get", "gather", "take", "take_along_axis"}
# These take the user's indices, and so do the functions whose names begin with one of the prefixes.
_INDEXING = _LOOKUPS | _AT_UPDATES | {"put", "put_along_axis"}
_INDEXING_PREFIXES = ("dynamic_", "scatter")
_DIVIDING = {"divide", "true_divide", "floor_divide", "remainder", "mod", "fmod", "divmod", "div", "rem"}


def _raise(fault: str, origin: Origin, counters: Sequence[str], *values: Any) -> NoReturn:
    name = "indexing" if origin.operation == "read" else origin.operation or "an operation"
    # Names such as `max` are also those of functions, but a bad index can only come from the method.
    if name in ("get", "set") or (fault == BOUNDS and name in _AT_UPDATES):
        name = f".at[].{name}"
    where = ", in its derivative" * (fault == NAN and origin.is_derivative)
    where += "".join(f", {counter} {int(value)}" for counter, value in zip(counters, values))
    raise _ERRORS[fault](f"{fault} in {name} at {origin}{where}.")


def _call(origin: Origin | None) -> Origin | None:
    """What the nodes of one of the user's calls have in common, with those of its derivative."""
    return origin and origin._replace(is_derivative=False)


def anywhere(flags: UOp) -> UOp:
    return build.reduce(flags, Op.OR, range(flags.ndim))


def has_nan(x: UOp) -> UOp | None:
    return anywhere(x.ne(x)) if x.dtype.is_inexact and x.size else None


def _is_users_nan(constant: UOp) -> bool:
    """Whether the user wrote this constant as a NaN. A library function's own NaN says that it has failed."""
    origin = origins.of(constant)
    return origin is not None and origin.given_nan


def _either(flags: Sequence[UOp | None]) -> UOp | None:
    present = list(dict.fromkeys(x for x in flags if x is not None))
    return functools.reduce(UOp.__or__, present) if present else None


def bad_starts(node: UOp, origin: Origin) -> list[tuple[int, UOp, UOp]]:
    """For each axis that the user indexes with a GATHER or SCATTER: that axis, the starts, and which are out of bounds.

    With a `mode=` that defines what such an index does, it is no fault.
    """
    name = origin.operation
    is_indexing = name in _INDEXING or name.startswith(_INDEXING_PREFIXES)
    if not is_indexing or origin.mode not in ("", "promise_in_bounds"):
        return []
    starts = node.src[1:] if node.op is Op.GATHER else node.src[2:]
    sizes = node.arg.sizes if node.op is Op.GATHER else block_sizes(node)
    # `dynamic_update_slice` and the transpose of a lookup clamp their starts first. The user's are under the clamp.
    if node.op is Op.SCATTER and (name in _LOOKUPS or name.startswith("dynamic_")):
        starts = tuple([x.src[0].src[0] if x.op is Op.MIN and x.src[0].op is Op.MAX else x for x in starts])
    unsigned = [build.cast(build.cast(start, dtypes.int64), dtypes.uint64) for start in starts]
    last_starts = [node.src[0].shape[axis] - sizes[axis] for axis in node.arg.axes]
    return list(zip(node.arg.axes, starts, map(UOp.__gt__, unsigned, last_starts)))


def by_zero(node: UOp, origin: Origin) -> UOp | None:
    """Whether the user divides by zero. The library may have swapped that divisor by a WHERE."""
    if origin.operation not in _DIVIDING:
        return None
    divisor = node.src[1]
    while divisor.op is Op.EXPAND:
        divisor = divisor.src[0]
    choices = divisor.src[1:] if divisor.op is Op.WHERE and divisor.src[0].op is Op.EQ else [divisor]
    return _either([anywhere(x.eq(0)) for x in choices])


@dataclass
class _Checker:
    """Adds checks to one body. Each is a branch that raises in a callback, and a token chains them in order."""

    body: Body
    faults: frozenset[str]
    # What each loop or map around the body counts, such as "step". The body gains a parameter for each count.
    counters: tuple[str, ...] = ()
    use: Origin | None = None  # The origins of the body's nodes are joined to this.
    outside: Origin | None = None  # The origin of the nested node that applies the body.

    def __post_init__(self) -> None:
        self.counts = params([Type((), dtypes.int32)] * len(self.counters), first=len(self.body.params))
        self.token = self.start = const(0, dtypes.token)

    def checked(self) -> Body:
        body, users, results = self.body, users_of(self.body.nodes), set(self.body.results)
        own = origins.of_all(body.nodes)
        lines = {x: origins.joined(self.use, own[x]) if x in own else self.outside for x in body.nodes}
        calls = {x: _call(origin) for x, origin in lines.items()}
        new: dict[UOp, UOp] = {}
        given: dict[UOp, UOp | None] = {}  # Whether the call that made a node was given a NaN.
        for node in body.nodes:
            origin, src = lines[node], tuple([new[x] for x in node.src])
            new[node] = self.nested(node, src, origin) if node.op in NESTED else node.with_src(src)
            origins.inherit(new[node], node)
            # A library function's own loops and branches are checked only by what the function returns.
            if origin is None or calls[node] == _call(self.outside) or node.op is Op.PARAM:
                continue
            if node.op in (Op.GATHER, Op.SCATTER):
                self.check(
                    BOUNDS, origin, _either([anywhere(x) for _, _, x in bad_starts(new[node], origin)])
                )
            elif node.op in (Op.DIV, Op.REM) and node.dtype.is_integer:
                self.check(DIVISION, origin, by_zero(new[node], origin))
            operands = [x for x in node.src if x.op is not Op.CONST or _is_users_nan(x)]
            nans = [given[x] if x in given and calls[x] == calls[node] else has_nan(new[x]) for x in operands]
            given[node] = was_given = _either(nans)
            leaves_call = node in results or any(calls[user] != calls[node] for user in users[node])
            if leaves_call and node.src and not origin.given_nan and (nan := has_nan(new[node])):
                self.check(NAN, origin, nan if was_given is None else nan & ~was_given)
        return Body([*body.params, *self.counts], [self.after_checks(new[x]) for x in body.results])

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
        own: tuple[str, ...] = () if node.op in (Op.COND, Op.SIZED) else ("step",)
        if node.op is Op.MAP:
            own = ("device" if arg.axis and arg.axis.mesh else "member",)
        counters, use = self.counters + own, origins.joined(self.use, origins.use_of(node))
        origin = self.outside if node.op is Op.SIZED else origin  # It stands for no call of the user's.
        with origins.inside(node):
            bodies = [_Checker(body, self.faults, counters, use, origin).checked() for body in arg.bodies]
        if all(new.results == old.results for new, old in zip(bodies, arg.bodies)):
            return node.with_src(src)
        operands = [*map(self.after_checks, src[:1]), *src[1:], *self.counts]
        inputs, outputs = arg.inputs + (Role.WHOLE,) * len(self.counts), arg.outputs
        if node.op is Op.WHILE:
            bodies = [Body(bodies[0].params, [*bodies[0].results, bodies[0].params[-1] + 1])]
            operands.append(const(0, dtypes.int32))
            inputs, outputs = (*inputs, Role.CARRY), (*outputs, Role.CARRY)
        elif own:
            operands.append(build.iota(dtypes.int32, (arg.length,), 0))
            inputs += (Role.SLICE,)
        return bundle(multi_result(arg.but(bodies=tuple(bodies), inputs=inputs, outputs=outputs), operands))


def with_checks(body: Body, faults: frozenset[str]) -> Body:
    """The same function, but it raises at any of `faults`. The lines come from the active table."""
    return _Checker(drop_dead(inline(body)), faults).checked() if faults else body
