"""Joins the processes that `mpiexec` started into one job, with one list of devices."""

from __future__ import annotations

import os

from tinyfn.core import devices

__all__ = ["initialize", "is_initialized"]

_SET_BY_LAUNCHERS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")


def initialize() -> None:
    """Every process calls this before it uses a device. Without `mpiexec`, the job has one, and needs no MPI."""
    if is_initialized():
        return
    try:
        from tinyfn.backends.mpi import Job
    except (ImportError, RuntimeError) as error:  # mpi4py is missing, or finds no library.
        if os.environ.keys().isdisjoint(_SET_BY_LAUNCHERS):
            return
        raise RuntimeError(f"many processes need MPI ({error}). Run: pip install 'tinyfn[mpi]'") from error
    devices.join(Job())


def is_initialized() -> bool:
    """Whether `initialize` has joined this process to an MPI job."""
    return devices.process.job is not None
