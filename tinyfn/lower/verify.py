"""What is legal after each stage of lowering. The tests check it for everything that they compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, all_bodies
from tinyfn.ir.kernel.verify import verify_kernel
from tinyfn.ir.nested import Role
from tinyfn.ir.ops import ELEMENTWISE, LOOPS, NESTED, Op
from tinyfn.ir.passes.strip import is_plain
from tinyfn.ir.uop import UOp
from tinyfn.ir.verify import IllFormed, verify
from tinyfn.lower.pipeline import STAGES
from tinyfn.lower.program import Buffer, Call, Copy, Launch, Program, Step, all_steps


def _is_unsimplified(node: UOp) -> bool:
    if node.op in NESTED:
        return node.op in LOOPS and Role.WHOLE in node.arg.outputs
    computes = node.op in ELEMENTWISE - {Op.WHERE, Op.CAST, Op.BITCAST}
    return node.op in (Op.SORT, Op.STOP_GRADIENT) or (computes and node.dtype.is_narrow_float)


# What each stage removes for good.
_REMOVED: dict[str, Callable[[UOp], bool]] = {
    "strip": lambda node: not is_plain(node.arg),
    "place": lambda node: node.op is Op.MAP and node.arg.kind not in (RangeKind.THREAD, RangeKind.GROUP),
    "routines": lambda node: node.op is Op.FFT,
    "split complex": lambda node: node.dtype.is_complex,
    "exchange": lambda node: node.op in (Op.COLLECTIVE, Op.SHARD),
    "simplify": _is_unsimplified,
    "specialise": lambda node: node.op is Op.CONTRACT,
}


def _verify_steps(steps: Sequence[Step]) -> None:
    for step in all_steps(steps):
        if isinstance(step, Launch):
            verify_kernel(step.kernel.root)
        if isinstance(step, Launch | Call):
            callee = step.kernel if isinstance(step, Launch) else step.procedure
            if len(step.buffers) != len(callee.buffers) or not all(
                map(Buffer.fits, step.buffers, callee.buffers)
            ):
                raise IllFormed("a kernel or a procedure is given buffers of the wrong types")
        elif isinstance(step, Copy) and not step.source.fits(step.destination):
            raise IllFormed("a copy joins buffers of different types")


def verify_stage(stage: str, result: object) -> None:
    if isinstance(result, Program):
        _verify_steps(result.steps)
    elif isinstance(result, Body):
        verify(result)
        stages, nodes = list(STAGES), [node for body in all_bodies(result) for node in body.nodes]
        for earlier in filter(_REMOVED.__contains__, stages[: stages.index(stage) + 1]):
            for node in filter(_REMOVED[earlier], nodes):
                raise IllFormed(f"{node} is left after {stage!r}, but {earlier!r} removes its kind")
