"""Runs a thread for each local device of a mesh, passes messages between them, and stops all if one fails."""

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
# A message carries the number of its exchange, or one of these:
ENDED = -1  # The sender has finished, and will join no more exchanges.
COPIED = -2  # The sender has copied the bytes that it was offered, so their owner may reuse them.
_PATIENCE = 0.1  # How many seconds a device waits before it looks for a deadlock.


class _Turn(threading.local):
    """The lock that makes programs take turns at MPI or NCCL, which match messages by their order.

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
    """The message queues between this process's devices, for one run. A device is known by its position in the mesh."""

    def __init__(self, positions: Sequence[int]) -> None:
        pairs = [(a, b) for a in positions for b in positions]
        self._positions = positions
        self._queues: dict[tuple[int, int], SimpleQueue[Any]] = {pair: SimpleQueue() for pair in pairs}
        self._sent, self._asked = dict.fromkeys(pairs, 0), dict.fromkeys(pairs, 0)
        self._awaited: dict[int, int] = {}  # The sender that each device last waited for.
        self._ended: set[int] = set()
        self._failed = False
        self._errors: list[BaseException] = []  # The earliest first.
        # For each device that waits for another process, the messages that it awaits.
        self.remote_waits: dict[int, Any] = {}

    def run(self, tasks: Sequence[Callable[[], T]], linked: bool) -> list[T]:
        """Runs a task for each device at once. If one fails or the caller is interrupted, all stop before this raises.

        The caller runs the first itself, unless they are `linked` by MPI or NCCL. An interrupt between two calls
        into those would leave the other side waiting, so then the caller only waits.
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
            except Empty:  # Other threads run during the search, so a cycle counts only if it is seen twice.
                if (now := self._wait_cycle(receiver)) and now == before:
                    raise OutOfStep(f"device {sender} of the mesh", expected) from None
                before = now
        if number != expected:
            raise OutOfStep(f"device {sender} of the mesh", number)
        return span

    def _wait_cycle(self, receiver: int) -> dict[int, tuple[int, int]]:
        """If the waits from `receiver` on end in a cycle: each device's sender and message count. Otherwise empty."""
        chain: dict[int, tuple[int, int]] = {}
        while receiver not in chain:
            sender = self._awaited.get(receiver)
            if sender is None or (asked := self._asked[sender, receiver]) <= self._sent[sender, receiver]:
                return {}
            chain[receiver], receiver = (sender, asked), sender
        return chain

    def blocking_remote_waits(self) -> list[Any]:
        """What devices await from other processes, if every local device is blocked until some of it comes."""
        remote_waits = dict(self.remote_waits)
        others = [x for x in self._positions if x not in remote_waits and x not in self._ended]
        pairs = [(self._awaited.get(receiver, receiver), receiver) for receiver in others]
        # Other threads run meanwhile. Reading `_sent` after `_asked` errs on the side of "not stuck".
        asked = [self._asked[pair] for pair in pairs]
        is_stuck = all(count > self._sent[pair] for pair, count in zip(pairs, asked))
        return list(remote_waits.values()) if is_stuck else []
