"""Calls of a function that brings its own rule for every transform: `custom_vmap`, and the primitives of libraries.

The call is a FUNCTION node. Each rule is traced when a transform reaches that node, and not before.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tinyfn.core.array import Array, Aval, ShapedArray
from tinyfn.core.pytree import flatten
from tinyfn.ir.args import NamedAxis
from tinyfn.ir.body import Body, params
from tinyfn.ir.flags import Flags, merge, omit, pick, unpick
from tinyfn.ir.nested import Batched
from tinyfn.ir.passes.custom_batching import as_batched
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff.derivatives import tangent_tree
from tinyfn.transforms.autodiff.replication import scope_for_rules
from tinyfn.transforms.custom.calls import Call, ForwardRule, SymbolicZero, derivatives_in
from tinyfn.transforms.custom.traced_rules import Late, RuleTracer
from tinyfn.transforms.rules import Peek, Primitive, Tangents
from tinyfn.transforms.staging import AnyFunction, flatten_arrays, stage

Arrays = Sequence[Array]


class Rules(NamedTuple):
    """They take and return flat lists. A derivative that is zero comes as a SymbolicZero, and may go as None too."""

    # From the arguments and their tangents, to the results and their tangents.
    jvp: Callable[[Arrays, Sequence[Any]], tuple[Arrays, Sequence[Any]]]
    # From the results' cotangents and the arguments, to the arguments' cotangents. A linear argument has no value,
    # and comes as a ShapedArray.
    transpose: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
    # From the number of members, their axis's name, the arguments and which of those are stacks of members,
    # to the results and which of those are stacks. With no rule, `vmap` maps the function itself.
    batch: Callable[[int, Hashable, Arrays, Flags], tuple[Arrays, Sequence[bool]]] | None
    bound: tuple[Any, dict[str, Any]] | None = None  # As in `rules.Primitive`.


def call_with_rules(name: str, function: AnyFunction, arguments: Arrays, rules: Rules) -> list[Array]:
    """`function(*arguments)`, which is a list of arrays. Some trace is open."""
    structure, avals = flatten(tuple(range(len(arguments))))[1], [x._aval for x in arguments]
    staged = stage(name, function, structure, avals)
    tracer = RuleTracer(function, staged, scope_for_rules(staged.body))
    call = Call(name, structure, avals, staged, tracer, from_user=True, is_shared=True)

    def jvp(primals: Arrays, tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        results, derivatives = rules.jvp(primals, tangents)
        return list(results), list(derivatives)

    forward, transposed = ForwardRule(call, jvp, symbolic=True), functools.partial(_transposed, call, rules)
    batched = functools.cache(functools.partial(_batched, call, rules)) if rules.batch else None
    return staged.apply(arguments, Primitive(len(avals), forward, transposed, batched, rules.bound))


def _transposed(
    call: Call,
    rules: Rules,
    src: Sequence[UOp],
    linear: Sequence[bool],
    cotangents: Tangents,
    peek: Peek | None,
) -> list[UOp | None]:
    count, results = len(call.avals), call.staged.avals
    known, takes = omit(src[:count], linear), list(map(bool, cotangents[: len(results)]))
    gives: list[bool] = []

    def run(*tracers: Array) -> list[Array]:
        given: Any = merge(linear, map(ShapedArray._of, pick(call.avals, linear)), tracers[: len(known)])
        incoming = unpick(tracers[len(known) :], takes)
        outgoing = rules.transpose(
            tangent_tree(incoming, results, call.staged.structure, SymbolicZero._for), given
        )
        wanted = tuple([ct if flag else None for ct, flag in zip(outgoing, linear, strict=True)])
        found = derivatives_in(f"{call.name}'s transpose rule", wanted, call.structure, call.avals)
        gives.extend(ct is not None for ct in found)
        return [ct for ct in found if ct is not None]

    inputs = [*known, *filter(None, cotangents)]
    avals = [*omit(call.avals, linear), *pick(results, takes)]
    rule = call.tracer.trace(run, avals, Late([*inputs, *src[count:]], peek))
    return unpick(call.tracer.apply(rule, inputs, src[count:], ordered=False)[0], gives)


def _batched(call: Call, rules: Rules, size: int, axis: NamedAxis | None, mapped: Flags) -> Batched:
    count, who = len(call.avals), f"{call.name}'s batching rule"
    if any(mapped[count:]):
        raise ValueError(
            f"{call.name} closes over a value that vmap maps, which its batching rule cannot see. "
            "Pass that value as an argument."
        )
    stacked: list[bool] = []

    def with_members(avals: Sequence[Aval], flags: Sequence[bool]) -> list[Aval]:
        return [x._replace(shape=(size, *x.shape)) if flag else x for x, flag in zip(avals, flags)]

    def run(*tracers: Array) -> list[Array]:
        assert rules.batch
        results, flags = rules.batch(size, axis and axis.name, tracers, mapped[:count])
        stacked.extend(flags)
        arrays = flatten_arrays(list(results), who, "result")[0]
        found, expected = (
            [x._aval.type for x in arrays],
            [x.type for x in with_members(call.staged.avals, flags)],
        )
        if found != expected or len(found) != len(call.staged.avals):
            raise TypeError(f"{who} returned {found}, but for {size} members it must return {expected}.")
        return arrays

    avals = with_members(call.avals, mapped)
    rule = call.tracer.trace(run, avals, Late((), None))
    inputs = params([*(x.type for x in avals), *call.staged.body.params[count:]])
    results, token = call.tracer.apply(rule, inputs[:count], inputs[count:])
    return Batched(as_batched(Body(inputs, results + token)), (*stacked, *[False] * len(token)))
