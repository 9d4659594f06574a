"""Runs the function behind a CALL from Python, for the evaluator and for compiled programs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinyfn.ir import dtypes
from tinyfn.ir.args import Callback, EachMember, HostFunction, OnPairs, Routine
from tinyfn.ir.eval import lapack
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.flags import omit

Arrays = Sequence[NDArray]
Functions = Sequence[HostFunction]


def call_host(callback: Callback | Routine, operands: Arrays, functions: Functions = ()) -> list[NDArray]:
    """Runs a callback, and checks its results. In a compiled program, it names one of `functions` by number."""
    if isinstance(callback, Routine):
        return lapack.run(callback, operands)
    function = callback.function
    if isinstance(function, EachMember):
        return _each_member(function, operands[0], operands[1:], functions)
    if isinstance(function, OnPairs):
        return _on_pairs(function, operands, functions)
    function = functions[function] if isinstance(function, int) else function
    results = [np.asarray(result) for result in function(*operands)]
    found = [(result.shape, result.dtype) for result in results]
    expected = [(type.shape, type.dtype.storage) for type in callback.results]
    if found != expected:
        raise RuntimeError(f"a callback promised the shapes and dtypes {expected}, but returned {found}.")
    return results


def _each_member(each: EachMember, active: NDArray, operands: Arrays, functions: Functions) -> list[NDArray]:
    types = each.callback.results
    is_token = [type.dtype is dtypes.token for type in types]  # All members share one token.
    shapes = [() if token else (len(active), *type.shape) for type, token in zip(types, is_token)]
    outputs = [np.zeros(shape, type.dtype.storage) for shape, type in zip(shapes, types)]
    for member in np.flatnonzero(active):
        own = [x[member, ...] if flag else x for x, flag in zip(operands, each.mapped)]
        for output, result in omit(zip(outputs, call_host(each.callback, own, functions)), is_token):
            output[member] = result
    return outputs


def _on_pairs(pairs: OnPairs, operands: Arrays, functions: Functions) -> list[NDArray]:
    viewed = [x.view(t.storage)[..., 0] if t.is_complex else x for x, t in zip(operands, pairs.operands)]
    results = call_host(pairs.callback, viewed, functions)
    return [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in results]
