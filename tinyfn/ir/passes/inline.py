"""Replaces FUNCTION nodes by their bodies. Custom rules go with them, so this comes after differentiation."""

from __future__ import annotations

from tinyfn.ir.body import Body, per_body
from tinyfn.ir.nested import bundle
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp


@per_body
def inline(body: Body, keep_jitted: bool = False) -> Body:
    """`body` with no FUNCTION at any depth, or with only those that `jit` made."""
    if not body.inner:
        return body

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op not in NESTED:
            return node.with_src(src)
        bodies = tuple(inline(inner, keep_jitted) for inner in node.arg.bodies)
        if node.op is Op.FUNCTION and not (keep_jitted and node.arg.rule is None):
            return bundle(bodies[0](*src))
        return UOp(node.op, node.dtype, src, node.arg.but(bodies=bodies, ordinal=0))

    return Body(body.params, rebuild(body.results, make, {}))
