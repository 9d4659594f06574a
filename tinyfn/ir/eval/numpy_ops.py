"""What each op with no body computes, in NumPy. Where NumPy's own edge cases differ, these are the specification."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinyfn.ir import build, dtypes
from tinyfn.ir.kernel.index import row_major
from tinyfn.ir.math.threefry import threefry
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp

NDArray = np.ndarray[Any, Any]
_RUN = 8192  # The most terms that BLAS sums in one call. It adds them in turn, so its error grows with their number.
_SORTING_COST = 32  # Sorting a position takes about as long as converting this many elements.


def _unsigned(x: NDArray) -> NDArray:
    return np.asarray(x).view(f"u{x.dtype.itemsize}")


def _divide(a: NDArray, b: NDArray) -> NDArray:
    return np.where(b == 0, ~np.zeros_like(a), (a - _remainder(a, b)) // b)


def _remainder(a: NDArray, b: NDArray) -> NDArray:
    return np.where(b == 0, a, np.fmod(a, b)) if a.dtype.kind in "iu" else np.fmod(a, b)


def _leading_zeros(x: NDArray) -> NDArray:
    bits = _unsigned(x)
    for power in range((8 * x.dtype.itemsize).bit_length() - 1):
        bits = bits | bits >> (1 << power)
    return np.bitwise_count(~bits).astype(x.dtype)


def from_parts(real: NDArray, imag: NDArray) -> NDArray:
    shape = real.shape
    if imag.shape != shape:
        shape = build.broadcast_shapes("complex", shape, imag.shape)  # NumPy's own stops at 32 axes.
    out = np.empty(shape, f"c{2 * real.dtype.itemsize}")
    out.real, out.imag = real, imag
    return out


_UFUNCS: dict[Op, Any] = {
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.NOT: np.invert,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.SQRT: np.sqrt,
    Op.RSQRT: lambda x: 1 / np.sqrt(x),
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.TANH: np.tanh,
    Op.LOGISTIC: lambda x: 1 / (1 + np.exp(-x)),
    Op.POPCOUNT: lambda x: np.bitwise_count(_unsigned(x)).astype(x.dtype),
    Op.CLZ: _leading_zeros,
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.REM: _remainder,
    Op.POW: np.power,
    Op.ATAN2: np.arctan2,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.FMA: lambda a, b, c: a * b + c,
    Op.REAL: np.real,
    Op.IMAG: np.imag,
    Op.COMPLEX: from_parts,
    Op.THREEFRY: lambda key, counter: threefry(key, counter, lambda x, dtype: x.astype(dtype.storage)),
}


def _cast(x: NDArray, source: dtypes.DType, dtype: dtypes.DType) -> NDArray:
    if source.is_narrow_float or dtype.is_narrow_float:
        x = x.astype(np.float32)
    if not (source.is_float and dtype.is_integer):
        return x.astype(dtype.storage)
    too_high = x >= float(int(dtype.highest.real) + 1)
    fitting = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(dtype.lowest.real)))
    return np.where(too_high, dtype.storage.type(dtype.highest), fitting.astype(dtype.storage))


def elementwise(node: UOp) -> Callable[..., NDArray]:
    """The function for an elementwise node. Its operands may be anything that broadcasts."""
    op, dtype, source = node.op, node.dtype, node.src[-1].dtype
    if op is Op.CAST:
        return lambda x: _cast(x, source, dtype)
    if op is Op.BITCAST:
        return lambda x: np.asarray(x).view(dtype.storage)
    if op is Op.STOP_GRADIENT:
        return lambda x: x
    if op is Op.WHERE:
        return np.where
    ufunc = np.true_divide if op is Op.DIV and source.is_inexact else _UFUNCS[op]
    if source.is_narrow_float:
        return lambda *xs: ufunc(*(x.astype(np.float32) for x in xs)).astype(dtype.storage)
    return ufunc


def _widened(x: NDArray, dtype: dtypes.DType) -> NDArray:
    return x.astype(np.float32) if dtype.is_narrow_float else x


def _accumulator(node: UOp) -> Any:
    """The dtype in which to reduce. Sums are in double precision: NumPy sums pairwise only along a contiguous axis."""
    if node.dtype.is_inexact and node.arg.combiner is Op.ADD:
        return np.complex128 if node.dtype.is_complex else np.float64
    return build.wide(node.dtype).storage


def _reduce(node: UOp) -> Callable[[NDArray], NDArray]:
    (combiner, axes), dtype, wide = node.arg, node.dtype, _accumulator(node)
    reduce, initial = _UFUNCS[combiner].reduce, build.identity(combiner, dtype)
    storage, wide = dtype.storage, np.dtype(wide)
    if dtype.is_narrow_float:
        return lambda x: np.asarray(reduce(x.astype(np.float32), axes, wide, None, False, initial), storage)
    return lambda x: np.asarray(reduce(x, axes, wide, None, False, initial), storage)


def _cumulate(node: UOp, x: NDArray) -> NDArray:
    combiner, axis, reverse = node.arg
    flipped = (axis,) if reverse else ()
    x = np.flip(_widened(x, node.dtype), flipped)
    running = _UFUNCS[combiner].accumulate(x, axis, _accumulator(node))
    return np.flip(running, flipped).astype(node.dtype.storage)


def _contract(node: UOp) -> Callable[[NDArray, NDArray], NDArray]:
    (left, right, out, _), dtype = node.arg, node.dtype
    extents = dict(zip(left + right, node.src[0].shape + node.src[1].shape))
    batch = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    summed = [label for label in left if label not in out]

    def matrices(labels: tuple[int, ...], *groups: list[int]) -> Callable[[NDArray], NDArray]:
        order = [labels.index(label) for group in groups for label in group]
        shape = [math.prod(extents[label] for label in group) for group in groups]
        return lambda x: _widened(x, dtype).transpose(order).reshape(shape)

    lhs, rhs = matrices(left, batch, rows, summed), matrices(right, batch, summed, columns)
    labels = batch + rows + columns
    shape, order = [extents[label] for label in labels], [labels.index(label) for label in out]
    is_single = build.wide(dtype) in (dtypes.float32, dtypes.complex64)
    product = _long_product if is_single and math.prod(extents[x] for x in summed) > _RUN else operator.matmul
    storage = dtype.storage
    is_plain = (left, right, out) == ((*rows, *summed), (*summed, *columns), (*rows, *columns))
    if is_plain and len(summed) == 1 and max(len(left), len(right)) <= 2:
        if product is operator.matmul and not dtype.is_narrow_float:
            return product
    return lambda a, b: product(lhs(a), rhs(b)).reshape(shape).transpose(order).astype(storage, copy=False)


def _long_product(a: NDArray, b: NDArray) -> NDArray:
    """A stack of matrix products, with runs of `_RUN` terms added up in double precision."""
    total = (a[:, :, :_RUN] @ b[:, :_RUN]).astype(np.promote_types(a.dtype, np.float64))
    for start in range(_RUN, a.shape[2], _RUN):
        total += a[:, :, start : start + _RUN] @ b[:, start : start + _RUN]
    return total


def _pad(node: UOp, x: NDArray, value: NDArray) -> NDArray:
    out = np.full(node.shape, value, x.dtype)
    out[tuple(slice(p.low, n - p.high, p.interior + 1) for p, n in zip(node.arg, node.shape))] = x
    return out


def _window(node: UOp, x: NDArray) -> NDArray:
    axis, size, stride, dilation = node.arg
    if not node.size:
        return np.empty(node.shape, x.dtype)
    windows = sliding_window_view(x, (size - 1) * dilation + 1, axis)
    strided = (slice(None),) * axis + (slice(None, None, stride), ..., slice(None, None, dilation))
    return np.moveaxis(windows[strided], -1, axis + 1)


def _as_positions(start: NDArray) -> NDArray:
    return (np.minimum(start, 2**62) if start.dtype == np.uint64 else start).astype(np.int64)


def _gather(node: UOp, x: NDArray, *starts: NDArray) -> NDArray:
    axes, sizes = node.arg
    clamped = [np.clip(_as_positions(start), 0, x.shape[a] - sizes[a]) for start, a in zip(starts, axes)]
    front, offsets = range(len(axes)), np.ix_(*(np.arange(sizes[a]) for a in axes))
    # One index array for each indexed axis. They broadcast to the shape (blocks, *sizes on those axes).
    positions = tuple(start.reshape(-1, *[1] * len(axes)) + each for start, each in zip(clamped, offsets))
    blocks = np.moveaxis(x, axes, front)[positions]
    return np.moveaxis(blocks, [1 + a for a in front], [1 + a for a in axes]).reshape(node.shape)


def scatter_in_place(node: UOp, x: NDArray, updates: NDArray, *starts: NDArray) -> NDArray:
    """Writes into a dense `x`, by flat positions: `ufunc.at` is quickest on one axis, and crashes on over 32."""
    axes, combiner, _ = node.arg
    sizes = updates.shape[starts[0].ndim :]
    flat = [_as_positions(start).ravel() for start in starts]
    fits = np.logical_and.reduce([(0 <= s) & (s <= x.shape[a] - sizes[a]) for s, a in zip(flat, axes)])
    strides, within = row_major(x.shape), np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides):
        within = np.add.outer(within, np.arange(size) * stride).ravel()
    positions = np.add.outer(sum(s[fits] * strides[a] for s, a in zip(flat, axes)), within).ravel()
    blocks = updates.reshape(len(fits), len(within))[fits].ravel()
    out = x.reshape(-1)
    if combiner is None:
        out[positions] = blocks
    elif not node.dtype.is_narrow_float:
        _UFUNCS[combiner].at(out, positions, blocks)
    else:  # Each element that is touched is combined in float32, and rounded once.
        touched: Any = slice(None)
        if len(positions) * _SORTING_COST < x.size:
            touched, positions = np.unique(positions, return_inverse=True)
        wide = out[touched].astype(np.float32)
        _UFUNCS[combiner].at(wide, positions, blocks.astype(np.float32))
        out[touched] = wide
    return x


def _least(node: UOp, x: NDArray) -> NDArray:
    axis, kept = node.arg
    lines = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return np.sort(np.partition(lines, kept - 1, 1)[:, :kept], 1).reshape(node.shape)


def _sort(node: UOp, x: NDArray) -> NDArray:
    """Sorts in three axes, the middle one being the node's, since NumPy sorts no array of more than 32 axes."""
    before, after = math.prod(x.shape[: node.arg]), math.prod(x.shape[node.arg + 1 :])
    return np.sort(x.reshape(before, x.shape[node.arg], after), 1).reshape(x.shape)


def _fft(node: UOp, x: NDArray) -> NDArray:
    axis, length, inverse, real = node.arg
    return getattr(np.fft, "i" * inverse + "r" * real + "fft")(x, length, axis)


def _expand(node: UOp) -> Callable[[NDArray], NDArray]:
    shape = [n if axis in node.arg.axes else 1 for axis, n in enumerate(node.shape)]
    return operator.methodcaller("reshape", shape)


def structural(node: UOp) -> Callable[..., NDArray]:
    """The function for a node that is not elementwise. Its result may be smaller, and broadcast to the node's shape."""
    return _PREPARED[node.op](node) if node.op in _PREPARED else functools.partial(_DIRECT[node.op], node)


# Each of these takes a node and returns its function. A small eager operation would spend most of its time on that.
_PREPARED: dict[Op, Callable[[UOp], Callable[..., NDArray]]] = {
    Op.CONST: lambda node: np.array(node.arg.value, node.dtype.storage).copy,
    Op.EXPAND: _expand,
    Op.REDUCE: _reduce,
    Op.CONTRACT: _contract,
}
# Each of these takes a node and its operands.
_DIRECT: dict[Op, Callable[..., NDArray]] = {
    Op.IOTA: lambda node: np.arange(node.arg).astype(node.dtype.storage),
    Op.RESHAPE: lambda node, x: x.reshape(node.shape),
    Op.PERMUTE: lambda node, x: x.transpose(node.arg),
    Op.SHRINK: lambda node, x: x[tuple(slice(s.start, s.start + s.size * s.step, s.step) for s in node.arg)],
    Op.FLIP: lambda node, x: np.flip(x, node.arg),
    Op.WINDOW: _window,
    Op.PAD: _pad,
    Op.CONCAT: lambda node, *parts: np.concatenate(parts, node.arg),
    Op.CUMULATE: _cumulate,
    Op.GATHER: _gather,
    Op.SCATTER: lambda node, x, *others: scatter_in_place(node, x.copy(), *others),
    Op.SORT: _sort,
    Op.LEAST: _least,
    Op.FFT: _fft,
    Op.BARRIER: lambda node, x, *after: x,
}
