"""Pytrees: nested containers of arrays, through optree. As in JAX, dicts are sorted and None is empty."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import optree

from tinyfn.core.tracebacks import hiding_frames

NAMESPACE = "tinyfn"
TreeDef = optree.PyTreeSpec


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    """Leaves and structure. For a tree that users will see rebuilt, use the slower `flatten_sorted`."""
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def _sorted_level(level: TreeDef) -> TreeDef:
    if level.type not in (dict, collections.defaultdict):
        return level
    mapping: Any = level.unflatten(range(level.num_leaves))
    for key in level.entries():
        mapping[key] = mapping.pop(key)
    return flatten(mapping)[1]


def with_sorted_keys(structure: TreeDef) -> TreeDef:
    """An equal structure that rebuilds dicts with sorted keys, as JAX does. optree keeps their order."""
    return structure.transform(_sorted_level)


def flatten_sorted(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    leaves, structure = flatten(tree, is_leaf)
    return leaves, with_sorted_keys(structure)


def leaf_names(structure: TreeDef, root: str = "") -> list[str]:
    """How to reach each leaf from a variable called `root`, for error messages."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def broadcast_prefix(
    prefix: Any, structure: TreeDef, what: str, is_leaf: Callable[[Any], bool] = lambda x: x is None
) -> list[Any]:
    """One entry of `prefix` for each leaf of `structure`. In `prefix`, None is a leaf by default."""
    leaves, outline = flatten(prefix, is_leaf)
    try:
        subtrees = outline.flatten_up_to(structure.unflatten(range(structure.num_leaves)))
    except ValueError:
        raise ValueError(f"{what} must be a prefix of the tree {structure}, but is {prefix!r}.") from None
    return [leaf for leaf, subtree in zip(leaves, subtrees) for _ in flatten(subtree)[0]]


class Partial:
    """Like `functools.partial`, but a pytree whose leaves are those of the bound arguments."""

    def __init__(self, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
        self.func, self.args, self.keywords = func, args, keywords

    @hiding_frames
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.func(*self.args, *args, **{**self.keywords, **keywords})

    def __repr__(self) -> str:
        shown = [repr(self.func), *map(repr, self.args), *(f"{k}={v!r}" for k, v in self.keywords.items())]
        return f"Partial({', '.join(shown)})"


def _rebuild_partial(func: Any, children: Sequence[Any]) -> Partial:
    return Partial(func, *children[0], **children[1])


optree.register_pytree_node(
    Partial,  # type: ignore[arg-type]
    lambda partial: ((partial.args, partial.keywords), partial.func),  # type: ignore[attr-defined]
    _rebuild_partial,  # type: ignore[arg-type]
    namespace=NAMESPACE,
)
