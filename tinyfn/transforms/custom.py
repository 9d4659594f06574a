"""Functions with their own derivatives: custom_jvp, custom_vjp and linear_call.

A call becomes a FUNCTION node that carries the rules. They are traced only when that node is
differentiated, so a rule may call its own function, and gives derivatives of every order.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tinyfn.core.array import Array, Aval, ShapeDtypeStruct, Tracer, known
from tinyfn.core.convert import as_array, convert
from tinyfn.core.promotion import float0
from tinyfn.core.pytree import TreeDef, flatten, flatten_sorted, leaf_names
from tinyfn.core.trace import owner
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir.args import Host
from tinyfn.ir.body import Body, cached_property, once, several
from tinyfn.ir.flags import merge, omit, pick, unpick
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff import zero_tangent
from tinyfn.transforms.late_rules import LateTracing
from tinyfn.transforms.replication import scope_for_rules, with_whole_cotangents
from tinyfn.transforms.rules import Custom, Linear, Peek, Tangents
from tinyfn.transforms.staging import (
    Function,
    Staged,
    flatten_arrays,
    positional_names,
    positions,
    stage,
    with_replaced,
    wraps,
)


class SymbolicZero(ShapeDtypeStruct):
    """What a forward rule defined with `symbolic_zeros=True` gets for a tangent that is zero."""


@dataclass
class _Call:
    """One call of a function with custom rules. Its methods are those rules, on nodes."""

    name: str
    fixed: list[Any]  # The arguments that are not differentiated.
    structure: TreeDef  # Of the others.
    avals: list[Aval]
    staged: Staged
    late: LateTracing

    def checked(self, rule: str, result: Any) -> list[Array]:
        """A rule's own version of the function's result."""
        leaves, structure = flatten_arrays(result, f"{self.name}'s {rule}", "result")
        found = [x._aval._replace(weak=False) for x in leaves]
        expected = [aval._replace(weak=False) for aval in self.staged.avals]
        if structure != self.staged.structure or found != expected:
            raise TypeError(
                f"{self.name}'s {rule} returned {structure.unflatten(found)}, "
                f"but the function returns {self.staged.structure.unflatten(expected)}."
            )
        return leaves

    def forward(
        self, rule: Function, symbolic: bool, src: Sequence[UOp], tangents: Tangents, peek: Peek | None
    ) -> tuple[list[UOp], list[UOp | None]]:
        count = len(self.avals)
        present: list[bool] = []

        def run(*tracers: Array) -> list[Array]:
            zero = SymbolicZero._of if symbolic else zero_tangent
            given = [
                zero(a) if d is None else d for d, a in zip(unpick(tracers[count:], tangents), self.avals)
            ]
            pair = rule(
                *self.fixed, self.structure.unflatten(tracers[:count]), self.structure.unflatten(given)
            )
            result, derivative = _pair(pair, f"{self.name}'s jvp rule", "the result and its tangent")
            outputs = self.checked("jvp rule", result)
            found = _derivatives(
                f"{self.name}'s jvp rule", derivative, self.staged.structure, self.staged.avals
            )
            present.extend(d is not None for d in found)
            return [*outputs, *(d for d in found if d is not None)]

        inputs = [*zip(src, self.avals), *((d, a) for d, a in zip(tangents, self.avals) if d)]
        nodes, token = self.late.run(run, inputs, src[count:], peek)
        end = len(self.staged.avals)
        return nodes[:end] + token, unpick(nodes[end:], present) + [None] * len(token)

    def reverse(
        self, forward: Function, backward: Function, src: Sequence[UOp], tangents: Tangents, peek: Peek | None
    ) -> tuple[list[UOp], list[UOp | None]]:
        count, end = len(self.avals), len(self.staged.avals)
        saved: Any = types.SimpleNamespace()

        def run_forward(*tracers: Array) -> list[Array]:
            pair = forward(*self.structure.unflatten(tracers))
            result, residuals = _pair(pair, f"{self.name}'s forward rule", "the result and the residuals")
            leaves, saved.structure = flatten_sorted(residuals)
            saved.traced = [isinstance(x, Tracer) for x in leaves]
            saved.avals = [x._aval for x in pick(leaves, saved.traced)]
            saved.others = omit(leaves, saved.traced)
            return [*self.checked("forward rule", result), *pick(leaves, saved.traced)]

        nodes, token = self.late.run(run_forward, list(zip(src, self.avals)), src[count:], peek)
        given = [d for d in tangents if d]
        inexact = [aval.dtype.is_inexact for aval in self.staged.avals]

        def transposed(src: Sequence[UOp], cotangents: Tangents, peek: Peek | None) -> list[UOp | None]:
            kept = len(saved.avals)
            present: list[bool] = []

            def run_backward(*tracers: Array) -> list[Array]:
                residuals = saved.structure.unflatten(merge(saved.traced, tracers[:kept], saved.others))
                incoming = unpick(unpick(tracers[kept:], cotangents), inexact)
                whole = [zero_tangent(a) if ct is None else ct for ct, a in zip(incoming, self.staged.avals)]
                outgoing = backward(*self.fixed, residuals, self.staged.structure.unflatten(whole))
                outgoing = tuple(outgoing) if isinstance(outgoing, list) else outgoing
                found = pick(
                    _derivatives(f"{self.name}'s backward rule", outgoing, self.structure, self.avals),
                    tangents,
                )
                present.extend(ct is not None for ct in found)
                return [ct for ct in found if ct is not None]

            inputs = [*zip(src[len(given) :], saved.avals)]
            inputs += [(ct, a) for ct, a in zip(cotangents, pick(self.staged.avals, inexact)) if ct]
            return unpick(
                self.late.run(run_backward, inputs, src[len(given) + kept :], peek, ordered=False)[0], present
            )

        sources = [*given, *nodes[end:], *src[count:]]
        unavailable = Host(
            functools.partial(_no_forward_mode, self.name), tuple(x.type for x in pick(nodes[:end], inexact))
        )
        body = Body.of(lambda *xs: several(Op.CALL, unavailable, xs[: len(given)]), sources)
        outgoing = several(Op.FUNCTION, once(body, rule=Linear(len(given), transposed)), sources)
        return nodes[:end] + token, unpick(outgoing, inexact) + [None] * len(token)


def _no_forward_mode(name: str, *operands: Any) -> NoReturn:
    raise TypeError(
        f"{name} has only a reverse rule, so it has no forward-mode derivative. Add one with defjvp."
    )


def _pair(value: Any, who: str, what: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{who} must return a pair, {what}, but returned {value!r:.80}.")
    return value[0], value[1]


def _derivatives(who: str, tree: Any, structure: TreeDef, avals: Sequence[Aval]) -> list[Array | None]:
    """The tangents or cotangents that a rule returned. None in place of any subtree stands for zeros."""
    leaves, outline = flatten(tree, lambda x: x is None)
    try:
        subtrees: Any = outline.flatten_up_to(structure.unflatten(range(structure.num_leaves)))
    except ValueError:
        subtrees = None
    if subtrees is None or any(
        x is not None and type(s) is not int for x, s in zip(leaves, subtrees) if s is not None
    ):
        raise TypeError(f"{who} returned the structure {flatten(tree)[1]}, but must return {structure}.")
    found: list[Array | None] = [None] * len(avals)
    for leaf, number in zip(leaves, subtrees):
        if (
            leaf is None
            or number is None
            or isinstance(leaf, SymbolicZero)
            or getattr(leaf, "dtype", None) == float0
        ):
            continue
        d, aval = as_array(leaf, who), avals[number]
        if d.shape != aval.shape:
            raise TypeError(
                f"{who} returned {d._aval} as {leaf_names(structure, 'derivative')[number]} of {aval}."
            )
        found[number] = convert(d, aval.dtype) if aval.dtype.is_inexact else None
    return found


class _CustomFunction:
    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        wraps(fun)(self)
        self.fun = fun
        named = [positional_names(fun).index(name) for name in nondiff_argnames]
        self.nondiff_argnums = tuple(sorted({*nondiff_argnums, *named}))
        self._jvp: tuple[Function, bool] | None = None
        self._vjp: tuple[Function, Function] | None = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.fun)

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Sets the forward rule: `jvp(*nondiff_args, primals, tangents)` gives the result and its tangent."""
        self._jvp = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Sets the forward rule from one `jvp(tangent, result, *primals)` per argument. None means zero."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def total(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            terms = [
                flatten(jvp(d, result, *primals))[0] for jvp, d in zip(jvps, tangents, strict=True) if jvp
            ]
            sums = [sum(each[1:], each[0]) for each in zip(*terms)]
            return result, flatten(result)[1].unflatten(sums) if terms else None

        self.defjvp(total)

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Sets the reverse rule. `fwd` returns the result and residuals. `bwd(*nondiff_args, residuals,
        cotangent)` returns a tuple with the cotangent of each other argument, or None for zero."""
        self._vjp = fwd, bwd

    @hiding_frames
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = f"{type(self).__name__} function {getattr(self.fun, '__name__', '')}".strip()
        if self._jvp is None and self._vjp is None:
            raise AttributeError(f"{name} has no rule yet. Give it one with defjvp or defvjp.")
        if kwargs or len(args) < len(self._signature.parameters):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            if any(key in kwargs for key in bound.kwargs):
                raise TypeError(
                    f"{name} cannot take {', '.join(bound.kwargs)}: its rules get arguments by position."
                )
            args = bound.args
        fixed = positions(self.nondiff_argnums, len(args), "nondiff_argnums")
        numbers = [n for n in range(len(args)) if n not in fixed]
        leaves, structure = flatten_arrays(tuple([args[n] for n in numbers]), name, "arguments")
        function = with_replaced(self.fun, args, {}, numbers)
        if owner(leaves) is None:
            return function(*structure.unflatten(leaves))
        avals = [x._aval for x in leaves]
        staged = stage(type(self).__name__, function, structure, avals, lambda number: known(leaves[number]))
        late = LateTracing(self.fun, staged, scope_for_rules(staged.body))
        call = _Call(name, [args[n] for n in fixed], structure, avals, staged, late)
        forward = self._jvp and functools.partial(call.forward, *self._jvp)
        reverse = self._vjp and functools.partial(
            call.reverse, with_replaced(self._vjp[0], args, {}, numbers), self._vjp[1]
        )
        whole = with_whole_cotangents(reverse, staged.body) if reverse else None
        return staged.apply(leaves, Custom(len(leaves), forward, whole))


class custom_jvp(_CustomFunction):
    """Gives `fun` its own forward derivative, set with `defjvp`. Reverse mode transposes it, unless
    `defvjp` adds a rule for that too."""


class custom_vjp(_CustomFunction):
    """Gives `fun` its own reverse derivative, set with `defvjp`. `defjvp` adds a forward rule."""


def linear_call(fun: Function, transpose: Function, residuals: Any, linear_args: Any) -> Any:
    """`fun(residuals, linear_args)`, transposed in `linear_args` by `transpose(residuals, cotangent)`."""
    leaves, structure = flatten_arrays((linear_args, residuals), "linear_call", "arguments")
    if owner(leaves) is None:
        return fun(*reversed(structure.unflatten(leaves)))
    avals, count = [x._aval for x in leaves], structure.child(0).num_leaves
    staged = stage("linear_call", lambda linear, fixed: fun(fixed, linear), structure, avals)
    late, kept = LateTracing(fun, staged), len(leaves) - count

    def transposed(src: Sequence[UOp], cotangents: Tangents, peek: Peek | None) -> list[UOp | None]:
        def run(*tracers: Array) -> list[Array]:
            given = zip(unpick(tracers[kept:], cotangents), staged.avals)
            incoming = staged.structure.unflatten([zero_tangent(a) if ct is None else ct for ct, a in given])
            return flatten_arrays(
                transpose(structure.child(1).unflatten(tracers[:kept]), incoming), "linear_call", "result"
            )[0]

        inputs = [
            *zip(src[count:], avals[count:]),
            *((ct, a) for ct, a in zip(cotangents, staged.avals) if ct),
        ]
        return [*late.run(run, inputs, src[len(leaves) :], peek, ordered=False)[0]]

    return staged.apply(leaves, Linear(count, transposed))
