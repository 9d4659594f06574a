"""Functions with their own rule for `vmap`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tinyfn import lax
from tinyfn.core.array import Array, ShapedArray
from tinyfn.core.pytree import broadcast_prefix, flatten
from tinyfn.core.trace import TOKEN, owner
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import dtypes
from tinyfn.ir.body import Body, params
from tinyfn.ir.flags import Flags, merge, omit, pick, unpick
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.rewrite import substitute
from tinyfn.transforms.autodiff.derivatives import jvp, linear_transpose
from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.primitives import Arrays, Rules, call_with_rules
from tinyfn.transforms.function_types import P, R, Transformed
from tinyfn.transforms.snapshots import as_of_now
from tinyfn.transforms.staging import AnyFunction, F, flatten_arrays, stage, wraps
from tinyfn.transforms.vmap import vmap

__all__ = ["custom_vmap", "sequential_vmap"]

# From the number of members, the arguments and which of them are stacks, to the results and which of them are.
_Rule = Callable[[int, Arrays, Flags], tuple[Arrays, Sequence[bool]]]


class custom_vmap(Transformed[P, R]):
    """Gives `fun` its own rule for `vmap`, which `def_vmap` sets. The rule may read across members.

    Derivatives under `vmap` are those of the rule. Unlike in JAX, reverse mode works inside `vmap` too.

    Examples:
        >>> @tinyfn.custom_batching.custom_vmap
        ... def centred(x):
        ...     return x
        >>> @centred.def_vmap
        ... def rule(axis_size, in_batched, xs):
        ...     return xs - xs.mean(0), True
        >>> tinyfn.vmap(centred)(fnp.array([1.0, 3.0]))
        Array([-1.,  1.], dtype=float32)
    """

    def __init__(self, fun: Callable[P, R]) -> None:
        wraps(fun)(self)
        self.fun: AnyFunction = fun
        self.vmap_rule: AnyFunction | None = None

    def def_vmap(self, vmap_rule: F) -> F:
        """Sets the rule: `vmap_rule(axis_size, in_batched, *args)` gives the result and `out_batched`.

        A batched leaf has its members along axis 0. `in_batched` is a list with a tree of booleans for each
        argument, and `out_batched` is such a tree for the result.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    @hiding_frames
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._apply(args, kwargs)

    def _apply(self, args: Any, kwargs: dict[str, Any]) -> Any:
        name = f"custom_vmap function {getattr(self.fun, '__name__', '')}".strip()
        if self.vmap_rule is None:
            raise AttributeError(f"{name} has no rule yet. Give it one with def_vmap.")
        if kwargs:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(
                    f"{name} cannot take {', '.join(bound.kwargs)}: its rule gets arguments by position."
                )
            args = bound.args
        leaves, structure = flatten_arrays(args, name, "arguments")
        if owner(leaves) is None:
            return self.fun(*structure.unflatten(leaves))
        staged = stage("custom_vmap", self.fun, structure, [x._aval for x in leaves])
        given = as_of_now(self.vmap_rule, is_rule=True)

        def rule(size: int, arguments: Arrays, mapped: Flags) -> tuple[Arrays, Sequence[bool]]:
            result, batched = given(size, list(structure.unflatten(mapped)), *structure.unflatten(arguments))
            results, found = flatten(result)
            if found != staged.structure:
                raise ValueError(
                    f"{name} returns the structure {staged.structure}, but its rule returns {found}."
                )
            return results, [*map(bool, broadcast_prefix(batched, found, f"{name}: out_batched"))]

        return staged.structure.unflatten(_call(name, lambda *xs: flatten(staged.apply(xs))[0], rule, leaves))


def sequential_vmap(f: Callable[P, R]) -> custom_vmap[P, R]:
    """`f`, which `vmap` applies to one member after another in a loop.

    Examples:
        >>> total = tinyfn.custom_batching.sequential_vmap(fnp.sum)
        >>> tinyfn.vmap(total)(fnp.arange(4).reshape(2, 2))
        Array([1, 5], dtype=int32)
    """
    function = custom_vmap(f)

    @function.def_vmap
    def rule(axis_size: int, in_batched: list[Any], *args: Any) -> tuple[Any, bool]:
        (leaves, structure), mapped = flatten(args), flatten(in_batched)[0]

        def member(rows: Arrays) -> Any:
            return function._apply(structure.unflatten(merge(mapped, rows, omit(leaves, mapped))), {})

        return lax.map(member, list(pick(leaves, mapped))), True

    return function


def _call(name: str, function: AnyFunction, rule: _Rule, arguments: Arrays) -> list[Array]:
    """A derivative or a transpose of this call is another such call, whose rule is that derivative of `rule`."""

    def forward(primals: Arrays, tangents: Sequence[Any]) -> tuple[Arrays, Sequence[Any]]:
        live = [not isinstance(d, SymbolicZero) for d in tangents]
        results = _call(name, function, rule, primals)
        inexact = [x._aval.dtype.is_inexact for x in results]
        derivative = _derivative(function, rule, live, inexact)
        return results, unpick(_call(name, *derivative, [*primals, *pick(tangents, live)]), inexact)

    def transpose(cotangents: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
        linear = [isinstance(x, ShapedArray) for x in given]
        live = [not isinstance(ct, SymbolicZero) for ct in cotangents]
        transposed = _transposed(function, rule, linear, live, pick(given, linear))
        return unpick(_call(name, *transposed, [*omit(given, linear), *pick(cotangents, live)]), linear)

    def batch(size: int, _: Hashable, stacks: Arrays, mapped: Flags) -> tuple[Arrays, Sequence[bool]]:
        return rule(size, stacks, mapped)

    return call_with_rules(name, function, arguments, Rules(forward, transpose, batch))


def _stacked(
    size: int, arrays: Arrays, mapped: Sequence[bool], wanted: Sequence[bool] | None = None
) -> list[Array]:
    """The arrays, with each that is `wanted` as a stack repeated for every member unless it is one already."""
    each = zip(arrays, mapped, wanted or [True] * len(arrays))
    return [lax.broadcast(x, (size,)) if want and not flag else x for x, flag, want in each]


def _again(function: AnyFunction, arguments: Arrays) -> list[Array]:
    """`function(*arguments)`, for a derivative that computes it a second time. Its effects have happened already."""
    staged = stage("custom_vmap", function, flatten(tuple(arguments))[1], [x._aval for x in arguments])
    body = drop_dead(Body(staged.body.params, staged.body.results[: len(staged.avals)]))
    is_token = [x.dtype is dtypes.token for x in body.params]
    if not set(body.nodes).isdisjoint(pick(body.params, is_token)):
        raise NotImplementedError(
            "a custom_vmap function that uses the result of an io_callback has a derivative only from outside its "
            "vmap, since the callback would run twice. Call it before the function, and pass in its result."
        )
    kept = omit(body.params, is_token)
    fresh = params(kept)
    pure = Body(fresh, substitute(body.results, dict(zip(kept, fresh))))
    return staged._replace(body=pure, captured=[x for x in staged.captured if x is not TOKEN]).apply(
        arguments
    )


def _derivative(
    function: AnyFunction, rule: _Rule, live: Sequence[bool], inexact: Sequence[bool]
) -> tuple[AnyFunction, _Rule]:
    """From the arguments and the tangents of those that are `live`, to the tangents of the `inexact` results."""
    count = len(live)

    def tangents_of(f: AnyFunction, xs: Arrays) -> list[Array]:
        def of_live(*varied: Array) -> list[Array]:
            return list(pick(_again(f, merge(live, varied, omit(xs[:count], live))), inexact))

        return jvp(of_live, pick(xs[:count], live), tuple(xs[count:]))[1]

    def derivative(*xs: Array) -> list[Array]:
        return tangents_of(function, xs)

    def derived_rule(size: int, xs: Arrays, mapped: Flags) -> tuple[Arrays, Sequence[bool]]:
        # If only the tangents differ, as in `jacfwd`, the function itself is not mapped.
        if not any(mapped[:count]):
            return vmap(derivative, [0 if flag else None for flag in mapped])(*xs), [True] * sum(inexact)
        either = tuple([bool(a or b) for a, b in zip(mapped, unpick(mapped[count:], live))])
        xs = _stacked(size, xs, mapped, [*either, *pick(either, live)])
        flags: list[bool] = []

        def on_stacks(*primals: Array) -> Arrays:
            results, flags[:] = rule(size, primals, either)
            return results

        return tangents_of(on_stacks, xs), pick(flags, inexact)

    return derivative, derived_rule


def _transposed(
    function: AnyFunction,
    rule: _Rule,
    linear: Sequence[bool],
    live: Sequence[bool],
    types: Sequence[ShapedArray],
) -> tuple[AnyFunction, _Rule]:
    """From the other arguments and the `live` cotangents, to the cotangents of the `linear` arguments."""
    count = len(linear) - len(types)

    def transposed(*xs: Array) -> list[Array]:
        def of_linear(*inputs: Array) -> Arrays:
            return pick(function(*merge(linear, inputs, xs[:count])), live)

        return list(linear_transpose(of_linear, *types)(xs[count:]))

    def transposed_rule(size: int, xs: Arrays, mapped: Flags) -> tuple[Arrays, Sequence[bool]]:
        # Each member has a cotangent of its own for every linear argument, even for one that all members share.
        flags = tuple(merge(linear, [True] * len(types), mapped[:count]))

        def of_linear(*inputs: Array) -> Arrays:
            return pick(_stacked(size, *rule(size, merge(linear, inputs, xs[:count]), flags)), live)

        stacks = [x.update(shape=(size, *x.shape)) for x in types]
        cotangents = tuple(_stacked(size, xs[count:], mapped[count:]))
        return linear_transpose(of_linear, *stacks)(cotangents), [True] * len(types)

    return transposed, transposed_rule
