"""What is legal after each stage of lowering. The tests check it for everything that they compile."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body
from tinyfn.ir.kernel.verify import verify_kernel
from tinyfn.ir.nested import Role
from tinyfn.ir.ops import ELEMENTWISE, NESTED, Op
from tinyfn.ir.uop import UOp
from tinyfn.ir.verify import IllFormed, verify
from tinyfn.lower.program import Branch, Buffer, Copy, Launch, Loop, Program, Step


def _is_unsimplified(node: UOp) -> bool:
    if node.op in NESTED:
        return node.op is not Op.COND and Role.WHOLE in node.arg.outputs
    computes = node.op in ELEMENTWISE - {Op.WHERE, Op.CAST, Op.BITCAST}
    return node.op in (Op.SORT, Op.STOP_GRADIENT) or (computes and node.dtype.is_narrow_float)


# What each stage removes for good.
_REMOVED: dict[str, Callable[[UOp], bool]] = {
    "inline": lambda node: node.op in (Op.FUNCTION, Op.EXTERNAL),
    "place": lambda node: node.op is Op.MAP and node.arg.kind is not RangeKind.THREAD,
    "accumulate": lambda node: False,
    "split complex": lambda node: node.dtype.is_complex,
    "exchange": lambda node: node.op in (Op.COLLECTIVE, Op.SHARD),
    "simplify": _is_unsimplified,
    "block": lambda node: False,
    "specialise": lambda node: node.op is Op.CONTRACT,
}


def _all_nodes(body: Body) -> Iterator[UOp]:
    bodies = [body]
    for each in bodies:
        yield from each.nodes
        bodies += [inner for inner in dict.fromkeys(each.inner) if inner not in bodies]


def _verify_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        if isinstance(step, Launch):
            verify_kernel(step.kernel.root)
            if not all(map(Buffer.fits, step.buffers, step.kernel.buffers)):
                raise IllFormed("a kernel is launched on buffers of the wrong types")
        elif isinstance(step, Copy) and not step.source.fits(step.destination):
            raise IllFormed("a copy joins buffers of different types")
        elif isinstance(step, Branch | Loop):
            for inner in step.branches if isinstance(step, Branch) else (step.steps, step.after):
                _verify_steps(inner)


def verify_stage(stage: str, result: Body | Program) -> None:
    if isinstance(result, Program):
        return _verify_steps(result.steps)
    verify(result)
    stages = list(_REMOVED)
    for earlier in stages[: stages.index(stage) + 1]:
        for node in filter(_REMOVED[earlier], _all_nodes(result)):
            raise IllFormed(f"{node} is left after {stage!r}, but {earlier!r} removes its kind")
