"""Closed bodies, and the arguments of the nodes that apply them: FUNCTION, MAP, SCAN, WHILE and COND.

All five have one layout. Source k feeds parameter k of every body, and each input and output has a
role. So one rule per transform covers them all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tinyfn.ir import dtypes, origins
from tinyfn.ir.args import NamedAxis, Param, RangeKind, Type
from tinyfn.ir.flags import Flags
from tinyfn.ir.interning import InternTable
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, toposort

P = ParamSpec("P")
T = TypeVar("T")
_TABLE = InternTable()


class cached_property(Generic[T]):
    """Python 3.11's holds a lock for the whole class, which a fork may leave taken for ever."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> T:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def param(number: int, type: Type | UOp) -> UOp:
    return UOp(Op.PARAM, type.dtype, (), Param(number, type.shape))


def params(types: Iterable[Type | UOp], first: int = 0) -> list[UOp]:
    return [param(number, type) for number, type in enumerate(types, first)]


class Body:
    """Results computed from numbered PARAMs and nothing else. Interned, like UOp."""

    params: tuple[UOp, ...]
    results: tuple[UOp, ...]
    key: tuple[tuple[UOp, ...], tuple[UOp, ...]]  # What it is interned by.
    memo: dict[Hashable, Any]

    def __new__(cls, params: Iterable[UOp], results: Iterable[UOp]) -> Body:
        key = tuple(params), tuple(results)
        body = _TABLE.find(key)
        if body is None:
            body = object.__new__(cls)
            body.key = body.params, body.results = key
            body.memo = {}
            body = _TABLE.add(body)
        return body

    @staticmethod
    def between(inputs: Sequence[UOp], results: Sequence[UOp]) -> Body:
        """The part of a graph that computes `results` from `inputs`."""
        fresh = params(inputs)
        return Body(fresh, substitute(results, dict(zip(inputs, fresh))))

    @staticmethod
    def of(function: Callable[..., Iterable[UOp]], types: Iterable[Type | UOp]) -> Body:
        fresh = params(types)
        return Body(fresh, function(*fresh))

    def __call__(self, *arguments: UOp) -> list[UOp]:
        """The results, inlined at `arguments`."""
        if arguments == self.params:
            return list(self.results)
        return substitute(self.results, dict(zip(self.params, arguments, strict=True)))

    @cached_property
    def nodes(self) -> list[UOp]:
        return toposort(self.results)

    @cached_property
    def inner(self) -> list[Body]:
        """The bodies that this one's nodes apply."""
        return [body for node in self.nodes if node.op in NESTED for body in node.arg.bodies]

    @cached_property
    def ops(self) -> frozenset[Op]:
        """Every op in this body or below it."""
        return frozenset(node.op for node in self.nodes).union(*(body.ops for body in self.inner))


def per_body(function: Callable[Concatenate[Body, P], T]) -> Callable[Concatenate[Body, P], T]:
    """Memoises a function of a body and hashable arguments for as long as the body lives."""

    @functools.wraps(function)
    def memoised(body: Body, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, args, *kwargs.items())
        table = origins.active.table
        memo = body.memo if table is None or table.memos is None else table.memos.setdefault(body, {})
        if key not in memo:
            memo[key] = function(body, *args, **kwargs)
        return memo[key]

    return memoised


class Role(Enum):
    WHOLE = "whole"  # An input that every step sees, or an output summed over the steps.
    SLICE = "slice"  # An input with one row per step, or an output stacked from the steps.
    CARRY = "carry"  # The k-th carried output is the next step's k-th carried input.


@dataclass(frozen=True)
class Nested:
    """How a node applies its bodies.

    FUNCTION applies its body once. MAP and SCAN take `length` steps, which for MAP are independent.
    WHILE steps for as long as its first carry is true. COND applies the body that its first input
    numbers, which is in range.
    """

    bodies: tuple[Body, ...]
    inputs: tuple[Role, ...]
    outputs: tuple[Role, ...]
    length: int = 1
    reverse: bool = False  # SCAN: from the last row to the first.
    kind: RangeKind = RangeKind.SERIAL  # MAP: OUTER until placed. THREAD: one thread runs the body alone.
    block: int | None = None  # MAP: at most this many members are in memory at once.
    axis: NamedAxis | None = None  # MAP: the collectives inside that have this axis are over its members.
    rule: Any = None  # FUNCTION: a custom derivative or a checkpoint. Only transforms look inside.
    ordinal: int = 0  # Keeps equal applications apart where a custom reverse rule need not be linear.

    @property
    def body(self) -> Body:
        return self.bodies[0]

    @property
    def has_own_derivative(self) -> bool:
        """Whether a rule stands in for the body's derivative. It expects these very inputs and outputs."""
        return hasattr(self.rule, "covered")

    @cached_property
    def results(self) -> tuple[Type, ...]:
        return tuple(
            Type((self.length, *result.shape), result.dtype) if role is Role.SLICE else result.type
            for result, role in zip(self.body.results, self.outputs, strict=True)
        )

    @cached_property
    def carries(self) -> list[tuple[int, int]]:
        """The position of each carry among the inputs and among the outputs."""
        inputs = [i for i, role in enumerate(self.inputs) if role is Role.CARRY]
        return list(
            zip(inputs, [o for o, role in enumerate(self.outputs) if role is Role.CARRY], strict=True)
        )

    def but(self, **changes: Any) -> Nested:
        return replace(self, **changes)

    def spread(
        self, inputs: Iterable[bool], reach: Callable[[Body, Flags], Iterable[bool]]
    ) -> tuple[Flags, Flags]:
        """Which inputs and outputs end up with a property that flows forward, carries included.

        `reach` says which results of a body have the property, given which parameters do.
        """
        flags = list(inputs)
        while True:
            outputs = [any(each) for each in zip(*(reach(body, tuple(flags)) for body in self.bodies))]
            late = [i for i, o in self.carries if outputs[o] and not flags[i]]
            if not late:
                break
            for i in late:
                flags[i] = True
        for i, o in self.carries:
            outputs[o] = flags[i]
        return tuple(flags), tuple(outputs)


def several(op: Op, arg: Any, sources: Iterable[UOp]) -> list[UOp]:
    """The results of a node that has several."""
    return results_of(UOp(op, dtypes.void, tuple(sources), arg))


def results_of(node: UOp) -> list[UOp]:
    if node.op is Op.TUPLE:
        return list(node.src)
    return [UOp(Op.GET, type.dtype, (node,), position) for position, type in enumerate(node.arg.results)]


def bundle(results: Iterable[UOp]) -> UOp:
    """What replaces a node with several results: each GET of it turns into one of these."""
    return UOp(Op.TUPLE, dtypes.void, tuple(results))


def once(*bodies: Body, rule: Any = None) -> Nested:
    """The argument of a FUNCTION or a COND."""
    first = bodies[0]
    return Nested(bodies, (Role.WHOLE,) * len(first.params), (Role.WHOLE,) * len(first.results), rule=rule)


def while_loop(
    step: Callable[..., Sequence[UOp]], carries: Sequence[UOp], shared: Sequence[UOp]
) -> list[UOp]:
    """Repeats `carries = step(*carries, *shared)` while the first carry is true. Any further results are summed."""
    body, roles = Body.of(step, [*carries, *shared]), (Role.CARRY,) * len(carries)
    sums = (Role.WHOLE,) * (len(body.results) - len(carries))
    arg = Nested((body,), roles + (Role.WHOLE,) * len(shared), roles + sums)
    return several(Op.WHILE, arg, [*carries, *shared])


def may_not_return(node: UOp) -> bool:
    """Such a node may not be moved to where it would run although the program does not reach it."""
    risky = {Op.WHILE, Op.CALL, Op.COLLECTIVE}
    return node.op in risky or (node.op in NESTED and any(risky & body.ops for body in node.arg.bodies))


@per_body
def holds_users(body: Body, op: Op) -> bool:
    """Whether there is, at any depth, a CALL of the user's Python or a FUNCTION with rules that the user wrote."""
    if op not in body.ops:
        return False
    marks = (node.arg if op is Op.CALL else node.arg.rule for node in body.nodes if node.op is op)
    return any(getattr(x, "from_user", False) for x in marks) or any(holds_users(x, op) for x in body.inner)
