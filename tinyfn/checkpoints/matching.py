"""Decides which leaf of a file each leaf of `like` stands for."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tinyfn.checkpoints.structure import Json, allowed_name

Route = tuple[Json, ...]  # The keys that lead to a node.

_MOST_NAMES = 5  # In a message.


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(repr, names[:_MOST_NAMES])) + more


def _nodes(root: Json) -> Iterator[tuple[Route, Json]]:
    """Every node of a tree's outline, with the leaves in the tree's order."""
    pending: list[tuple[Route, Json]] = [((), root)]
    while pending:
        route, node = pending.pop()
        yield route, node
        children = node.get("children", ())
        keys = node.get("keys") or [{"type": "int", "text": str(n)} for n in range(len(children))]
        pending += [((*route, key), child) for key, child in zip(keys, children, strict=True)][::-1]


def leaf_names(root: Json) -> list[str]:
    return [node["name"] for _, node in _nodes(root) if node["type"] == "leaf"]


def _by_spelling(root: Json) -> dict[str, list[tuple[Route, str]]]:
    """The leaves by the name that their keys spell, without the underscores that made it unique."""
    groups = defaultdict(list)
    for route, node in _nodes(root):
        if node["type"] == "leaf":
            last = route[-1].get("text", "") if route else ""
            spelling = node["name"].rstrip("_") + last[len(last.rstrip("_")) :]
            groups[allowed_name(spelling)].append((route, node["name"]))
    return groups


def _by_route(group: list[tuple[Route, str]]) -> dict[str, str]:
    return {json.dumps(route, sort_keys=True): name for route, name in group}


def _check_labels(saved: Json, like: Json) -> None:
    """A class whose children have no keys may name them in its static data, in an order that varies."""
    labels = {json.dumps(route): node["labels"] for route, node in _nodes(saved) if "labels" in node}
    for route, node in _nodes(like) if labels else ():
        theirs, ours = labels.get(json.dumps(route), []), node.get("labels", [])
        if theirs != ours and sorted(theirs) == sorted(ours):
            raise ValueError(
                f"a {node['class']} has the order {listed(theirs)} in the file, but {listed(ours)} in `like`, "
                "and its children are matched by position. Build `like` in the file's order"
            )


def partners(saved: Json, like: Json) -> dict[str, str]:
    """For the name of each leaf in the outline `like`, the name of its leaf in the outline `saved`.

    Leaves match if their keys spell one name. Where several spell the same, as `{"a.b": x, "a": {"b": y}}`
    and `{1: x, "1": y}` do, the keys themselves must be equal.
    """
    _check_labels(saved, like)
    offered, wanted = _by_spelling(saved), _by_spelling(like)
    pairs: dict[str, str] = {}
    for spelling in (spelling for spelling in wanted if spelling in offered):
        theirs, ours = offered[spelling], wanted[spelling]
        if len(theirs) == len(ours) == 1:
            pairs[ours[0][1]] = theirs[0][1]
            continue
        there, here = _by_route(theirs), _by_route(ours)
        if there.keys() != here.keys() or not len(theirs) == len(ours) == len(here):
            raise ValueError(
                f"the name {spelling!r} stands for {len(theirs)} of the file's leaves and {len(ours)} of "
                "`like`'s, and their keys do not say which is which. Give `like` the keys that were saved"
            )
        pairs |= {name: there[route] for route, name in here.items()}
    lacking = {
        "the file": [name for key, group in wanted.items() if key not in offered for _, name in group],
        "`like`": [name for key, group in offered.items() if key not in wanted for _, name in group],
    }
    if faults := [f"{side} has no leaf {listed(names)}" for side, names in lacking.items() if names]:
        raise ValueError(", and ".join(faults))
    return pairs
