"""checkpoint: reverse mode recomputes a function's intermediate values instead of keeping them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.pytree import Tree, flatten_sorted, map_leaves
from tinyfn.core.trace import Tracer, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir.body import Body, params
from tinyfn.ir.nested import Function
from tinyfn.ir.uop import UOp
from tinyfn.transforms.rules import Checkpoint, Named
from tinyfn.transforms.staging import F, flatten_arrays, positions, stage, with_replaced, wraps


@overload
def checkpoint(
    fun: F,
    *,
    prevent_cse: bool = True,
    policy: Callable[[UOp], bool] | None = None,
    static_argnums: int | Sequence[int] = (),
) -> F: ...
@overload
def checkpoint(
    fun: None = None,
    *,
    prevent_cse: bool = True,
    policy: Callable[[UOp], bool] | None = None,
    static_argnums: int | Sequence[int] = (),
) -> Callable[[F], F]: ...
def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Callable[[UOp], bool] | None = None,
    static_argnums: int | Sequence[int] = (),
) -> Any:
    """Makes reverse mode recompute the intermediate values of `fun` instead of keeping them, which saves memory.

    The result and its derivatives do not change. With no function, it returns a decorator. `remat` is another name for
    it. Unlike in JAX, a `debug.print` inside prints only once.

    Args:
        fun: The function, such as one layer of a network or the body of a `scan`.
        prevent_cse: Has no effect, as the recomputation is never merged with the forward pass.
        policy: One of `tinyfn.checkpoint_policies`, which says what to keep besides the arguments. By default, nothing.
        static_argnums: The positions of arguments that stay Python values.

    Examples:
        >>> layer = tinyfn.checkpoint(lambda x: x * x)
        >>> tinyfn.grad(lambda x: layer(layer(x)).sum())(fnp.array([1.0, 2.0]))
        Array([ 4., 32.], dtype=float32)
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


def checkpoint_name(x: Tree, name: str) -> Tree:
    """Returns the pytree `x`, under a name by which a policy such as `save_only_these_names` can keep it.

    Outside `checkpoint`, the name has no effect.
    """

    def named(leaf: Tracer) -> Any:
        identity = Body(params([leaf._node]), params([leaf._node]))
        return apply_multi_result(Function.of(identity, rule=Named(name)), [leaf], [leaf.weak_type])[0]

    return map_leaves(lambda leaf: named(leaf) if isinstance(leaf, Tracer) else leaf, x)
