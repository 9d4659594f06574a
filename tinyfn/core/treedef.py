"""PyTreeDef: the structure of a pytree as users see it. Inside tinyfn, structures are optree's own."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import optree

from tinyfn.core.pytree import NAMESPACE, TreeDef, custom_level, flatten, with_sorted_keys

NodeData = tuple[type, Any]  # A container's type, and what it keeps beside its children.


class PyTreeDef:
    """The containers of a pytree, without its leaves. `tree.structure` gives one."""

    __module__ = "tinyfn.tree_util"
    __slots__ = ("_spec", "__weakref__")

    def __init__(self, spec: TreeDef) -> None:
        self._spec = spec

    @property
    def num_leaves(self) -> int:
        return self._spec.num_leaves

    @property
    def num_nodes(self) -> int:
        """Containers, Nones and leaves together."""
        return self._spec.num_nodes

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree with this structure that holds `leaves`."""
        return self._spec.unflatten(leaves)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The subtrees that `tree` has where this structure has leaves."""
        return self._spec.flatten_up_to(tree)

    def children(self) -> list[PyTreeDef]:
        """The structures just below the root."""
        return list(map(PyTreeDef, self._spec.children()))

    def compose(self, inner: PyTreeDef) -> PyTreeDef:
        """This structure, with `inner` in place of each leaf."""
        return PyTreeDef(self._spec.compose(spec_of(inner)))

    def walk(
        self, f_node: Callable[[Any, Any], Any], f_leaf: Callable[[Any], Any] | None, leaves: Any
    ) -> Any:
        """Folds from the leaves up, with `f_leaf(leaf)`, and `f_node(children, data)` for each container."""
        return self._spec.walk(leaves, lambda kind, data, xs: f_node(xs, node_metadata(kind, data)), f_leaf)

    def node_data(self) -> NodeData | None:
        """The root's type and the data that it keeps beside its children, such as a dict's keys. None for a leaf."""
        if (root := self._spec.one_level()) is None:
            return None
        found: Any = root.walk(range(root.num_leaves), lambda kind, data, _: (kind, data))
        is_named = root.kind == optree.PyTreeKind.NAMEDTUPLE
        return found[0], None if is_named else node_metadata(*found)

    @staticmethod
    def from_node_data_and_children(
        registry: Any, node_data: NodeData | None, children: Iterable[PyTreeDef]
    ) -> PyTreeDef:
        """Undoes `node_data` and `children`. There is one `registry`, which is `default_registry`."""
        if node_data is None:
            return PyTreeDef(optree.treespec_leaf())
        below = collections.deque(map(spec_of, children))
        return PyTreeDef(_level(*node_data, len(below)).transform(None, lambda _: below.popleft()))

    def from_iterable_tree(self, xs: Any) -> Any:
        """The tree with this structure whose leaves are those of `xs`, which has any iterable for each container."""
        leaves, pending = [], [(self._spec, xs)]
        while pending:
            spec, x = pending.pop()
            if spec.is_leaf():
                leaves.append(x)
            elif len(items := list(x)) == spec.num_children:
                pending += reversed(list(zip(spec.children(), items)))
            else:
                raise ValueError(f"from_iterable_tree: {PyTreeDef(spec)} cannot hold {len(items)} children.")
        return self._spec.unflatten(leaves)

    def __eq__(self, other: object) -> bool:
        return self._spec == spec_of(other) if isinstance(other, PyTreeDef | TreeDef) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self._spec,)

    def __repr__(self) -> str:
        return f"PyTreeDef({self._spec.walk(['*'] * self.num_leaves, _node_text)})"


def spec_of(structure: Any) -> TreeDef:
    """optree's form of a structure, which may be in that form already."""
    if isinstance(structure, PyTreeDef):
        return structure._spec
    if not isinstance(structure, TreeDef):
        raise TypeError(f"expected a PyTreeDef, as tree.structure gives, but got {structure!r:.60}.")
    return structure


def node_metadata(kind: Any, data: Any) -> Any:
    """optree's data for a container in JAX's form. Keys are copied, as the structure still uses them."""
    if kind is collections.defaultdict:
        return data[0], tuple(data[1])
    return list(data) if kind is dict else tuple(data) if kind is collections.OrderedDict else data


def _level(kind: type, data: Any, count: int) -> TreeDef:
    """The structure of one container with `count` leaves."""
    entry = optree.register_pytree_node.get(kind, namespace=NAMESPACE)
    if entry is None:
        raise TypeError(f"from_node_data_and_children: {kind.__name__} is not registered as a pytree.")
    if entry.kind == optree.PyTreeKind.CUSTOM:
        return custom_level(kind, data, count)
    is_named = entry.kind == optree.PyTreeKind.NAMEDTUPLE
    container = entry.unflatten_func(kind if is_named else data, range(count))
    return with_sorted_keys(flatten(container)[1])


def _node_text(kind: Any, data: Any, children: Sequence[Any]) -> str:
    listed = ", ".join(children)
    if kind is type(None):
        return "None"
    if kind is tuple:
        return f"({listed}{',' * (len(children) == 1)})"
    if kind is list:
        return f"[{listed}]"
    if kind is dict:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(data, children)) + "}"
    if data is kind and issubclass(kind, tuple):
        return f"CustomNode(namedtuple[{kind.__name__}], [{listed}])"
    return f"CustomNode({kind.__name__}[{node_metadata(kind, data)!s}], [{listed}])"
