"""Turns what a function closes over into arguments, so that a custom rule can differentiate it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.pytree import Partial
from tinyfn.core.trace import Tracer
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.transforms.autodiff.derivatives import zero_tangent
from tinyfn.transforms.custom.functions import custom_vjp
from tinyfn.transforms.function_types import P, T
from tinyfn.transforms.staging import AnyFunction, flatten_arrays, stage, wraps


def closure_convert(fun: Callable[..., T], *example_args: Any) -> tuple[Callable[..., T], list[Array]]:
    """Turns the traced values that `fun` closes over into arguments, so that a custom rule can differentiate by them.

    It returns `(closed, values)`, where `closed(*args, *values)` is `fun(*args)`. The arguments must have the shapes
    and dtypes of `example_args`.

    Examples:
        >>> @tinyfn.jit
        ... def scaled(a, x):
        ...     closed, values = tinyfn.closure_convert(lambda x: a * x, x)
        ...     return closed(x, *values), len(values)
        >>> print(*scaled(2.0, 3.0))
        6.0 1
    """
    leaves, structure = flatten_arrays(example_args, "closure_convert", "arguments")
    staged = stage("closure_convert", fun, structure, [x._aval for x in leaves])
    traced = [isinstance(x, Tracer) for x in staged.captured]
    constants, types = omit(staged.captured, traced), [x._aval.type for x in leaves]

    def converted(*args: Any) -> Any:
        arrays = flatten_arrays(args, "closure_convert", "arguments")[0]
        found = [x._aval.type for x in arrays[: len(leaves)]]
        if len(args) != structure.num_children + sum(traced) or found != types:
            raise TypeError(
                f"closure_convert: the arguments must be like the examples, {[x._aval for x in leaves]}, "
                f"followed by the {sum(traced)} values that were closed over."
            )
        captured = merge(traced, arrays[len(leaves) :], constants)
        return staged._replace(captured=captured).apply(arrays[: len(leaves)])

    return converted, list(pick(staged.captured, traced))


def custom_gradient(fun: Callable[P, tuple[T, AnyFunction]]) -> Callable[P, T]:
    """Like `custom_vjp`, with the function and its rule written in one piece.

    `fun` returns its result, and a function from the result's cotangent to the cotangent of each argument. The new
    function returns only the result.

    Examples:
        >>> @tinyfn.custom_gradient
        ... def reverse_gradient(x):
        ...     return x, lambda cotangent: -cotangent
        >>> print(tinyfn.grad(reverse_gradient)(3.0))
        -1.0
    """

    given: AnyFunction = fun

    @wraps(fun)
    def primal(*args: Any) -> Any:
        return given(*args)[0]

    def forward(*args: Any) -> tuple[Any, Any]:
        result, rule = given(*args)

        def cotangents(cotangent: Any) -> tuple[Any, ...]:
            found = rule(cotangent)
            # For a function of one tuple or list, a sequence is that argument's cotangent.
            is_per_argument = len(args) != 1 or not isinstance(args[0], tuple | list)
            return tuple(found) if isinstance(found, tuple | list) and is_per_argument else (found,)

        leaves, structure = flatten_arrays(result, "custom_gradient", "result")
        example = [x if x._aval.dtype.is_inexact else zero_tangent(x._aval) for x in leaves]
        converted, values = closure_convert(cotangents, structure.unflatten(example))
        return result, Partial(lambda values, cotangent: converted(cotangent, *values), values)

    function: custom_vjp[..., T] = custom_vjp(primal)
    function.defvjp(forward, lambda pull, cotangent: pull(cotangent))
    return function
