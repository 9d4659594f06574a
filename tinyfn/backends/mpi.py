"""The processes of an MPI job, and the bytes that pass between their devices.

In an exchange, a device sends each of its peers a header and then the bytes, under a tag for that pair of devices. MPI
keeps such messages in order. A header says which run of a program and which exchange it belongs to, so the bytes of an
abandoned run are skipped, and never taken for those of the next.
"""

from __future__ import annotations

import atexit
import functools
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI

from tinyfn import system
from tinyfn.backends.bulletins import Board, Counts, Failed, Left, Route, Stuck
from tinyfn.backends.mail import ENDED, Mail, OutOfStep
from tinyfn.backends.team import Seat, Transfers
from tinyfn.ir.eval.numpy_ops import NDArray

T = TypeVar("T")
MOST_DEVICES = 64  # In one process. A tag names a pair of them, and MPI promises 32,767 tags.
_MOST_BYTES = 1 << 30  # In one message, since a count is a C int.
_ALL_GATHER = -3  # Stands for an exchange's number in `Job.everyones`.
_NO_BYTES = np.empty(0, np.uint8)
_LOOK_SECONDS = 0.05  # How often a device that waits reads the bulletins,
_STUCK_SECONDS = 0.5  # and after how long it posts one. Neither decides whether there is a deadlock.


class _Header(NamedTuple):
    run: int  # Counts the runs of programs that the two processes have begun together.
    number: int  # Of the exchange.
    nbytes: int  # Of the data that follows.


class _Channel:
    """A device's end of its messages to and from a device of another process. One thread uses it at a time."""

    def __init__(self, world: Any, own: Seat, other: Seat) -> None:
        self._world, self.process = world, other.process
        self.outward = Route(own.process, own.ordinal, other.process, other.ordinal)
        self.inward = Route(other.process, other.ordinal, own.process, own.ordinal)
        self._tag_out = own.ordinal * MOST_DEVICES + other.ordinal
        self._tag_in = other.ordinal * MOST_DEVICES + own.ordinal
        self.sent = self.heard = 0  # Counts of headers.
        self._header: _Header | None = None  # One that has arrived, and whose data is next to be received.
        self._requests: list[Any] = []  # They keep their buffers alive, also after their run has failed.

    def _start(self, start: Callable[..., Any], data: NDArray, tag: int) -> None:
        for first in range(0, data.size, _MOST_BYTES):
            self._requests.append(start(data[first : first + _MOST_BYTES], self.process, tag))

    def send(self, run: int, number: int, data: NDArray) -> None:
        self._start(self._world.Isend, np.array([run, number, data.nbytes], np.int64), self._tag_out)
        self._start(self._world.Isend, data, self._tag_out)
        self.sent += 1

    def next_header(self, run: int) -> _Header | None:
        """The next header, if it has arrived, skipping runs before `run`. It stays the next until `receive`."""
        while self._header is None or self._header.run < run:
            if self._header is not None:
                self.receive(np.empty(self._header.nbytes, np.uint8))
            if not self._world.Iprobe(self.process, self._tag_in):
                return None
            self._world.Recv(words := np.empty(len(_Header._fields), np.int64), self.process, self._tag_in)
            self._header, self.heard = _Header(*words.tolist()), self.heard + 1
        return self._header

    def receive(self, data: NDArray) -> None:
        self._start(self._world.Irecv, data, self._tag_in)
        self._header = None

    def is_done(self) -> bool:
        """Whether all that was started has been sent and received."""
        if self._requests and MPI.Request.Testall(self._requests):
            self._requests = []
        return not self._requests


class Job:
    """An MPI job. An uncaught exception aborts it. If a process fails or exits, whoever waits for it raises."""

    def __init__(self) -> None:
        self._world, self._board = MPI.COMM_WORLD.Dup(), Board(MPI.COMM_WORLD.Dup())
        self.index, self.count = self._world.Get_rank(), self._world.Get_size()
        self._runs = [0] * self.count  # How many programs with exchanges it has begun with each process.
        self._channels: dict[tuple[int, int, int], _Channel] = {}
        self._report = sys.excepthook
        if self.count > 1:
            sys.excepthook = self._abort
            atexit.register(self._leave, os.getpid())

    def everyones(self, value: Any) -> list[Any]:
        """Gathers `value` from each process. MPI's own allgather cannot be interrupted, and would hide a deadlock."""
        others = [Seat(index, 0, None) for index in range(self.count) if index != self.index]
        own, mail = Seat(self.index, 0, None), Mail([0])
        sends = dict.fromkeys(others, np.frombuffer(pickle.dumps(value), np.uint8))
        trade = functools.partial(self.trade, mail, 0, own, _ALL_GATHER, sends, dict.fromkeys(others))
        [received] = mail.run(self.begin([seat.process for seat in others], [trade]), linked=True)
        values = [pickle.loads(received[seat].tobytes()) for seat in others]
        return [*values[: self.index], value, *values[self.index :]]

    def check_device_count(self, count: int) -> None:
        if count > MOST_DEVICES:
            raise ValueError(f"a process of an MPI job can have {MOST_DEVICES} devices, but one has {count}.")

    def _abort(self, *exception: Any) -> None:
        print(f"tinyfn: process {self.index} failed, which ends the job.", file=sys.stderr)
        self._report(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
        self._world.Abort(1)

    def _leave(self, process: int) -> None:
        if process != os.getpid() or MPI.Is_finalized():
            return
        self._board.post(Left(self._sent()))
        while not self._board.is_delivered:
            self._board.read()
            system.give_way()

    def _sent(self) -> Counts:
        return {channel.outward: channel.sent for channel in list(self._channels.values())}

    def _count_run(self, processes: Iterable[int]) -> dict[int, int]:
        runs = {index: self._runs[index] + 1 for index in processes}
        self._runs = [runs.get(index, count) for index, count in enumerate(self._runs)]
        return runs

    def begin(self, processes: Iterable[int], tasks: Sequence[Callable[..., T]]) -> list[Callable[..., T]]:
        """Starts a run that `processes` also take part in. Returns `tasks`, wrapped to tell them of a failure."""
        runs = self._count_run(processes)
        return [functools.partial(self._reporting_failure, runs, task) for task in tasks]

    def give_up(self, processes: Iterable[int], error: BaseException) -> None:
        """Called in place of `begin` if a run could not start, so that `processes` do not wait for it."""
        self._post_failure(self._count_run(processes), error)

    def _reporting_failure(self, runs: Mapping[int, int], task: Callable[..., T], *arguments: Any) -> T:
        try:
            return task(*arguments)
        except BaseException as error:
            self._post_failure(runs, error)
            raise

    def _post_failure(self, runs: Mapping[int, int], error: BaseException) -> None:
        self._board.post(Failed(runs, "" if isinstance(error, OutOfStep) else f"{error!r:.500}"))

    def _channel(self, own: Seat, other: Seat) -> _Channel:
        key = own.ordinal, other.process, other.ordinal
        return self._channels.get(key) or self._channels.setdefault(key, _Channel(self._world, own, other))

    def trade(
        self,
        mail: Mail,
        position: int,
        own: Seat,
        number: int,
        sends: Mapping[Seat, NDArray],
        receives: Mapping[Seat, NDArray | None],
    ) -> dict[Seat, NDArray]:
        """Carries out exchange `number` with devices of other processes. Both mappings name the same devices.

        Fills and returns the arrays of bytes in `receives`. None stands for a new one, of whatever size is sent.
        """
        runs, received = self._runs, {}
        channels = {seat: self._channel(own, seat) for seat in sends}
        self._read_bulletins(runs, channels.values(), {})
        for seat, channel in channels.items():
            channel.send(runs[seat.process], number, sends[seat])
        # A peer's bytes are taken as soon as its header comes, so only a wait for a header can be part of a deadlock.
        unheard, began = dict(channels), time.monotonic()
        looked = began
        while True:
            for seat, channel in list(unheard.items()):
                if header := channel.next_header(runs[seat.process]):
                    data = np.empty(header.nbytes, np.uint8) if receives[seat] is None else receives[seat]
                    assert data is not None
                    if header != (runs[seat.process], number, data.nbytes):
                        raise OutOfStep(f"process {seat.process}", header.number)
                    channel.receive(data)
                    received[seat] = data
                    del unheard[seat]
            if all([channel.is_done() for channel in channels.values()]) and not unheard:
                mail.remote_waits.pop(position, None)
                return received
            mail.check()
            if (now := time.monotonic()) - looked > _LOOK_SECONDS:
                looked, awaited = now, {channel.inward: channel.heard + 1 for channel in unheard.values()}
                self._read_bulletins(runs, channels.values(), awaited)
                mail.remote_waits.pop(position, None)
                if awaited and now - began > _STUCK_SECONDS:
                    mail.remote_waits[position] = awaited
                    self._look_for_deadlock(mail, number)
            system.give_way()  # MPI's own wait spins too, but it keeps the core and cannot be cancelled.

    def _read_bulletins(self, runs: Sequence[int], channels: Iterable[_Channel], awaited: Counts) -> None:
        """Raises if a peer has given up this run, or has left without sending a header that is awaited."""
        board = self._board
        board.read()
        for process in {channel.process for channel in channels} if board.failures else ():
            if cause := board.failures.get((process, runs[process])):
                raise RuntimeError(f"process {process} failed in this call, with {cause}.")
            if cause is not None:
                raise OutOfStep(f"process {process}", ENDED)
        for route, count in awaited.items():
            if route.sender in board.left and board.left[route.sender].get(route, 0) < count:
                raise OutOfStep(f"process {route.sender}", ENDED)

    def _look_for_deadlock(self, mail: Mail, number: int) -> None:
        awaited = {route: count for each in mail.blocking_remote_waits() for route, count in each.items()}
        if awaited and (others := self._board.deadlock(Stuck(awaited, self._sent()))):
            raise OutOfStep(f"processes wait for one another in a circle: process {min(others)}", number)


class MpiLink:
    """Reaches the devices of other processes. A GPU's bytes pass through the host."""

    needs_everyone = False

    def __init__(self, job: Job, seats: Sequence[Seat]) -> None:
        self._job, self._seats = job, seats

    def reaches(self, position: int) -> bool:
        return self._seats[position].processor is None

    def transfer(self, mail: Mail, position: int, number: int, sends: Transfers, receives: Transfers) -> None:
        seats, own = self._seats, self._seats[position]
        processor = own.processor
        assert processor
        nothing = {seats[peer]: _NO_BYTES for peer, _ in [*sends, *receives]}
        outgoing = {seats[peer]: processor.read(span) for peer, span in sends}
        incoming = {
            seats[peer]: span if isinstance(span, np.ndarray) else np.empty(span.nbytes, np.uint8)
            for peer, span in receives
        }
        self._job.trade(mail, position, own, number, nothing | outgoing, nothing | incoming)
        for peer, span in receives:
            if (data := incoming[seats[peer]]) is not span:
                processor.receive(span, functools.partial(np.copyto, src=data))
