"""How the profiler and the viewer describe a step of a program."""

from __future__ import annotations

from tinyfn.ir.args import Callback, Exchange, Routine
from tinyfn.ir.ops import ELEMENTWISE, TRANSCENDENTAL, VIEWS
from tinyfn.ir.origins import Origin
from tinyfn.lower.analysis import cost_of, launches
from tinyfn.lower.program import Call, Copy, HostCall, Launch, Loop, Step


def origins_of(step: Step) -> list[Origin]:
    """The user's lines for a step. For a loop or a branch, those of its costliest kernel come first."""
    if isinstance(step, Launch | HostCall | Call):
        return list(step.origins)
    ordered = sorted(launches([step]), key=lambda launch: cost_of([launch]), reverse=True)
    return list(dict.fromkeys(origin for launch in ordered for origin in launch.origins))


def category_of(step: Step) -> str:
    if isinstance(step, HostCall) and not isinstance(step.host, Routine):
        return "collective" if isinstance(step.host, Exchange) else "callback"
    return "copy" if isinstance(step, Copy) else "kernel"


def name_of(step: Step) -> str:
    """Its main operations, and its largest result."""
    if isinstance(step, Launch):
        body = step.kernel.body
        ops = {x.op for x in body.nodes if x.src and x.op not in VIEWS}
        ranked = sorted(ops, key=lambda op: (op in ELEMENTWISE, op not in TRANSCENDENTAL, op))
        largest = max(body.results, key=lambda x: x.size)
        return f"{'+'.join(op.name.lower() for op in ranked[:3]) or 'move'} {largest.type}"
    if isinstance(step, HostCall):
        return "call into Python" if isinstance(step.host, Callback) else f"{step.host} {step.operands[0]}"
    if isinstance(step, Copy):
        return f"copy {step.source.dtype}[{step.source.size}]"
    main = max(launches([step]), key=lambda launch: cost_of([launch]), default=None)
    return f"{step.length if isinstance(step, Loop) else 1} blocks of {name_of(main) if main else 'copies'}"
