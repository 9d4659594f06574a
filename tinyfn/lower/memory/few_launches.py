"""Joins a GPU's small steps into one launch, in which a single group of threads runs them with barriers between.

A small kernel takes less time than its launch. And the host has to launch every step of a loop, and to wait for the
index of a branch, unless the whole of it is inside one kernel. A `while` stays with the host, since it may never end,
and Ctrl-C cannot stop a kernel.

Work is counted in *turns*. A turn is what one group does of a plain kernel: about a third of the time of a launch.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.lower.analysis import cost_of
from tinyfn.lower.kernel.simt.grid import GROUP_SIZE
from tinyfn.lower.program import Branch, Buffer, Copy, Launch, Loop, Step, all_steps, step_lists
from tinyfn.lower.target import Target

_LAUNCH, _HOST_ROUND = 4, 32  # In turns: a launch, and the host's part in a branch or in a step of a loop.
_FLOPS_PER_TURN = 1 << 18
_LONGEST = 1 << 18  # Steps in one launch: about a second, after which a display may reset its GPU.
_MOST_BUFFERS = 200  # A kernel takes only so many arguments,
_MOST_STEPS = 48  # and a vendor's compiler is slow on a very long one.


def _length(step: Step) -> float:
    """How many steps running it may take. It is infinite too for a loop that is one launch already."""
    if isinstance(step, Loop) and (step.condition or step.threads > 1):
        return float("inf")
    inner = max([sum(map(_length, steps)) for steps in step_lists(step)], default=1)
    return inner * step.length if isinstance(step, Loop) else inner


def _gain(step: Step) -> float:
    """The turns saved by running a step, or one iteration of it, in a group that is running already."""
    if isinstance(step, Launch):
        return _LAUNCH - max(step.kernel.parts, cost_of([step]).flops / _FLOPS_PER_TURN)
    if isinstance(step, Copy):
        return _LAUNCH - step.source.size / (4 * GROUP_SIZE)
    if not isinstance(step, Loop | Branch) or _length(step) > _LONGEST:
        return -float("inf")
    gain = _HOST_ROUND + min(sum(map(_gain, steps)) for steps in step_lists(step))
    # A loop that loses does so at every step.
    return gain if gain >= 0 or isinstance(step, Branch) else -float("inf")


def _buffers(steps: Sequence[Step]) -> set[Buffer]:
    """At least those that a kernel for the steps would take as arguments."""
    found: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Launch):
            found.update(step.buffers)
        elif isinstance(step, Copy):
            found.update((step.source, step.destination))
        elif isinstance(step, Branch):
            found.add(step.index)
    return found


def in_few_launches(steps: Sequence[Step], target: Target) -> list[Step]:
    assert target.simt
    if not target.simt.nests_barriers:
        return list(steps)
    done, run = list[Step](), list[Step]()
    inside: list[Step] = []  # The steps of `run`, at any depth.

    def end_run() -> None:
        joined = Loop(1, threads=target.threads, by_groups=True, steps=list(run))
        done.extend([joined] if len(inside) > 1 else run)
        run.clear()
        inside.clear()

    def fits(steps: Sequence[Step]) -> bool:
        return len(steps) <= _MOST_STEPS and len(_buffers(steps)) <= _MOST_BUFFERS

    for step in steps:
        if fits(own := all_steps([step])) and _gain(step) >= 0:
            if not fits(inside + own):
                end_run()
            run.append(step)
            inside += own
            continue
        end_run()
        if isinstance(step, Branch):
            step.branches = [in_few_launches(each, target) for each in step.branches]
        elif isinstance(step, Loop) and step.threads == 1:
            step.steps = in_few_launches(step.steps, target)
        done.append(step)
    end_run()
    return done
