"""`jax.interpreters.partial_eval`: splits a function into what is known now, and a jaxpr for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tinyfn.compat.linear_util import WrappedFun
from tinyfn.core.array import Array, ShapedArray
from tinyfn.core.convert import as_array, zeros
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import Trace, Tracer
from tinyfn.ir.body import Body
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.passes.batching import varying
from tinyfn.transforms.jaxprs import ClosedJaxpr, Jaxpr
from tinyfn.transforms.staging import Staged, stage


class PartialVal(NamedTuple):
    """Either the type of a value that is not known, or a value."""

    aval: ShapedArray | None
    value: Any

    @staticmethod
    def known(const: Any) -> PartialVal:
        return PartialVal(None, const)

    @staticmethod
    def unknown(aval: ShapedArray) -> PartialVal:
        return PartialVal(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.value

    def get_aval(self) -> ShapedArray:
        return as_array(self.value).aval if self.aval is None else self.aval


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], Sequence[Array]]:
    """The jaxpr from the unknown arguments to the unknown results, every result, and the jaxpr's constants.

    A result that `instantiate` flags counts as unknown.
    """
    is_known = [x.is_known() for x in pvals]
    avals = [x.get_aval()._aval for x in omit(pvals, is_known)]
    # This trace takes only what depends on its arguments. All else is computed outside it, as it is written.
    with Trace("partial evaluation", fun.call_wrapped, staging=False) as trace:
        trace.peek = lambda param: None
        arguments = merge(
            is_known, [x.value for x in pick(pvals, is_known)], list(map(trace.argument, avals))
        )
        outputs = list(fun.call_wrapped(*arguments))
        forced = [instantiate] * len(outputs) if isinstance(instantiate, bool) else instantiate
        inside = [flag or (type(x) is Tracer and x._trace is trace) for x, flag in zip(outputs, forced)]
        traced = list(map(as_array, pick(outputs, inside)))
        results = trace.finish(traced)

    def staged(flags: Sequence[bool], effects: bool) -> Staged:
        body = Body(trace.params, [*pick(results[: len(traced)], flags), *results[len(traced) :] * effects])
        types = [x._aval for x in pick(traced, flags)]
        return Staged(body, trace.captured, flatten(list(range(len(types))))[1], types, None)

    # A jitted function or a loop that has an unknown argument may still have results that do not depend on it.
    found = varying(Body(trace.params, results), tuple([k < len(avals) for k in range(len(trace.params))]))
    unknown = [flag or node in found for node, flag in zip(results, pick(forced, inside))]
    independent = [not flag for flag in unknown]
    values = staged(independent, False).apply(list(map(zeros, avals))) if any(independent) else []
    types = [PartialVal.unknown(x.aval) for x in pick(traced, unknown)]
    parts = merge(unknown, types, map(PartialVal.known, values))
    rest = ClosedJaxpr._of(staged(unknown, True), avals)
    return rest.jaxpr, merge(inside, parts, map(PartialVal.known, omit(outputs, inside))), rest.consts


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], Sequence[Array]]:
    """The whole function as a jaxpr, the types of its results, and its constants."""
    avals = [x._aval for x in in_avals]
    structure = flatten(tuple(range(len(avals))))[1]
    closed = ClosedJaxpr._of(stage("trace_to_jaxpr", fun.call_wrapped, structure, avals), avals)
    return closed.jaxpr, closed.out_avals, closed.consts
