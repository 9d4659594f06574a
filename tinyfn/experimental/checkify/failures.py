"""An error as nodes of a graph, and how the first of several is chosen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tinyfn.experimental.checkify.errors import Slot
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const


class Failure(NamedTuple):
    """As in an `Error`: the code is 0 or the number of a site, and the payload has that site's arrays."""

    code: UOp
    payload: dict[Slot, UOp]

    @staticmethod
    def of(slots: Iterable[Slot], nodes: Sequence[UOp]) -> Failure:
        """The inverse of `nodes`."""
        return Failure(nodes[0], dict(zip(slots, nodes[1:], strict=True)))

    @property
    def nodes(self) -> list[UOp]:
        return [self.code, *self.payload.values()]


def filled(failure: Failure | None, slots: Iterable[Slot]) -> Failure:
    """`failure` with exactly these slots. None, here and below, stands for code that cannot fail."""
    code, payload = failure or (const(0, dtypes.int32), {})
    return Failure(code, {slot: payload.get(slot) or build.zeros(slot[0]) for slot in slots})


def first_of(earlier: Failure | None, later: Failure | None) -> Failure | None:
    if earlier is None or later is None:
        return earlier or later
    has_failed = earlier.code.ne(0)
    shared = [slot for slot in later.payload if slot in earlier.payload]
    chosen = {slot: build.where(has_failed, earlier.payload[slot], later.payload[slot]) for slot in shared}
    return Failure(
        build.where(has_failed, earlier.code, later.code), earlier.payload | later.payload | chosen
    )


def first_member(failure: Failure) -> Failure | None:
    """Of a failure that is stacked along leading axes, that of the first member that has failed."""
    count, rank = failure.code.size, failure.code.ndim
    if not count or not rank:
        return failure if count else None
    code, *rows = (build.reshape(x, (count, *x.shape[rank:])) for x in failure.nodes)
    numbers = build.where(code.ne(0), build.iota(dtypes.counting(count), (count,), 0), count - 1)
    first = build.reduce(numbers, Op.MIN, [0])
    taken = [
        build.reshape(build.gather(x, [first], (0,), (1, *x.shape[1:])), x.shape[1:]) for x in (code, *rows)
    ]
    return Failure.of(failure.payload, taken)
