"""checkpoint: reverse mode recomputes a function's intermediate values instead of keeping them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.pytree import flatten_sorted
from tinyfn.core.trace import Tracer, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir.body import Body, params
from tinyfn.ir.nested import Function
from tinyfn.ir.uop import UOp
from tinyfn.transforms.rules import Checkpoint, Named
from tinyfn.transforms.staging import flatten_arrays, positions, stage, with_replaced, wraps


def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Callable[[UOp], bool] | None = None,
    static_argnums: int | Sequence[int] = (),
) -> Any:
    """`fun`, but reverse mode keeps only its arguments and what `policy` saves, and recomputes the rest.

    Policies are in `tinyfn.checkpoint_policies`. The recomputation is never merged with the forward
    pass, which `prevent_cse=False` allows but does not ask for.
    """
    if fun is None:
        return functools.partial(checkpoint, policy=policy, static_argnums=static_argnums)

    @hiding_frames
    @wraps(fun)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        static = positions(static_argnums, len(args), "checkpoint: static_argnums")
        numbers = [n for n in range(len(args)) if n not in static]
        leaves, structure = flatten_arrays(([args[n] for n in numbers], kwargs), "checkpoint", "arguments")
        call = wraps(fun)(lambda chosen, named: with_replaced(fun, args, named, numbers)(*chosen))
        if stack.top is None:
            results, outline = flatten_sorted(call(*structure.unflatten(leaves)))
            return outline.unflatten(results)
        staged = stage("checkpoint", call, structure, [x._aval for x in leaves], is_call=True)
        return staged.apply(leaves, Checkpoint(policy))

    return recomputed


def checkpoint_name(x: Any, name: str) -> Any:
    """`x`, under a name that a checkpoint's policy can choose to save."""

    def named(leaf: Tracer) -> Any:
        identity = Body(params([leaf._node]), params([leaf._node]))
        return apply_multi_result(Function.of(identity, rule=Named(name)), [leaf], [leaf.weak_type])[0]

    leaves, structure = flatten_sorted(x)
    return structure.unflatten([named(leaf) if isinstance(leaf, Tracer) else leaf for leaf in leaves])
