"""Makes a checkpoint's recomputation take the decisions that the forward pass took.

A checkpoint's backward pass computes the function again in other kernels, where a long sum or a matrix product may
round otherwise. A test on one could then come out the other way. So the forward pass *records* each scalar
comparison, the branch that each `cond` took and the steps of each while loop, and the backward pass *replays* them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir import build
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.nested import Nested, Role, bundle, has_user_code, multi_result
from tinyfn.ir.ops import COMPARISONS, NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.sizes import typical
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff.counted_loops import counting, is_counted, repeated

_FREE_BYTES = 1 << 16  # Decisions may take this much memory, besides as much as the checkpoint keeps anyway.


class Decided(NamedTuple):
    recording: Body  # It returns the decisions after the results.
    replaying: Body  # It takes them after the parameters.


def with_decisions(body: Body) -> Decided | None:
    """Two versions of `body`. Decisions inside scans and maps are left out if they would take too much memory.

    None if there is nothing to record, or if the body has callbacks: both versions may run, and would call them.
    """
    if has_user_code(body, Op.CALL):
        return None
    room = _FREE_BYTES + typical(sum(x.type.nbytes for x in body.params))
    for in_loops in (True, False):
        if 0 < typical(sum(x.type.nbytes for x in _decisions(body, in_loops))) <= room:
            return Decided(_recording(body, in_loops), _replaying(body, in_loops))
    return None


def _is_test(node: UOp) -> bool:
    return node.op in COMPARISONS and node.size == 1 and node.src[0].dtype.is_inexact


def _decides(node: UOp, in_loops: bool) -> bool:
    """Whether a node is a branch or a while loop, or holds decisions in its body that can be passed out of it."""
    if node.op not in NESTED or node.arg.has_own_derivative:
        return False
    if node.op is Op.WHILE:
        return not is_counted(node.arg)
    is_entered = in_loops or node.op in (Op.FUNCTION, Op.SIZED)
    return node.op is Op.COND or (is_entered and bool(_decisions(node.arg.body, in_loops)))


def _decisions(body: Body, in_loops: bool) -> Sequence[UOp]:
    return _recording(body, in_loops).results[len(body.results) :]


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
        arg, count = node.arg, len(node.arg.outputs)
        if node.op is Op.WHILE:
            results = counting(arg, src)
        else:
            inner = [(k, x) for k, each in enumerate(arg.bodies) for x in _decisions(each, in_loops)]
            bodies = []
            for own, each in enumerate(arg.bodies):  # A branch gives zeros for the decisions of the others.
                extra = [x if k == own else build.zeros(x) for k, x in inner]
                bodies.append(Body(each.params, [*_recording(each, in_loops).results[:count], *extra]))
            outputs = arg.outputs + (_role(node),) * len(inner)
            results = multi_result(arg.but(bodies=tuple(bodies), outputs=outputs), src)
            decisions.extend(src[:1] if node.op is Op.COND else ())
        decisions.extend(results[count:])
        return bundle(results[:count])

    results = rebuild(body.results, make, {})
    return Body(body.params, [*results, *decisions])


@per_body
def _replaying(body: Body, in_loops: bool) -> Body:
    """It visits the nodes in the order in which `_recording` did, and so meets the decisions in theirs."""
    given = params(_decisions(body, in_loops), first=len(body.params))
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
        extra = params([x for each in arg.bodies for x in _decisions(each, in_loops)], first=len(src))
        bodies, unread = [], iter(extra)
        for each in arg.bodies:
            own = [next(unread) for _ in _decisions(each, in_loops)]
            bodies.append(Body([*each.params, *extra], _replaying(each, in_loops)(*each.params, *own)))
        longer = arg.but(bodies=tuple(bodies), inputs=arg.inputs + (_role(node),) * len(extra))
        return bundle(multi_result(longer, [*src, *(next(remaining) for _ in extra)]))

    return Body([*body.params, *given], rebuild(body.results, make, {}))
