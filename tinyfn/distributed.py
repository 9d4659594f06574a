"""Joins the processes that `mpiexec` started into one job, with one list of devices."""

from __future__ import annotations

from tinyfn.core import devices

__all__ = ["initialize", "is_initialized"]


def initialize() -> None:
    """Every process calls this before it uses a device. Without `mpiexec`, the job has one process."""
    if is_initialized():
        return
    try:
        from tinyfn.backends.mpi import Job
    except ImportError as error:
        raise RuntimeError(f"many processes need MPI ({error}). Run: pip install 'tinyfn[mpi]'") from error
    devices.join(Job())


def is_initialized() -> bool:
    return devices.process.job is not None
