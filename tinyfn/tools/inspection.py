"""make_ir, which shows the graph that a function is traced into. `jit(f).lower` shows the later stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from tinyfn.transforms.jit.lowered import Graph, trace_completely
from tinyfn.transforms.staging import positions, with_replaced, wraps


@overload
def make_ir(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), return_shape: Literal[False] = False
) -> Callable[..., Graph]: ...
@overload
def make_ir(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), return_shape: bool = ...
) -> Callable[..., Any]: ...
def make_ir(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), return_shape: bool = False
) -> Callable[..., Any]:
    """Makes a function that traces `fun` on its arguments, and returns the graph, which prints as text.

    Nothing is computed, so an argument may be a `ShapeDtypeStruct`. Those at `static_argnums` stay Python values.
    With `return_shape` it returns a pair, whose second item has the shapes and dtypes of the result.

    Examples:
        >>> print(tinyfn.make_ir(lambda x: fnp.exp(x) * x)(fnp.ones(3)))
        body(p0: float32[3]):
          v0: float32[3] = exp(p0)
          v1: float32[3] = v0 * p0
          return v1
    """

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
