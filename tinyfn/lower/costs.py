"""Rough costs in cycles of one core, which fusion and the schedules go by."""

from __future__ import annotations

from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import TRANSCENDENTAL, Op, Opcode
from tinyfn.lower.target import Target

# The ops that take more than one cycle for a vector register.
SLOW: dict[Opcode, int] = {
    **dict.fromkeys(TRANSCENDENTAL, 20),
    **dict.fromkeys((Op.DIV, Op.SQRT, KernelOp.FLOORDIV, KernelOp.MOD), 6),
    **dict.fromkeys((Op.SIN, Op.COS, Op.TAN), 40),
    **dict.fromkeys((Op.POW, Op.THREEFRY), 90),
    **dict.fromkeys((Op.REM, Op.ATAN2), 300),
    Op.RSQRT: 12,
}
WORTH_THREADS = 6000  # Less work than this is done before another thread could join in.
_PART = 60_000  # Long enough that claiming it costs nothing, and short enough to even out the threads.
_LONGEST_PART = 300_000_000  # About a tenth of a second. Ctrl-C stops a kernel between its parts.


def parts_for(cycles: float, target: Target) -> int:
    """Into how many parts to cut some work, for the threads to share."""
    if target.knobs.parts and target.threads > 1:
        return max(target.knobs.parts * target.threads, 1)
    if cycles < WORTH_THREADS or target.threads == 1:
        return 1
    threads = min(target.threads, int(2 * cycles // WORTH_THREADS))
    evened_out = min(max(int(cycles // (threads * _PART)), 1), 8)
    return threads * max(evened_out, int(cycles // (threads * _LONGEST_PART)))
