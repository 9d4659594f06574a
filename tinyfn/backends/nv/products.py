"""Large plain matrix products, through cuBLASLt."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn.ir import dtypes
from tinyfn.ir.args import Routine
from tinyfn.lower.graph.simt.libraries import ALIGNMENT

_WORKSPACE_BYTES = 32 << 20  # What NVIDIA advises for Hopper, and more than for earlier GPUs.
# Numbered as in cudaDataType_t, cublasComputeType_t and cublasOperation_t.
_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77
_TRANSPOSES = {"N": 0, "T": 1}


class _Plan(NamedTuple):
    description: int
    layouts: Sequence[int]  # Of the two operands and the result.
    choice: Any  # The heuristic's result. It starts with the algorithm.
    one: Any
    zero: Any


def _put(setter: Callable[..., None], owner: int, attribute: int, value: Any) -> None:
    setter(owner, attribute, ctypes.addressof(value), ctypes.sizeof(value))


class Products:
    """Its methods expect their GPU's context to be current. A plan is a few small structs, and is never freed."""

    def __init__(self, bindings: Any) -> None:
        self._lt, self._handle = bindings, bindings.create()
        self._plans: dict[Routine, _Plan] = {}

    def _layout(self, dtype: dtypes.DType, rows: int, columns: int, count: int) -> int:
        lt = self._lt
        layout, names = lt.matrix_layout_create(_TYPES[dtype], rows, columns, rows), lt.MatrixLayoutAttribute
        _put(lt.matrix_layout_set_attribute, layout, names.BATCH_COUNT, ctypes.c_int32(count))
        _put(
            lt.matrix_layout_set_attribute, layout, names.STRIDED_BATCH_OFFSET, ctypes.c_int64(rows * columns)
        )
        return int(layout)

    def _choice(self, description: int, layouts: Sequence[int]) -> Any:
        lt = self._lt
        preference, names = lt.matmul_preference_create(), lt.MatmulPreferenceAttribute
        wishes = {getattr(names, f"MIN_ALIGNMENT_{x}_BYTES"): ctypes.c_uint32(ALIGNMENT) for x in "ABCD"}
        # Partial sums must not be rounded to a 16-bit result's dtype.
        wishes[names.REDUCTION_SCHEME_MASK] = ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE)
        choice, count = lt.MatmulHeuristicResult(), ctypes.c_int()
        try:
            for name, value in (
                *wishes.items(),
                (names.MAX_WORKSPACE_BYTES, ctypes.c_uint64(_WORKSPACE_BYTES)),
            ):
                _put(lt.matmul_preference_set_attribute, preference, name, value)
            question = self._handle, description, *layouts, layouts[-1], preference
            lt.matmul_algo_get_heuristic(*question, 1, choice.ptr, ctypes.addressof(count))
        finally:
            lt.matmul_preference_destroy(preference)
        if not count.value or choice.state:  # The query may succeed and still mark its result as invalid.
            raise RuntimeError(
                "cuBLASLt has no algorithm for a product. Uninstall nvmath-python to do without it."
            )
        return choice

    def _plan(self, routine: Routine) -> _Plan:
        _, flags, dtype, m, n, k, (result,) = routine
        lt, count, is_double = (
            self._lt,
            result.nbytes // (m * n * result.dtype.itemsize),
            dtype is dtypes.float64,
        )
        is_coarse = flags[2] == "C" and dtype is dtypes.float32
        arithmetic = _IN_FLOAT64 if is_double else _IN_TF32 if is_coarse else _IN_FLOAT32
        description = lt.matmul_desc_create(arithmetic, _TYPES[dtype if is_double else dtypes.float32])
        for name, flag in zip((lt.MatmulDescAttribute.TRANSA, lt.MatmulDescAttribute.TRANSB), flags):
            _put(lt.matmul_desc_set_attribute, description, name, ctypes.c_int32(_TRANSPOSES[flag]))
        shapes = (m, k) if flags[0] == "N" else (k, m), (k, n) if flags[1] == "N" else (n, k)
        layouts = [*(self._layout(dtype, *x, count) for x in shapes), self._layout(result.dtype, m, n, count)]
        scalar = ctypes.c_double if is_double else ctypes.c_float
        return _Plan(description, layouts, self._choice(description, layouts), scalar(1), scalar(0))

    def run(
        self, routine: Routine, addresses: Sequence[int], workspace: Callable[[int], int], stream: int
    ) -> None:
        if routine not in self._plans:
            self._plans[routine] = self._plan(routine)
        description, layouts, choice, one, zero = self._plans[routine]
        a, b, out = zip(addresses, layouts)
        nbytes = int(choice.workspace_size)
        terms = ctypes.addressof(one), *a, *b, ctypes.addressof(zero), *out
        self._lt.matmul(
            self._handle, description, *terms, *out, choice.ptr, workspace(nbytes), nbytes, stream
        )
