"""How the profiler and the viewer describe a step of a program, in the words of the user who wrote it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tinyfn.ir.args import Across, Callback, Collective, Exchange, Routine
from tinyfn.ir.ops import ELEMENTWISE, TRANSCENDENTAL, VIEWS
from tinyfn.ir.origins import Origin
from tinyfn.lower.analysis import cost_of
from tinyfn.lower.program import Call, Copy, HostCall, Launch, Loop, SideBySide, Step, all_steps

_EXTREMES = {"pmax": "max", "pmin": "min"}  # Each is a GATHER, and then a reduction on every device.


def with_merged(found: Iterable[Origin]) -> list[Origin]:
    """Each origin, followed by those that were merged into it."""
    return list(dict.fromkeys(x for origin in found for x in (origin, *origin.merged)))


def _work_in(step: Step) -> list[Launch | HostCall]:
    """The kernels and calls at any depth, the costliest first."""
    found = [x for x in all_steps([step]) if isinstance(x, Launch | HostCall)]
    return sorted(found, key=lambda x: (isinstance(x, HostCall), cost_of([x])), reverse=True)


def origins_of(step: Step) -> list[Origin]:
    """The user's lines for a step. For a loop or a branch, those of its costliest work come first."""
    parts = [step] if isinstance(step, Launch | HostCall | Call) else _work_in(step)
    return with_merged(origin for part in parts for origin in part.origins)


def function_called(origin: Origin) -> str:
    """The library function that the user called, if it has a public name."""
    name = "indexing" if origin.operation == "read" else origin.operation
    return name if name[:1].isalpha() else ""


def applied_by(found: Sequence[Origin]) -> str:
    """What a loop or a call with these origins runs: a library function, or the user's, as in "jit of block"."""
    return found[0].callee or function_called(found[0]) if found else ""


def is_custom_kernel(found: Sequence[Origin]) -> bool:
    return applied_by(found).startswith("kernel of ")


def collective_name(arg: Collective | Exchange, found: Sequence[Origin]) -> str:
    """What it is for, as in "sum over 'data'", whichever exchanges of bytes carry it out."""
    kind, axis = (arg.purpose, arg.collective.axis) if isinstance(arg, Exchange) else (arg.kind, arg.axis)
    extreme = _EXTREMES.get(found[0].operation) if found and kind is Across.GATHER else None
    return f"{extreme or kind.value} over {axis}"


def uncounted(step: Step) -> str:
    """The work that `cost_of` cannot know, in words. It is empty if there is none."""
    steps = all_steps([step])
    found = [
        f"the flops of {x.host}" for x in steps if isinstance(x, HostCall) and isinstance(x.host, Routine)
    ]
    found += ["a while's steps after the first" for x in steps if isinstance(x, Loop) and x.condition]
    return ", and ".join(dict.fromkeys(found))


def category_of(step: Step) -> str:
    if isinstance(step, HostCall) and not isinstance(step.host, Routine):
        return "collective" if isinstance(step.host, Exchange) else "callback"
    return "copy" if isinstance(step, Copy) else "kernel"


def label_of(step: Launch | HostCall | Copy) -> tuple[str, str]:
    """Its main operations, and the type that they work on."""
    if isinstance(step, Copy):
        return "copy", f"{step.source.dtype}[{step.source.size}]"
    if isinstance(step, Launch):
        body = step.kernel.body
        ops = {x.op for x in body.nodes if x.src and x.op not in VIEWS}
        ranked = sorted(ops, key=lambda op: (op in ELEMENTWISE, op not in TRANSCENDENTAL, op))
        largest = max(body.results, key=lambda x: x.size)
        label = "+".join(op.name.lower() for op in ranked[:3]) or ("move" if body.params else "fill")
        return label, str(largest.type)
    if isinstance(step.host, Callback):
        return "call", "into Python"
    name = collective_name(step.host, step.origins) if isinstance(step.host, Exchange) else str(step.host)
    return name, str(step.operands[0])


def name_of(step: Step) -> str:
    """One line for a step that is timed as a whole."""
    if isinstance(step, Launch | HostCall | Copy):
        return " ".join(label_of(step))
    if isinstance(step, Loop) and is_custom_kernel(step.origins):
        return f"{applied_by(step.origins)}, at {step.length} points"
    main = next(map(name_of, _work_in(step)), "copies")
    count = len(step.shares) if isinstance(step, SideBySide) else step.length if isinstance(step, Loop) else 1
    return f"{count} blocks of {main}"
