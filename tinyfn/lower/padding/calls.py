"""CALL on padded arrays. Python sees the true shapes.

An elimination or a QR decomposition works on the padding too, which is filled so that it changes nothing. No filling
keeps eigenvalues or singular values apart from the true ones, so those routines run on the host, at the true shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from tinyfn.ir import build
from tinyfn.ir.args import Callback, EachMember, Routine, Shape, Type
from tinyfn.ir.eval.callbacks import call_host
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.linalg.steps import identity
from tinyfn.ir.nested import multi_result
from tinyfn.ir.sizes import Symbol, evaluated, is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lower.padding.extents import Extents, fitted

_Call = TypeVar("_Call", Callback, Routine)
_ON_PADDING = ("trsm", "potrf", "getrf", "geqrf", "orgqr")


def _true_shape(shape: Shape, values: Mapping[Symbol, int]) -> Shape:
    return tuple([max(evaluated(n, values), 0) for n in shape])


def _corner(x: NDArray, shape: Shape) -> NDArray:
    return x[tuple(map(slice, shape))] if shape else x


def _at_sizes(callback: _Call, values: Mapping[Symbol, int]) -> _Call:
    results = tuple([Type(_true_shape(x.shape, values), x.dtype) for x in callback.results])
    if isinstance(callback, Routine):
        m, n, k = _true_shape((callback.m, callback.n, callback.k), values)
        return callback._replace(m=m, n=n, k=k, results=results)
    function = callback.function
    if isinstance(function, EachMember):
        function = function._replace(callback=_at_sizes(function.callback, values))
    return callback._replace(function=function, results=results)


def _unpadded(
    callback: _Call,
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


def _on_padding(sizes: Extents, node: UOp, src: Sequence[UOp]) -> list[UOp]:
    """A matrix that is divided by gets the identity as its padding. The others get zeros."""
    arg, batch = node.arg, src[0].shape[:-2]
    m, n, k = sizes.shape((arg.m, arg.n, arg.k))
    if arg.name == "orgqr":  # It needs m >= n >= k, which the extents need not keep.
        n = max(n, k)
        m = max(m, n)

    def filled(place: int, shape: Shape, unit: bool = False) -> UOp:
        x = fitted(src[place], batch + shape)
        fill = build.broadcast(identity(shape, x.dtype), x.shape) if unit else 0
        return sizes.masked(x, node.src[place].shape, range(len(batch), x.ndim), fill)

    operands = [filled(0, (n, m), unit=arg.name == "potrf")]
    if len(src) > 1:
        operands.append(filled(1, (n, n), unit=True) if arg.name == "trsm" else filled(1, (k,)))
    # After the matrix come a status, and before that perhaps the pivots or the reflectors' scales.
    others = [Type(batch + (min(m, n),) * (len(x.shape) - len(batch)), x.dtype) for x in arg.results[1:]]
    results = multi_result(arg._replace(m=m, n=n, k=k, results=(operands[0].type, *others)), operands)
    return [fitted(x, sizes.shape(type.shape)) for x, type in zip(results, arg.results)]


def called(sizes: Extents, node: UOp, src: Sequence[UOp]) -> list[UOp]:
    arg, padded = node.arg, tuple(map(sizes.type, node.arg.results))
    if isinstance(arg, Routine) and not is_dynamic(arg.m, arg.n, arg.k):
        # The matrices of a stack are independent.
        return multi_result(arg._replace(results=padded), src)
    if isinstance(arg, Routine) and arg.name in _ON_PADDING:
        return _on_padding(sizes, node, src)
    from_user = isinstance(arg, Callback) and arg.from_user
    function = functools.partial(_unpadded, arg, [x.shape for x in node.src], padded, list(sizes.values))
    return multi_result(Callback(function, padded, from_user=from_user), [*src, *sizes.values.values()])
