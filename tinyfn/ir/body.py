"""Body: a closed graph over numbered parameters, which is what a traced function becomes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tinyfn.ir import origins
from tinyfn.ir.args import Param, Type
from tinyfn.ir.interning import InternTable
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, toposort

P = ParamSpec("P")
T = TypeVar("T")
_TABLE = InternTable()


class cached_property(Generic[T]):
    """Like `functools.cached_property`, but with no lock: a fork could leave Python 3.11's taken for ever."""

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
    memo: dict[Hashable, Any]  # The results of the functions that `per_body` memoises.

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
        """The body that `function` builds when it is called on one PARAM for each of `types`."""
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


def all_bodies(root: Body) -> list[Body]:
    """`root`, and each distinct body at any depth inside it."""
    found, seen = [root], {root}
    for body in found:
        found += [inner for inner in dict.fromkeys(body.inner) if inner not in seen]
        seen.update(body.inner)
    return found


def per_body(function: Callable[Concatenate[Body, P], T]) -> Callable[Concatenate[Body, P], T]:
    """Memoises a function of a body and hashable arguments for as long as the body lives."""

    @functools.wraps(function)
    def memoised(body: Body, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, args, *kwargs.items())
        table = origins.active.table
        memo = body.memo if table is None or not table.complete else table.memos.setdefault(body, {})
        if key not in memo:
            memo[key] = function(body, *args, **kwargs)
        return memo[key]

    return memoised
