"""Shows what the compiler makes of a function: make_ir, and what `jit(f).lower` returns."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn.backends.cpu.programs import render
from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.compile import driver
from tinyfn.core.compile.executable import prepared
from tinyfn.core.compile.on_devices import Commitments, partitioned
from tinyfn.core.config import settings
from tinyfn.core.convert import as_array
from tinyfn.core.devices import current_device, local_devices, processor_of
from tinyfn.core.devices.shardings import Sharding
from tinyfn.core.pytree import TreeDef, flatten
from tinyfn.core.trace import Tracer
from tinyfn.ir import origins
from tinyfn.ir.body import Body
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.printer import format_body
from tinyfn.lower import pipeline
from tinyfn.lower.analysis import cost_of
from tinyfn.lower.memory.arena import Arena
from tinyfn.lower.printer import format_program
from tinyfn.lower.program import Program
from tinyfn.lower.target import Target
from tinyfn.transforms.staging import Staged, abstract, positions, stage, with_replaced, wraps

# Compiles a trace as its jitted function would, under the settings of the moment.
Builder = Callable[[Staged, origins.Origins, driver.Placement], driver.Compiled]
_ARCHITECTURES = {"nv": ["sm_90"], "amd": ["gfx942"], "metal": []}  # For a backend whose GPU is not here.


class Traced(NamedTuple):
    """A function's graph. `str` gives it as text."""

    staged: Staged
    structure: TreeDef
    commitments: Commitments
    origins: origins.Origins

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
    return x._sharding if isinstance(x, ShapeDtypeStruct) else None


def trace_completely(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Traced:
    """With the user's line for every node."""
    leaves, structure = flatten((tuple(args), kwargs))
    call = wraps(function)(lambda args, kwargs: function(*args, **kwargs))
    with origins.recording(origins.Origins(complete=True)) as table:
        staged = stage("jit", call, structure, [abstract(x, "jit") for x in leaves])
    commitments = tuple(map(_commitment, (*leaves, *staged.captured)))
    return Traced(staged, structure, commitments, table)


def make_ir(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), return_shape: bool = False
) -> Callable[..., Any]:
    """From the arguments of `fun` to its graph; and with `return_shape`, its result's type."""

    @wraps(fun)
    def traced(*args: Any, **kwargs: Any) -> Any:
        fixed = positions(static_argnums, len(args), "static_argnums")
        numbers = [n for n in range(len(args)) if n not in fixed]

        @wraps(fun)
        def function(*rest: Any, **named: Any) -> Any:
            return with_replaced(fun, args, named, numbers)(*rest)

        graph = trace_completely(function, [args[n] for n in numbers], kwargs)
        return (graph, graph.staged.structure.unflatten(graph.out_avals)) if return_shape else graph

    return traced


class MemoryAnalysis(NamedTuple):
    """For one device. A donated argument that a result takes over counts as both, and as an alias."""

    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int


class Lowered:
    """A jitted function on its way through the compiler. Nothing is compiled or run until `compile`."""

    def __init__(self, traced: Traced, donated: tuple[int, ...], build: Builder) -> None:
        self._traced, self._donated, self._build = traced, donated, build
        with origins.recording(traced.origins):
            self._local = partitioned(inline(traced.staged.body), traced.commitments, current_device())
        self._by_backend = functools.cache(self._lower)

    @property
    def out_info(self) -> Any:
        """The shapes and dtypes of the result."""
        return self._traced.staged.structure.unflatten(self._traced.out_avals)

    def _compiler(self, backend: str) -> Any:
        """None for the CPU."""
        if backend != "cpu" and backend not in _ARCHITECTURES:
            raise ValueError(f"backend is {backend!r}, but must be cpu, {', '.join(_ARCHITECTURES)} or None.")
        if backend == "cpu":
            return None
        if backend == self._backend:
            return processor_of(self._local.mesh.local_devices[0]).driver.compiler  # type: ignore[attr-defined]
        module = importlib.import_module(f"tinyfn.backends.{backend}.compiler")
        return module.Compiler(*_ARCHITECTURES[backend])

    @property
    def _backend(self) -> str:
        return self._local.mesh._flat[0].backend

    def _target(self, backend: str) -> Target:
        if compiler := self._compiler(backend):
            return compiler.target
        devices = (
            self._local.mesh.local_devices if backend == self._backend else local_devices(backend="cpu")[:1]
        )
        return processor_of(devices[0], devices).target

    def _lower(self, backend: str) -> dict[str, Body | Program]:
        stages: dict[str, Body | Program] = {"trace": self._traced.staged.body}
        if not self._local.mesh.empty:
            stages["partition"] = self._local.body
        body, reused = prepared(self._local.body, self._donated)
        with origins.recording(self._traced.origins):
            return stages | dict(pipeline.stages(body, self._target(backend), reused))

    def _program(self, backend: str) -> Program:
        program = self._by_backend(backend)["plan"]
        assert isinstance(program, Program)
        return program

    @property
    def stages(self) -> list[str]:
        """What `as_text` can show, in order."""
        return [*self._by_backend(self._backend), "source"]

    def as_text(self, stage: str = "trace", *, backend: str | None = None) -> str:
        """The function after one of `stages`, for any backend. "source" is LLVM IR, CUDA, HIP or Metal."""
        if backend is not None:
            self._compiler(backend)  # Refuses an unknown one.
        if stage == "trace":
            return repr(self._traced)
        backend = backend or self._backend
        if stage == "source":
            return self._source(self._program(backend), backend)
        found = self._by_backend(backend).get(stage)
        if found is None:
            raise ValueError(f"stage is {stage!r}, but must be one of {self.stages}.")
        return format_program(found) if isinstance(found, Program) else format_body(found)

    def _source(self, program: Program, backend: str, whole: bool = True) -> str:
        if (compiler := self._compiler(backend)) is None:
            return render(program, self._target(backend)).text
        from tinyfn.backends.gpu.script import Script

        return Script(program, compiler.target).source.text(compiler.prelude * whole)

    def cost_analysis(self) -> dict[str, float]:
        """For one device. A `while_loop` counts as one step, and a branch as its costliest side."""
        cost = cost_of(self._program(self._backend).steps)
        return dict(zip(("flops", "transcendentals", "bytes accessed"), map(float, cost)))

    def compile(self) -> Compiled:
        return Compiled(self)


class Compiled:
    """Call it with arguments of the types that it was lowered for, leaving out the static ones."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered, traced = lowered, lowered._traced
        self._compiled = functools.cache(
            lambda where, modes: lowered._build(traced.staged, traced.origins, where)
        )
        self._compiled((traced.commitments, current_device()), settings.for_tracing)
        self.cost_analysis, self.out_info = lowered.cost_analysis, lowered.out_info

    def as_text(self) -> str:
        """The generated source, without the changes of autotuning or checked mode."""
        return self._lowered.as_text("source")

    def memory_analysis(self) -> MemoryAnalysis:
        lowered = self._lowered
        body, reused = prepared(lowered._local.body, lowered._donated)
        arguments = body.params[: len(lowered._traced.commitments)]
        sizes = (
            sum(x.type.nbytes for x in each)
            for each in (arguments, body.results, [body.results[o] for o in reused])
        )
        arena = Arena(lowered._program(lowered._backend), lowered._target(lowered._backend))
        return MemoryAnalysis(*sizes, arena.nbytes)  # type: ignore[call-arg]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = self._lowered._traced
        arrays = list(map(as_array, flatten((args, kwargs))[0]))
        if any(isinstance(x, Tracer) for x in arrays):
            raise TypeError(
                "a compiled function cannot be transformed. Use the jitted function that it came from."
            )
        expected = [x.type for x in traced.staged.body.params[: traced.structure.num_leaves]]
        if (
            _outline(args, kwargs) != _outline(*traced.structure.unflatten(range(len(expected))))
            or [x._aval[:2] for x in arrays] != expected
        ):
            raise TypeError(
                f"this was compiled for {expected} in {traced.structure}, but got {[x._aval for x in arrays]} in "
                f"{flatten((args, kwargs))[1]}. Leave out static arguments, or call the jitted function itself."
            )
        arrays += traced.staged.captured
        results = self._compiled((driver.commitments(arrays), current_device()), settings.for_tracing)(arrays)
        return traced.staged.structure.unflatten(map(Array, traced.staged.avals, results))


def _outline(args: Sequence[Any], kwargs: dict[str, Any]) -> TreeDef:
    """A static argument has left None in its place."""
    return flatten(([x for x in args if x is not None], kwargs))[1]
