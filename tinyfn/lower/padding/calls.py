"""CALL on padded arrays. Python sees the true shapes, and LAPACK works on the padding too."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tinyfn.ir.args import Callback, EachMember, Routine, Shape, Type
from tinyfn.ir.eval.callbacks import call_host
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.nested import multi_result
from tinyfn.ir.sizes import Symbol, evaluated, inconclusive, is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lower.padding.extents import Extents


def _true_shape(shape: Shape, values: Mapping[Symbol, int]) -> Shape:
    return tuple([max(evaluated(n, values), 0) for n in shape])


def _corner(x: NDArray, shape: Shape) -> NDArray:
    return x[tuple(map(slice, shape))] if shape else x


def _at_sizes(callback: Callback, values: Mapping[Symbol, int]) -> Callback:
    function = callback.function
    if isinstance(function, EachMember):
        function = function._replace(callback=_at_sizes(function.callback, values))
    results = tuple([Type(_true_shape(x.shape, values), x.dtype) for x in callback.results])
    return callback._replace(function=function, results=results)


def _unpadded(
    callback: Callback,
    shapes: Sequence[Shape],
    padded: Sequence[Type],
    symbols: Sequence[Symbol],
    *given: NDArray,
) -> list[NDArray]:
    """`given` is the callback's operands, whose true `shapes` are in terms of `symbols`, and then their values."""
    values = dict(zip(symbols, map(int, given[len(shapes) :])))
    operands = [_corner(x, _true_shape(shape, values)) for x, shape in zip(given, shapes)]
    outputs = [np.zeros(type.shape, type.dtype.storage) for type in padded]
    for output, result in zip(outputs, call_host(_at_sizes(callback, values), operands)):
        _corner(output, result.shape)[...] = result
    return outputs


def called(sizes: Extents, node: UOp, src: Sequence[UOp]) -> list[UOp]:
    arg, padded = node.arg, tuple(map(sizes.type, node.arg.results))
    if isinstance(arg, Routine):
        # Matrices of a stack are independent, and so are the right-hand sides of a triangular solve.
        if is_dynamic(arg.n, arg.k) or (is_dynamic(arg.m) and arg.name != "trsm"):
            raise inconclusive(f"the size of a matrix for {arg}", arg.m, arg.n, arg.k)
        return multi_result(arg._replace(m=sizes.of(arg.m), results=padded), src)
    function = functools.partial(_unpadded, arg, [x.shape for x in node.src], padded, list(sizes.values))
    return multi_result(Callback(function, padded, from_user=arg.from_user), [*src, *sizes.values.values()])
