"""Stands in for cuBLASLt, under nvmath-python. It refuses what NVIDIA's manual forbids, and computes with NumPy."""

import ctypes
import enum
import struct
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from emulator.library import Int, Word, provide, put_int, require
from emulator.streams import Streams

# Numbered as in library_types.h, cublas_api.h and cublasLt.h.
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
# The supported types of the arithmetic, of the scalars, of the operands and of the result.
_COMBINATIONS = {
    (68, 0, 0, 0),
    (77, 0, 0, 0),
    (70, 1, 1, 1),
    (68, 0, 2, 2),
    (68, 0, 2, 0),
    (68, 0, 14, 14),
    (68, 0, 14, 0),
}
_IN_TF32 = 77
_TRANSA, _TRANSB, _BATCH_COUNT, _BATCH_OFFSET, _MOST_WORKSPACE, _REDUCTIONS, _ALIGNMENT_OF_A = (
    3,
    4,
    5,
    6,
    1,
    3,
    5,
)
_WANTED_WORKSPACE, _ALGORITHM = 1024, 0x51
_LONGEST_STACK = 65535
_HEURISTIC = struct.Struct("QQ48xQi")  # An algorithm with its alignment, its workspace, a status.


class Result(enum.IntEnum):
    INVALID_VALUE = 7
    NOT_SUPPORTED = 15


def matrices(cuda: Streams, address: int, dtype: Any, rows: int, columns: int, pitch: int) -> np.ndarray:
    """A view of a matrix by columns, which must lie in the current device's memory."""
    itemsize = np.dtype(dtype).itemsize
    require(min(rows, columns) > 0 and pitch >= rows and not address % itemsize, Result.INVALID_VALUE)
    nbytes = ((columns - 1) * pitch + rows) * itemsize
    require(cuda.heaps[cuda.device].holds(address, nbytes), Result.INVALID_VALUE)
    memory = np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype)
    return np.lib.stride_tricks.as_strided(memory, (rows, columns), (itemsize, pitch * itemsize))


@dataclass
class Attributes:
    """A description, a layout or a preference."""

    given: tuple[int, ...]
    sizes: dict[int, int]  # Of the attributes that it knows.
    values: dict[int, int] = field(default_factory=dict)


class Handle:
    pass


class CublasLt:
    def __init__(self, cuda: Streams) -> None:
        self._cuda = cuda

    def _get(self, handle: int) -> Attributes:
        return self._cuda._get(handle, Attributes)

    def create(self, out: Word) -> None:
        self._cuda._new(out, Handle())

    def describe(self, out: Word, arithmetic: Int, scalars: Int) -> None:
        self._cuda._new(out, Attributes((arithmetic, scalars), {_TRANSA: 4, _TRANSB: 4}))

    def lay_out(self, out: Word, type: Int, rows: Word, columns: Word, pitch: Word) -> None:
        self._cuda._new(out, Attributes((type, rows, columns, pitch), {_BATCH_COUNT: 4, _BATCH_OFFSET: 8}))

    def prefer(self, out: Word) -> None:
        alignments = {_ALIGNMENT_OF_A + k: 4 for k in range(4)}
        self._cuda._new(out, Attributes((), {_MOST_WORKSPACE: 8, _REDUCTIONS: 4, **alignments}))

    def destroy(self, handle: Word) -> None:
        self._cuda._take(handle, Attributes)

    def set(self, handle: Word, name: Int, address: Word, size: Word) -> None:
        require(self._get(handle).sizes.get(name) == size, Result.INVALID_VALUE)
        self._get(handle).values[name] = int.from_bytes(ctypes.string_at(address, size), "little")

    def choose(
        self,
        own: Word,
        how: Word,
        a: Word,
        b: Word,
        c: Word,
        d: Word,
        wishes: Word,
        most: Int,
        out: Word,
        count: Word,
    ) -> None:
        self._cuda._get(own, Handle)
        types, wanted = [self._get(x).given[0] for x in (a, b, c, d)], self._get(wishes).values
        require((*self._get(how).given, types[0], types[3]) in _COMBINATIONS, Result.NOT_SUPPORTED)
        require(types[0] == types[1] and types[2] == types[3] and most >= 1, Result.INVALID_VALUE)
        counts = {self._get(x).values.get(_BATCH_COUNT, 1) for x in (a, b, c, d)}
        require(len(counts) == 1, Result.INVALID_VALUE)
        require(max(counts) <= _LONGEST_STACK, Result.NOT_SUPPORTED)
        alignment = max(wanted.get(_ALIGNMENT_OF_A + k, 256) for k in range(4))
        workspace = min(_WANTED_WORKSPACE, wanted.get(_MOST_WORKSPACE, 0))
        ctypes.memmove(out, _HEURISTIC.pack(_ALGORITHM, alignment, workspace, 0), _HEURISTIC.size)
        put_int(count, 1)

    def _stack(self, address: int, handle: int, alignment: int) -> list[np.ndarray]:
        layout = self._get(handle)
        dtype, (_, rows, columns, pitch) = np.dtype(_DTYPES[layout.given[0]]), layout.given
        step = layout.values.get(_BATCH_OFFSET, 0) * dtype.itemsize
        require(not any(x % alignment for x in (address, step, pitch * dtype.itemsize)), Result.NOT_SUPPORTED)
        starts = [address + k * step for k in range(layout.values.get(_BATCH_COUNT, 1))]
        return [matrices(self._cuda, start, dtype, rows, columns, pitch) for start in starts]

    def multiply(
        self, own: Word, how: Word, alpha: Word, a: Word, of_a: Word, b: Word, of_b: Word, beta: Word, c: Word,
        of_c: Word, d: Word, of_d: Word, algorithm: Word, workspace: Word, nbytes: Word, stream: Word,
    ) -> None:  # fmt: skip
        cuda, description = self._cuda, self._get(how)
        cuda._get(own, Handle)
        name, alignment, wanted, _ = _HEURISTIC.unpack(ctypes.string_at(algorithm, _HEURISTIC.size))
        require(name == _ALGORITHM and nbytes >= wanted and not workspace % 256, Result.INVALID_VALUE)
        require(
            cuda.heaps[cuda.device].holds(workspace, nbytes) and (c, of_c) == (d, of_d), Result.INVALID_VALUE
        )
        scalar = np.dtype(_DTYPES[description.given[1]])
        scalars = [np.frombuffer(ctypes.string_at(x, scalar.itemsize), scalar)[0] for x in (alpha, beta)]
        require(scalars == [1, 0], Result.NOT_SUPPORTED)
        stacks = [self._stack(*each, alignment) for each in ((a, of_a), (b, of_b), (d, of_d))]
        require(len(set(map(len, stacks))) == 1, Result.INVALID_VALUE)
        for x, y, out in zip(*stacks):
            x, y = (
                each.T if description.values.get(flag) else each
                for each, flag in ((x, _TRANSA), (y, _TRANSB))
            )
            require(x.shape[1] == y.shape[0] and out.shape == (x.shape[0], y.shape[1]), Result.INVALID_VALUE)
            require(not np.shares_memory(out, x) and not np.shares_memory(out, y), Result.INVALID_VALUE)
            cuda._stream(stream).add(partial(_product, x, y, out, description.given[0] == _IN_TF32))


def _product(x: np.ndarray, y: np.ndarray, out: np.ndarray, is_coarse: bool) -> None:
    if is_coarse:
        x, y = ((each.view(np.uint32) & ~np.uint32(0x1FFF)).view(np.float32) for each in (x, y))
    with np.errstate(all="ignore"):
        out[...] = x.astype(np.float64) @ y.astype(np.float64)


def install(cuda: Streams) -> None:
    lt = CublasLt(cuda)
    functions = {
        "GetVersion": lambda: 130000,
        "Create": lt.create,
        "MatmulDescCreate": lt.describe,
        "MatrixLayoutCreate": lt.lay_out,
        "MatmulPreferenceCreate": lt.prefer,
        "MatmulPreferenceDestroy": lt.destroy,
        **{f"{kind}SetAttribute": lt.set for kind in ("MatmulDesc", "MatrixLayout", "MatmulPreference")},
        "MatmulAlgoGetHeuristic": lt.choose,
        "Matmul": lt.multiply,
    }
    provide("libcublasLt.so.13", {f"cublasLt{name}": function for name, function in functions.items()})
