"""Runs one program on every device of a mesh at once, and carries out its exchanges.

Each device of this process has a Python thread. A sender shows where its bytes are, and the receiver copies them.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tinyfn.backends.interface import Exchanger, Processor, Span
from tinyfn.backends.workers import start_all
from tinyfn.ir.args import Across, Exchange, NamedAxis

T = TypeVar("T")
Transfers = Sequence[tuple[int, Span]]  # With the position in the mesh of the device at the other end.
ENDED = -1  # In place of an exchange's number: the sender will take part in no more.
_COPIED = -2
_PATIENCE = 0.2  # Seconds that a device waits before it looks for a deadlock.
_LINK_TURN = threading.RLock()  # A library has one order of messages, so programs that use one take turns.


class Seat(NamedTuple):
    """A device of a mesh."""

    process: int
    ordinal: int  # Among its process's devices.
    processor: Processor | None  # None in another process.


class Link(Protocol):
    """A library that moves bytes between some of the devices."""

    needs_everyone: bool  # Its transfers name every device along the axis, if only with no bytes.

    def reaches(self, position: int) -> bool: ...

    def transfer(self, position: int, number: int, sends: Transfers, receives: Transfers) -> None: ...


class OutOfStep(RuntimeError):
    def __init__(self, who: str, number: int) -> None:
        super().__init__(
            f"{who} {'ended without joining a collective' if number == ENDED else 'came to another collective'}. "
            "Every device must reach the same collectives in the same order, so a branch or a loop around one "
            "needs a condition that is equal on all of them."
        )


class _Mail:
    """The notes that pass between the devices of this process, in one run of a program."""

    def __init__(self, positions: Sequence[int]) -> None:
        pairs = [(a, b) for a in positions for b in positions]
        self._queues: dict[tuple[int, int], SimpleQueue[Any]] = {pair: SimpleQueue() for pair in pairs}
        self._sent, self._asked = dict.fromkeys(pairs, 0), dict.fromkeys(pairs, 0)
        self.failed = False
        self._awaited: dict[int, int] = {}  # Whom each device asked for a note last.

    def put(self, sender: int, receiver: int, number: int, span: Span | None = None) -> None:
        self._sent[sender, receiver] += 1
        self._queues[sender, receiver].put((number, span))

    def get(self, sender: int, receiver: int, expected: int) -> Span:
        self._asked[sender, receiver] += 1
        self._awaited[receiver], before = sender, None
        while True:
            try:
                number, span = self._queues[sender, receiver].get(timeout=_PATIENCE)
                break
            except Empty:  # The others move while it looks, so only a circle that is seen twice is real.
                if (now := self._circle(receiver)) and now == before:
                    raise OutOfStep(f"device {sender} of the mesh", expected) from None
                before = now
        if number != expected:
            raise OutOfStep(f"device {sender} of the mesh", number)
        return span

    def _circle(self, receiver: int) -> dict[int, tuple[int, int]]:
        """If `receiver` waits for devices that wait in a circle: for each, the sender and which of its notes."""
        chain: dict[int, tuple[int, int]] = {}
        while receiver not in chain:
            sender = self._awaited.get(receiver)
            if sender is None or (asked := self._asked[sender, receiver]) <= self._sent[sender, receiver]:
                return {}
            chain[receiver], receiver = (sender, asked), sender
        return chain


class Team:
    def __init__(self, seats: Sequence[Seat], axes: Sequence[NamedAxis], link: Link | None) -> None:
        self._seats, self._link = seats, link
        self.local = [position for position, seat in enumerate(seats) if seat.processor]
        grid = np.arange(len(seats)).reshape([axis.size for axis in axes])
        lines = {
            axis: np.moveaxis(grid, k, -1).reshape(-1, axis.size).tolist() for k, axis in enumerate(axes)
        }
        self._peers = {(axis, position): line for axis in axes for line in lines[axis] for position in line}
        self._turn: Any = _LINK_TURN if link else contextlib.nullcontext()

    def run(self, tasks: Sequence[Callable[[Exchanger], T]]) -> list[T]:
        """Runs a task for each local device. If one fails, those that wait for it stop."""
        mail = _Mail(self.local)

        def work(position: int, task: Callable[[Exchanger], T]) -> T | BaseException:
            try:
                return task(functools.partial(self._exchange, mail, position))
            except BaseException as error:
                mail.failed = True
                return error
            finally:
                for other in self.local:
                    mail.put(position, other, ENDED)

        with self._turn:
            others = start_all([functools.partial(work, *pair) for pair in zip(self.local[1:], tasks[1:])])
            try:
                outcomes = [work(self.local[0], tasks[0]), *(future.result() for future in others)]
            except KeyboardInterrupt:
                mail.failed = True
                concurrent.futures.wait(others)
                raise
        if errors := [x for x in outcomes if isinstance(x, BaseException)]:
            raise min(errors, key=lambda error: isinstance(error, OutOfStep))
        return outcomes  # type: ignore[return-value]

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
        self, mail: _Mail, position: int, what: Exchange | None, operand: Span, result: Span
    ) -> None:
        if what is None:
            if mail.failed:
                raise OutOfStep("another device of the mesh", ENDED)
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
            link.transfer(position, what.number, *linked)
        # Only now: while one GPU waits in NCCL for another, allocating on it can block that other.
        for peer, _ in near_receives:
            mail.put(position, peer, _COPIED)
        for peer, _ in near_sends:
            mail.get(peer, position, _COPIED)
