"""Lowering: from a body of tensor operations to a program of kernels. Every backend shares it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from tinyfn.ir.body import Body
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.lower.fusion.blocking import in_blocks
from tinyfn.lower.graph.complex_pairs import split_complex
from tinyfn.lower.graph.exchanges import with_exchanges
from tinyfn.lower.graph.placement import place
from tinyfn.lower.graph.rewriting import simplified, specialised, with_shortened
from tinyfn.lower.graph.running_sums import with_running_sums
from tinyfn.lower.kernel.schedule import Chooser, kernel_of
from tinyfn.lower.memory.planner import plan
from tinyfn.lower.program import Program
from tinyfn.lower.target import Target

# Each gives the same function. After them, a complex value is a last axis of two reals.
GRAPH_PASSES: dict[str, Callable[[Body, Target], Body]] = {
    "inline": lambda body, target: with_shortened(drop_dead(inline(body))),
    "place": place,
    "accumulate": lambda body, target: with_running_sums(drop_dead(body)),
    "split complex": lambda body, target: split_complex(body),
    "exchange": lambda body, target: with_exchanges(body),
    "simplify": lambda body, target: drop_dead(simplified(body)),
    "block": lambda body, target: drop_dead(in_blocks(body, target)),
    "specialise": lambda body, target: drop_dead(specialised(body, target)),
}
# Each is shown the name and the result of every stage.
observers: list[Callable[[str, Body | Program], None]] = []


def stages(
    body: Body, target: Target, donated: Mapping[int, int], choose: Chooser = kernel_of
) -> Iterator[tuple[str, Body | Program]]:
    """`donated` maps a result's number to that of the argument whose memory it takes over."""
    for stage, graph_pass in GRAPH_PASSES.items():
        body = graph_pass(body, target)
        yield stage, body
    yield "plan", plan(body, target, donated, choose)


def lower(body: Body, target: Target, donated: Mapping[int, int], choose: Chooser = kernel_of) -> Program:
    for stage, result in stages(body, target, donated, choose):
        for observer in observers:
            observer(stage, result)
    assert isinstance(result, Program)
    return result
