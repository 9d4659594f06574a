"""Has a recomputation take the decisions that the forward pass took.

A checkpoint's backward pass computes the function again in other kernels, where a long sum or a matrix product may
round otherwise. A test on one could then come out the other way. So the forward pass *records* each scalar
comparison, the branch that each `cond` took and the steps of each while loop, and the backward pass *replays* them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinyfn.ir import build
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.nested import Nested, Role, bundle, has_user_code, multi_result
from tinyfn.ir.ops import COMPARISONS, NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff.counted_loops import counting, is_counted, repeated

_FREE_BYTES = 1 << 16  # Decisions may take this much memory, besides as much as the checkpoint keeps anyway.


class Decided(NamedTuple):
    recording: Body  # It returns the decisions after the results.
    replaying: Body  # It takes them after the parameters.


def with_decisions(body: Body) -> Decided | None:
    """None if there is nothing to record, or if the body has callbacks: both functions may run, and would call them."""
    if has_user_code(body, Op.CALL):
        return None
    room = _FREE_BYTES + sum(x.type.nbytes for x in body.params)
    for in_loops in (True, False):
        recording = _recording(body, in_loops)
        if 0 < sum(x.type.nbytes for x in recording.results[len(body.results) :]) <= room:
            return Decided(recording, _replaying(body, in_loops))
    return None


def _is_test(node: UOp) -> bool:
    return node.op in COMPARISONS and node.size == 1 and node.src[0].dtype.is_inexact


def _decides(node: UOp, in_loops: bool) -> bool:
    """Whether a node is a branch or a while loop, or holds decisions in its body that can be passed out of it."""
    if node.op not in NESTED or node.arg.has_own_derivative:
        return False
    if node.op is Op.WHILE:
        return not is_counted(node.arg)
    return node.op is Op.COND or (
        (in_loops or node.op is Op.FUNCTION) and bool(_inner(node.arg, in_loops)[0])
    )


def _inner(arg: Nested, in_loops: bool) -> list[Sequence[UOp]]:
    """The decisions of each body."""
    return [_recording(body, in_loops).results[len(body.results) :] for body in arg.bodies]


def _role(node: UOp) -> Role:
    return Role.SLICE if node.op in (Op.SCAN, Op.MAP) else Role.WHOLE


@per_body
def _recording(body: Body, in_loops: bool) -> Body:
    decisions: list[UOp] = []

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if _is_test(node):
            decisions.append(node.with_src(src))
        if not _decides(node, in_loops):
            return node.with_src(src)
        arg: Nested = node.arg
        if node.op is Op.WHILE:
            results = counting(arg, src)
        else:
            inner = _inner(arg, in_loops)
            bodies = tuple(
                Body(
                    each.params,
                    [
                        *_recording(each, in_loops).results[: len(each.results)],
                        *(x if k == own else build.zeros(x) for k, found in enumerate(inner) for x in found),
                    ],
                )
                for own, each in enumerate(arg.bodies)
            )
            outputs = arg.outputs + (_role(node),) * sum(map(len, inner))
            results = multi_result(arg.but(bodies=bodies, outputs=outputs), src)
            decisions.extend(src[:1] if node.op is Op.COND else ())
        decisions.extend(results[len(arg.outputs) :])
        return bundle(results[: len(arg.outputs)])

    results = rebuild(body.results, make, {})
    return Body(body.params, [*results, *decisions])


@per_body
def _replaying(body: Body, in_loops: bool) -> Body:
    """It visits the nodes in the order in which `_recording` did, and so meets the decisions in theirs."""
    given = params(_recording(body, in_loops).results[len(body.results) :], first=len(body.params))
    remaining = iter(given)

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if _is_test(node):
            return next(remaining)
        if not _decides(node, in_loops):
            return node.with_src(src)
        arg: Nested = node.arg
        if node.op is Op.WHILE:
            return bundle(repeated(arg, src, next(remaining)))
        src = (next(remaining), *src[1:]) if node.op is Op.COND else src
        inner = _inner(arg, in_loops)
        extra = params([x for found in inner for x in found], first=len(src))
        own: Iterator[UOp] = iter(extra)
        bodies = tuple(
            Body(
                [*each.params, *extra], _replaying(each, in_loops)(*each.params, *(next(own) for _ in found))
            )
            for each, found in zip(arg.bodies, inner)
        )
        longer = arg.but(bodies=bodies, inputs=arg.inputs + (_role(node),) * len(extra))
        return bundle(multi_result(longer, [*src, *(next(remaining) for _ in extra)]))

    return Body([*body.params, *given], rebuild(body.results, make, {}))
