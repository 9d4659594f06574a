"""Turns jit's `in_shardings` and `out_shardings` into sharding constraints around the function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core.convert import as_array
from tinyfn.core.devices.shardings import is_unspecified, to_sharding
from tinyfn.core.placement import constrained
from tinyfn.core.pytree import broadcast_prefix, flatten, flatten_sorted, leaf_names
from tinyfn.transforms.jit.selections import Selection
from tinyfn.transforms.staging import AnyFunction, argument_names, wraps


def _asks_nothing(shardings: Any) -> bool:
    return all(map(is_unspecified, flatten(shardings)[0]))


def _laid_out(tree: Any, shardings: Any, what: str, names: Callable[[], Sequence[str]]) -> Any:
    if _asks_nothing(shardings):
        return tree
    leaves, structure = flatten_sorted(tree)
    places = broadcast_prefix(shardings, structure, what)
    return structure.unflatten(
        x if is_unspecified(place) else constrained(as_array(x), to_sharding(place, what), f"{what}: {name}")
        for x, place, name in zip(leaves, places, names())
    )


def with_shardings(fun: AnyFunction, static: Selection, inputs: Any, outputs: Any) -> AnyFunction:
    """`fun` with sharding constraints. `inputs` is a prefix of the positional arguments that are not static.

    If both hold only None, it is `fun` itself, which shares its traces with every other `jit` of it.
    """
    if _asks_nothing((inputs, outputs)):
        return fun

    @wraps(fun)
    def laid_out(*args: Any, **kwargs: Any) -> Any:
        fixed = static.within(args, {})[0]

        def names() -> list[str]:
            return argument_names(fun, [None if n in fixed else x for n, x in enumerate(args)], {})

        traced = tuple([x for n, x in enumerate(args) if n not in fixed])
        prefix = tuple(inputs) if isinstance(inputs, list) else inputs
        given = iter(_laid_out(traced, prefix, "jit: in_shardings", names))
        result = fun(*(x if n in fixed else next(given) for n, x in enumerate(args)), **kwargs)
        return _laid_out(
            result, outputs, "jit: out_shardings", lambda: leaf_names(flatten(result)[1], "result")
        )

    return laid_out
