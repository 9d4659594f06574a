"""Ahead-of-time compilation: what `jit(f).trace` and `jit(f).lower` return, and what compiling gives."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from tinyfn.core import call_sites
from tinyfn.core.array import Array, ArrayType, ShapeDtypeStruct
from tinyfn.core.compile import driver
from tinyfn.core.compile.autotuning import Tuner
from tinyfn.core.compile.log import logged_compilation
from tinyfn.core.compile.on_devices import Commitments, MeshMismatch, OnDevices, Placement, located
from tinyfn.core.config import Tools, settings
from tinyfn.core.convert import as_operand
from tinyfn.core.devices import current_device, local_devices, processor_of
from tinyfn.core.devices.shardings import Sharding
from tinyfn.core.placement import placed
from tinyfn.core.pytree import TreeDef, flatten
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import origins
from tinyfn.ir.body import Body, cached_property
from tinyfn.ir.origins import Origins
from tinyfn.ir.printer import format_body
from tinyfn.lower.analysis import cost_of
from tinyfn.lower.backend import Backend
from tinyfn.lower.pipeline import STAGES, Compilation, Options, compile
from tinyfn.lower.printer import format_stage
from tinyfn.transforms.jaxprs import ClosedJaxpr
from tinyfn.transforms.jit.calls import Call, Stage
from tinyfn.transforms.staging import Staged, abstract, stage_call

# For a backend whose GPU is not here.
_ARCHITECTURES = {"nv": ["sm_90"], "amd": ["gfx942"], "metal": [], "opencl": []}
_VENDORS = {"nv": "cuda", "amd": "rocm"}  # JAX's names for those platforms.


class Graph(NamedTuple):
    """A function's graph. `str` gives it as text."""

    staged: Staged
    structure: TreeDef  # Of `(args, kwargs)`.
    commitments: Commitments
    jaxpr: ClosedJaxpr  # Unlike `staged`, it can still be differentiated.

    def __repr__(self) -> str:
        return format_body(self.staged.body)

    @property
    def in_avals(self) -> list[ShapeDtypeStruct]:
        return [ShapeDtypeStruct(*x.type) for x in self.staged.body.params[: self.structure.num_leaves]]

    @property
    def out_avals(self) -> list[ShapeDtypeStruct]:
        return list(map(ShapeDtypeStruct._of, self.staged.avals))


def _commitment(x: Any) -> Sharding | None:
    if isinstance(x, Array) and x.committed:
        return x.sharding
    return x._sharding if isinstance(x, ArrayType) else None


def trace_completely(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Graph:
    """Traces a call with a complete table of origins, which has the user's line for every node."""
    leaves, structure = flatten((tuple(args), kwargs))
    Tools.used = True
    avals = [abstract(x, "jit") for x in leaves]
    with origins.recording(Origins(complete=True)):
        whole = stage_call("jit", function, structure, avals, is_call=True)
        staged = whole.runnable()
    commitments = tuple(map(_commitment, (*leaves, *staged.captured)))
    return Graph(staged, structure, commitments, ClosedJaxpr._of(whole, avals))


def options_for(
    body: Body, lines: Origins | None, where: Placement, donated: tuple[int, ...], tuning: float
) -> Options:
    """The compiler's options for a jitted function under the current settings. `lines` came from its trace."""
    tune = Tuner(located(body, where, Options()).processors[0], tuning) if tuning else None
    table = lines and origins.seen_from(call_sites.caller()._replace(scope=""), body.results, lines)
    return Options(donated, faults=driver.faults(), timed=settings.profiling, tune=tune, origins=table)


def reject_compiler_options(caller: str, options: dict[str, Any] | None) -> None:
    if options:
        raise ValueError(
            f"{caller}: compiler_options has {sorted(options)}, but tinyfn does not compile through XLA, and knows "
            "none of its options. Leave them out. To search for faster code, use jit(autotune=True)."
        )


def moved_to(places: Iterable[Sharding], operands: Sequence[Array]) -> list[Array]:
    """An array that is already committed to its place stays itself, so that donating it deletes it."""
    return [
        x if x.committed and x.sharding == place else placed(x, place, "jit's argument")
        for place, x in zip(places, operands)
    ]


class _Declined(NotImplementedError, ValueError):
    """A request for XLA's code. To `as_text`, that is also one more stage that does not exist."""


def _no_hlo(what: str) -> _Declined:
    return _Declined(
        f"{what}: HLO and MLIR are declined, as tinyfn does not compile through XLA. To read its own code, use "
        f"as_text(stage), where the stage must be one of {['trace', *STAGES]}."
    )


class MemoryAnalysis(NamedTuple):
    """For one device. A donated argument that a result takes over counts as both, and as an alias."""

    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int


class Traced(Stage):
    """A jitted function, traced for arguments of certain types."""

    jaxpr: ClosedJaxpr
    fun_name: str

    def __init__(self, graph: Graph, call: Call) -> None:
        super().__init__(call, graph.structure, graph.jaxpr.jaxpr._in_avals, graph.staged)
        self._graph, self.jaxpr, self.fun_name = graph, graph.jaxpr, call.function_name

    @property
    def out_avals(self) -> Any:
        """The result, with its type for each leaf."""
        return self._staged.structure.unflatten(self.jaxpr.out_avals)

    @hiding_frames
    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> Lowered:
        """The next stage. Code is made for the arguments' devices, which `lowering_platforms` can only confirm."""
        try:
            lowered = Lowered(self._graph, self._call)
        except MeshMismatch as error:
            raise MeshMismatch(error.body, error.places, self._call.argument_names) from None
        device = lowered._located.mesh._flat[0]
        if not set(lowering_platforms or ()) <= {
            device.platform,
            device.backend,
            _VENDORS.get(device.backend),
        }:
            raise ValueError(
                f"lower: lowering_platforms is {lowering_platforms}, but the function runs on {device}. To read "
                "another backend's source, use as_text('source', backend=...)."
            )
        return lowered


class Lowered(Stage):
    """A jitted function on its way through the compiler. Nothing is compiled or run until `compile`."""

    def __init__(self, graph: Graph, call: Call) -> None:
        super().__init__(call, graph.structure, graph.jaxpr.jaxpr._in_avals, graph.staged)
        self._traced = graph
        self._where = (*call.places, *graph.commitments[len(call.places) :]), call.device or current_device()
        options = options_for(graph.staged.body, graph.staged.origins, self._where, call.donated, tuning=0)
        self._located = located(graph.staged.body, self._where, options)
        self._compilations: dict[str, Compilation] = {}
        self._backend = self._located.mesh._flat[0].backend

    def _compilation(self, name: str | None = None) -> Compilation:
        name = name or self._backend
        if name not in self._compilations:
            backend = self._located.processors[0].backend if name == self._backend else _absent_backend(name)
            self._compilations[name] = compile(self._staged.body, backend, self._located.options)
        return self._compilations[name]

    @property
    def stages(self) -> list[str]:
        """What `as_text` can show, in order."""
        return ["trace", *STAGES]

    def as_text(
        self,
        stage: str | None = "trace",
        *,
        backend: str | None = None,
        dialect: str | None = None,
        debug_info: bool = False,
    ) -> str:
        """The function after one of `stages`, for any backend. "source" is LLVM IR, CUDA, HIP or Metal."""
        if dialect is not None or stage in ("hlo", "stablehlo", "mhlo"):
            raise _no_hlo(f"as_text with the dialect {dialect or stage!r}")
        if debug_info:
            raise NotImplementedError(
                "as_text: debug_info=True is not supported. tinyfn.viz shows the line and the scope of each operation."
            )
        stage = stage or "trace"
        compilation = self._compilation(backend)
        if stage not in self.stages:
            raise ValueError(f"stage is {stage!r}, but must be one of {self.stages}.")
        return format_stage(compilation.after(stage))

    def cost_analysis(self) -> dict[str, float]:
        """For one device. A `while_loop` counts as one step, and a branch as its costliest side."""
        cost = cost_of(self._compilation().program.steps)
        return dict(zip(("flops", "transcendentals", "bytes accessed"), map(float, cost)))

    def compiler_ir(self, dialect: str | None = None) -> NoReturn:
        """Raises: there is no HLO."""
        raise _no_hlo("compiler_ir")

    def compile(self, compiler_options: dict[str, Any] | None = None) -> Compiled:
        """Native code for the function. `compiler_options` are XLA's, so they must be empty."""
        reject_compiler_options("compile", compiler_options)
        return Compiled(self)


def _absent_backend(name: str) -> Backend:
    """A backend that the arguments are not on, and whose GPU need not be present. It serves only to show source."""
    if name == "cpu":
        return processor_of(local_devices(backend="cpu")[0]).backend
    if name not in _ARCHITECTURES:
        raise ValueError(f"backend is {name!r}, but must be cpu, {', '.join(_ARCHITECTURES)} or None.")
    from tinyfn.backends.gpu.backend import GpuBackend

    module = importlib.import_module(f"tinyfn.backends.{name}.compiler")
    return GpuBackend(module.Compiler(*_ARCHITECTURES[name]))


class Compiled(Stage):
    """Call it with arguments of the types that it was lowered for, leaving out the static ones."""

    cost_analysis: Callable[[], dict[str, float]]

    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered._call, lowered._structure, lowered._avals, lowered._staged)
        self._lowered, self.cost_analysis = lowered, lowered.cost_analysis
        self._codes: dict[Hashable, tuple[driver.Compiled, Options]] = {}
        code, self._options = self._code(lowered._where)
        assert isinstance(code, OnDevices)
        self._inputs, self._outputs = code._inputs, code._outputs

    @property
    def input_shardings(self) -> Any:
        """The arguments, with the sharding that the code takes for each leaf."""
        return self._as_arguments(self._inputs[: len(self._avals)])

    @property
    def output_shardings(self) -> Any:
        """The result, with the sharding of each leaf."""
        return self._staged.structure.unflatten(self._outputs[: len(self._staged.avals)])

    def runtime_executable(self) -> NoReturn:
        """Raises: that is an object of XLA's."""
        raise _no_hlo("runtime_executable")

    def _code(self, where: Placement) -> tuple[driver.Compiled, Options]:
        call, staged = self._call, self._staged
        if (key := (where, settings.for_tracing)) not in self._codes:
            options = options_for(staged.body, staged.origins, where, call.donated, call.tuning)
            # Code that names no lines is shared with the jitted function's own.
            options = options if options.faults or options.timed else options._replace(origins=None)
            with logged_compilation(call.description):
                self._codes[key] = driver.compile_body(staged.body, where, options), options
        return self._codes[key]

    @cached_property
    def _compilation(self) -> Compilation:
        body = self._staged.body
        place = located(body, self._lowered._where, self._options)
        return compile(body, place.processors[0].backend, place.options)

    def as_text(self) -> str:
        """The source that runs, with any schedules that autotuning found."""
        return self._compilation.after("source").text

    def memory_analysis(self) -> MemoryAnalysis:
        """The bytes that a call needs for its arguments, its results and its intermediate values."""
        body, reused = self._compilation.after("partition"), self._compilation.outputs.reused
        arguments = body.params[: len(self._lowered._traced.commitments)]
        groups = arguments, body.results, [body.results[o] for o in reused]
        inputs, outputs, aliases = (sum(x.type.nbytes for x in each) for each in groups)
        return MemoryAnalysis(inputs, outputs, aliases, self._compilation.after("source").arena_bytes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = self._lowered._traced
        arrays = list(map(as_operand, flatten((args, kwargs))[0]))
        if any(isinstance(x, Tracer) for x in arrays):
            advice = "Use the jitted function that it came from."
            raise TypeError(f"a compiled function cannot be transformed. {advice}")
        expected = [x.type for x in traced.staged.body.params[: traced.structure.num_leaves]]
        outline = _outline(*traced.structure.unflatten(range(len(expected))))
        if _outline(args, kwargs) != outline or [x._aval.type for x in arrays] != expected:
            raise TypeError(
                f"this was compiled for {expected} in {traced.structure}, but got {[x._aval for x in arrays]} in "
                f"{flatten((args, kwargs))[1]}. Leave out static arguments, or call the jitted function itself."
            )
        arrays += traced.staged.captured
        arrays[: len(self._call.places)] = moved_to(self._call.places, arrays)
        code, _ = self._code((driver.commitments(arrays), self._call.device or current_device()))
        return traced.staged.structure.unflatten(map(Array, traced.staged.avals, code(arrays)))


def _outline(args: Sequence[Any], kwargs: dict[str, Any]) -> TreeDef:
    """The structure of a call's arguments, without the None that stands in for each static one."""
    return flatten(([x for x in args if x is not None], kwargs))[1]
