"""The containers of a pytree as JSON, and a name for each leaf."""

from __future__ import annotations

import collections
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import optree

from tinyfn import tree_util
from tinyfn.core.tracebacks import warn

Json = dict[str, Any]

_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": {"True": True, "False": False}.__getitem__,
    "int": int,
    "float": float,
    "complex": complex,
    "str": str,
    "bytes": bytes.fromhex,
    "path": Path,
}
_CONTAINERS: dict[Any, str] = {
    list: "list",
    tuple: "tuple",
    dict: "dict",
    collections.OrderedDict: "ordered_dict",
}


def describe_value(x: Any) -> Json | None:
    """A plain Python value as text, which loses no digits. None for anything else."""
    kind = "path" if isinstance(x, Path) else type(x).__name__
    if not isinstance(x, Path) and type(x) not in (bool, int, float, complex, str, bytes):
        return None
    return {"type": kind, "text": x.hex() if kind == "bytes" else str(x)}


def parse_value(node: Json) -> Any:
    return _PARSERS[node["type"]](node["text"])


def _bare(key: Any) -> Any:
    match key:
        case tree_util.DictKey(x) | tree_util.SequenceKey(x) | tree_util.GetAttrKey(x):
            return x
    return key.key if isinstance(key, tree_util.FlattenedIndexKey) else key


def _describe_key(key: Any) -> Json:
    if key is None:
        return {"type": "none"}
    if isinstance(key, tuple):
        return {"type": "tuple", "children": list(map(_describe_key, key))}
    return describe_value(key) or {"type": "other", "class": type(key).__qualname__, "text": str(key)}


def _spelled(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path)).encode(errors="backslashreplace").decode()


def allowed_name(name: str) -> str:
    """A tensor's name is not empty, and is not the one that the format reserves."""
    return name + "_" if name in ("", "__metadata__") else name


def _labels(keys: list[Any], static: Any) -> Json:
    """If the children of a class have only positions, the strings in its static data may be their names."""
    if len(keys) < 2 or keys != list(range(len(keys))):
        return {}
    labels = [x for x in optree.tree_leaves(static) if type(x) is str]
    return {"labels": labels} if len(labels) > 1 else {}


def flat_dict(names: Iterable[str]) -> Json:
    """The outline of a dict that holds a leaf under each name."""
    children = [{"type": "leaf", "name": name} for name in names]
    return {"type": "dict", "keys": [describe_value(x["name"]) for x in children], "children": children}


def describe(tree: Any) -> tuple[Json, dict[str, Any]]:
    """The tree's containers, and its leaves in order by name. A name is the leaf's keys, joined with dots."""
    leaves: dict[str, Any] = {}

    def visit(x: Any, path: tuple[Any, ...]) -> Json:
        if x is None:
            return {"type": "none"}
        if tree_util.all_leaves([x]):
            name = allowed_name(_spelled(path))
            while name in leaves:
                name += "_"
            leaves[name] = x
            return {"type": "leaf", "name": name}
        (pairs, static), kind = tree_util.flatten_one_level_with_keys(x), type(x)
        keys = [_bare(key) for key, _ in pairs]
        node: Json = {"children": [visit(child, (*path, key)) for key, (_, child) in zip(keys, pairs)]}
        if kind is collections.deque:
            return {"type": "deque", "maxlen": x.maxlen, **node}
        if kind not in (list, tuple):
            node["keys"] = list(map(_describe_key, keys))
            if len(set(map(json.dumps, node["keys"]))) < len(keys):
                raise ValueError(
                    f"two keys of the {kind.__name__} at {_spelled(path)!r} have the same type and str, so a "
                    "checkpoint could not tell their values apart. Use keys that print differently."
                )
        if kind in _CONTAINERS:
            return {"type": _CONTAINERS[kind], **node}
        is_named = optree.is_namedtuple_class(kind) and tuple(keys) == x._fields
        label = "namedtuple" if is_named else "class"
        node |= {} if kind is collections.defaultdict else _labels(keys, static)
        return {"type": label, "module": kind.__module__, "class": kind.__qualname__, **node}

    return visit(tree, ()), leaves


def _named_tuple(node: Json, fields: list[str]) -> Any:
    """The class itself if its module is already imported, or else one like it. Looking runs no code."""
    found: Any = sys.modules.get(node["module"])
    for name in node["class"].split("."):
        found = getattr(found, "__dict__", {}).get(name)
    if optree.is_namedtuple_class(found) and list(found._fields) == fields:
        return found
    return collections.namedtuple(name, fields, rename=True)


def rebuild(root: Json, leaves: dict[str, Any], path: Path) -> Any:
    """The tree that `describe` described, as far as that can be built without calling the user's code."""
    lost: set[str] = set()

    def visit(node: Json) -> Any:
        children = list(map(visit, node.get("children", ())))
        keys = list(map(visit, node.get("keys", ())))
        if len(set(keys)) < len(keys):
            raise ValueError(f"the keys {keys!r:.200} are not all different once they are loaded. Pass like=")
        match node["type"]:
            case "none":
                return None
            case "leaf":
                return leaves[node["name"]]
            case "list":
                return children
            case "tuple":
                return tuple(children)
            case "deque":
                return collections.deque(children, node["maxlen"])
            case "dict":
                return dict(zip(keys, children, strict=True))
            case "ordered_dict":
                return collections.OrderedDict(zip(keys, children, strict=True))
            case "namedtuple":
                return tuple.__new__(_named_tuple(node, keys), children)
            case "class":
                lost.add(f"each {node['class']} became a dict")
                return dict(zip(keys, children, strict=True))
            case "other":
                lost.add(f"each {node['class']} key became a str")
                return node["text"]
        return parse_value(node)

    tree = visit(root)
    if lost:
        warn(f"load: in {path}, {' and '.join(sorted(lost))}. To keep them, pass like=.")
    return tree
