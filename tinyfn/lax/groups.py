"""Collectives within `axis_index_groups`, built from those over the whole axis.

Along one mesh axis, values travel by permutations within each group, so no device receives from another group.
Otherwise every member's value is stacked and each picks its group's rows, which under `vmap` moves nothing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.convert import as_array
from tinyfn.ir import build, collectives, dtypes
from tinyfn.ir.args import Across
from tinyfn.ir.collectives import across
from tinyfn.ir.layouts import MeshAxes, ways
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp

IndexGroups = Sequence[Sequence[int]] | None
_ABSENT = -1  # Fills the rows of the smaller groups in the table of members.


def own_index(axes: MeshAxes) -> UOp:
    """This member's number, where `axes` act as one."""
    return functools.reduce(
        lambda n, axis: n * axis.size + collectives.index(axis), axes[1:], collectives.index(axes[0])
    )


def stacked(x: UOp, axes: MeshAxes) -> UOp:
    """Every member's `x`, along a new first axis."""
    rows = functools.reduce(lambda x, axis: across(x, Across.GATHER, axis), axes[::-1], x)
    return build.reshape(rows, (ways(axes), *x.shape))


def _rows(x: UOp, numbers: UOp) -> UOp:
    """`x[numbers]`."""
    rest = x.shape[1:]
    return build.reshape(build.gather(x, [numbers], (0,), (1, *rest)), (*numbers.shape, *rest))


class Groups(NamedTuple):
    """A partition of the members of `axes`. The methods that build nodes take the nodes of `tables()`."""

    axes: MeshAxes
    members: tuple[tuple[int, ...], ...]

    @classmethod
    def checked(cls, caller: str, axes: MeshAxes, given: IndexGroups, even: bool = False) -> Groups | None:
        """None if there are no groups. With `even`, they must be of one size."""
        if given is None:
            return None
        try:
            groups = cls(axes, tuple([tuple(map(operator.index, group)) for group in given]))
        except TypeError:
            raise TypeError(
                f"{caller}: axis_index_groups must be a list of lists of integers, but is {given!r}."
            ) from None
        if (
            sorted(k for group in groups.members for k in group) != [*range(ways(axes))]
            or () in groups.members
        ):
            raise ValueError(
                f"{caller}: axis_index_groups must have each of the {ways(axes)} members once, and no empty group, "
                f"but is {given}."
            )
        if even and not groups.is_even:
            raise ValueError(f"{caller}: the axis_index_groups must be of one size, but are {given}.")
        return groups

    @property
    def size(self) -> int:
        """Of the largest group."""
        return max(map(len, self.members))

    @property
    def is_even(self) -> bool:
        return self.size * len(self.members) == ways(self.axes)

    @property
    def _uses_permutations(self) -> bool:
        return len(self.axes) == 1 and bool(self.axes[0].mesh) and self.is_even

    def tables(self) -> list[Array]:
        """The members of each group, the group of each member, and each member's position in its group."""
        members = np.full((len(self.members), self.size), _ABSENT, np.int32)
        group_of, position_of = np.empty((2, ways(self.axes)), np.int32)
        for number, group in enumerate(map(list, self.members)):
            members[number, : len(group)], group_of[group], position_of[group] = (
                group,
                number,
                range(len(group)),
            )
        return [as_array(x, "axis_index_groups") for x in (members, group_of, position_of)]

    def _own(self, tables: list[UOp]) -> tuple[UOp, UOp]:
        """This member's group, and its position in it."""
        index = own_index(self.axes)
        return _rows(tables[1], index), _rows(tables[2], index)

    def _passed_round(self, parts: Sequence[UOp], position: UOp) -> UOp:
        """Sends `parts[k]` to the member that is k places earlier. Stacks what arrives in the order of its senders."""
        arrived = [parts[0]]
        for k in range(1, self.size):
            source = {a: b for group in self.members for a, b in zip(group, group[k:] + group[:k])}
            sources = tuple([source[member] for member in range(len(source))])
            arrived.append(across(parts[k], Across.PERMUTE, self.axes[0], sources))
        rows = build.concat([build.reshape(x, (1, *x.shape)) for x in arrived], 0)
        senders = build.iota(dtypes.int32, (self.size,), 0)
        return _rows(rows, self._wrapped(senders - build.broadcast(position, senders.shape)))

    def _wrapped(self, place: UOp) -> UOp:
        return build.where(place < 0, place + self.size, place)

    def gathered(self, x: UOp, tables: list[UOp]) -> UOp:
        """The values of this member's group, stacked."""
        group, position = self._own(tables)
        if self._uses_permutations:
            return self._passed_round([x] * self.size, position)
        return _rows(stacked(x, self.axes), _rows(tables[0], group))

    def reduced(self, x: UOp, combiner: Op, tables: list[UOp]) -> UOp:
        """The reduction over this member's group. Its members combine in one order, so they get the same bits."""
        if self._uses_permutations:
            return build.reduce(self.gathered(x, tables), combiner, [0])
        members = tables[0]
        rows = _rows(stacked(x, self.axes), build.where(members.eq(_ABSENT), 0, members))
        if not self.is_even:
            is_absent = build.expand(members.eq(_ABSENT), rows.shape, (0, 1))
            rows = build.where(is_absent, build.identity(combiner, x.dtype), rows)
        return _rows(build.reduce(rows, combiner, [1]), self._own(tables)[0])

    def exchanged(self, rows: UOp, tables: list[UOp]) -> UOp:
        """This member's row of the `rows` of each member of its group, stacked."""
        group, position = self._own(tables)
        if self._uses_permutations:
            parts = [_rows(rows, self._wrapped(position - k)) for k in range(self.size)]
            return self._passed_round(parts, position)
        every_row = build.reshape(stacked(rows, self.axes), (ways(self.axes) * self.size, *rows.shape[1:]))
        senders = _rows(tables[0], group)
        return _rows(every_row, senders * self.size + build.broadcast(position, senders.shape))

    def scattered(self, rows: UOp, tables: list[UOp]) -> UOp:
        """This member's row of the sum over its group."""
        return build.reduce(self.exchanged(rows, tables), Op.ADD, [0])

    def own_size(self, tables: list[UOp]) -> UOp:
        """How many members this one's group has."""
        is_present = _rows(tables[0], self._own(tables)[0]).ne(_ABSENT)
        return build.reduce(build.cast(is_present, dtypes.int32), Op.ADD, [0])
