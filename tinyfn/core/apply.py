"""Applies the IR's builders to arrays. The whole library is written on these functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn.core.array import Array, Aval
from tinyfn.core.compile import driver
from tinyfn.core.config import settings
from tinyfn.core.trace import TOKEN, Tracer, known, only_differentiating, owner, stack
from tinyfn.ir import dtypes
from tinyfn.ir.args import Callback
from tinyfn.ir.body import Body, param, params, per_body
from tinyfn.ir.eval.evaluate import one_result
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.nested import Nested, has_user_code, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.passes.windows import has_large_windows
from tinyfn.ir.sizes import inconclusive, is_dynamic
from tinyfn.ir.uop import UOp


class _Avals(tuple[Aval, ...]):
    """A list of arrays, in the key of an eager operation."""


class _Eager(NamedTuple):
    """An eager operation, for one set of operand types and other arguments."""

    body: Body
    avals: Sequence[Aval]  # The result's, indexed by whether it is weak.
    on_host: Callable[..., NDArray] | None  # Computes it with NumPy. None if it needs the driver.


def apply(build: Callable[..., UOp], *arguments: Any, weak: bool = False) -> Array:
    """`build(*arguments)`, where arrays and lists of arrays stand for nodes.

        apply(build.reduce, x, Op.ADD, (0,))

    The other arguments are hashable, and `build` is a module-level function: eager graphs are cached
    on them.
    """
    operands: list[Array] = []
    key: list[Any] = []
    for x in arguments:
        if isinstance(x, Array):
            operands.append(x)
            key.append(x._aval)
        elif type(x) is list:
            operands += x
            key.append(_Avals([each._aval for each in x]))
        else:
            key.append(x)
    trace = owner(operands)
    if trace is None:
        body, avals, on_host = _eager(build, *key)
        is_checking = settings.checked or settings.debug_nans
        if on_host and not is_checking and driver.are_on_host(operands):
            return Array(avals[weak], on_host(*[x._buffer for x in operands]))
        return Array(avals[weak], driver.run_operation(body, operands)[0])
    if trace.is_behind:
        trace.catch_up()
    lift = trace.lift
    args = [lift(x) if isinstance(x, Array) else [*map(lift, x)] if type(x) is list else x for x in arguments]
    return trace.record(build(*args), weak)


@functools.lru_cache(maxsize=4096, typed=True)
def _eager(build: Callable[..., UOp], *key: Any) -> _Eager:
    inputs: list[UOp] = []

    def node(aval: Aval) -> UOp:
        inputs.append(param(len(inputs), aval.type))
        return inputs[-1]

    args = [node(x) if type(x) is Aval else [*map(node, x)] if type(x) is _Avals else x for x in key]
    result = build(*args)
    body = Body(inputs, [result])
    if sizes := [n for x in body.nodes for n in x.shape if is_dynamic(n)]:
        raise inconclusive("to make an array outside any trace", *sizes)
    needs_driver = body.ops & {*NESTED, Op.CALL, Op.SHARD, Op.COLLECTIVE} or has_large_windows(body)
    avals = [Aval(*result.type, weak) for weak in (False, True)]
    return _Eager(body, avals, None if needs_driver else one_result(body))


def apply_multi_result(
    arg: Nested | Callback, operands: Sequence[Array], weak: Sequence[bool] = ()
) -> list[Array]:
    """Applies a nested node or a callback. If it has effects, they come after all earlier ones."""
    operands = [stack.current_token() if x is TOKEN else x for x in operands]
    types = arg.results
    weak = [*weak, *[False] * (len(types) - len(weak))]
    trace = owner(operands)
    results: list[Array]
    if trace is None:
        inputs = params(x._aval.type for x in operands)
        buffers = driver.run_eagerly(Body(inputs, multi_result(arg, inputs)), operands)
        results = [Array(Aval(*type, w), buffer) for type, w, buffer in zip(types, weak, buffers)]
    else:
        if trace.is_behind:
            trace.catch_up()
        if isinstance(arg, Nested) and _has_reverse_rule(arg):
            trace.ordinals += 1
            arg = arg.but(ordinal=trace.ordinals)
        nodes = multi_result(arg, map(trace.lift, operands))
        results = [trace.record(node, w) for node, w in zip(nodes, weak)]
        if nodes:  # The node that the results come from needs the user's line too.
            trace.record(nodes[0].src[0], False)
        if nodes and _calls_user(arg) and only_differentiating(stack.top):
            # Values are at hand, so the callback runs now, and sees Python's state as it is.
            known(results[0])
    # An effect's token is not returned. The next effect will come after it.
    if results and results[-1]._aval.dtype is dtypes.token:
        token = results.pop()
        stack.set_token(token)
        if isinstance(token, Tracer) and only_differentiating(stack.top):
            known(token)  # Values are at hand, so the effect happens now, among Python's own.
    return results


def _calls_user(arg: Nested | Callback) -> bool:
    if isinstance(arg, Callback):
        return arg.from_user
    return any(has_user_code(body, Op.CALL) for body in arg.bodies)


def _has_reverse_rule(arg: Nested) -> bool:
    return getattr(arg.rule, "reverse", None) is not None or any(map(_holds_reverse_rule, arg.bodies))


@per_body
def _holds_reverse_rule(body: Body) -> bool:
    return any(node.op in NESTED and _has_reverse_rule(node.arg) for node in body.nodes)
