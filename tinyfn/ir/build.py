"""Builds tensor nodes, skipping those that would do nothing. Axes are never negative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from tinyfn.ir import args, dtypes
from tinyfn.ir.args import Axes, Padding, Shape, Slice, Type
from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.ops import COMPARISONS, VIEWS, Op
from tinyfn.ir.sizes import is_dynamic, maximum, typical
from tinyfn.ir.uop import UOp, const

# Leaves and elementwise operations


def zeros(type: Type | UOp) -> UOp:
    return const(0, type.dtype, type.shape)


def iota(dtype: DType, shape: Shape, axis: int) -> UOp:
    """The position of each element along `axis`."""
    counted = dtype if dtype.is_integer else dtypes.counting(shape[axis])
    return expand(cast(UOp(Op.IOTA, counted, (), shape[axis]), dtype), shape, (axis,))


def elementwise(op: Op, *operands: UOp) -> UOp:
    """Any elementwise operation but a cast, on operands that broadcast as NumPy's do."""
    shape = operands[0].shape
    if any(x.shape != shape for x in operands):
        shape = broadcast_shapes(op.name.lower(), *(x.shape for x in operands))
        operands = tuple([broadcast(x, shape) for x in operands])
    dtype = operands[-1].dtype
    if any(x.dtype is not dtype for x in (operands[1:] if op is Op.WHERE else operands)):
        raise TypeError(
            f"{op.name.lower()} needs operands of one dtype, got {', '.join(str(x.dtype) for x in operands)}. "
            "Convert them with astype, or use tinyfn.numpy, which promotes."
        )
    if op in COMPARISONS:
        dtype = dtypes.bool_
    elif op is Op.REAL or op is Op.IMAG or (op is Op.ABS and dtype.is_complex):
        dtype = dtypes.REAL_PART[dtype]
    elif op is Op.COMPLEX:
        dtype = dtypes.COMPLEX_OF[dtype]
    return UOp(op, dtype, operands)


def where(condition: UOp, a: UOp | Scalar, b: UOp | Scalar) -> UOp:
    """`a` where the condition is true, and `b` elsewhere. At least one of the two is a node, and gives the type."""
    model = a if isinstance(a, UOp) else b
    assert isinstance(model, UOp)
    return elementwise(Op.WHERE, condition, model.like(a), model.like(b))


def parts_of(x: UOp) -> list[UOp]:
    """The real part, and the imaginary one if `x` is complex."""
    return [elementwise(op, x) for op in (Op.REAL, Op.IMAG)] if x.dtype.is_complex else [x]


def from_parts(parts: Sequence[UOp]) -> UOp:
    return parts[0] if len(parts) == 1 else elementwise(Op.COMPLEX, *parts)


def each_part(formula: Callable[[UOp], UOp], x: UOp) -> UOp:
    """`formula` on a real `x`, or on both parts of a complex one. Scaled so, an infinite part does not make
    the other NaN, as it would in a complex product."""
    return from_parts([*map(formula, parts_of(x))])


def conjugate(x: UOp) -> UOp:
    if not x.dtype.is_complex:
        return x
    return elementwise(Op.COMPLEX, elementwise(Op.REAL, x), -elementwise(Op.IMAG, x))


def clamp(x: UOp, low: UOp | Scalar, high: UOp | Scalar) -> UOp:
    return x.apply(Op.MAX, low).apply(Op.MIN, high)


def cast(x: UOp, dtype: DType) -> UOp:
    if x.dtype is dtype:
        return x
    if x.op is Op.SIZE and x.dtype is dtypes.int32:  # A size may have more bits than its first dtype.
        return UOp(Op.SIZE, dtype, (), x.arg)
    if x.op is Op.CAST and x.src[0].dtype is dtype and x.dtype is wide(dtype):
        return x.src[0]
    if x.dtype.is_complex and not dtype.is_complex:
        return x.ne(0) if dtype.is_bool else cast(elementwise(Op.REAL, x), dtype)
    return UOp(Op.CAST, dtype, (x,))


def wide(dtype: DType) -> DType:
    """The dtype in which values of `dtype` are computed and summed."""
    return dtypes.float32 if dtype.is_narrow_float else dtype


def widened(x: UOp) -> UOp:
    """`x` in its `wide` dtype. A window or a broadcast is larger than its operand, so the operand is cast instead."""
    if not x.dtype.is_narrow_float:
        return x
    chain = [x]
    while chain[-1].op in VIEWS:
        chain.append(chain[-1].src[0])
    smallest = min(range(len(chain)), key=lambda k: typical(chain[k].size))
    x = chain[smallest]
    x = const(x.arg.value, dtypes.float32, x.shape) if x.op is Op.CONST else cast(x, dtypes.float32)
    for view in reversed(chain[:smallest]):
        x = UOp(view.op, x.dtype, (x,), view.arg)
    return x


def bitcast(x: UOp, dtype: DType) -> UOp:
    """The bits of `x`, read as `dtype`. Both types are real, and of one size."""
    if x.dtype.itemsize != dtype.itemsize:
        raise TypeError(f"cannot reinterpret {x.dtype} as {dtype}: their sizes differ.")
    return x if x.dtype is dtype else UOp(Op.BITCAST, dtype, (x,))


def signed_bits(x: UOp) -> UOp:
    return bitcast(x, dtypes.SIGNED[x.dtype.itemsize])


def total(terms: Iterable[UOp | None]) -> UOp | None:
    """The sum of the terms, where None stands for zero."""
    present = [term for term in terms if term is not None]
    return functools.reduce(UOp.__add__, present) if present else None


def barrier(x: UOp, after: Sequence[UOp]) -> UOp:
    return UOp(Op.BARRIER, x.dtype, (x, *after))


# Movement


def _move(op: Op, x: UOp, arg: object) -> UOp:
    node = UOp(op, x.dtype, (x,), arg)
    return const(x.arg.value, x.dtype, node.shape) if x.op is Op.CONST else node


def reshape(x: UOp, shape: Shape) -> UOp:
    if x.op is Op.RESHAPE:
        UOp(Op.RESHAPE, x.dtype, (x,), shape)  # An error should name the shape that the user sees.
        x = x.src[0]
    return x if x.shape == shape else _move(Op.RESHAPE, x, shape)


def permute(x: UOp, order: Axes) -> UOp:
    if x.op is Op.PERMUTE and sorted(order) == sorted(x.arg):
        x, order = x.src[0], tuple([x.arg[axis] for axis in order])
    return x if order == tuple(range(x.ndim)) else _move(Op.PERMUTE, x, order)


def moveaxis(x: UOp, source: int, destination: int) -> UOp:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return permute(x, tuple(order))


def expand(x: UOp, shape: Shape, axes: Axes) -> UOp:
    """Axis k of `x` becomes axis `axes[k]` of `shape`, and is stretched if its size is 1."""
    kept = [(n, axis) for n, axis in zip(x.shape, axes, strict=True) if n != 1 or shape[axis] == 1]
    if len(kept) < x.ndim:
        x, axes = reshape(x, tuple([n for n, _ in kept])), tuple([axis for _, axis in kept])
    if x.op is Op.EXPAND and x.shape == tuple([shape[axis] for axis in axes]):
        x, axes = x.src[0], tuple([axes[axis] for axis in x.arg.axes])
    return x if x.shape == shape else _move(Op.EXPAND, x, args.Expand(shape, axes))


def broadcast(x: UOp, shape: Shape) -> UOp:
    """`x` broadcast to `shape` as NumPy does it, with trailing axes lined up."""
    return x if x.shape == shape else expand(x, shape, tuple(range(len(shape) - x.ndim, len(shape))))


def unreduce(x: UOp, shape: Shape, axes: Axes) -> UOp:
    """Repeats `x` along the `axes` that a reduction of `shape` removed."""
    return expand(x, shape, tuple([axis for axis in range(len(shape)) if axis not in axes]))


class BroadcastError(TypeError, ValueError):
    """Shapes do not broadcast. NumPy raises ValueError for that, and JAX either one, depending on the ranks."""


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                raise BroadcastError(
                    f"{name} got incompatible shapes for broadcasting: {', '.join(map(str, shapes))}. "
                    "Counted from the last axis, sizes must be equal or 1."
                    + " A dynamic size is equal only to itself."
                    * is_dynamic(extent, result[axis])
                )
    return tuple(result)


def shrink(x: UOp, slices: Sequence[Slice]) -> UOp:
    slices = tuple(slices)
    return x if slices == tuple([(0, n, 1) for n in x.shape]) else _move(Op.SHRINK, x, slices)


def corner(x: UOp, shape: Iterable[int]) -> UOp:
    """The first elements of `x` along each axis, as many as `shape` says."""
    return shrink(x, [Slice(0, n) for n in shape])


def shrink_axis(x: UOp, axis: int, start: int, size: int, step: int = 1) -> UOp:
    return shrink(x, [Slice(start, size, step) if a == axis else Slice(0, n) for a, n in enumerate(x.shape)])


def flip(x: UOp, axes: Axes) -> UOp:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] not in (0, 1)))
    return _move(Op.FLIP, x, axes) if axes else x


def window(x: UOp, axis: int, size: int, stride: int = 1, dilation: int = 1) -> UOp:
    return _move(Op.WINDOW, x, args.Window(axis, size, stride, dilation))


def pad(x: UOp, value: UOp | Scalar, paddings: Sequence[tuple[int, int, int]]) -> UOp:
    """Each axis has (low, high, interior). A negative low or high removes elements."""
    value = value if isinstance(value, UOp) else const(value, x.dtype)
    growth = tuple([Padding(maximum(low, 0), maximum(high, 0), gap) for low, high, gap in paddings])
    padded = UOp(Op.PAD, x.dtype, (x, value), growth)
    cuts = [(grown.low - low, grown.high - high) for grown, (low, high, _) in zip(growth, paddings)]
    slices = [Slice(low, extent - low - high) for (low, high), extent in zip(cuts, padded.shape)]
    return shrink(x if padded.shape == x.shape else padded, slices)


def extend(x: UOp, paddings: Sequence[Padding]) -> UOp:
    """`pad` with zeros, where no padding is negative. So nothing need be asked about a dynamic one."""
    padded = UOp(Op.PAD, x.dtype, (x, const(0, x.dtype)), tuple(paddings))
    return x if padded.shape == x.shape else padded


def pad_axis(x: UOp, value: UOp | Scalar, axis: int, low: int, high: int, interior: int = 0) -> UOp:
    return pad(x, value, [(low, high, interior) if a == axis else (0, 0, 0) for a in range(x.ndim)])


def concat(parts: Sequence[UOp], axis: int) -> UOp:
    return parts[0] if len(parts) == 1 else UOp(Op.CONCAT, parts[0].dtype, tuple(parts), axis)


# Operations across elements


def identity(combiner: Op, dtype: DType) -> Scalar:
    """The value that `combiner` ignores."""
    if combiner is Op.MAX or combiner is Op.MIN:
        return dtype.lowest if combiner is Op.MAX else dtype.highest
    return dtype.round({Op.MUL: 1, Op.AND: -1}.get(combiner, 0))


def reduce(x: UOp, combiner: Op, axes: Iterable[int]) -> UOp:
    axes = tuple(sorted(axes))
    return UOp(Op.REDUCE, x.dtype, (x,), args.Reduce(combiner, axes)) if axes else x


def cumulate(x: UOp, combiner: Op, axis: int, reverse: bool = False) -> UOp:
    return (
        UOp(Op.CUMULATE, x.dtype, (x,), args.Cumulate(combiner, axis, reverse))
        if x.shape[axis] not in (0, 1)
        else x
    )


def contract(
    lhs: UOp, rhs: UOp, lhs_labels: Axes, rhs_labels: Axes, out_labels: Axes, coarse: bool = False
) -> UOp:
    """An einsum of two operands. Each label appears in at least two of the three lists, once in each."""
    numbers = {label: n for n, label in enumerate(dict.fromkeys((*lhs_labels, *rhs_labels)))}
    lists = lhs_labels, rhs_labels, out_labels
    left, right, out = (tuple([numbers[label] for label in labels]) for labels in lists)
    return UOp(Op.CONTRACT, lhs.dtype, (lhs, rhs), args.Contract(left, right, out, coarse))


def gather(x: UOp, starts: Sequence[UOp], axes: Axes, sizes: Shape) -> UOp:
    """The result's shape is that of each of `starts`, then `sizes`. See `args.Gather`."""
    return UOp(Op.GATHER, x.dtype, (x, *starts), args.Gather(axes, sizes))


def scatter(
    x: UOp, updates: UOp, starts: Sequence[UOp], axes: Axes, combiner: Op | None, unique: bool = False
) -> UOp:
    """See `args.Scatter`."""
    arg = args.Scatter(axes, combiner, unique or starts[0].size in (0, 1))
    return UOp(Op.SCATTER, x.dtype, (x, updates, *starts), arg)


def take(x: UOp, positions: UOp, axis: int) -> UOp:
    """The slices of `x` at a vector of `positions` along `axis`. They are clamped, as GATHER's starts are."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    blocks = gather(x, [positions], (axis,), (*before, 1, *after))
    return moveaxis(reshape(blocks, (positions.size, *before, *after)), 0, axis)


def take_along(x: UOp, positions: UOp, axis: int) -> UOp:
    """NumPy's `take_along_axis`, where `positions` has the shape of `x` on every other axis."""
    starts = [positions if a == axis else iota(dtypes.int32, positions.shape, a) for a in range(x.ndim)]
    return reshape(gather(x, starts, tuple(range(x.ndim)), (1,) * x.ndim), positions.shape)


def sort(x: UOp, axis: int) -> UOp:
    return UOp(Op.SORT, x.dtype, (x,), axis) if x.shape[axis] not in (0, 1) else x


def least(x: UOp, axis: int, kept: int) -> UOp:
    return UOp(Op.LEAST, x.dtype, (x,), args.Least(axis, kept))


def fft(x: UOp, axis: int, length: int, inverse: bool = False, real: bool = False) -> UOp:
    """See `args.Fourier`. `x` is complex, unless it is a real signal."""
    dtype = (dtypes.REAL_PART if inverse else dtypes.COMPLEX_OF)[x.dtype] if real else x.dtype
    return UOp(Op.FFT, dtype, (x,), args.Fourier(axis, length, inverse, real))


def is_paired(shape: Shape, axis: int, length: int) -> UOp:
    """For half the spectrum of a real signal of `length`: whether each frequency also stands for its mirror image.

    All do but zero and Nyquist's, at which the spectrum is real.
    """
    frequency = iota(dtypes.counting(length), shape, axis)
    return (frequency > 0) & (frequency <= (length - 1) // 2)
