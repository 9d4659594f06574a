"""Gathers a graph's nodes into nested groups, so that no level has more than a person can take in."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

MOST_UNGROUPED = 48
MOST_AT_ONE_LEVEL = 150  # dagre lays out so many in a moment.


class Group(NamedTuple):
    label: str
    items: list[Item]


Item = int | Group  # A node's number, or several.


def _runs(
    members: Sequence[int], sources: Sequence[Sequence[int]], labels: dict[int, str]
) -> list[list[int]]:
    """Cuts a topological order into runs of one label, so no path leaves a run and comes back to it."""
    waiting = {n: {x for x in sources[n] if x in labels} for n in members}
    users: dict[int, list[int]] = {n: [] for n in members}
    ready: dict[str, list[int]] = {label: [] for label in labels.values()}
    for n in members:
        for source in waiting[n]:
            users[source].append(n)
        if not waiting[n]:
            heapq.heappush(ready[labels[n]], n)
    runs: list[list[int]] = []
    while queue := min(filter(None, ready.values()), key=lambda queue: queue[0], default=None):
        runs.append([])
        while queue:
            runs[-1].append(n := heapq.heappop(queue))
            for user in users[n]:
                waiting[user].remove(n)
                if not waiting[user]:
                    heapq.heappush(ready[labels[user]], user)
    return runs


def _in_parts(items: list[Item]) -> list[Item]:
    while len(items) > MOST_AT_ONE_LEVEL:
        size = math.ceil(len(items) / math.ceil(len(items) / MOST_AT_ONE_LEVEL))
        parts = [items[first : first + size] for first in range(0, len(items), size)]
        items = [Group(f"part {n} of {len(parts)}", part) for n, part in enumerate(parts, 1)]
    return items


def folded(sources: Sequence[Sequence[int]], places: Sequence[Sequence[str]]) -> list[Item]:
    """Node n must follow `sources[n]`. `places[n]` says where it is from, the widest first."""

    def fold(members: list[int], depth: int) -> list[Item]:
        if len(members) <= MOST_UNGROUPED or all(len(places[n]) <= depth for n in members):
            return _in_parts([*members])
        labels = {n: "".join(places[n][depth : depth + 1]) for n in members}
        if len(set(labels.values())) == 1:
            return fold(members, depth + 1)
        groups = (
            [Group(labels[run[0]], fold(run, depth + 1))] if labels[run[0]] and len(run) > 1 else run
            for run in _runs(members, sources, labels)
        )
        return _in_parts(list(itertools.chain(*groups)))

    return fold(list(range(len(sources))), 0)
