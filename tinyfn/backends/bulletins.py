"""Status messages (bulletins) between the processes of an MPI job: that one is stuck, has failed or has exited.

They serve to detect deadlocks. Before its data, each exchange sends a header (see mpi.py). A process is *stuck* when
none of its devices can go on until a header comes from another process. If it stays so for a while, it tells everyone
which headers it awaits, and how many it has sent. Some processes are in a deadlock if each awaits only headers that
another of them had not sent when it said that it was stuck.

That holds however old their bulletins are. The first of them to go on would need a header that another sent after its
bulletin, and so that other went on earlier. A process that is merely slow posts nothing, and so is in no deadlock.

The process that finds a deadlock raises, and so is no longer stuck. It first tells the others what it found, or they
might never see the whole cycle.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from mpi4py import MPI


class Route(NamedTuple):
    """The way from one device to another. Each end is a process, and an ordinal among that process's devices."""

    sender: int
    from_device: int
    receiver: int
    to_device: int


Counts = Mapping[Route, int]  # The number of headers on each route since the job began.


class Stuck(NamedTuple):
    awaited: Counts
    sent: Counts


class Deadlock(NamedTuple):
    members: Mapping[int, Stuck]  # What each process in it had posted.


class Failed(NamedTuple):
    runs: Mapping[int, int]  # The number that the failed run has for each other process that takes part.
    cause: str


class Left(NamedTuple):
    sent: Counts


Bulletin = Stuck | Deadlock | Failed | Left


def deadlocked(process: int, stuck: Mapping[int, Stuck]) -> set[int]:
    """The processes that keep `process` waiting for ever, with itself. Empty if one of them may yet go on."""
    found, pending = {process}, [process]
    while pending:
        for route, count in stuck[pending.pop()].awaited.items():
            if route.sender not in stuck or stuck[route.sender].sent.get(route, 0) >= count:
                return set()
            if route.sender not in found:
                found.add(route.sender)
                pending.append(route.sender)
    return found


class Board:
    """This process's copy of everyone's bulletins. They have a communicator of their own."""

    def __init__(self, communicator: Any) -> None:
        self._communicator, self._index = communicator, communicator.Get_rank()
        self._others = [rank for rank in range(communicator.Get_size()) if rank != self._index]
        self._lock = threading.RLock()
        self._sending: list[tuple[int, Any]] = []  # Requests, with their destinations.
        self._stuck: dict[int, Stuck] = {}
        self._deadlock: Mapping[int, Stuck] = {}  # The last that this process was found to be in.
        self.failures: dict[tuple[int, int], str] = {}  # The cause, by the process and the number of the run.
        self.left: dict[int, Counts] = {}

    def post(self, bulletin: Bulletin) -> None:
        with self._lock:
            self._record(self._index, bulletin)
            self._sending += [(rank, self._communicator.isend(bulletin, rank)) for rank in self._others]

    def read(self) -> None:
        """Records the bulletins that have arrived, without waiting for any."""
        with self._lock:
            while self._communicator.Iprobe():
                status = MPI.Status()
                bulletin = self._communicator.recv(status=status)
                self._record(status.Get_source(), bulletin)
            if self._sending:
                self._sending = [(rank, request) for rank, request in self._sending if not request.Test()]

    def _record(self, process: int, bulletin: Bulletin) -> None:
        self._stuck.pop(process, None)
        if isinstance(bulletin, Stuck):
            self._stuck[process] = bulletin
        elif isinstance(bulletin, Deadlock):
            if self._index in bulletin.members:
                self._deadlock = bulletin.members
        elif isinstance(bulletin, Left):
            self.left[process] = bulletin.sent
        elif self._index in bulletin.runs:
            self.failures[process, bulletin.runs[self._index]] = bulletin.cause

    def deadlock(self, own: Stuck) -> set[int]:
        """Says that this process is stuck, and returns the processes that it is in a deadlock with, if any."""
        with self._lock:
            if self._deadlock.get(self._index) != own:
                if self._stuck.get(self._index) != own:
                    self.post(own)
                if not (found := deadlocked(self._index, self._stuck)):
                    return set()
                self.post(Deadlock({process: self._stuck[process] for process in found}))
            return set(self._deadlock) - {self._index}

    @property
    def is_delivered(self) -> bool:
        return all(rank in self.left for rank, _ in self._sending)
