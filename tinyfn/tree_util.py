"""Pytrees under JAX's long names: flattening, mapping, key paths, and registering new containers."""

from __future__ import annotations

import collections
import dataclasses
import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar, overload

import optree

from tinyfn.core.pytree import NAMESPACE, Partial, Tree, TreeDef, flatten, flatten_sorted
from tinyfn.core.treedef import PyTreeDef, node_metadata, spec_of

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "KeyEntry",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "default_registry",
    "flatten_one_level",
    "flatten_one_level_with_keys",
    "is_tree_node",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_broadcast",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_reduce_associative",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
    "treedef_children",
    "treedef_is_leaf",
    "treedef_tuple",
]

KeyEntry = TypeVar("KeyEntry")
KeyPath = tuple[KeyEntry, ...]
_Class = TypeVar("_Class", bound=type)
_Key = TypeVar("_Key")
_T = TypeVar("_T")
_AnyFunction = Callable[..., Any]
_IsLeaf = Callable[..., bool] | None
_Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
_Unflatten = Callable[[Any, Any], Any]
_MISSING: Any = object()

# Leaves and structures


def tree_flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """Takes a pytree apart, into a list of its leaves and the structure that `unflatten` needs to put them back.

    A pytree is any nesting of tuples, lists, dicts, named tuples and registered classes. Anything else is a leaf,
    except None, which is a container with nothing in it. A dict is read in the order of its sorted keys. Unlike in JAX,
    a `deque` is a container too.

    Args:
        tree: The pytree.
        is_leaf: It is asked of each node. Where it returns true, that node is a leaf, even if it is a container.

    Examples:
        >>> tinyfn.tree.flatten({"b": (2, 3), "a": 1})
        ([1, 2, 3], PyTreeDef({'a': *, 'b': (*, *)}))
    """
    leaves, structure = flatten_sorted(tree, is_leaf)
    return leaves, PyTreeDef(structure)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """Builds the tree with the structure `treedef` that holds `leaves`. It undoes `flatten`.

    Examples:
        >>> tinyfn.tree.unflatten(tinyfn.tree.structure({"a": 0, "b": [0]}), [1, 2])
        {'a': 1, 'b': [2]}
    """
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of `tree`, from left to right. Dicts go by sorted key, and `is_leaf` is as in `flatten`.

    Examples:
        >>> tinyfn.tree.leaves({"b": (2, None), "a": 1})
        [1, 2]
    """
    return flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: _IsLeaf = None) -> PyTreeDef:
    """The containers of `tree`, without its leaves. Structures can be compared and hashed.

    Examples:
        >>> tinyfn.tree.structure([1, (2, None)])
        PyTreeDef([*, (*, None)])
    """
    return tree_flatten(tree, is_leaf)[1]


def _leaves_like(caller: str, structure: TreeDef, tree: Any) -> list[Any]:
    try:
        return structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(
            f"{caller}: the first tree must be a prefix of the others, but it is {PyTreeDef(structure)} "
            f"and another is {tree_structure(tree)}. {error}"
        ) from None


# The leaves may change type. A class's fields cannot say so, and keep the types that they are declared with.
@overload
def tree_map(f: _AnyFunction, tree: dict[_Key, Any], *rest: Any, is_leaf: None = None) -> dict[_Key, Any]: ...
@overload
def tree_map(f: _AnyFunction, tree: list[Any], *rest: Any, is_leaf: None = None) -> list[Any]: ...
@overload
def tree_map(f: _AnyFunction, tree: Tree, *rest: Any, is_leaf: None = None) -> Tree: ...
@overload
def tree_map(f: _AnyFunction, tree: Any, *rest: Any, is_leaf: _IsLeaf) -> Any: ...
def tree_map(f: _AnyFunction, tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Applies `f` to each leaf of `tree`, and returns the results in the same containers.

    Unlike in JAX, dicts of different classes are matched by their keys.

    Args:
        f: It gets a leaf of `tree`, and then what each of `rest` has in the same place.
        tree: The pytree that gives the structure.
        *rest: More pytrees with that structure. Where `tree` has a leaf, they may have a whole subtree.
        is_leaf: Where it returns true for a container, that is passed to `f` whole.

    Examples:
        >>> tinyfn.tree.map(lambda x, y: x - y, {"w": 5, "b": [3]}, {"w": 1, "b": [2]})
        {'b': [1], 'w': 4}
    """
    leaves, structure = flatten_sorted(tree, is_leaf)
    others = [_leaves_like("tree.map", structure, other) for other in rest]
    return structure.unflatten([f(*xs) for xs in zip(leaves, *others)])


def tree_reduce(
    function: Callable[[Any, Any], _T], tree: Any, initializer: Any = _MISSING, is_leaf: _IsLeaf = None
) -> _T:
    """Folds `function(total, leaf)` over the leaves from the left, starting from `initializer` or the first leaf.

    Examples:
        >>> tinyfn.tree.reduce(lambda total, x: total + x.size, [fnp.ones(3), fnp.eye(2)], 0)
        7
    """
    start = [] if initializer is _MISSING else [initializer]
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], _T], tree: Any, *, identity: Any = _MISSING, is_leaf: _IsLeaf = None
) -> _T:
    """Like `reduce`, but combines the leaves by halves, so `operation` must be associative.

    `identity` is the result for a tree that has no leaves.
    """

    def combined(xs: list[Any]) -> Any:
        middle = len(xs) // 2
        return operation(combined(xs[:middle]), combined(xs[middle:])) if middle else xs[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _MISSING:
        raise TypeError("tree.reduce_associative: the tree has no leaves. Pass identity= to allow that.")
    return combined(leaves) if leaves else identity


def tree_all(tree: Any, *, is_leaf: _IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: _IsLeaf = None) -> Any:
    """A tree like `full_tree`, in which each leaf of `prefix_tree` fills the subtree in its place.

    Examples:
        >>> tinyfn.tree.broadcast((0, 1), ("x", ["y", "z"]))
        (0, [1, 1])
    """
    leaves, outline = flatten(prefix_tree, is_leaf)
    subtrees = _leaves_like("tree.broadcast", outline, full_tree)
    filled = [leaf for leaf, subtree in zip(leaves, subtrees) for _ in tree_leaves(subtree, is_leaf)]
    return tree_structure(full_tree, is_leaf).unflatten(filled)


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turns a tree of trees inside out, such as a list of dicts into a dict of lists.

    `outer_treedef` and `inner_treedef` are the two structures as they are now. With None for the inner one, it is that
    of the first inner tree.

    Examples:
        >>> tinyfn.tree.transpose(tinyfn.tree.structure([0, 0]), None, [{"a": 1}, {"a": 2}])
        {'a': [1, 2]}
    """
    if inner_treedef is None:
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    leaves, treedef = tree_flatten(pytree_to_transpose)
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        expected = PyTreeDef(spec_of(outer_treedef).compose(spec_of(inner_treedef)))
        raise TypeError(f"tree.transpose: expected {expected}, got {treedef}.")
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[k::width]) for k in range(width)])


def all_leaves(iterable: Iterable[Any], is_leaf: _IsLeaf = None) -> bool:
    """Whether none of the items is a container."""
    return all(optree.tree_is_leaf(x, is_leaf, namespace=NAMESPACE) for x in iterable)


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures just below the root."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is one node: a leaf, None or an empty container."""
    return treedef.num_nodes == 1


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees with the given structures."""
    return PyTreeDef(optree.treespec_tuple(map(spec_of, treedefs), namespace=NAMESPACE))


def is_tree_node(typ: type) -> bool:
    """Whether instances of `typ` are containers."""
    return optree.register_pytree_node.get(typ, namespace=NAMESPACE) is not None


def _metadata(tree: Any, data: Any) -> Hashable:
    return tuple(data) if type(tree) is dict else node_metadata(type(tree), data)


def flatten_one_level(tree: Any) -> tuple[list[Any], Hashable]:
    """The children of a container, and the data that it keeps beside them."""
    level = optree.tree_flatten_one_level(tree, namespace=NAMESPACE)
    return list(level.children), _metadata(tree, level.metadata)


# Key paths


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A position in a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A key of a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A field of a named tuple or a dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclasses.dataclass(frozen=True)
class FlattenedIndexKey:
    """A position among the children of a container that was registered without keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


_KEY_TYPES = (SequenceKey, DictKey, GetAttrKey, FlattenedIndexKey)
_FLATTEN_WITH_KEYS: dict[type, _Flatten] = {}


def keystr(keys: Iterable[Any], *, simple: bool = False, separator: str = "") -> str:
    """A key path as text, such as `['w'][0].scale`, with `separator` between the keys.

    With `simple`, brackets, quotes and dots are left out.

    Examples:
        >>> [(path, leaf)] = tinyfn.tree.leaves_with_path({"layers": [1.0]})
        >>> tinyfn.tree_util.keystr(path, simple=True, separator="/")
        'layers/0'
    """
    bare = (next(iter(vars(k).values())) if simple and isinstance(k, _KEY_TYPES) else k for k in keys)
    return separator.join(map(str, bare))


def flatten_one_level_with_keys(tree: Any) -> tuple[list[tuple[Any, Any]], Hashable]:
    """`flatten_one_level`, with each child paired with its key."""
    if type(tree) in _FLATTEN_WITH_KEYS:
        pairs, data = _FLATTEN_WITH_KEYS[type(tree)](tree)
        return list(pairs), data
    level = optree.tree_flatten_one_level(tree, namespace=NAMESPACE)
    keys: Iterable[Any]
    if level.kind == optree.PyTreeKind.CUSTOM:
        keys = map(FlattenedIndexKey, range(len(level.children)))
    elif level.kind == optree.PyTreeKind.NAMEDTUPLE:
        keys = map(GetAttrKey, tree._fields)
    else:
        keys = map(DictKey if isinstance(tree, dict) else SequenceKey, level.entries)
    return list(zip(keys, level.children)), _metadata(tree, level.metadata)


def tree_flatten_with_path(
    tree: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath[Any], Any]], PyTreeDef]:
    """Like `flatten`, with each leaf paired with its path: the tuple of keys that lead to it.

    `keystr` turns a path into text. With `is_leaf_takes_path`, `is_leaf` gets the path and then the node.
    """
    found: list[tuple[KeyPath[Any], Any]] = []
    stops: list[bool] = []  # What `is_leaf` said of each node, in the order that `flatten` asks.
    pending: list[tuple[KeyPath[Any], Any]] = [((), tree)]
    while pending:
        path, node = pending.pop()
        stops.append(
            is_leaf is not None and bool(is_leaf(path, node) if is_leaf_takes_path else is_leaf(node))
        )
        if stops[-1] or optree.tree_is_leaf(node, namespace=NAMESPACE):
            found.append((path, node))
        else:
            pending += [
                ((*path, key), child) for key, child in reversed(flatten_one_level_with_keys(node)[0])
            ]
    return found, tree_structure(tree, functools.partial(next, iter(stops)))


def tree_leaves_with_path(
    tree: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath[Any], Any]]:
    """A `(path, leaf)` pair for each leaf. The options are as in `flatten_with_path`."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> Any:
    """Like `map`, but `f` first gets the leaf's path: the tuple of keys that lead to it.

    With `is_leaf_takes_path`, `is_leaf` gets the path and then the node.

    Examples:
        >>> tinyfn.tree.map_with_path(lambda path, x: path[-1].key == "w", {"w": 1.0, "b": 2.0})
        {'b': False, 'w': True}
    """
    pairs, treedef = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    others = [_leaves_like("tree.map_with_path", treedef._spec, other) for other in rest]
    return treedef.unflatten([f(*pair, *xs) for pair, *xs in zip(pairs, *others)])


class _Registry:
    """The registered containers, as the object that JAX passes around."""

    flatten: Any = staticmethod(tree_flatten)
    flatten_one_level: Any = staticmethod(flatten_one_level)
    flatten_one_level_with_keys: Any = staticmethod(flatten_one_level_with_keys)


default_registry: _Registry = _Registry()

# New containers


def _register(nodetype: Any, split: Any, join: _Unflatten, entry: Any, with_keys: _Flatten | None) -> None:
    if nodetype is collections.deque:
        raise ValueError("a deque is a container already, unlike in JAX. Leave out its registration.")
    with warnings.catch_warnings():  # optree warns when a named tuple gets a rule of its own.
        warnings.simplefilter("ignore", UserWarning)
        optree.register_pytree_node(nodetype, split, join, path_entry_type=entry, namespace=NAMESPACE)
    if with_keys is not None:
        _FLATTEN_WITH_KEYS[nodetype] = with_keys


def register_pytree_node(
    nodetype: type,
    flatten_func: _Flatten,
    unflatten_func: _Unflatten,
    flatten_with_keys_func: _Flatten | None = None,
) -> None:
    """Makes `nodetype` a container, so that transforms and `tinyfn.tree` look inside its instances.

    Args:
        nodetype: The class. Its subclasses are not affected.
        flatten_func: From an instance to `(children, data)`. The data is part of the structure, and must be hashable.
        unflatten_func: From `data` and `children` to an instance. It must not check the children, which need not be
            arrays.
        flatten_with_keys_func: Like `flatten_func`, with `(key, child)` pairs for children. It gives paths their keys.

    Examples:
        >>> class Box:
        ...     def __init__(self, value):
        ...         self.value = value
        >>> tinyfn.tree_util.register_pytree_node(Box, lambda x: ([x.value], None), lambda _, xs: Box(*xs))
        >>> tinyfn.tree.map(abs, Box(-2)).value
        2
    """
    _register(nodetype, flatten_func, unflatten_func, optree.FlattenedEntry, flatten_with_keys_func)


def register_pytree_node_class(cls: _Class) -> _Class:
    """A class decorator for `register_pytree_node`.

    The class has a method `tree_flatten()`, which returns `(children, data)`, and a class method
    `tree_unflatten(data, children)`.
    """
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: _Flatten,
    unflatten_func: _Unflatten,
    flatten_func: _Flatten | None = None,
) -> None:
    """`register_pytree_node`, for a `flatten_with_keys` whose children come as `(key, child)` pairs."""

    def without_keys(x: Any) -> tuple[list[Any], Any]:
        pairs, data = flatten_with_keys(x)
        return [child for _, child in pairs], data

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """Registers a class that has a method `tree_flatten_with_keys` and a class method `tree_unflatten`."""
    methods: Any = cls
    plain = getattr(cls, "tree_flatten", None)
    register_pytree_with_keys(cls, methods.tree_flatten_with_keys, methods.tree_unflatten, plain)
    return cls


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Makes a dataclass a container, and returns it, so that this can be a decorator.

    Args:
        nodetype: The class.
        data_fields: The fields that are children. By default, all that `tree.static` has not marked.
        meta_fields: The fields that are part of the structure. They must be hashable, and under `jit` each new value
            compiles again. Give both lists or neither.
        drop_fields: Fields to leave out. They get their defaults when an instance is rebuilt.

    Examples:
        >>> from dataclasses import dataclass
        >>> @tinyfn.tree_util.register_dataclass
        ... @dataclass
        ... class Layer:
        ...     weight: float
        ...     name: str = tinyfn.tree.static()
        >>> tinyfn.tree.map(lambda x: 2 * x, Layer(1.5, "first"))
        Layer(weight=3.0, name='first')
    """
    is_dataclass = dataclasses.is_dataclass(nodetype)
    declared: Any = nodetype
    fields = [f for f in dataclasses.fields(declared) if f.init] if is_dataclass else []
    fields = [f for f in fields if f.name not in drop_fields]
    if data_fields is None and meta_fields is None and is_dataclass:
        data_fields = [f.name for f in fields if not f.metadata.get("static")]
        meta_fields = [f.name for f in fields if f.metadata.get("static")]
    if data_fields is None or meta_fields is None:
        raise TypeError(
            f"register_dataclass: give both data_fields and meta_fields for {nodetype.__name__}. "
            "They can only be left out together, and for a dataclass."
        )
    data, meta = tuple(data_fields), tuple(meta_fields)
    if is_dataclass and sorted(data + meta) != sorted(f.name for f in fields):
        raise ValueError(
            f"register_dataclass: data_fields {data} and meta_fields {meta} must between them name each "
            f"field of {nodetype.__name__} once: {[f.name for f in fields]}. Put any others in drop_fields."
        )

    def split(x: Any) -> tuple[list[Any], tuple[Any, ...], tuple[str, ...]]:
        return [getattr(x, name) for name in data], tuple([getattr(x, name) for name in meta]), data

    def with_keys(x: Any) -> tuple[Iterable[Any], Any]:
        children, static, _ = split(x)
        return zip(map(GetAttrKey, data), children), static

    def join(static: tuple[Any, ...], children: Iterable[Any]) -> Any:
        return nodetype(**dict(zip(meta + data, (*static, *children))))

    _register(nodetype, split, join, optree.GetAttrEntry, with_keys)
    return nodetype


def register_static(cls: _Class) -> _Class:
    """Makes instances of a hashable class part of a tree's structure, so that `jit` treats them as static."""
    register_pytree_node(cls, lambda x: ((), x), lambda x, _: x)
    return cls
