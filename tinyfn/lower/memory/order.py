"""Orders a body's tasks, so that few values are in memory at once and updates can be made in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from tinyfn.ir.body import Body
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.fusion.overwriting import updated_inputs
from tinyfn.lower.fusion.tasks import Task, TaskGraph
from tinyfn.lower.views import stored_as

_NEGLIGIBLE_BYTES = 256


def _overwritten(task: Task) -> list[UOp]:
    """The inputs that a task has to copy, unless it is the last to read them."""
    if isinstance(task.work, Body):
        scatters = [x for x in task.work.results if x.op is Op.SCATTER]
        return [task.inputs[stored_as(x.src[0]).arg.number] for x in scatters]
    return [task.inputs[i] for i, _ in updated_inputs(task.work)]


def _calls_host(task: Task) -> bool:
    """Such a task is never moved earlier. It may raise, and a BARRIER that holds it back is not among its inputs."""
    work = task.work
    return isinstance(work, UOp) and (work.op is Op.CALL or any(Op.CALL in x.ops for x in work.arg.bodies))


def in_order(graph: TaskGraph, done: dict[TaskGraph, TaskGraph] | None = None) -> TaskGraph:
    """The graph with its tasks in the order that they run, at every depth."""
    done = {} if done is None else done
    if graph not in done:
        tasks = _ordered(graph.tasks, set(map(stored_as, graph.body.results)))
        tasks = [
            x._replace(inner=[in_order(each, done) for each in x.inner]) if x.inner else x for x in tasks
        ]
        done[graph] = TaskGraph(graph.body, graph.target, tasks)
    return done[graph]


def _ordered(tasks: Sequence[Task], results: Collection[UOp]) -> list[Task]:
    """Fusion lists each task as late as possible, so that its results are in memory for the least time.

    Two kinds are moved earlier: a task that frees as much memory as it takes runs once its inputs are ready, and the
    other readers of an array, if they are ready, run before the task that updates it.
    """
    made = {x for task in tasks for x in task.outputs}
    readers: dict[UOp, dict[int, None]] = defaultdict(dict)  # The tasks that have yet to read each value.
    for number, task in enumerate(tasks):
        for x in task.inputs:
            readers[x][number] = None
    waiting = [len(made.intersection(task.inputs)) for task in tasks]  # Inputs not yet computed.
    temporary, ordered = made.difference(results), dict[int, Task]()

    def frees_memory(task: Task) -> bool:
        if any(len(readers[x]) > 1 for x in _overwritten(task)):
            return False
        freed = sum(x.type.nbytes for x in temporary.intersection(task.inputs) if len(readers[x]) == 1)
        return sum(x.type.nbytes for x in task.outputs if x not in results) <= freed + _NEGLIGIBLE_BYTES

    for first in range(len(tasks)):
        others = [n for x in _overwritten(tasks[first]) for n in readers[x] if n != first]
        stack = [first, *(n for n in others if not waiting[n])]
        while stack:
            number = stack.pop()
            if number in ordered or (number != first and _calls_host(tasks[number])):
                continue
            task = ordered[number] = tasks[number]
            for x in task.inputs:
                readers[x].pop(number, None)
            for x in task.outputs:
                for reader in reversed(readers[x]):
                    waiting[reader] -= 1
                    if not waiting[reader] and frees_memory(tasks[reader]):
                        stack.append(reader)
    return list(ordered.values())
