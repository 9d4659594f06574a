"""Runs one program on every device of a mesh at once, and carries out its exchanges.

Each device of this process has a Python thread. A sender shows where its bytes are, and the receiver copies them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tinyfn.backends.interface import Exchanger, Processor, Span
from tinyfn.backends.mail import COPIED, Mail
from tinyfn.ir.args import Across, Exchange, NamedAxis

T = TypeVar("T")
Transfers = Sequence[tuple[int, Span]]  # With the position in the mesh of the device at the other end.


class Seat(NamedTuple):
    """A device of a mesh."""

    process: int
    ordinal: int  # Among its process's devices.
    processor: Processor | None  # None in another process.


class Link(Protocol):
    """A library that moves bytes between some of the devices."""

    needs_everyone: bool  # Its transfers name every device along the axis, if only with no bytes.

    def reaches(self, position: int) -> bool: ...

    def transfer(
        self, mail: Mail, position: int, number: int, sends: Transfers, receives: Transfers
    ) -> None: ...


class Team:
    def __init__(self, seats: Sequence[Seat], axes: Sequence[NamedAxis], link: Link | None) -> None:
        self._seats, self._link = seats, link
        self.local = [position for position, seat in enumerate(seats) if seat.processor]
        grid = np.arange(len(seats)).reshape([axis.size for axis in axes])
        lines = {
            axis: np.moveaxis(grid, k, -1).reshape(-1, axis.size).tolist() for k, axis in enumerate(axes)
        }
        self._peers = {(axis, position): line for axis in axes for line in lines[axis] for position in line}

    def run(self, tasks: Sequence[Callable[[Exchanger], T]]) -> list[T]:
        """Runs a task for each local device. If one fails, the others stop."""
        mail = Mail(self.local)
        bound = [
            functools.partial(task, functools.partial(self._exchange, mail, position))
            for position, task in zip(self.local, tasks)
        ]
        return mail.run(bound, linked=self._link is not None)

    def _transfers(
        self, position: int, what: Exchange, operand: Span, result: Span
    ) -> tuple[Transfers, Transfers]:
        kind, axis, sources = what.collective
        peers = self._peers[axis, position]
        if kind is Across.PERMUTE:
            own = peers.index(position)
            sent, received = {peers[sources.index(own)]: operand}, {peers[sources[own]]: result}
            if self._link and self._link.needs_everyone:
                nothing = dict.fromkeys(peers, result[0:0])
                sent, received = nothing | sent, nothing | received
            return list(sent.items()), list(received.items())
        size = result.nbytes // axis.size
        rows = [slice(k * size, (k + 1) * size) for k in range(axis.size)]
        sends = [(peer, operand if kind is Across.GATHER else operand[row]) for peer, row in zip(peers, rows)]
        return sends, [(peer, result[row]) for peer, row in zip(peers, rows)]

    def _exchange(
        self, mail: Mail, position: int, what: Exchange | None, operand: Span, result: Span
    ) -> None:
        mail.check()
        if what is None:
            return
        sends, receives = self._transfers(position, what, operand, result)
        processor, link = self._seats[position].processor, self._link
        assert processor
        near_sends, near_receives = ([x for x in each if x[0] in self.local] for each in (sends, receives))
        for peer, span in near_sends:
            mail.put(position, peer, what.number, span)
        shown = [mail.get(peer, position, what.number) for peer, _ in near_receives]
        for (peer, span), source in zip(near_receives, shown):
            if not (link and link.reaches(peer)):
                processor.copy(span, source)
        if link:
            linked = ([x for x in each if link.reaches(x[0])] for each in (sends, receives))
            link.transfer(mail, position, what.number, *linked)
        # Only now: while one GPU waits in NCCL for another, allocating on it can block that other.
        for peer, _ in near_receives:
            mail.put(position, peer, COPIED)
        for peer, _ in near_sends:
            mail.get(peer, position, COPIED)
