"""Pytrees under their short names, and arithmetic on trees of arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack

from tinyfn.tree_arithmetic import add, dot, norm, scale
from tinyfn.tree_util import tree_all as all
from tinyfn.tree_util import tree_broadcast as broadcast
from tinyfn.tree_util import tree_flatten as flatten
from tinyfn.tree_util import tree_flatten_with_path as flatten_with_path
from tinyfn.tree_util import tree_leaves as leaves
from tinyfn.tree_util import tree_leaves_with_path as leaves_with_path
from tinyfn.tree_util import tree_map as map
from tinyfn.tree_util import tree_map_with_path as map_with_path
from tinyfn.tree_util import tree_reduce as reduce
from tinyfn.tree_util import tree_reduce_associative as reduce_associative
from tinyfn.tree_util import tree_structure as structure
from tinyfn.tree_util import tree_transpose as transpose
from tinyfn.tree_util import tree_unflatten as unflatten

__all__ = [
    "add",
    "all",
    "broadcast",
    "dot",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "norm",
    "reduce",
    "reduce_associative",
    "scale",
    "static",
    "structure",
    "transpose",
    "unflatten",
]


class _FieldOptions(TypedDict, total=False):
    default: Any
    default_factory: Callable[[], Any]
    init: bool
    repr: bool
    hash: bool | None
    compare: bool
    metadata: Mapping[Any, Any] | None
    kw_only: bool


def static(**kwargs: Unpack[_FieldOptions]) -> Any:
    """`dataclasses.field(**kwargs)`, marked so that `register_dataclass` keeps it out of the leaves."""
    options: dict[str, Any] = {**kwargs, "metadata": {"static": True, **(kwargs.get("metadata") or {})}}
    return dataclasses.field(**options)
