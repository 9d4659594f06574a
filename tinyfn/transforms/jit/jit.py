"""jit: traces a function once for each signature, and runs it as compiled code."""

from __future__ import annotations

import contextlib
import inspect
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypedDict, Unpack, overload

from tinyfn.backends import timeline
from tinyfn.core import call_sites
from tinyfn.core.array import Array, ArrayType, Aval, Placeholder
from tinyfn.core.compile import autotuning, driver
from tinyfn.core.compile.log import logged_compilation
from tinyfn.core.compile.on_devices import MeshMismatch
from tinyfn.core.config import Tools, settings
from tinyfn.core.convert import as_operand
from tinyfn.core.devices import Device, local_devices
from tinyfn.core.devices.mesh import scope
from tinyfn.core.devices.shardings import SingleDeviceSharding
from tinyfn.core.pytree import TreeDef, flatten
from tinyfn.core.resizing import extended, trimmed
from tinyfn.core.trace import stack
from tinyfn.core.tracebacks import hide_frames, hiding_frames
from tinyfn.ir import origins
from tinyfn.ir.assigning import collecting_rarely
from tinyfn.ir.nested import has_user_code
from tinyfn.ir.ops import Op
from tinyfn.ir.origins import Origins
from tinyfn.ir.sizes import Dim, Scope, symbols_in
from tinyfn.transforms.function_types import P, R, Transformed
from tinyfn.transforms.jit.calls import Call
from tinyfn.transforms.jit.dynamic import Plan, Symbolic
from tinyfn.transforms.jit.entries import Entry, Variant
from tinyfn.transforms.jit.layouts import with_shardings
from tinyfn.transforms.jit.lowered import (
    Lowered,
    Traced,
    moved_to,
    options_for,
    reject_compiler_options,
    trace_completely,
)
from tinyfn.transforms.jit.patterns import DynamicShapes, Match
from tinyfn.transforms.jit.selections import Names, Numbers, Selection
from tinyfn.transforms.jit.shortcuts import MISSED, Shortcut, missing, shortcut
from tinyfn.transforms.jit.signatures import Signature, explain_compiling, explain_tracing, typed, weakly_held
from tinyfn.transforms.jit.trace_cache import Traces, traces_of
from tinyfn.transforms.staging import AnyFunction, argument_names, eval_shape, stage_call, wraps

# The settings and the scope of a recent call, and the generated fast path for its signature.
_Recent = tuple[Any, Any, Shortcut]
_CALLS_BEFORE_SHORTCUT = 3
_MOST_REGIONS = 64  # Of a function's traces in the same named sizes, which differ in their guards.
_HAVE_SHORTCUTS = (driver.OnHost, driver.OnOneDevice)
# Not `weakref`'s containers: their finalisers are Python code, in which a KeyboardInterrupt would be dropped.
_ALL: set[weakref.ref[Jitted[..., Any]]] = set()


class Jitted(Transformed[P, R]):
    """What `jit` returns. Call it as the function itself, or use `trace` and `lower` to compile ahead of a call."""

    def __init__(
        self,
        fun: Callable[..., Any],
        static: Selection,
        donated: Selection,
        tuning: float,
        device: Device | None = None,
        dynamic: DynamicShapes | None = None,
    ) -> None:
        if isinstance(fun, types.FunctionType):  # What other decorators have attached to it.
            vars(self).update({name: x for name, x in vars(fun).items() if not hasattr(Jitted, name)})
        wraps(fun)(self)
        self._fun, self._static, self._donated, self._tuning = fun, static, donated, tuning
        self._traces: Traces[Any] = traces_of(fun)  # An Entry, or a list of Symbolic, for each key.
        self._entries = self._traces.entries
        self._device, self._dynamic = device, dynamic
        self._is_plain = static.is_empty and donated.is_empty and device is None and dynamic is None
        self._recent: _Recent = (None, None, missing)
        _ALL.add(weakref.ref(self, _ALL.discard))

    @property
    def __signature__(self) -> inspect.Signature:
        """`inspect.getfullargspec` does not follow `__wrapped__`, and would take this for a builtin."""
        return inspect.signature(self._fun)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle holds the function and the options. Traces and native code stay behind."""
        return Jitted, (self._fun, self._static, self._donated, self._tuning, self._device, self._dynamic)

    def __repr__(self) -> str:
        return f"jit({self._fun!r})"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            context, (recent_context, recent_scope, recent) = settings.for_running, self._recent
            if context == recent_context and stack.top is None and scope.now is recent_scope:
                if (result := recent(args, kwargs)) is not MISSED:
                    return result
            return self._call(args, kwargs)
        except Exception as error:
            hide_frames(error)
            raise

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The general path: finds or makes a trace for the signature, and then code for the operands' devices."""
        if settings.disable_jit:
            return self._fun(*args, **kwargs)
        function, fixed = self._fun, ()
        if not self._static.is_empty:
            function, fixed, args, kwargs = self._without_static(args, kwargs)
        arrays, structure = flatten((args, kwargs))
        for x in arrays:
            if type(x) is not Array:
                arrays = self._as_arrays(arrays, args, kwargs)
                break
        modes = (*settings.for_tracing, Tools.used and call_sites.needs_lines())
        avals = tuple([x._aval for x in arrays])
        key = (structure, avals, fixed, modes, scope.now)
        if self._dynamic:
            result = self._call_padded(function, Signature(*key), arrays, args, kwargs)
            if result is not MISSED:
                return result
        entry = self._entries.get(key)
        if stack.top is not None:  # Inside another transform, the call becomes a FUNCTION node.
            traces = self._traces
            if entry is None and symbols_in(avals, fixed):
                traces = stack.top.sized_calls.setdefault(traces, Traces(None))
                entry = traces.entries.get(key)
            if entry is not None and not entry.suits(stack.top.derivatives):
                entry = entry.under_others.get(stack.top.derivatives)
            if entry is None or not all(x._trace.is_open for x in entry.tracers):
                entry = self._trace(function, Signature(*key), traces)
            return entry.staged.apply(arrays)
        donated = () if self._donated.is_empty else self._donated_leaves(args, kwargs)
        if entry is None or entry.tracers:
            with collecting_rarely():
                entry = self._trace(function, Signature(*key), self._traces)
        compiled, operands = self._code_for(entry, arrays, donated, args, kwargs)
        entry.calls += 1
        if entry.calls > _CALLS_BEFORE_SHORTCUT and self._is_plain and isinstance(compiled, _HAVE_SHORTCUTS):
            if compiled not in entry.shortcuts:
                entry.shortcuts[compiled] = shortcut(structure, avals, entry.runnable, compiled)
            self._recent = settings.for_running, scope.now, entry.shortcuts[compiled]
        return entry.staged.structure.unflatten(map(Array, entry.staged.avals, compiled(operands)))

    def _code_for(
        self, entry: Entry, arrays: list[Array], donated: tuple[int, ...], args: Any, kwargs: Any
    ) -> tuple[driver.Compiled, list[Array]]:
        """The code for the devices that the arrays are on, and all its operands."""
        operands = arrays + entry.runnable.captured
        if self._device is None:
            where = driver.placement_of(operands)
        else:
            operands = moved_to([SingleDeviceSharding(self._device)] * len(operands), operands)
            where = driver.commitments(operands), self._device
        variant = (where, donated, self._tuning)
        if (compiled := entry.compiled.get(variant)) is None:
            compiled = entry.compiled[variant] = self._compile(entry, variant, args, kwargs)
        return compiled, operands

    def _call_padded(
        self, function: AnyFunction, exact: Signature, arrays: list[Array], args: Any, kwargs: Any
    ) -> Any:
        """The path for `dynamic_shapes`. It returns MISSED if the call should be traced in its own shapes."""
        assert self._dynamic
        if stack.top is not None and (stack.top.stager or symbols_in(exact.avals)):
            return MISSED  # The trace around it decides which sizes are dynamic.
        match = self._dynamic.match(exact.structure, exact.avals)
        if not match.sizes or (found := self._symbolic(function, exact, match)) is None:
            return MISSED
        structure, plan = found
        given = [*map(extended, arrays, plan.padded), *plan.counts]
        if stack.top is not None:
            results = plan.entry.staged.apply(given)
        else:
            donated = () if self._donated.is_empty else self._donated_leaves(args, kwargs)
            compiled, operands = self._code_for(plan.entry, given, donated, args, kwargs)
            results = map(Array, plan.entry.staged.avals, compiled(operands))
            for number in donated:
                arrays[number].delete()
        return structure.unflatten(map(trimmed, results, plan.results))

    def _symbolic(self, function: AnyFunction, exact: Signature, match: Match) -> tuple[TreeDef, Plan] | None:
        """The result's structure and the plan, from a trace whose guards the sizes pass.

        None if the function tests for just these sizes.
        """
        key, sizes = exact._replace(avals=match.avals), match.sizes
        known: list[Symbolic] = self._entries.get(key, [])
        for symbolic in known:
            if plan := symbolic.plan(sizes):
                return symbolic.entry.staged.structure, plan
        if any(x.is_singled_out(sizes) for x in known):
            return None
        names = Scope(least=0, hints=sizes)
        try:
            with collecting_rarely():
                entry = self._traced(function, key, match.pattern.avals(exact.avals, names))
                symbolic = Symbolic(entry, names)
        except Exception:
            if names.admits(sizes):
                raise
            return None  # The function was told that a size differs from a number, which it does not.
        _remember(
            self._traces, key, [symbolic, *(x for x in known[:_MOST_REGIONS] if not x.entry.tracers)], entry
        )
        return (entry.staged.structure, plan) if (plan := symbolic.plan(sizes)) else None

    def _traced(self, function: AnyFunction, key: Signature, avals: Sequence[Aval]) -> Entry:
        if settings.explain_cache_misses and key not in self._entries:
            explain_tracing(self._fun, [Signature(*each) for each in list(self._entries)], key)
        function = function if function is self._fun else wraps(self._fun)(function)
        table = Origins(complete=True) if call_sites.needs_lines() else None
        with timeline.on_host("trace", f"trace {self}"), origins.recording(table or origins.active.table):
            return Entry(stage_call("jit", function, key.structure, avals, is_call=True))

    def _trace(self, function: AnyFunction, key: Signature, traces: Traces[Any]) -> Entry:
        entry = self._traced(function, key, key.avals)
        if (first := traces.entries.get(key)) and not first.tracers and not first.suits(entry.derivatives):
            first.under_others[entry.derivatives] = entry
        else:
            _remember(traces, key, entry, entry)
        return entry

    def _compile(self, entry: Entry, variant: Variant, args: Any, kwargs: Any) -> driver.Compiled:
        if settings.explain_cache_misses and entry.compiled:
            names = argument_names(self._fun, args, kwargs)
            explain_compiling(self._fun, [*entry.compiled][-1], variant, names)
        with collecting_rarely(), self._naming_arguments(args, kwargs), logged_compilation(repr(self)):
            staged = entry.runnable
            return driver.compile_body(
                staged.body, variant[0], options_for(staged.body, staged.origins, *variant)
            )

    @contextlib.contextmanager
    def _naming_arguments(self, args: Any, kwargs: Any) -> Iterator[None]:
        try:
            yield
        except MeshMismatch as error:
            raise MeshMismatch(error.body, error.places, argument_names(self._fun, args, kwargs)) from None

    @hiding_frames
    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """This function's graph for such arguments, which may be ShapeDtypeStructs."""
        function, _, rest, named = self._without_static(args, kwargs)
        graph = trace_completely(wraps(self._fun)(function), rest, named)
        call = Call(
            function_name=getattr(self._fun, "__name__", type(self._fun).__name__),
            description=repr(self),
            argument_names=argument_names(self._fun, rest, named),
            static=set(self._static.within(args, {})[0]),
            donated=self._donated_leaves(rest, named),
            tuning=self._tuning,
            device=self._device,
            places=[SingleDeviceSharding(self._device)] * len(graph.commitments) if self._device else (),
        )
        return Traced(graph, call)

    @hiding_frames
    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """What the compiler makes of this function for such arguments, which may be ShapeDtypeStructs."""
        return self.trace(*args, **kwargs).lower()

    def _without_static(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any, Any, Any]:
        """The function with its static arguments bound, their key, and the arguments with None in their place."""
        by_number, by_name = self._static.within(args, kwargs)
        key = []
        for name, value in (*by_number.items(), *by_name.items()):
            key.append((name, typed(value)))
            try:
                hash(value)
            except TypeError:
                raise ValueError(
                    f"jit: static argument {name!r} must be hashable, but is {type(value).__name__}. "
                    "Pass a tuple for a list; an array should not be static."
                ) from None

        def bound(*args: Any, **kwargs: Any) -> Any:
            return self._fun(*(by_number.get(n, x) for n, x in enumerate(args)), **kwargs, **by_name)

        rest = tuple([None if n in by_number else x for n, x in enumerate(args)])
        return bound, tuple(key), rest, {name: x for name, x in kwargs.items() if name not in by_name}

    def _donated_leaves(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[int, ...]:
        by_number, by_name = self._donated.within(args, kwargs)
        flags = [(n in by_number, x) for n, x in enumerate(args)]
        flags += [(name in by_name, kwargs[name]) for name in sorted(kwargs)]
        per_leaf = [flag for flag, x in flags for _ in flatten(x)[0]]
        return tuple([number for number, flag in enumerate(per_leaf) if flag])

    def _as_arrays(self, leaves: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Array]:
        # Naming the arguments is slow, so only an error does it.
        with contextlib.suppress(TypeError, ValueError):
            return list(map(_as_argument, leaves))
        return list(map(_as_argument, leaves, argument_names(self._fun, args, kwargs)))

    @hiding_frames
    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, found without computing it."""
        function, _, args, kwargs = self._without_static(args, kwargs)
        return eval_shape(function, *args, **kwargs)

    def clear_cache(self) -> None:
        """Forgets every trace of this function."""
        self._entries.clear()
        self._recent = (None, None, missing)


def _remember(traces: Traces[Any], key: Signature, value: Entry | list[Symbolic], entry: Entry) -> None:
    holds_python = any(has_user_code(entry.staged.body, op) for op in (Op.CALL, Op.FUNCTION))
    traces.add(key, value, weakly_held(key.static), holds_python)


def _as_argument(leaf: Any, name: str = "") -> Array:
    if isinstance(leaf, ArrayType) and stack.top is not None:  # Enough for `eval_shape` and `lower`.
        return Placeholder(leaf._aval)
    if hasattr(leaf, "__jax_array__") and type(leaf) is not Dim:
        raise ValueError(
            f"jit's argument {name} is a {type(leaf).__name__}, which the function would see as a bare array. "
            "Convert it with tinyfn.numpy.array, or register its class as a pytree."
        )
    try:
        return as_operand(leaf, f"jit's argument {name}")
    except TypeError as error:
        raise TypeError(f"{error} Other values can be made static, with static_argnums.") from None


def _chosen_device(device: Any, backend: str | None, has_shardings: bool) -> Device | None:
    if device is None and backend is None:
        return None
    if has_shardings or (device is not None and backend is not None):
        raise ValueError(
            "jit: device, backend and the shardings each say where to run. Give only one of them."
        )
    if device is None:
        return local_devices(backend=backend)[0]
    if not isinstance(device, Device):
        raise ValueError(f"jit: device must be one of tinyfn.devices(), but is {device!r}.")
    return device


class _Options(TypedDict, total=False):
    """The keywords of `jit`, for its overloads."""

    in_shardings: Any
    out_shardings: Any
    static_argnums: Numbers
    static_argnames: Names
    donate_argnums: Numbers
    donate_argnames: Names
    keep_unused: bool
    device: Device | None
    backend: str | None
    inline: bool
    compiler_options: dict[str, Any] | None
    autotune: bool | float
    dynamic_shapes: Any


@overload
def jit(fun: Callable[P, R], /, **options: Unpack[_Options]) -> Jitted[P, R]: ...
@overload
def jit(fun: None = None, /, **options: Unpack[_Options]) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    keep_unused: bool = False,
    device: Device | None = None,
    backend: str | None = None,
    inline: bool = False,
    compiler_options: dict[str, Any] | None = None,
    autotune: bool | float = False,
    dynamic_shapes: Any = None,
) -> Any:
    """Compiles `fun` to native code. With no function, returns a decorator.

    The first call runs `fun` on stand-ins that have a shape and a dtype but no value, and compiles the operations that
    it performs. Later calls with the same containers, shapes, dtypes and static arguments run that code, and none of
    `fun`'s Python. So use `lax.cond` to branch on a value, and `debug.print` to print one.

    Unlike in JAX, float arithmetic is never rewritten, apart from the order of long sums and products. `autotune` and
    `dynamic_shapes` are tinyfn's own.

    Args:
        fun: A pure function, whose arguments and result are pytrees of arrays and scalars.
        in_shardings: The layout of the positional arguments on a mesh, as a prefix of their tree. None leaves one to
            the compiler.
        out_shardings: Likewise for the result.
        static_argnums: The positions of arguments that stay Python values, such as a size or a flag. They must be
            hashable, and each new value compiles again.
        static_argnames: Such arguments by name.
        donate_argnums: The positions of arguments whose memory may be reused for the result. The call deletes them.
        donate_argnames: Such arguments by name.
        keep_unused: Has no effect, as every argument is kept.
        device: Where the function runs. Its arguments are moved there. Inside another transform, it runs where that
            one does.
        backend: Stands for the first device of this backend.
        inline: Has no effect, as the compiler decides which inner `jit`s to inline.
        compiler_options: XLA's options, so it must be empty.
        autotune: Times other schedules for each kernel and keeps the fastest. It takes at most 30 seconds, or as many
            as it gives.
        dynamic_shapes: Names the axes whose sizes vary from call to call, as in `("batch, time, _", None)`. It is a
            prefix of the positional arguments. One trace and a few compiled programs then serve every size.

    Examples:
        >>> @tinyfn.jit(static_argnames="times")
        ... def double(x, times):
        ...     for _ in range(times):
        ...         x = x + x
        ...     return x
        >>> double(fnp.arange(3), times=2)
        Array([0, 4, 8], dtype=int32)
    """
    reject_compiler_options("jit", compiler_options)
    device = _chosen_device(device, backend, in_shardings is not None or out_shardings is not None)
    if not (isinstance(autotune, int | float) and autotune >= 0):
        raise ValueError(f"jit: autotune must be True, False or a number of seconds, but is {autotune!r}.")

    def decorate(fun: AnyFunction) -> Jitted[..., Any]:
        static = Selection("static", fun, static_argnums, static_argnames)
        donated = Selection("donate", fun, donate_argnums, donate_argnames)
        if both := static.numbers & donated.numbers or static.names & donated.names:
            raise ValueError(f"jit: the arguments {both} cannot be both static and donated.")
        dynamic = None if dynamic_shapes is None else DynamicShapes(fun, dynamic_shapes)
        if in_shardings is not None or out_shardings is not None:
            fun = with_shardings(fun, static, in_shardings, out_shardings)
        seconds = autotuning.DEFAULT_SECONDS if autotune is True else autotune
        return Jitted(fun, static, donated, seconds, device, dynamic)

    return decorate if fun is None else decorate(fun)


def clear_caches() -> None:
    """Forgets every trace and all loaded code. The cache on disk stays.

    A trace holds the values that its function closed over, so this frees them, and the next call reads them anew.
    """
    for reference in _ALL.copy():  # A copy, as other threads may be adding to it.
        if (jitted := reference()) is not None:
            jitted.clear_cache()
    driver.clear_cache()
