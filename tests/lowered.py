"""The work and the memory that a lowered program states. Tests of cost read these, and never a clock."""

import math

from native import PROCESSOR

import tinyfn as fn
from tinyfn.core.pytree import flatten
from tinyfn.ir.args import GridProduct
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.externals import hoist_externals
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.pipeline import compile
from tinyfn.lower.program import Branch, Call, Copy, Launch, Loop, SideBySide, step_lists
from tinyfn.transforms.staging import abstract, stage


def like(shape, dtype="float32"):
    return fn.ShapeDtypeStruct(shape, dtype)


def _kernel_work(body):
    """The points of its loops."""
    work = sum((x.src[1] if x.op is Op.SCATTER else x).size for x in body.results)
    for node in body.nodes:
        if node.op is Op.REDUCE:
            work += node.src[0].size
        elif node.op is Op.PRODUCT:
            depth = (
                node.arg.depth if isinstance(node.arg, GridProduct) else (node.arg.depth, *node.arg.summed)
            )
            work += node.size * math.prod(loop.extent for loop in depth)
    return work


def _longest(steps):
    """The most steps that a nest of counted loops among `steps` takes."""
    inner = [
        max(map(_longest, step_lists(step)))
        * (step.length if isinstance(step, Loop) and not step.condition else 1)
        for step in steps
        if step_lists(step)
    ]
    return max(inner, default=1)


def _work(steps, budget):
    """A while loop is taken to run for as long as it takes its nest of loops to make `budget` steps."""
    total = 0
    for step in steps:
        if isinstance(step, Launch):
            total += _kernel_work(step.kernel.body)
        elif isinstance(step, Copy):
            total += step.source.size
        elif isinstance(step, Call):
            total += _work(step.procedure.steps, budget)
        elif isinstance(step, SideBySide):
            total += sum(_work(share, budget) for share in step.shares)
        elif isinstance(step, Branch):
            total += max(_work(side, budget) for side in step.branches)
        elif isinstance(step, Loop):
            length = max(budget // _longest(step.steps), 1) if step.condition else step.length
            total += length * _work(step.steps, budget // max(length, 1)) + _work(step.after, 1)
    return total


def traced(function, *args):
    """The body of a function that closes over no array."""
    leaves, structure = flatten(args)
    body = stage("a test", function, structure, [abstract(x, "a test") for x in leaves]).body
    assert hoist_externals(body.results) is body.results
    return body


class Lowered:
    """`function` of arguments that need only a shape and a dtype, lowered for the default device."""

    def __init__(self, function, *args):
        self.compilation = compile(traced(function, *args), PROCESSOR.backend)
        self.program = self.compilation.program
        self.temporary_bytes = Arena(self.program, self.compilation.target).nbytes

    def work(self, steps_of_while=1):
        return _work(self.program.steps, steps_of_while)
