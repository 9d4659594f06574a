"""The compiler from end to end: `compile` turns a traced body into a backend's code, by the stages in `STAGES`.

`jit`, eager loops, inspection, the viewer and autotuning all come here, so what they show is what runs. The result
depends on nothing but the arguments of `compile`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tinyfn.ir import origins
from tinyfn.ir.args import Layout, NamedAxis
from tinyfn.ir.assigning import collecting_rarely
from tinyfn.ir.body import Body, cached_property
from tinyfn.ir.ops import Op
from tinyfn.ir.origins import Origins
from tinyfn.ir.passes.checks import with_checks
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.passes.strip import Numbering, digest, without_rules
from tinyfn.lower.backend import Backend, Code, Renderer
from tinyfn.lower.fusion.blocking import in_blocks
from tinyfn.lower.fusion.tasks import TaskGraph, distinct_kernels, fused
from tinyfn.lower.graph.calls import inline_unshared
from tinyfn.lower.graph.complex_pairs import split_complex
from tinyfn.lower.graph.exchanges import with_exchanges
from tinyfn.lower.graph.placement import place
from tinyfn.lower.graph.rewriting import simplified, specialised, with_shortened
from tinyfn.lower.graph.routines import with_routines
from tinyfn.lower.graph.running_sums import with_running_sums
from tinyfn.lower.kernel.schedule import kernel_of
from tinyfn.lower.memory.order import in_order
from tinyfn.lower.memory.outputs import Outputs, assign_outputs
from tinyfn.lower.memory.planner import plan
from tinyfn.lower.padding.bodies import padded
from tinyfn.lower.partition.per_device import partition
from tinyfn.lower.program import Kernels, Program
from tinyfn.lower.target import Target

# Each stage turns the result of the one before into its own.
STAGES: dict[str, Callable[[Any, Compilation], Any]] = {
    # From the traced body to one of plain data. The key of the cache is taken after "number".
    "checks": lambda body, c: with_checks(body, c.options.faults),
    "pad": lambda body, c: padded(body),
    "number": lambda body, c: c.numbering(body),
    "strip": lambda body, c: without_rules(body),
    # From body to body. From "partition" on, it is the function of one device's part of the data.
    "inline": lambda body, c: inline_unshared(body),
    "shorten": lambda body, c: with_shortened(body),
    "partition": lambda body, c: c.for_one_device(body),
    "place": lambda body, c: place(body, c.target),
    "routines": lambda body, c: with_routines(body, c.target),
    "accumulate": lambda body, c: with_running_sums(drop_dead(body)),
    "split complex": lambda body, c: split_complex(body),
    "exchange": lambda body, c: with_exchanges(body, bool(c.target.simt and c.target.simt.sums_across)),
    "simplify": lambda body, c: drop_dead(simplified(body)),
    "block": lambda body, c: drop_dead(in_blocks(body, c.target)),
    "specialise": lambda body, c: drop_dead(specialised(body, c.target)),
    # To a graph of tasks, its kernels' loops, a program with buffers, and text.
    "fuse": lambda body, c: fused(body, c.target),
    "order": lambda tasks, c: in_order(tasks),
    "schedule": lambda tasks, c: c.scheduled(tasks),
    "plan": lambda kernels, c: plan(c.after("order"), kernels, c.outputs.reused, c.options.timed),
    "source": lambda program, c: c.renderer.finish(program),
}

# Each is shown the name and the result of every stage that runs. The tests put the verifier here.
observers: list[Callable[[str, Any], None]] = []


class Options(NamedTuple):
    donated: tuple[int, ...] = ()  # The arguments whose memory a result may take over.
    mesh_axes: tuple[NamedAxis, ...] = ()  # Those of the mesh, if the program runs on one.
    layouts: tuple[Layout, ...] = ()  # Of each argument on that mesh.
    faults: frozenset[str] = frozenset()  # What checked mode should raise at.
    timed: bool = False  # The program reports the time of each step to the profiler.
    tune: Callable[[Kernels], Kernels] | None = None  # May replace the kernels' schedules with faster ones.
    origins: Origins | None = None  # The user's lines, which checks, the profiler and the viewer name.


class Compiled(NamedTuple):
    """All that it takes to run a body, apart from its callbacks. The disk cache holds these."""

    code: Code
    outputs: Outputs
    layouts: list[Layout]  # Of the results.
    has_collectives: bool


class Compilation:
    """A body on its way through the stages. Each runs when its result is first asked for."""

    backend: Backend
    target: Target
    options: Options
    origins: Origins | None
    numbering: Numbering  # The "number" stage leaves the callbacks here.
    layouts: list[Layout]  # The "partition" stage decides these two.
    outputs: Outputs
    renderer: Renderer  # The "schedule" stage starts it.

    def __init__(self, body: Body, backend: Backend, options: Options) -> None:
        self.backend, self.target, self.options = backend, backend.target, options
        self.origins = options.origins and options.origins.copy()
        self.numbering = Numbering(options.mesh_axes)
        self._given_layouts = tuple(map(self.numbering.layout, options.layouts))
        self._results: dict[str, Any] = {"trace": body}
        self._is_building = False

    def after(self, stage: str) -> Any:
        with origins.recording(self.origins), collecting_rarely():
            while stage not in self._results:
                name = list(STAGES)[len(self._results) - 1]
                self._results[name] = STAGES[name](next(reversed(self._results.values())), self)
                for observer in observers:
                    observer(name, self._results[name])
        return self._results[stage]

    def for_one_device(self, body: Body) -> Body:
        """The function of one device's blocks, with only the results that take computing."""
        body, self.layouts = partition(body, self._given_layouts, self.numbering.mesh_axes)
        body, self.outputs = assign_outputs(body, self.options.donated)
        return body

    def scheduled(self, tasks: TaskGraph) -> Kernels:
        """The backend gets each kernel at once, so that its compiler works while Python schedules the next."""
        self.renderer, tune = self.backend.renderer(self._is_building), self.options.tune
        distinct = distinct_kernels(tasks)
        with origins.recording(None):  # A kernel serves many lines. Its launches have them.
            kernels = tune({key: kernel_of(*key) for key in distinct}) if tune else {}
            for key, in_loop in distinct.items():
                kernels[key] = kernels.get(key) or kernel_of(*key)
                self.renderer.add(kernels[key], in_loop)
        return kernels

    @cached_property
    def key(self) -> str:
        """Spells all that the code depends on, but for tinyfn's own source, timers and autotuning."""
        options = self.options.donated, self.numbering.mesh_axes, self._given_layouts
        return ascii((digest(self.after("number")), self.target, self.backend.toolchain, options))

    def build(self) -> Compiled:
        self._is_building = True
        code = self.after("source").build()
        return Compiled(code, self.outputs, self.layouts, Op.COLLECTIVE in self.after("partition").ops)

    @property
    def program(self) -> Program:
        return self.after("plan")


def compile(body: Body, backend: Backend, options: Options = Options()) -> Compilation:  # noqa: B008
    """Prepares to compile `body` for the Target of `backend`. `build` runs every stage, and `after` only some."""
    return Compilation(body, backend, options)
