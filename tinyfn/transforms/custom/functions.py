"""Functions with their own derivatives: custom_jvp, custom_vjp and linear_call.

A call becomes a FUNCTION node that carries the rules. A rule is traced only for a derivative that may need it,
so it may call its own function, and gives derivatives of every order.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.call_sites import is_library
from tinyfn.core.config import settings
from tinyfn.core.devices.mesh import current_scope, scope
from tinyfn.core.pytree import TreeDef, flatten
from tinyfn.core.trace import Tracer, known, owner, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir.body import cached_property
from tinyfn.ir.passes.strip import is_plain
from tinyfn.ir.uop import UOp
from tinyfn.transforms import staging
from tinyfn.transforms.autodiff.forward import instantiate
from tinyfn.transforms.autodiff.replication import scope_for_rules, with_whole_cotangents
from tinyfn.transforms.custom.calls import Call, ForwardRule, ReverseRule
from tinyfn.transforms.custom.traced_rules import Early, Late, RuleTracer, TracedRule, attempt
from tinyfn.transforms.function_types import P, R, T, Transformed
from tinyfn.transforms.rules import Custom, Linear, Peek, Tangents
from tinyfn.transforms.snapshots import as_of_now
from tinyfn.transforms.staging import AnyFunction, F, Staged, flatten_arrays, stage, with_replaced, wraps

_MOST_RECENT = 16  # How many signatures of one library function keep their traces.


def _is_library_rule(rule: AnyFunction) -> bool:
    """Whether `rule` is one of tinyfn's own, and reads nothing but its arguments. It can be traced at any time."""
    return getattr(rule, "__closure__", True) is None and rule.__module__.startswith("tinyfn.")


def _signature_of(
    functions: Sequence[AnyFunction], leaves: Sequence[Array], structure: TreeDef, constants: Sequence[Any]
) -> Hashable:
    """A key under which calls share their traces. None if those may read the user's variables, or a value."""
    top = stack.top
    if top is None or top.stager is None or top.stager.peek or top.origins.complete or scope.now:
        return None
    is_own = all(is_library(x) for x in functions)
    if not is_own or not all(type(x) is Tracer for x in leaves) or not is_plain(tuple(constants)):
        return None
    avals = tuple([x._aval for x in leaves])
    return structure, avals, repr(constants), settings.for_tracing, top.derivatives, top.rules


class _CustomFunction(Transformed[P, R]):
    def __init__(
        self, fun: Callable[P, R], nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        wraps(fun)(self)
        self.fun: AnyFunction = fun
        named = [staging.positional_names(fun).index(name) for name in nondiff_argnames]
        self.nondiff_argnums: tuple[int, ...] = tuple(sorted({*nondiff_argnums, *named}))
        self._jvp: AnyFunction | None = None
        self._vjp: tuple[AnyFunction, AnyFunction] | None = None
        self._recent: dict[Hashable, tuple[Staged, Custom]] = {}  # Traces that equal calls can share.

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.fun)

    def defjvp(self, jvp: F, symbolic_zeros: bool = False) -> F:
        """Sets the forward rule, and returns it, so that this can be a decorator.

        `jvp(*nondiff_args, primals, tangents)` gets two tuples with an entry for each other argument, and returns the
        result and its tangent, which must be linear in `tangents`. With `symbolic_zeros`, it gets a `SymbolicZero` for
        each tangent that is zero.
        """
        self._jvp, self._symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: AnyFunction | None) -> None:
        """Sets the forward rule from one `jvp(tangent, result, *primals)` per argument. None means zero."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def total(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self._call(primals, {})
            pairs = zip(jvps, tangents, strict=True)
            terms = [flatten(jvp(d, result, *primals))[0] for jvp, d in pairs if jvp]
            sums = [sum(each[1:], each[0]) for each in zip(*terms)]
            return result, flatten(result)[1].unflatten(sums) if terms else None

        self.defjvp(total)

    def defvjp(
        self, fwd: AnyFunction, bwd: AnyFunction, symbolic_zeros: bool = False, optimize_remat: bool = False
    ) -> None:
        """Sets the reverse rule, in two parts.

        `fwd` takes the function's arguments, and returns the result and the residuals: a pytree to keep for `bwd`.
        `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with the cotangent of each other argument, or None
        for zero.

        With `symbolic_zeros`, `fwd` gets a `CustomVJPPrimal` for each leaf, and `bwd` gets a `SymbolicZero`
        for each cotangent that is zero. `optimize_remat` changes nothing: residuals that no derivative reads
        are never computed.
        """
        self._vjp, self._symbolic_cotangents = (fwd, bwd), symbolic_zeros

    @hiding_frames
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = f"{type(self).__name__} function {getattr(self.fun, '__name__', '')}".strip()
        if self._jvp is None and self._vjp is None:
            raise AttributeError(f"{name} has no rule yet. Give it one with defjvp or defvjp.")
        if kwargs or len(args) < len(self._signature.parameters):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            if any(key in kwargs for key in bound.kwargs):
                keywords = ", ".join(bound.kwargs)
                raise TypeError(f"{name} cannot take {keywords}: its rules get arguments by position.")
            args = bound.args
        fixed = staging.positions(self.nondiff_argnums, len(args), "nondiff_argnums")
        numbers = [n for n in range(len(args)) if n not in fixed]
        leaves, structure = flatten_arrays(tuple([args[n] for n in numbers]), name, "arguments")
        function = with_replaced(self.fun, args, {}, numbers)
        if owner(leaves) is None:
            return function(*structure.unflatten(leaves))
        avals, constants = [x._aval for x in leaves], [args[n] for n in fixed]
        rules = [rule for rule in (self._jvp, *(self._vjp or ())) if rule]
        signature = _signature_of([self.fun, *rules], leaves, structure, constants)
        if found := self._recent.get(signature):
            staged, custom = found
            return staged.apply(leaves, custom)
        staged = stage(type(self).__name__, function, structure, avals, lambda number: known(leaves[number]))
        from_user = not all(map(_is_library_rule, rules)) or any(map(callable, flatten(constants)[0]))
        tracer = RuleTracer(self.fun, staged, scope_for_rules(staged.body))
        call = Call(name, structure, avals, staged, tracer, from_user, is_shared=signature is not None)
        forward = reverse = None
        if self._jvp:
            forward = ForwardRule(call, functools.partial(self._jvp, *constants), self._symbolic_zeros)
        if self._vjp:
            fwd = with_replaced(self._vjp[0], args, {}, numbers)
            reverse = ReverseRule(
                call, fwd, functools.partial(self._vjp[1], *constants), self._symbolic_cotangents
            )
        is_ready = not from_user or self._prepare(forward, reverse, leaves)
        staged = tracer.staged
        whole = with_whole_cotangents(reverse, staged.body) if reverse else None
        result = staged.apply(leaves, custom := Custom(len(leaves), forward, whole, from_user))
        if signature and is_ready and not staged.captured:
            self._recent = dict([*self._recent.items(), (signature, (staged, custom))][-_MOST_RECENT:])
        # A rule could not be traced early. Directly under a derivative the tangents exist already, so asking for
        # one traces the rule now, before the user's variables change.
        if not is_ready:
            for x in flatten(result)[0]:
                if isinstance(x, Tracer):
                    x._trace.has_derivative(x._node)
        return result

    def _prepare(self, forward: ForwardRule | None, reverse: ReverseRule | None, leaves: list[Array]) -> bool:
        """Traces each rule that an open derivative would use. Returns whether all of those could be traced."""
        modes = stack.top.derivatives if stack.top else ()
        used = [(reverse or forward) if is_reverse else (forward or reverse) for is_reverse in modes]
        is_ready = True
        for rule, given in ((forward, self._jvp), (reverse, self._vjp and self._vjp[0])):
            if rule and given:
                outer = max((k for k, each in enumerate(used) if each is rule), default=None)
                is_ready &= rule.prepare(given, leaves, outer) or outer is None
        return is_ready


class custom_jvp(_CustomFunction[P, R]):
    """Gives `fun` a derivative of your own, which `defjvp` sets, as for one that is more stable or cheaper.

    The rule is for forward mode, and reverse mode transposes it. Unlike in JAX, `defvjp` can add a separate rule for
    reverse mode.

    Args:
        fun: The function.
        nondiff_argnums: The positions of arguments that are not arrays, such as functions. The rule gets them first.
        nondiff_argnames: Such arguments by name.

    Examples:
        >>> @tinyfn.custom_jvp
        ... def rounded(x):
        ...     return fnp.round(x)
        >>> @rounded.defjvp
        ... def straight_through(primals, tangents):
        ...     return rounded(*primals), tangents[0]
        >>> print(tinyfn.grad(rounded)(0.3))
        1.0
    """


class custom_vjp(_CustomFunction[P, R]):
    """Gives `fun` a reverse-mode derivative of your own, which `defvjp` sets.

    Unlike in JAX, `defjvp` can add a rule for forward mode, and inside `vmap` the rule applies to each member's
    cotangent even for a value that the members share.

    Args:
        fun: The function.
        nondiff_argnums: The positions of arguments that are not arrays, such as functions. The second part of the rule
            gets them first.
        nondiff_argnames: Such arguments by name.

    Examples:
        >>> @tinyfn.custom_vjp
        ... def clip_gradient(x):
        ...     return x
        >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, ct: (fnp.clip(ct, -1, 1),))
        >>> print(tinyfn.grad(lambda x: 100 * clip_gradient(x))(3.0))
        1.0
    """


def linear_call(
    fun: Callable[[Any, Any], T], transpose: Callable[[Any, Any], Any], residuals: Any, linear_args: Any
) -> T:
    """Computes `fun(residuals, linear_args)`, which must be linear in `linear_args`, with a transpose of your own.

    Reverse mode and `linear_transpose` call `transpose(residuals, cotangent)`, which returns a pytree like
    `linear_args`.
    """
    leaves, structure = flatten_arrays((linear_args, residuals), "linear_call", "arguments")
    if owner(leaves) is None:
        return fun(*reversed(structure.unflatten(leaves)))
    avals, count = [x._aval for x in leaves], structure.child(0).num_leaves
    staged = stage("linear_call", lambda linear, fixed: fun(fixed, linear), structure, avals)
    tracer, kept = RuleTracer(fun, staged, current_scope()), len(leaves) - count

    def trace(rule: AnyFunction, when: Early | Late) -> TracedRule:
        def run(*tracers: Array) -> list[Array]:
            given = structure.child(1).unflatten(tracers[:kept]), staged.structure.unflatten(tracers[kept:])
            return flatten_arrays(rule(*given), "linear_call", "result")[0]

        return tracer.trace(run, [*avals[count:], *staged.avals], when)

    early, top = None, stack.top
    if top and (top.derivatives or top.rules):  # A rule's tangents may be transposed, so those count too.
        early = attempt(transpose, leaves[count:], len(top.derivatives), functools.partial(trace, transpose))
    late = transpose if early else as_of_now(transpose, is_rule=True)

    def transposed(src: Sequence[UOp], cotangents: Tangents, peek: Peek | None) -> list[UOp | None]:
        inputs = [*src[count : len(leaves)], *instantiate(cotangents, staged.body.results)]
        inputs, captured = inputs[: kept + len(staged.avals)], src[len(leaves) :]
        rule = early or trace(late, Late([*inputs, *captured], peek))
        return [*tracer.apply(rule, inputs, captured, ordered=False)[0]]

    return tracer.staged.apply(leaves, Linear(count, transposed, not _is_library_rule(transpose)))
