"""The processes of an MPI job, and the bytes that pass between their devices."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from tinyfn.backends.team import ENDED, OutOfStep, Seat, Transfers
from tinyfn.ir.numpy_ops import NDArray

T = TypeVar("T")
MOST_DEVICES = 64  # In one process. A tag names a pair of them, and MPI promises 32,767 tags.
_MOST_BYTES = 1 << 30  # In one message, since a count is a C int.


def _tag(sender: int, receiver: int) -> int:
    return sender * MOST_DEVICES + receiver


class Job:
    """An uncaught exception aborts the job. A process that exits says so, and whoever waits for it raises."""

    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD.Dup()
        self.index, self.count = self._world.Get_rank(), self._world.Get_size()
        self._devices = 1  # The most that a process has.
        self._programs = [0] * self.count  # How many programs with exchanges it has begun with each process.
        self._failed = False  # A device of this process has, in the present program.
        self._abandoned: list[Any] = []  # Requests keep their buffers alive, for MPI may yet use them.
        self._report = sys.excepthook
        if self.count > 1:
            sys.excepthook = self._abort
            atexit.register(self._leave, os.getpid())

    def everyones(self, value: Any) -> list[Any]:
        return self._world.allgather(value)

    def allow_for(self, devices: int) -> None:
        if devices > MOST_DEVICES:
            raise ValueError(
                f"a process of an MPI job can have {MOST_DEVICES} devices, but one has {devices}."
            )
        self._devices = max(self._devices, devices)

    def _abort(self, *exception: Any) -> None:
        print(f"tinyfn: process {self.index} failed, which ends the job.", file=sys.stderr)
        self._report(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
        self._world.Abort(1)

    def _leave(self, process: int) -> None:
        if process != os.getpid() or MPI.Is_finalized():
            return
        note, devices = np.array([0, ENDED], np.int64), range(self._devices)
        tags = [_tag(a, b) for a in devices for b in devices]
        others = [rank for rank in range(self.count) if rank != self.index]
        MPI.Request.Waitall([self._world.Isend(note, rank, tag) for rank in others for tag in tags])

    def begin(self, processes: Iterable[int], tasks: Sequence[Callable[..., T]]) -> list[Callable[..., T]]:
        """Counts a program that these other processes also run. If one of its tasks fails, the rest stop waiting."""
        for index in processes:
            self._programs[index] += 1
        self._failed = False
        return [functools.partial(self._watched, task) for task in tasks]

    def _watched(self, task: Callable[..., T], *arguments: Any) -> T:
        try:
            return task(*arguments)
        except BaseException:
            self._failed = True
            raise

    def meet(self, own: Seat, others: Sequence[Seat], number: int) -> None:
        """Returns once each of `others` has come to the same exchange, in the same run of the program."""
        notes = [np.array([self._programs[other.process], number], np.int64) for other in others]
        sent = [request for other, note in zip(others, notes) for request in self.send(own, other, note)]
        for other, note in zip(others, notes):
            heard = np.empty_like(note)
            self.receive(own, other, heard)
            if heard.tolist() != note.tolist():
                raise OutOfStep(f"process {other.process}", int(heard[1]))
        self.finish(sent)

    def send(self, own: Seat, other: Seat, data: NDArray) -> list[Any]:
        return _in_pieces(self._world.Isend, data, other.process, _tag(own.ordinal, other.ordinal))

    def receive(self, own: Seat, other: Seat, data: NDArray) -> None:
        self.finish(_in_pieces(self._world.Irecv, data, other.process, _tag(other.ordinal, own.ordinal)))

    def finish(self, requests: list[Any]) -> None:
        """MPI's own wait also spins, but it neither lets others use the core nor can be called off."""
        while not MPI.Request.Testall(requests):
            if self._failed:
                self._abandoned += requests
                raise OutOfStep("another device of this process", ENDED)
            os.sched_yield()


def _in_pieces(start: Callable[..., Any], data: NDArray, rank: int, tag: int) -> list[Any]:
    return [start(data[k : k + _MOST_BYTES], rank, tag) for k in range(0, data.size, _MOST_BYTES)]


class MpiLink:
    """Reaches the devices of other processes. A GPU's bytes pass through the host."""

    needs_everyone = False

    def __init__(self, job: Job, seats: Sequence[Seat]) -> None:
        self._job, self._seats = job, seats

    def reaches(self, position: int) -> bool:
        return self._seats[position].processor is None

    def meet(self, position: int, number: int, transfers: Transfers) -> None:
        peers = sorted({peer for peer, _ in transfers if self.reaches(peer)})
        self._job.meet(self._seats[position], [self._seats[peer] for peer in peers], number)

    def transfer(self, position: int, number: int, sends: Transfers, receives: Transfers) -> None:
        job, seats, own = self._job, self._seats, self._seats[position]
        assert own.processor
        self.meet(position, number, [*sends, *receives])
        sent = [
            request
            for peer, span in sends
            for request in job.send(own, seats[peer], own.processor.read(span))
        ]
        for peer, span in receives:
            own.processor.receive(span, lambda data, peer=peer: job.receive(own, seats[peer], data))  # type: ignore[misc]
        job.finish(sent)
