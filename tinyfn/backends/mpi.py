"""The processes of an MPI job, and the bytes that pass between their devices."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from tinyfn.backends.team import ENDED, OutOfStep, Seat, Transfers
from tinyfn.ir.numpy_ops import NDArray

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
        note, devices = np.array(ENDED, np.int64), range(self._devices)
        tags = [_tag(a, b) for a in devices for b in devices]
        others = [rank for rank in range(self.count) if rank != self.index]
        MPI.Request.Waitall([self._world.Isend(note, rank, tag) for rank in others for tag in tags])

    def meet(self, own: Seat, others: Sequence[Seat], number: int) -> None:
        """Returns once each of `others` has come to the same exchange."""
        said, heard = np.array(number, np.int64), np.empty((), np.int64)
        sent = [self._world.Isend(said, other.process, _tag(own.ordinal, other.ordinal)) for other in others]
        for other in others:
            self._world.Recv(heard, other.process, _tag(other.ordinal, own.ordinal))
            if heard != number:
                raise OutOfStep(f"process {other.process}", int(heard))
        MPI.Request.Waitall(sent)

    def send(self, own: Seat, other: Seat, data: NDArray) -> list[Any]:
        return _in_pieces(self._world.Isend, data, other.process, _tag(own.ordinal, other.ordinal))

    def receive(self, own: Seat, other: Seat, data: NDArray) -> None:
        self.finish(_in_pieces(self._world.Irecv, data, other.process, _tag(other.ordinal, own.ordinal)))

    def finish(self, requests: list[Any]) -> None:
        MPI.Request.Waitall(requests)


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
