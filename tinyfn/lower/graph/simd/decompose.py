"""Rewrites that suit a thread that works through a whole axis by itself."""

from __future__ import annotations

from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

_SHORT_RUN = 256


def decompose(node: UOp, target: Target) -> UOp | None:
    """The error of a running sum grows with its length, and an addition in float64 takes no longer."""
    if node.op is not Op.CUMULATE or node.dtype is not dtypes.float32 or node.arg.combiner is not Op.ADD:
        return None
    if node.shape[node.arg.axis] <= _SHORT_RUN or not target.has_float64:
        return None
    return build.cast(build.cumulate(build.cast(node.src[0], dtypes.float64), *node.arg), node.dtype)
