"""Exchanges between NVIDIA GPUs, through NCCL on each GPU's own stream. All but sums are sends and receives."""

from __future__ import annotations

import atexit
import functools
import importlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyfn.backends.gpu.memory import Span
from tinyfn.backends.gpu.processor import Gpu
from tinyfn.backends.gpu.streams import StreamDriver
from tinyfn.backends.mail import Mail
from tinyfn.backends.team import Seat, Transfers
from tinyfn.ir.args import Across, Exchange
from tinyfn.ir.eval.numpy_ops import NDArray

if TYPE_CHECKING:
    from tinyfn.backends.mpi import Job

Ranks = tuple[Seat, ...]  # The GPUs of a communicator, in order.
_ID_BYTES = 128
_NO_BYTES = np.empty(0, np.uint8)

# A communicator takes much memory, so meshes share them.
_communicators: dict[tuple[Ranks, Seat], Any] = {}
_ids: dict[Ranks, NDArray] = {}
_lock = threading.Lock()


@functools.cache
def _nccl() -> Any:
    try:
        nccl = importlib.import_module("nccl.bindings.nccl")
        nccl.get_version()  # This loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        raise RuntimeError(
            f"collectives between NVIDIA GPUs need NCCL ({error}). Run: pip install 'tinyfn[nccl]'"
        ) from error
    return nccl


@functools.cache
def _driver(seat: Seat) -> StreamDriver:
    """The seat's driver. The process waits for it at exit, since other GPUs may still await what it sends."""
    assert isinstance(seat.processor, Gpu) and isinstance(seat.processor.driver, StreamDriver)
    atexit.register(seat.processor.synchronize)
    return seat.processor.driver


class NcclLink:
    """A `Link` over NCCL. That would hang if a GPU never came, so an exchange's devices first meet on the host."""

    needs_everyone = True

    def __init__(self, job: Job | None, seats: Sequence[Seat]) -> None:
        self._job, self._seats = job, seats

    def reaches(self, position: int) -> bool:
        return True

    def _meet(self, mail: Mail, position: int, number: int, peers: Sequence[int]) -> tuple[Any, int]:
        """The communicator of `peers`, and this GPU's stream."""
        own, ranks = self._seats[position], tuple([self._seats[peer] for peer in peers])
        nccl, driver = _nccl(), _driver(own)
        if self._job:
            nothing = {seat: _NO_BYTES for seat in ranks if not seat.processor}
            self._job.trade(mail, position, own, number, nothing, nothing)
        if (ranks, own) not in _communicators:
            with driver.current():
                name = bytearray(self._id(mail, position, number, ranks).data)
                _communicators[ranks, own] = nccl.comm_init_rank(len(ranks), name, ranks.index(own))
        return _communicators[ranks, own], int(driver.stream)

    def add(
        self, mail: Mail, position: int, peers: Sequence[int], exchange: Exchange, operand: Span, result: Span
    ) -> None:
        where, nccl = self._meet(mail, position, exchange.number, peers), _nccl()
        dtype = exchange.results[0].dtype
        collective = nccl.all_reduce if exchange.collective.kind is Across.SUM else nccl.reduce_scatter
        elements = result.nbytes // dtype.itemsize, getattr(nccl.DataType, str(dtype).capitalize())
        with _driver(self._seats[position]).current():
            collective(operand.address, result.address, *elements, nccl.RedOp.Sum, *where)

    def transfer(self, mail: Mail, position: int, number: int, sends: Transfers, receives: Transfers) -> None:
        """Both lists name every GPU along the axis, in order, so an index into them is an NCCL rank."""
        where, nccl = self._meet(mail, position, number, [peer for peer, _ in sends]), _nccl()
        with _driver(self._seats[position]).current():
            nccl.group_start()
            try:
                for start, transfers in ((nccl.send, sends), (nccl.recv, receives)):
                    for rank, (_, span) in enumerate(transfers):
                        if span.nbytes:
                            start(span.address, span.nbytes, nccl.DataType.Uint8, rank, *where)
            finally:
                nccl.group_end()

    def _id(self, mail: Mail, position: int, number: int, ranks: Ranks) -> NDArray:
        """The unique id of a new communicator. The first rank's process makes it, and sends it to the others."""
        job, first, own = self._job, ranks[0], self._seats[position]
        if job and not first.processor:
            received = np.empty(_ID_BYTES, np.uint8)
            job.trade(mail, position, own, number, {first: _NO_BYTES}, {first: received})
            return received
        with _lock:
            if ranks not in _ids:
                _ids[ranks] = np.frombuffer(bytes(_nccl().get_unique_id()), np.uint8)
        if job and own == first:
            others = [seat for seat in ranks if not seat.processor]
            sends, receives = (dict.fromkeys(others, data) for data in (_ids[ranks], _NO_BYTES))
            job.trade(mail, position, own, number, sends, receives)
        return _ids[ranks]
