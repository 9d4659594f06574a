"""Stands in for NCCL's sums and its grouped sends and receives, under nccl4py. Between processes, a message is a file.

Where NCCL would wait for ever, because a peer never makes the matching call, this fails after a while.
"""

import ctypes
import enum
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emulator import machine
from emulator.library import Int, Word, provide, put_int, require
from emulator.streams import Stream, Streams

_ID_BYTES, _UINT8 = 128, 1
_NUMBERS = {2: "i4", 3: "u4", 4: "i8", 5: "u8", 7: "f4", 8: "f8"}  # As in ncclDataType_t.
_PATIENCE_SECONDS = 300
# The id is passed by value, which the library's one signature cannot forward.
_SHIMS = """
struct Id { char bytes[128]; };
extern "C" int ncclCommInitRank(long out, int ranks, Id id, int rank) {
  return join(out, ranks, (long)&id, rank, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}
extern "C" const char* ncclGetErrorString(int) { return "the emulator refused the call"; }
extern "C" const char* ncclGetLastError(void*) { return ""; }
"""


class Result(enum.IntEnum):
    INVALID_ARGUMENT = 4
    INVALID_USAGE = 5
    REMOTE_ERROR = 6


@dataclass
class Communicator:
    name: str
    rank: int
    places: list[tuple[int, int]] = field(default_factory=list)  # Each rank's process and device.
    counts: Counter[tuple[bool, int]] = field(default_factory=Counter)

    def next_message(self, sending: bool, peer: int) -> str:
        self.counts[sending, peer] += 1
        ends = (self.rank, peer) if sending else (peer, self.rank)
        return f"{self.name}-{ends[0]}-{ends[1]}-{self.counts[sending, peer]}"


class Transfer(NamedTuple):
    sending: bool
    message: str
    address: int
    nbytes: int
    stream: Stream
    is_near: bool


class Nccl:
    def __init__(self, cuda: Streams) -> None:
        self._cuda, self._folder = cuda, Path(cuda.settings.cache) / "messages"
        self._posted = threading.Condition(machine.LOCK)
        self._messages: dict[str, tuple[int, Callable[[], bytes]]] = {}

    def _wait(self, ready: Callable[[], bool]) -> None:
        """Lets other threads call meanwhile."""
        self._posted.notify_all()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not ready():
            require(time.monotonic() < deadline, Result.REMOTE_ERROR)
            self._posted.wait(0.01)

    def _write(self, message: str, data: bytes) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (unfinished := self._folder / f"{message}.part").write_bytes(data)
        unfinished.replace(self._folder / message)

    def _read(self, message: str) -> bytes:
        self._wait((path := self._folder / message).exists)
        data = path.read_bytes()
        path.unlink()
        return data

    def version(self, out: Word) -> None:
        put_int(out, 22807)

    def unique_id(self, out: Word) -> None:
        ctypes.memmove(out, uuid.uuid4().hex.encode().rjust(_ID_BYTES, b"\0"), _ID_BYTES)

    def join(self, out: Word, ranks: Int, name: Word, rank: Int) -> None:
        require(0 <= rank < ranks, Result.INVALID_ARGUMENT)
        own = Communicator(ctypes.string_at(name, _ID_BYTES).lstrip(b"\0").decode(), rank)
        for peer in range(ranks):
            self._write(own.next_message(True, peer), f"{os.getpid()} {self._cuda.device}".encode())
        for peer in range(ranks):
            process, device = map(int, self._read(own.next_message(False, peer)).split())
            own.places.append((process, device))
        require(len(set(own.places)) == ranks, Result.INVALID_USAGE)
        self._cuda._new(out, own)

    def start_group(self) -> None:
        self._cuda.thread.group = []

    def _add(self, sending: bool, address: int, count: int, type: int, peer: int, *handles: int) -> None:
        cuda = self._cuda
        own, stream = cuda._get(handles[0], Communicator), cuda._stream(handles[1])
        require(type == _UINT8 and 0 <= peer < len(own.places), Result.INVALID_ARGUMENT)
        require(cuda.heaps[cuda.device].holds(address, count), Result.INVALID_ARGUMENT)
        require(hasattr(cuda.thread, "group"), Result.INVALID_USAGE)
        is_near = own.places[peer][0] == os.getpid()
        cuda.thread.group.append(
            Transfer(sending, own.next_message(sending, peer), address, count, stream, is_near)
        )

    def send(self, address: Word, count: Word, type: Int, peer: Int, handle: Word, stream: Word) -> None:
        self._add(True, address, count, type, peer, handle, stream)

    def receive(self, address: Word, count: Word, type: Int, peer: Int, handle: Word, stream: Word) -> None:
        self._add(False, address, count, type, peer, handle, stream)

    def _start_send(self, transfer: Transfer) -> None:
        stream, sent = transfer.stream, list[bytes]()
        stream.add(lambda: sent.append(ctypes.string_at(transfer.address, transfer.nbytes)))
        run = partial(stream.run_until, stream.submitted)

        def fetch() -> bytes:
            run()
            return sent.pop()

        if transfer.is_near:
            self._messages[transfer.message] = transfer.nbytes, fetch
        else:
            self._write(transfer.message, fetch())

    def _start_receive(self, transfer: Transfer) -> None:
        if transfer.is_near:
            self._wait(lambda: transfer.message in self._messages)
            nbytes, fetch = self._messages.pop(transfer.message)
        else:
            data = self._read(transfer.message)
            nbytes, fetch = len(data), lambda: data
        require(nbytes == transfer.nbytes, Result.INVALID_USAGE)
        transfer.stream.add(lambda: ctypes.memmove(transfer.address, fetch(), nbytes))

    def end_group(self) -> None:
        group: list[Transfer] = vars(self._cuda.thread).pop("group")
        for transfer in sorted(group, key=lambda transfer: not transfer.sending):
            (self._start_send if transfer.sending else self._start_receive)(transfer)
        sent = [transfer.message for transfer in group if transfer.sending]
        self._wait(lambda: not any(name in self._messages or (self._folder / name).exists() for name in sent))

    def _sum(
        self, scatters: bool, source: int, to: int, count: int, type: int, op: int, *handles: int
    ) -> None:
        """Every rank sends its terms to every other, which adds them in the order of the ranks."""
        cuda = self._cuda
        own, stream = cuda._get(handles[0], Communicator), cuda._stream(handles[1])
        require(type in _NUMBERS and op == 0, Result.INVALID_ARGUMENT)
        terms = np.empty((len(own.places), count), _NUMBERS[type])
        nbytes, heap = terms[0].nbytes, cuda.heaps[cuda.device]
        require(heap.holds(source, terms.nbytes if scatters else nbytes), Result.INVALID_ARGUMENT)
        require(heap.holds(to, nbytes), Result.INVALID_ARGUMENT)
        is_apart = to + nbytes <= source or source + (terms.nbytes if scatters else nbytes) <= to
        require(is_apart or to == source + scatters * own.rank * nbytes, Result.INVALID_ARGUMENT)
        cuda.thread.group = [
            Transfer(
                sending, own.next_message(sending, peer), address, nbytes, stream, process == os.getpid()
            )
            for peer, (process, _) in enumerate(own.places)
            for sending, address in (
                (True, source + scatters * peer * nbytes),
                (False, terms[peer].ctypes.data),
            )
        ]
        self.end_group()
        stream.add(lambda: ctypes.memmove(to, terms.sum(0, terms.dtype).tobytes(), nbytes))

    def all_reduce(
        self, source: Word, to: Word, count: Word, type: Int, op: Int, own: Word, stream: Word
    ) -> None:
        self._sum(False, source, to, count, type, op, own, stream)

    def scatter(
        self, source: Word, to: Word, count: Word, type: Int, op: Int, own: Word, stream: Word
    ) -> None:
        self._sum(True, source, to, count, type, op, own, stream)


def install(cuda: Streams) -> None:
    nccl = Nccl(cuda)
    functions: dict[str, Callable[..., None]] = {
        "ncclGetVersion": nccl.version,
        "ncclGetUniqueId": nccl.unique_id,
        "join": nccl.join,
        "ncclGroupStart": nccl.start_group,
        "ncclGroupEnd": nccl.end_group,
        "ncclAllReduce": nccl.all_reduce,
        "ncclReduceScatter": nccl.scatter,
        "ncclSend": nccl.send,
        "ncclRecv": nccl.receive,
    }
    provide("libnccl.so.2", functions, _SHIMS)
