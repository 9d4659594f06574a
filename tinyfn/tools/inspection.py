"""make_ir, which shows the graph that a function is traced into. `jit(f).lower` shows the later stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.transforms.jit.lowered import trace_completely
from tinyfn.transforms.staging import positions, with_replaced, wraps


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
