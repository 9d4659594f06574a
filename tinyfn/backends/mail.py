"""One run of a program on the devices of this process: their threads, their notes to one another, and its failure."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from tinyfn.backends.interface import Span
from tinyfn.backends.workers import Task, start_all
from tinyfn.ir.assigning import Assigned

T = TypeVar("T")
# In place of an exchange's number:
ENDED = -1  # The sender will take part in no more.
COPIED = -2  # The sender has the bytes that it was shown.
_PATIENCE = 0.1  # Seconds that a device waits before it looks for a deadlock.


class _Turn(threading.local):
    """A library has one order of messages, so programs that use one take turns.

    A program that a callback runs is part of its caller's turn, and waits only for those of the other callbacks.
    """

    lock = threading.RLock()


_turn = _Turn()


class OutOfStep(RuntimeError):
    def __init__(self, who: str, number: int) -> None:
        super().__init__(
            f"{who} {'ended without joining a collective' if number == ENDED else 'came to another collective'}. "
            "Every device must reach the same collectives in the same order, so a branch or a loop around one "
            "needs a condition that is equal on all of them."
        )


class Mail:
    """Devices are known by their positions in the mesh."""

    def __init__(self, positions: Sequence[int]) -> None:
        pairs = [(a, b) for a in positions for b in positions]
        self._positions = positions
        self._queues: dict[tuple[int, int], SimpleQueue[Any]] = {pair: SimpleQueue() for pair in pairs}
        self._sent, self._asked = dict.fromkeys(pairs, 0), dict.fromkeys(pairs, 0)
        self._awaited: dict[int, int] = {}  # Whom each device asked for a note last.
        self._ended: set[int] = set()
        self._failed = False
        self._errors: list[BaseException] = []  # The earliest first.
        # For each device that waits for another process, the notes it awaits.
        self.abroad: dict[int, Any] = {}

    def run(self, tasks: Sequence[Callable[[], T]], linked: bool) -> list[T]:
        """Runs a task for each device at once. If one fails or the caller is interrupted, all stop before this raises.

        The caller runs the first itself, unless they use a link: an interrupt between two calls into MPI or NCCL
        would leave the other side waiting, so then the caller only waits.
        """
        inner_lock = threading.RLock() if linked else _turn.lock
        work = [functools.partial(self._work, inner_lock, *pair) for pair in zip(self._positions, tasks)]
        helpers = [Task(each) for each in work]
        with _turn.lock if linked else contextlib.nullcontext():
            try:
                start_all(helpers if linked else helpers[1:])
                own = [] if linked else [work[0]()]
                outcomes = own + [helper.take() for helper in helpers if helper.is_started]
            except BaseException as error:
                self._failed = True
                for position, helper in zip(self._positions, helpers):
                    if not helper.is_started:
                        self._end(position)
                for helper in helpers:
                    helper.wait()
                if not isinstance(error, OutOfStep):
                    self._errors.clear()
                    raise
        if self._errors:
            try:
                raise min(self._errors, key=lambda error: isinstance(error, OutOfStep))
            finally:
                self._errors.clear()
        return outcomes  # type: ignore[return-value]

    def _work(self, lock: Any, position: int, task: Callable[[], T]) -> T:
        try:
            with Assigned(_turn, "lock", lock):
                return task()
        except BaseException as error:
            self._errors.append(error)
            self._failed = True
            raise
        finally:
            self._end(position)

    def _end(self, position: int) -> None:
        for other in self._positions:
            self.put(position, other, ENDED)
        self._ended.add(position)

    def check(self) -> None:
        """Raises if the run has failed."""
        if self._failed:
            raise OutOfStep("another device of the mesh", ENDED)

    def put(self, sender: int, receiver: int, number: int, span: Span | None = None) -> None:
        self._sent[sender, receiver] += 1
        self._queues[sender, receiver].put((number, span))

    def get(self, sender: int, receiver: int, expected: int) -> Span:
        self._asked[sender, receiver] += 1
        self._awaited[receiver] = sender
        before = None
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

    def waits_abroad(self) -> list[Any]:
        """What devices wait for from other processes, if no device can go on until some of that comes."""
        abroad = dict(self.abroad)
        others = [x for x in self._positions if x not in abroad and x not in self._ended]
        pairs = [(self._awaited.get(receiver, receiver), receiver) for receiver in others]
        # The devices move while this looks. Counting what was sent last of all errs towards finding that one can.
        asked = [self._asked[pair] for pair in pairs]
        is_stuck = all(count > self._sent[pair] for pair, count in zip(pairs, asked))
        return list(abroad.values()) if is_stuck else []
