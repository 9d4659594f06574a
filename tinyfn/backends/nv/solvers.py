"""Decompositions through cuSOLVER, and triangular solves through cuBLAS. Their arguments follow LAPACK's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyfn.ir.args import Routine
from tinyfn.ir.eval.lapack import stack_size, symbol_of

ROUTINES = ("trsm", "potrf", "getrf", "geqrf", "orgqr", "syevd", "gesdd")
# Numbered as in cublasFillMode_t, cublasOperation_t, cublasDiagType_t, cusolverEigMode_t and cublasSideMode_t.
_TRIANGLES, _TRANSPOSES, _DIAGONALS, _JOBS = (
    {x: k for k, x in enumerate(each)} for each in ("LU", "NT", "NU", "NV")
)
_FROM_THE_RIGHT = 1


class Solvers:
    """Its methods expect their GPU's context to be current."""

    def __init__(self, solver: Any, blas: Any, stream: int) -> None:
        self._solver, self._blas = solver, blas
        self._handle, self._blas_handle = solver.create(), blas.create()
        solver.set_stream(self._handle, stream)
        blas.set_stream(self._blas_handle, stream)

    def run(self, routine: Routine, addresses: Sequence[int], workspace: Callable[[int], int]) -> None:
        """The first result already holds the first operand. A stack takes a call for each matrix."""
        count, results, itemsize = stack_size(routine), routine.results, routine.dtype.itemsize
        # A second operand is a triangle, or the scales of some reflectors.
        second = [routine.n**2 if routine.name == "trsm" else routine.k] * (len(addresses) - len(results) - 1)
        steps = [*(size * itemsize for size in second), *(x.nbytes // count for x in results)]
        lent: dict[int, int] = {}

        def work(size: int) -> tuple[int, int]:
            if size not in lent:
                lent[size] = workspace(size * itemsize)
            return lent[size], size

        for k in range(count):
            self._one(routine, [address + k * step for address, step in zip(addresses[1:], steps)], work)

    def _one(self, routine: Routine, buffers: Sequence[int], work: Callable[[int], tuple[int, int]]) -> None:
        name, flags, dtype, m, n, k, _ = routine
        symbol = symbol_of("gesvd" if name == "gesdd" else name, dtype)
        if name == "trsm":
            (a, b), one = buffers, np.ones(1, dtype.storage)
            modes = _FROM_THE_RIGHT, _TRIANGLES[flags[0]], _TRANSPOSES[flags[1]], _DIAGONALS[flags[2]]
            getattr(self._blas, symbol)(self._blas_handle, *modes, m, n, one.ctypes.data, a, n, b, m)
            return

        def call(*arguments: int) -> None:
            getattr(self._solver, symbol)(self._handle, *arguments, buffers[-1])  # The last takes the status.

        def room(*arguments: int) -> tuple[int, int]:
            return work(getattr(self._solver, f"{symbol}_buffer_size")(self._handle, *arguments))

        given: tuple[int, ...]
        match name, buffers:
            case "potrf", [a, _]:
                given = _TRIANGLES[flags], n, a, n
                call(*given, *room(*given))
            case "getrf", [a, pivots, _]:
                call(m, n, a, m, room(m, n, a, m)[0], pivots)
            case "geqrf", [a, scales, _]:
                call(m, n, a, m, scales, *room(m, n, a, m))
            case "orgqr", [scales, a, _]:
                given = m, n, k, a, m, scales
                call(*given, *room(*given))
            case "syevd", [a, values, _]:
                given = _JOBS[flags[0]], _TRIANGLES[flags[1]], n, a, n, values
                call(*given, *room(*given))
            case "gesdd", [a, values, u, vh, _]:  # Without vectors their pitches must still be valid.
                call(ord(flags), ord(flags), m, n, a, m, values, u, m, vh, n, *room(m, n), 0)
            case _:
                raise AssertionError(routine)
