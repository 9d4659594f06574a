"""Traces a user's derivative rule into a body, and applies that to nodes.

A rule is needed only when its call is differentiated, which is after the user's code has moved on. By then the
variables that it reads may have changed. So while a derivative is open, a rule is traced *early*, at its call. That
fails for a rule that branches on a value which does not exist yet, such as a cotangent. Such a rule is traced *late*,
from a snapshot of its variables.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tinyfn.core.array import Array, Aval
from tinyfn.core.devices.mesh import Scope, in_scope
from tinyfn.core.trace import TOKEN, Trace, Tracer, known, only_differentiating, stack
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import External
from tinyfn.ir.body import Body, params
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const
from tinyfn.transforms.rules import Peek
from tinyfn.transforms.staging import AnyFunction, Staged

T = TypeVar("T")


class _TooEarly(BaseException):
    """A rule asked for a value that will be known only later. The rule's own `except` must not catch this."""


@dataclass(frozen=True, eq=False)
class _Holder:
    """Lets a node refer to an array, which cannot be hashed."""

    array: Array


class Early(NamedTuple):
    """Tracing at the call, where the values of the rule's first inputs may be known."""

    values: Sequence[Array]
    derivatives: tuple[bool, ...]  # As in `Trace.derivatives`: those that will differentiate the rule itself.
    rules: tuple[tuple[Any, int], ...]  # As in `Trace.rules`.


class Late(NamedTuple):
    """Tracing while a node is differentiated or transposed. It has these inputs, and then the captured values."""

    sources: Sequence[UOp]
    peek: Peek | None


class TracedRule(NamedTuple):
    body: Body  # From the rule's inputs and then `closed_over`, to its results and then its last effect.
    # For each value that the rule closed over: its position among the call's captured values, or else a node for it.
    closed_over: list[int | UOp]
    has_effects: bool


def attempt(
    rule: AnyFunction, values: Sequence[Array], outer: int | None, trace: Callable[[Early], T]
) -> T | None:
    """Traces `rule` early, by calling `trace`. Returns None if that fails, or if `outer` is None.

    `outer` counts the open derivatives outside the one that needs the rule, and is None if none needs it.
    An error is not raised here, since the rule may never be needed. If it is, the late tracing raises.
    """
    if outer is None or stack.top is None:
        return None
    code = getattr(rule, "__code__", type(rule))
    # A rule that calls its own function is traced again, for one derivative fewer each time. One that takes a
    # derivative of its own on the way would go round for ever, so it is left for late tracing.
    if any(code is other and outer >= under for other, under in stack.top.rules):
        return None
    try:
        return trace(Early(values, stack.top.derivatives[:outer], (*stack.top.rules, (code, outer))))
    except (Exception, _TooEarly):
        return None


class RuleTracer:
    """Traces the rules of one call. They share the function's captured values, which are sources of its node."""

    def __init__(self, function: AnyFunction, staged: Staged, scope: Scope) -> None:
        self._function, self._staged, self._scope = function, staged, scope
        self._captured = list(staged.captured)

    @property
    def staged(self) -> Staged:
        """The function. It also takes the traced values that only its rules closed over, and passes on effects."""
        body, extra = self._staged.body, self._captured[len(self._staged.captured) :]
        unused = params([x._aval.type for x in extra], first=len(body.params))
        results = [*body.results, *(x for x in unused if x.dtype is dtypes.token)]
        return self._staged._replace(body=Body([*body.params, *unused], results), captured=self._captured)

    def trace(
        self, rule: AnyFunction, avals: Sequence[Aval], when: Early | Late, adds_effects: bool = False
    ) -> TracedRule:
        """`rule` takes an array for each of `avals`, and returns a list of arrays.

        With `adds_effects`, an early rule's effects are the call's, and so happen even if no result is used. That
        does not suit a rule that has tangents, as reverse mode never computes those.
        """
        with Trace("a custom rule", self._function) as trace, in_scope(self._scope):
            tracers = [trace.argument(aval) for aval in avals]
            places = {trace.capture(array): k for k, array in enumerate(self._captured)}
            if isinstance(when, Early):
                trace.derivatives, trace.rules = when.derivatives, when.rules
                trace.peek = functools.partial(_peek_early, when.values, only_differentiating(trace.parent))
            else:
                for param, k in places.items():
                    if isinstance(self._captured[k], Tracer):  # Its trace may have closed.
                        del trace.values[param]
                if (peek := when.peek) is not None:
                    inputs = {x._node: k for k, x in enumerate(tracers)}
                    positions = inputs | {param: len(avals) + k for param, k in places.items()}
                    trace.peek = lambda param: peek(when.sources[positions[param]])
            results = trace.finish(rule(*tracers))
        closed_over: list[int | UOp] = []
        for param, array in zip(trace.params[len(avals) :], trace.captured):
            # While the call's node is still to be made, what only the rule closed over can become a source of it.
            joins_call = adds_effects if array is TOKEN else isinstance(array, Tracer)
            if param not in places and joins_call and isinstance(when, Early):
                places[param] = len(self._captured)
                self._captured.append(array)
            closed_over.append(places[param] if param in places else _from_outside(param, array))
        return TracedRule(Body(trace.params, results), closed_over, trace.token is not TOKEN)

    def apply(
        self, rule: TracedRule, inputs: Sequence[UOp], captured: Sequence[UOp], ordered: bool = True
    ) -> tuple[list[UOp], list[UOp]]:
        """The rule's results; and its last effect, if it is `ordered` and the function has one.

        Any other effects happen before the results are used.
        """
        results = rule.body(*inputs, *(captured[x] if isinstance(x, int) else x for x in rule.closed_over))
        tokens = [results.pop()] if rule.has_effects else []
        if ordered and any(x is TOKEN for x in self._captured):
            return results, tokens or [x for x, array in zip(captured, self._captured) if array is TOKEN]
        return [build.barrier(x, tokens) for x in results] if tokens else results, []


def _from_outside(param: UOp, array: Array) -> UOp:
    """The node for a value that a rule closed over, and that is not among its call's sources."""
    if array is TOKEN:
        return const(0, dtypes.token)
    return UOp(Op.EXTERNAL, param.dtype, (), External(_Holder(array), param.shape))


def _peek_early(values: Sequence[Array], is_eager: bool, param: UOp) -> Array | None:
    if param.arg.number < len(values):
        return known(values[param.arg.number])
    if is_eager:
        raise _TooEarly
    return None
