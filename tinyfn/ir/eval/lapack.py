"""LAPACK, as SciPy ships it: where each routine is, what it is passed, and how Python calls it.

Fortran takes every argument by its address. So a call is a list of constants and of buffers, which compiled code for
the CPU reads too. SciPy is imported when the first routine is compiled or run.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinyfn.ir import dtypes
from tinyfn.ir.args import Routine, Type
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray

_LETTERS = {dtypes.float32: "s", dtypes.float64: "d", dtypes.complex64: "c", dtypes.complex128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}
_IN_BLAS = ("trsm", "trsv")
MOST_ELEMENTS = 2**31 - 1  # LAPACK counts in 32 bits, and so does cuSOLVER.


class Signature(NamedTuple):
    """How to call a routine on one matrix. The buffers are numbered: the operands, the results, the workspace."""

    symbol: str
    arguments: tuple[bytes | int, ...]  # The content of a constant, or the number of a buffer.
    workspace: tuple[Type, ...]


class _Buffer(NamedTuple):
    number: int


class _Work(NamedTuple):
    """Workspace. Without a size, the routine is asked what it wants, and the size is passed after the address."""

    dtype: DType
    size: int | None = None


def symbol_of(name: str, dtype: DType) -> str:
    return _LETTERS[dtype] + (_COMPLEX_NAMES.get(name, name) if dtype.is_complex else name)


def _operand_count(routine: Routine) -> int:
    return 2 if routine.name in ("trsm", "orgqr") else 1


def _arguments(routine: Routine) -> tuple[str, list[Any]]:
    """The routine's name and its arguments, in the order of LAPACK's manual."""
    name, flags, dtype, m, n, k, results = routine
    other, (a, *made) = _Buffer(1), [_Buffer(_operand_count(routine) + at) for at in range(len(results))]
    real, least, work = dtypes.REAL_PART.get(dtype, dtype), min(m, n), _Work(dtype)

    def if_complex(size: int | None) -> list[_Work]:
        return [_Work(real, size)] if dtype.is_complex else []

    match name:  # The last result, where there are several, is the status: 0 for success.
        case "trsm" if m == 1:
            triangle, transposed, unit = list(flags)
            return "trsv", [triangle, "N" if transposed == "T" else "T", unit, n, other, n, a, 1]
        case "trsm":
            return name, ["R", *flags, m, n, np.ones((), dtype.storage).tobytes(), other, n, a, m]
        case "potrf":
            return name, [flags, n, a, n, *made]
        case "getrf":
            return name, [m, n, a, m, *made]
        case "geqrf":
            return name, [m, n, a, m, made[0], work, made[1]]
        case "geqp3":
            return name, [m, n, a, m, *made[:2], work, *if_complex(2 * n), made[2]]
        case "orgqr":
            return name, [m, n, k, a, m, other, work, *made]
        case "syevd":
            return name, [*flags, n, a, n, made[0], work, *if_complex(None), _Work(dtypes.int32), made[1]]
        case "gesdd":
            values, u, vh, status = made
            reals = 7 * least if flags == "N" else least * max(5 * least + 7, 2 * (m + n) + 1)
            spaces = [work, *if_complex(reals), _Work(dtypes.int32, 8 * least)]
            return name, [flags, m, n, a, m, values, u, m, vh, max(k, 1), *spaces, status]
        case "geev":
            *parts, vectors, status = made
            spaces = [work, *if_complex(2 * n)]
            return name, [*flags, n, a, n, *parts, _Work(dtype, 1), 1, vectors, n, *spaces, status]
        case "gees":
            unused = _Work(dtypes.int32, n)  # For what only sorting the eigenvalues needs.
            eigenvalues = [_Work(dtype, n)] * (1 if dtype.is_complex else 2)
            spaces = [work, *if_complex(n), unused]
            return name, [*flags, unused, n, a, n, unused, *eigenvalues, made[0], n, *spaces, made[1]]
    raise AssertionError(routine)


@functools.cache
def address(symbol: str) -> int:
    """Of the C function that SciPy exports for Cython. It needs no GIL."""
    module = importlib.import_module(f"scipy.linalg.cython_{'blas' if symbol[1:] in _IN_BLAS else 'lapack'}")
    capsule, api = module.__pyx_capi__[symbol], ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", api))(capsule, name(capsule))


def _call(symbol: str, arguments: Sequence[NDArray]) -> None:
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address(symbol))
    function(*[x.ctypes.data for x in arguments])


def _constant(value: bytes | str | int) -> bytes:
    """A whole number of 32-bit words."""
    if isinstance(value, int):
        return np.int32(value).tobytes()
    return value.encode().ljust(4, b"\0") if isinstance(value, str) else value


def _wanted_sizes(symbol: str, arguments: Sequence[Any]) -> list[int]:
    """Of each workspace that has none. Given a size of -1, a routine only writes that in its first element."""
    answers, passed = [], []
    for x in arguments:
        if isinstance(x, _Work) and x.size is None:
            answers.append(np.zeros(1, x.dtype.storage))
            passed += [answers[-1], np.array([-1], np.int32)]
        else:
            is_memory = isinstance(x, _Work | _Buffer)
            passed.append(np.zeros(1, np.complex128) if is_memory else np.frombuffer(_constant(x), np.uint8))
    if answers:
        _call(symbol, passed)
    # A float32 answer may have been rounded down.
    return [math.ceil(float(x[0].real) * (1 + 2**-22)) for x in answers]


def largest_count(routine: Routine) -> int:
    """The elements of the first operand, or a bound on those of the workspace if that is more."""
    # The divide-and-conquer routines have a workspace of several square matrices.
    squares = 8 if routine.name == "gesdd" else 3 if routine.name == "syevd" else 1
    return max(routine.m * routine.n, squares * min(routine.m, routine.n) ** 2)


@functools.lru_cache(maxsize=1024)
def signature(routine: Routine) -> Signature:
    if largest_count(routine) > MOST_ELEMENTS:
        raise ValueError(
            f"a matrix of {routine.m:,} by {routine.n:,} is too large for LAPACK's {routine.name}, "
            "which counts its elements and its workspace in 32 bits."
        )
    name, given = _arguments(routine)
    symbol = symbol_of(name, routine.dtype)
    wanted = iter(_wanted_sizes(symbol, given))
    first = _operand_count(routine) + len(routine.results)
    arguments: list[bytes | int] = []
    workspace: list[Type] = []
    for x in given:
        if isinstance(x, _Work):
            size = next(wanted) if x.size is None else x.size
            arguments += [first + len(workspace), *([_constant(size)] if x.size is None else [])]
            workspace.append(Type((size,), x.dtype))
        else:
            arguments.append(x.number if isinstance(x, _Buffer) else _constant(x))
    return Signature(symbol, tuple(arguments), tuple(workspace))


def stack_size(routine: Routine) -> int:
    return routine.results[0].nbytes // (routine.m * routine.n * routine.dtype.itemsize or 1)


def run(routine: Routine, operands: Sequence[NDArray]) -> list[NDArray]:
    """For the evaluator, and for programs on a GPU."""
    results = [np.zeros(each.shape, each.dtype.storage) for each in routine.results]
    results[0][...] = operands[0]
    if count := stack_size(routine):
        symbol, arguments, workspace = signature(routine)
        spaces = [np.empty(each.shape, each.dtype.storage) for each in workspace]
        stacks = [np.ascontiguousarray(x).reshape(count, x.size // count) for x in (*operands, *results)]
        for row in zip(*stacks):
            buffers = [*row, *spaces]
            _call(
                symbol, [buffers[x] if isinstance(x, int) else np.frombuffer(x, np.uint8) for x in arguments]
            )
    return results
