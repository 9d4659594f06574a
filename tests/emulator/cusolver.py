"""Stands in for cuSOLVER's dense routines and cuBLAS's triangular solve, under nvmath-python. SciPy does the work.

The parameters are those of cusolverDn.h and cublas_api.h. A workspace must be what the same problem asked for.
"""

import ctypes
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from emulator.cublas import Result, matrices
from emulator.library import Int, Word, provide, put_int, require
from emulator.streams import Stream, Streams

Letter = Annotated[bytes, ctypes.c_char]
_DTYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
_MOST_ELEMENTS = 2**31 - 1


@dataclass
class Handle:
    stream: int = 0


class SolverHandle(Handle):
    pass


class BlasHandle(Handle):
    pass


def _workspace(m: int, n: int, *others: int) -> int:
    """In elements. Each argument counts, so that a query about another problem gets another answer."""
    require(m * n <= _MOST_ELEMENTS, Result.INVALID_VALUE)
    return 777 + sum(weight * x for weight, x in enumerate((m, n, *others), 1))


class Routines:
    """Those of one dtype."""

    def __init__(self, cuda: Streams, letter: str) -> None:
        self._cuda, self._letter, self._dtype = cuda, letter.lower(), np.dtype(_DTYPES[letter])
        self._real = self._dtype.type(0).real.dtype

    def _matrix(self, address: int, rows: int, columns: int, pitch: int) -> np.ndarray:
        return matrices(self._cuda, address, self._dtype, rows, columns, pitch)

    def _vector(self, address: int, size: int, dtype: Any) -> np.ndarray:
        return matrices(self._cuda, address, dtype, size, 1, size)[:, 0]

    def _stream(self, own: int, kind: type[Handle]) -> Stream:
        return self._cuda._stream(self._cuda._get(own, kind).stream)

    def _queue(
        self, own: int, name: str, work: tuple[int, int, int], status: int, run: Callable[[Any], int]
    ) -> None:
        """`work` is an address, its size and the size wanted. `run` takes SciPy's routine, and gives the status."""
        require(work[1] == work[2], Result.INVALID_VALUE)
        scratch, out = self._vector(work[0], work[1], self._dtype), self._vector(status, 1, np.int32)

        def queued() -> None:
            scratch[...] = np.nan
            out[...] = run(getattr(importlib.import_module("scipy.linalg.lapack"), self._letter + name))

        self._stream(own, SolverHandle).add(queued)

    def potrf_size(self, own: Word, upper: Int, n: Int, a: Word, lda: Int, out: Word) -> None:
        put_int(out, _workspace(n, n, lda, upper))

    def getrf_size(self, own: Word, m: Int, n: Int, a: Word, lda: Int, out: Word) -> None:
        put_int(out, _workspace(m, n, lda))

    geqrf_size = getrf_size

    def orgqr_size(self, own: Word, m: Int, n: Int, k: Int, a: Word, lda: Int, tau: Word, out: Word) -> None:
        put_int(out, _workspace(m, n, lda, k))

    def syevd_size(
        self, own: Word, job: Int, upper: Int, n: Int, a: Word, lda: Int, w: Word, out: Word
    ) -> None:
        put_int(out, _workspace(n, n, lda, job, upper))

    def gesvd_size(self, own: Word, m: Int, n: Int, out: Word) -> None:
        # The real one has been reported right at 18,900 square, and wrong with no error at 19,000.
        require(n <= 18900, Result.INVALID_VALUE)
        put_int(out, _workspace(m, n))

    def potrf(
        self, own: Word, upper: Int, n: Int, a: Word, lda: Int, work: Word, size: Int, status: Word
    ) -> None:
        x = self._matrix(a, n, n, lda)

        def run(routine: Any) -> int:
            x[...], info = routine(x, lower=not upper, clean=False)
            x[np.tril_indices(n, -1) if upper else np.triu_indices(n, 1)] = (
                np.nan
            )  # It may serve as workspace.
            return info

        self._queue(own, "potrf", (work, size, _workspace(n, n, lda, upper)), status, run)

    def getrf(
        self, own: Word, m: Int, n: Int, a: Word, lda: Int, work: Word, pivots: Word, status: Word
    ) -> None:
        x, rows = self._matrix(a, m, n, lda), self._vector(pivots, min(m, n), np.int32)

        def run(routine: Any) -> int:
            x[...], from_zero, info = routine(x)
            rows[...] = from_zero + 1
            return info

        size = _workspace(m, n, lda)  # It is not passed.
        self._queue(own, "getrf", (work, size, size), status, run)

    def geqrf(
        self, own: Word, m: Int, n: Int, a: Word, lda: Int, tau: Word, work: Word, size: Int, status: Word
    ) -> None:
        x, scales = self._matrix(a, m, n, lda), self._vector(tau, min(m, n), self._dtype)

        def run(routine: Any) -> int:
            x[...], scales[...], _, info = routine(x)
            return info

        self._queue(own, "geqrf", (work, size, _workspace(m, n, lda)), status, run)

    def orgqr(
        self,
        own: Word,
        m: Int,
        n: Int,
        k: Int,
        a: Word,
        lda: Int,
        tau: Word,
        work: Word,
        size: Int,
        status: Word,
    ) -> None:
        require(m >= n >= k, Result.INVALID_VALUE)
        x, scales = self._matrix(a, m, n, lda), self._vector(tau, k, self._dtype)

        def run(routine: Any) -> int:
            x[...], _, info = routine(x, scales)
            return info

        name = "ungqr" if self._dtype.kind == "c" else "orgqr"
        self._queue(own, name, (work, size, _workspace(m, n, lda, k)), status, run)

    def syevd(
        self,
        own: Word,
        job: Int,
        upper: Int,
        n: Int,
        a: Word,
        lda: Int,
        w: Word,
        work: Word,
        size: Int,
        status: Word,
    ) -> None:
        x, values = self._matrix(a, n, n, lda), self._vector(w, n, self._real)

        def run(routine: Any) -> int:
            values[...], vectors, info = routine(x, compute_v=job, lower=not upper)
            x[...] = vectors if job else np.nan
            return info

        name = "heevd" if self._dtype.kind == "c" else "syevd"
        self._queue(own, name, (work, size, _workspace(n, n, lda, job, upper)), status, run)

    def gesvd(
        self, own: Word, job: Letter, other_job: Letter, m: Int, n: Int, a: Word, lda: Int, s: Word, u: Word, ldu: Int,
        vh: Word, ldv: Int, work: Word, size: Int, unconverged: Word, status: Word,
    ) -> None:  # fmt: skip
        require(job == other_job and job in b"ASN" and ldu >= m >= n and ldv >= n, Result.INVALID_VALUE)
        require(job != b"A" or m * m <= _MOST_ELEMENTS, Result.INVALID_VALUE)
        x, values = self._matrix(a, m, n, lda), self._vector(s, n, self._real)
        sides = [(u, m, m if job == b"A" else n, ldu), (vh, n, n, ldv)] if job != b"N" else []
        vectors = [self._matrix(*each) for each in sides]

        def run(routine: Any) -> int:
            left, values[...], right, info = routine(x, compute_uv=job != b"N", full_matrices=job == b"A")
            for out, found in zip((x, *vectors), (np.nan, left, right)):
                out[...] = found
            return info

        self._queue(own, "gesvd", (work, size, _workspace(m, n)), status, run)

    def trsm(
        self, own: Word, right: Int, upper: Int, trans: Int, unit: Int, m: Int, n: Int, alpha: Word, a: Word, lda: Int,
        b: Word, ldb: Int,
    ) -> None:  # fmt: skip
        side, scale = (
            n if right else m,
            np.frombuffer(ctypes.string_at(alpha, self._dtype.itemsize), self._dtype)[0],
        )
        triangle, x = self._matrix(a, side, side, lda), self._matrix(b, m, n, ldb)

        def queued() -> None:
            routine = getattr(importlib.import_module("scipy.linalg.blas"), f"{self._letter}trsm")
            x[...] = routine(scale, triangle, x, side=right, lower=not upper, trans_a=trans, diag=unit)

        self._stream(own, BlasHandle).add(queued)


def install(cuda: Streams) -> None:
    def of_handles(kind: type[Handle], *names: str) -> dict[str, Any]:
        def create(out: Word) -> None:
            cuda._new(out, kind())

        def set_stream(own: Word, stream: Word) -> None:
            cuda._get(own, kind).stream = stream

        return dict(zip(names, (create, set_stream)))

    def version(out: Word) -> None:
        put_int(out, 12000)

    solver = {"GetVersion": version, **of_handles(SolverHandle, "DnCreate", "DnSetStream")}
    blas = of_handles(BlasHandle, "Create_v2", "SetStream_v2")
    for letter in _DTYPES:
        routines = Routines(cuda, letter)
        blas[f"{letter}trsm_v2"] = routines.trsm
        for name in ("potrf", "getrf", "geqrf", "orgqr", "syevd", "gesvd"):
            spelt = {"orgqr": "ungqr", "syevd": "heevd"}.get(name, name) if letter in "CZ" else name
            solver[f"Dn{letter}{spelt}"] = getattr(routines, name)
            solver[f"Dn{letter}{spelt}_bufferSize"] = getattr(routines, f"{name}_size")
    provide("libcublas.so.13", {f"cublas{name}": function for name, function in blas.items()})
    provide("libcusolver.so.12", {f"cusolver{name}": function for name, function in solver.items()})
    for name in ("libcusparse.so.12", "libnvJitLink.so.13"):  # The bindings load these with cuSOLVER.
        provide(name, {"unused": version})
