"""The host functions behind the decompositions that iterate: NumPy's LAPACK, made to never raise."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence

import numpy as np

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array
from tinyfn.ir.args import Callback, Shape, Type
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray

Routine = Callable[[NDArray], Sequence[NDArray]]


def call(routine: Routine, a: Array, *results: tuple[Shape, DType]) -> list[Array]:
    """Applies `routine` to a stack of matrices. `results` describes what it gives for one of them."""
    types = tuple([Type(a.shape[:-2] + shape, dtype) for shape, dtype in results])
    return apply_multi_result(Callback(_guarded(routine, results), types, batched=True), [a])


@functools.lru_cache(maxsize=1024)
def _guarded(routine: Routine, results: tuple[tuple[Shape, DType], ...]) -> Routine:
    """A matrix that is not finite, or on which the routine fails, gives NaN and spares the others."""

    def guarded(a: NDArray) -> list[NDArray]:
        outputs = [
            np.full(a.shape[:-2] + shape, np.nan if dtype.is_inexact else 0, dtype.storage)
            for shape, dtype in results
        ]
        finite = np.isfinite(a).all((-2, -1))
        try:  # In a context of its own, or Ctrl-C could leave NumPy's handlers of floating-point errors set.
            for output, values in zip(outputs, contextvars.copy_context().run(routine, a[finite])):
                output[finite] = values
        except np.linalg.LinAlgError:
            if a.ndim > 2:
                return [np.stack(each) for each in zip(*map(guarded, a))]
        return outputs

    return guarded


def eigh(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.eigh(a)


def eigvalsh(a: NDArray) -> Sequence[NDArray]:
    return [np.linalg.eigvalsh(a)]


def eig(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.eig(a)


def eigvals(a: NDArray) -> Sequence[NDArray]:
    return [np.linalg.eigvals(a)]


def singular_values(a: NDArray) -> Sequence[NDArray]:
    return [np.linalg.svd(a, compute_uv=False)]


def reduced_svd(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.svd(a, full_matrices=False)


def full_svd(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.svd(a)


def reduced_qr(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.qr(a)


def full_qr(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.qr(a, "complete")


def raw_qr(a: NDArray) -> Sequence[NDArray]:
    return np.linalg.qr(a, "raw")


def _lengths(columns: NDArray) -> NDArray:
    """Scaled first, since squares overflow or underflow long before their roots do."""
    largest = np.abs(columns).max(initial=0) or 1
    return np.linalg.norm(columns / largest, axis=0) * largest


def column_pivots(stack: NDArray) -> Sequence[NDArray]:
    """The order in which pivoted QR takes the columns: each has the most left outside the earlier ones."""
    orders = np.tile(np.arange(stack.shape[-1]), (len(stack), 1))
    for rest, order in zip(stack.astype(np.result_type(stack, np.float64)), orders):
        for k in range(min(rest.shape)):
            norms = _lengths(rest[:, order[k:]])
            best = k + np.argmax(norms)
            order[[k, best]] = order[[best, k]]
            direction = rest[:, order[k]] / (norms.max() or 1)
            rest -= np.outer(direction, direction.conj() @ rest)
    return [orders]
