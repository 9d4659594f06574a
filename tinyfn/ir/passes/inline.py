"""Replaces FUNCTION nodes by their bodies. Their rules are lost, so this comes after differentiation."""

from __future__ import annotations

from collections.abc import Callable

from tinyfn.ir.body import Body
from tinyfn.ir.nested import bundle, rewrite_everywhere
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


def inline(body: Body, keep: Callable[[UOp], bool] = lambda node: False) -> Body:
    """`body` with no FUNCTION at any depth, apart from those that `keep` accepts."""

    def rule(old: UOp, node: UOp) -> UOp:
        return bundle(node.arg.body(*node.src)) if old.op is Op.FUNCTION and not keep(old) else node

    return rewrite_everywhere(body, {Op.FUNCTION}, rule)
