"""Pytrees: nested containers of arrays, through optree. As in JAX, dicts are sorted and None is empty."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import optree

from tinyfn.core.tracebacks import hiding_frames

NAMESPACE = "tinyfn"
TreeDef = optree.PyTreeSpec
Tree = TypeVar("Tree")  # In a signature, it says that the result has the containers of an argument.


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    """Leaves and structure. For a tree that users will see rebuilt, use the slower `flatten_sorted`."""
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


# optree has no way to edit a structure but a Python callback for each node, which takes longer than flattening did.
# So the next functions edit what it pickles. That is a tuple for each node, children first, with these fields:
# kind, number of children, data, path entries, registered type, numbers of leaves and of nodes, and a dict's own order.
_Node = tuple[Any, ...]
_KIND, _DATA, _ORDER = 0, 2, 7
_DICT = int(optree.PyTreeKind.DICT)


def _from_nodes(nodes: Sequence[_Node], namespace: str) -> TreeDef:
    structure: Any = TreeDef.__new__(TreeDef)
    structure.__setstate__((tuple(nodes), False, namespace))
    return structure


def _sorted_keys(node: _Node) -> list[Any]:
    """Of a dict, or of a defaultdict, whose data begins with its factory."""
    return node[_DATA] if node[_KIND] == _DICT else node[_DATA][1]


def _in_sorted_order(node: _Node) -> _Node:
    """Depending on its version, optree keeps the order in a list or as the keys of a dict."""
    keys = _sorted_keys(node)
    return *node[:_ORDER], dict.fromkeys(keys) if type(node[_ORDER]) is dict else keys, *node[_ORDER + 1 :]


def with_sorted_keys(structure: TreeDef) -> TreeDef:
    """An equal structure that rebuilds dicts with sorted keys, as JAX does. optree keeps their order."""
    state: Any = structure.__getstate__()
    for node in state[0]:
        if node[_ORDER] and list(node[_ORDER]) != _sorted_keys(node):
            return _from_nodes([_in_sorted_order(x) if x[_ORDER] else x for x in state[0]], state[2])
    return structure


def custom_level(kind: type, data: Any, count: int) -> TreeDef:
    """The structure of a registered container with `count` leaves, made without calling the user's code."""
    state: Any = flatten([0] * count)[1].__getstate__()
    *leaves, root = state[0]
    return _from_nodes(
        [*leaves, (int(optree.PyTreeKind.CUSTOM), count, data, None, kind, *root[5:])], NAMESPACE
    )


def flatten_sorted(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    leaves, structure = flatten(tree, is_leaf)
    return leaves, with_sorted_keys(structure)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten_sorted(tree)
    return structure.unflatten([function(leaf) for leaf in leaves])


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


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree, whose leaves are those of the bound arguments.

    So a function can be an argument or a result of `jit`, and new values of its bound arrays do not compile again.

    Examples:
        >>> add_one = tinyfn.tree_util.Partial(fnp.add, 1)
        >>> tinyfn.jit(lambda f, x: f(x))(add_one, fnp.arange(2))
        Array([1, 2], dtype=int32)
    """

    def __new__(cls, /, *args: Any, **keywords: Any) -> Self:
        # The base class would merge with a `func` that is itself a partial, whose arguments must not become leaves.
        # So it gets a stand-in, and `__init__` fills in the fields.
        return super().__new__(cls, print)

    def __init__(self, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
        if not callable(func):
            raise TypeError(f"Partial needs a function, but got {type(func).__name__}: {func!r:.60}.")
        self.__setstate__({"func": func, "args": args, "keywords": keywords})

    def __setstate__(self, state: dict[str, Any]) -> None:
        attached = {name: x for name, x in state.items() if name not in ("func", "args", "keywords")}
        super().__setstate__((state["func"], state["args"], state["keywords"], attached))  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {"func": self.func, "args": self.args, "keywords": self.keywords}
        return type(self), (self.func,), vars(self) | fields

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
