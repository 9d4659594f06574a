"""Runs one program on every device of a mesh at once, and carries out its exchanges.

Each device of this process has a Python thread. A sender posts where its bytes are, and the receiver copies them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from tinyfn.backends.interface import Exchanger, Processor, Span
from tinyfn.backends.mail import COPIED, Mail
from tinyfn.ir.args import Across, Collective, Exchange, NamedAxis

T = TypeVar("T")
_SUMS = (Across.SUM, Across.SCATTER)
Transfers = Sequence[tuple[int, Span]]  # With the position in the mesh of the device at the other end.


class Seat(NamedTuple):
    """A device of a mesh, as the backends know it."""

    process: int
    ordinal: int  # Among its process's devices.
    processor: Processor | None  # None in another process.


class Link(Protocol):
    """A library, MPI or NCCL, that moves bytes between the devices that it `reaches`."""

    needs_everyone: bool  # Whether a transfer must list every device along the axis, even with no bytes.

    def reaches(self, position: int) -> bool: ...

    def transfer(
        self, mail: Mail, position: int, number: int, sends: Transfers, receives: Transfers
    ) -> None: ...


class AddingLink(Link, Protocol):
    def add(
        self, mail: Mail, position: int, peers: Sequence[int], exchange: Exchange, operand: Span, result: Span
    ) -> None:
        """Carries out a SUM or a SCATTER among all of `peers`."""


class Team:
    def __init__(self, seats: Sequence[Seat], axes: Sequence[NamedAxis], link: Link | None) -> None:
        self._seats, self._link = seats, link
        self.local = [position for position, seat in enumerate(seats) if seat.processor]
        grid = np.arange(len(seats)).reshape([axis.size for axis in axes])
        self._peers: dict[tuple[NamedAxis, int], list[int]] = {}  # The devices along an axis from a position.
        for k, axis in enumerate(axes):
            for line in np.moveaxis(grid, k, -1).reshape(-1, axis.size).tolist():
                self._peers.update({(axis, position): line for position in line})

    def run(self, tasks: Sequence[Callable[[Exchanger], T]]) -> list[T]:
        """Runs a task for each local device. If one fails, the others stop."""
        mail = Mail(self.local)
        exchangers = [functools.partial(self._exchange, mail, position) for position in self.local]
        bound = [functools.partial(task, exchanger) for task, exchanger in zip(tasks, exchangers)]
        return mail.run(bound, linked=self._link is not None)

    def _transfers(self, position: int, what: Collective, operand: Span, result: Span) -> Sequence[Transfers]:
        """What the device at `position` sends, and what it receives."""
        kind, axis, sources = what
        peers = self._peers[axis, position]
        if kind is Across.PERMUTE:
            own = peers.index(position)
            sent, received = {peers[sources.index(own)]: operand}, {peers[sources[own]]: result}
            if self._link and self._link.needs_everyone:
                nothing = dict.fromkeys(peers, result[0:0])
                sent, received = nothing | sent, nothing | received
            return list(sent.items()), list(received.items())
        if kind in _SUMS:  # The link does these, but the devices still have to meet.
            return [[(peer, result[0:0]) for peer in peers]] * 2
        size = result.nbytes // axis.size
        rows = [slice(k * size, (k + 1) * size) for k in range(axis.size)]
        sends = [(peer, operand if kind is Across.GATHER else operand[row]) for peer, row in zip(peers, rows)]
        return sends, [(peer, result[row]) for peer, row in zip(peers, rows)]

    def _exchange(
        self, mail: Mail, position: int, exchange: Exchange | None, operand: Span, result: Span
    ) -> None:
        mail.check()
        if exchange is None:
            return
        sends, receives = self._transfers(position, exchange.collective, operand, result)
        processor, link = self._seats[position].processor, self._link
        assert processor
        local_sends, local_receives = ([x for x in each if x[0] in self.local] for each in (sends, receives))
        for peer, span in local_sends:
            mail.put(position, peer, exchange.number, span)
        offered = [mail.get(peer, position, exchange.number) for peer, _ in local_receives]
        for (peer, span), source in zip(local_receives, offered):
            if not (link and link.reaches(peer)):
                processor.copy(span, source)
        if exchange.collective.kind in _SUMS:
            cast(AddingLink, link).add(mail, position, [peer for peer, _ in sends], exchange, operand, result)
        elif link:
            linked = ([x for x in each if link.reaches(x[0])] for each in (sends, receives))
            link.transfer(mail, position, exchange.number, *linked)
        # Release the peers last. While one GPU waits in NCCL for another, allocating on it can block that other.
        for peer, _ in local_receives:
            mail.put(position, peer, COPIED)
        for peer, _ in local_sends:
            mail.get(peer, position, COPIED)
