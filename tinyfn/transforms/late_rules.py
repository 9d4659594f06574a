"""Traces a user's rule onto nodes, long after the call that it belongs to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tinyfn.core.array import Array, Aval, Tracer
from tinyfn.core.mesh import Scope, current_scope, in_scope
from tinyfn.core.trace import TOKEN, Trace
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import External
from tinyfn.ir.ops import Op
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, const
from tinyfn.transforms.rules import Peek
from tinyfn.transforms.staging import Staged


@dataclass(frozen=True, eq=False)
class _Holder:
    array: Array


@dataclass(frozen=True)
class LateTracing:
    """What the function captured is among its node's sources, so its rules may use those values too."""

    function: Any
    staged: Staged
    scope: Scope = field(default_factory=current_scope)

    def run(
        self,
        rule: Callable[..., Sequence[Array]],
        inputs: Sequence[tuple[UOp, Aval]],
        captured: Sequence[UOp],
        peek: Peek | None,
        ordered: bool = True,
    ) -> tuple[list[UOp], list[UOp]]:
        """The nodes of `rule(*inputs)`; and its last effect, if it is `ordered` and the function has one.

        Any other effects happen before the results are used.
        """
        with Trace("a custom rule", self.function) as trace, in_scope(self.scope):
            tracers = [trace.argument(aval) for _, aval in inputs]
            bound = {x._node: node for x, (node, _) in zip(tracers, inputs)}
            for array, node in zip(self.staged.captured, captured):
                bound[trace.capture(array)] = node
                if isinstance(array, Tracer):
                    del trace.values[trace.capture(array)]
            if peek is not None:
                trace.peek = lambda param: peek(bound[param])
            results = [trace.lift(x) for x in rule(*tracers)]
            has_token = ordered and any(x is TOKEN for x in self.staged.captured)
            tokens = [trace.lift(trace.token)] if has_token or trace.token is not TOKEN else []
        for param, array in zip(trace.params[len(inputs) :], trace.captured):
            if param not in bound:
                outside = UOp(Op.EXTERNAL, param.dtype, (), External(_Holder(array), param.shape))
                bound[param] = const(0, dtypes.token) if array is TOKEN else outside
        if tokens and not has_token:
            results, tokens = [build.barrier(x, tokens) for x in results], []
        nodes = substitute([*results, *tokens], bound)
        return nodes[: len(results)], nodes[len(results) :]
