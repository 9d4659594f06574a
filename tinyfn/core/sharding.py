"""PartitionSpec, which describes a layout without naming devices. Users' pickles of one name this module."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any


class _Unconstrained:
    def __repr__(self) -> str:
        return "UNCONSTRAINED"


class PartitionSpec:
    """For each axis of an array: the name of the mesh axis that splits it, a tuple of such names, or None."""

    UNCONSTRAINED = _Unconstrained()

    def __init__(self, *partitions: Any) -> None:
        entries = [tuple(x) if isinstance(x, list) else x for x in partitions]
        if any(isinstance(name, tuple | list) for x in entries if type(x) is tuple for name in x):
            raise ValueError(f"PartitionSpec: tuples of mesh axes cannot be nested, but got {partitions}.")
        # A tuple of one name is that name, and an empty one is None.
        self._entries = tuple(next(iter(x), None) if type(x) is tuple and len(x) < 2 else x for x in entries)

    def __getitem__(self, index: Any) -> Any:
        return self._entries[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def partitions(self) -> tuple[Any, ...]:
        return self._entries

    def update(self, *, partitions: Any = None) -> PartitionSpec:
        """A copy with other entries."""
        return PartitionSpec(*(self._entries if partitions is None else partitions))

    def index(self, entry: Any) -> int:
        """The first axis of the array that has this entry."""
        return self._entries.index(entry)

    def count(self, entry: Any) -> int:
        return self._entries.count(entry)

    def __eq__(self, other: object) -> bool:
        return self._entries == (other._entries if isinstance(other, PartitionSpec) else other)

    def __hash__(self) -> int:
        return hash(self._entries)

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self._entries))})"

    def _names(self) -> list[tuple[Hashable, ...] | None]:
        """For each axis of the array: the mesh axes that split it, or None if it is unconstrained."""
        entries = [() if x is None else x for x in self._entries]
        return [None if x is self.UNCONSTRAINED else x if type(x) is tuple else (x,) for x in entries]
