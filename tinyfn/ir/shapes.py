"""The shape of each operation's result, and the errors for operands that do not fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

from tinyfn.ir import args
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import ELEMENTWISE, Op, Opcode
from tinyfn.ir.sizes import are_equal, has_negative, is_dynamic, maximum, surely_less


class Operand(Protocol):
    """What a rule reads of a UOp, whose module imports this one."""

    shape: Shape
    size: int
    dtype: DType
    arg: Any


Sources = tuple[Operand, ...]


def _elementwise(src: Sources, arg: None) -> Shape:
    shape = src[0].shape
    for operand in src:
        if operand.shape != shape:
            raise TypeError(f"elementwise operands differ in shape: {[x.shape for x in src]}.")
    return shape


def _reshape(src: Sources, shape: Shape) -> Shape:
    if not are_equal(math.prod(shape), src[0].size) or has_negative(shape):
        raise TypeError(
            f"cannot reshape an array of shape {src[0].shape} (size {src[0].size}) "
            f"into shape {shape} (size {math.prod(shape)})."
        )
    return shape


def _permute(src: Sources, order: args.Axes) -> Shape:
    shape = src[0].shape
    if sorted(order) != list(range(len(shape))):
        raise TypeError(f"transpose: {order} is not a permutation of the axes of shape {shape}.")
    return tuple([shape[axis] for axis in order])


def _expand(src: Sources, arg: args.Expand) -> Shape:
    if tuple([arg.shape[axis] for axis in arg.axes]) != src[0].shape or has_negative(arg.shape):
        raise TypeError(f"cannot broadcast shape {src[0].shape} to {arg.shape} along axes {arg.axes}.")
    return arg.shape


def _shrink(src: Sources, slices: tuple[args.Slice, ...]) -> Shape:
    for extent, (start, size, step) in zip(src[0].shape, slices, strict=True):
        if is_dynamic(extent, start, size):  # Whoever made the slice has fitted it.
            continue
        if size < 0 or step < 1 or (size and not 0 <= start <= start + (size - 1) * step < extent):
            raise TypeError(f"slice: {slices} does not lie inside shape {src[0].shape}.")
    return tuple([part.size for part in slices])


def _window(src: Sources, arg: args.Window) -> Shape:
    shape = src[0].shape
    if surely_less(arg.size, 1) or min(arg.stride, arg.dilation) < 1:
        raise TypeError(f"a window's size, stride and dilation must be positive, got {arg}.")
    count = maximum(shape[arg.axis] - (arg.size - 1) * arg.dilation - 1 + arg.stride, 0) // arg.stride
    return shape[: arg.axis] + (count, arg.size) + shape[arg.axis + 1 :]


def padded_size(size: int, low: int, high: int, interior: int) -> int:
    return low + size + high + (interior and maximum(size - 1, 0) * interior)


def _pad(src: Sources, paddings: tuple[args.Padding, ...]) -> Shape:
    x, value = src
    if value.shape or len(paddings) != len(x.shape):
        raise TypeError(
            f"pad needs a scalar and one padding per axis of shape {x.shape}, "
            f"got a value of shape {value.shape} and {len(paddings)} paddings."
        )
    return tuple([padded_size(n, *padding) for n, padding in zip(x.shape, paddings)])


def _concat(src: Sources, axis: int) -> Shape:
    shapes = [x.shape for x in src]
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    if any(len(s) != len(shapes[0]) or s[:axis] != before or s[axis + 1 :] != after for s in shapes):
        raise TypeError(
            f"cannot concatenate shapes {', '.join(map(str, shapes))} along axis {axis}: "
            "they must agree on every other axis."
        )
    return before + (sum(shape[axis] for shape in shapes),) + after


def _contract(src: Sources, arg: args.Contract) -> Shape:
    lhs, rhs = src
    extents = dict(zip(arg.lhs, lhs.shape, strict=True))
    for axis, (label, extent) in enumerate(zip(arg.rhs, rhs.shape, strict=True)):
        if extents.setdefault(label, extent) != extent:
            raise TypeError(
                f"cannot contract shapes {lhs.shape} and {rhs.shape}: axis {arg.lhs.index(label)} of the "
                f"first has size {extents[label]}, but axis {axis} of the second has size {extent}."
            )
    return tuple([extents[label] for label in arg.out])


def _fft(src: Sources, arg: args.Fourier) -> Shape:
    shape = src[0].shape
    given, made = (arg.frequencies, arg.length) if arg.inverse else (arg.length, arg.frequencies)
    if shape[arg.axis] != given:
        raise TypeError(f"fft: {arg} does not fit shape {shape}.")
    return shape[: arg.axis] + (made,) + shape[arg.axis + 1 :]


def _check_blocks(name: str, shape: Shape, axes: args.Axes, sizes: Shape, starts: Sources) -> None:
    fits = len(sizes) == len(shape) and all(
        is_dynamic(size, extent) or 0 <= size <= extent if axis in axes else size == extent
        for axis, (size, extent) in enumerate(zip(sizes, shape))
    )
    if not fits:
        raise TypeError(f"{name}: blocks of shape {sizes} along axes {axes} do not fit shape {shape}.")
    if len(starts) != len(axes) or not all(s.dtype.is_integer and s.shape == starts[0].shape for s in starts):
        raise TypeError(f"{name} needs integer starts of one shape for axes {axes}, got {starts}.")


def _gather(src: Sources, arg: args.Gather) -> Shape:
    _check_blocks("gather", src[0].shape, arg.axes, arg.sizes, src[1:])
    return src[1].shape + arg.sizes


def _scatter(src: Sources, arg: args.Scatter) -> Shape:
    x, updates, *starts = src
    rank = len(starts[0].shape)
    if updates.shape[:rank] != starts[0].shape:
        raise TypeError(f"scatter: updates of shape {updates.shape} for starts of shape {starts[0].shape}.")
    _check_blocks("scatter", x.shape, arg.axes, updates.shape[rank:], src[2:])
    return x.shape


def _collective(src: Sources, arg: args.Collective) -> Shape:
    shape = src[0].shape
    if arg.kind is args.Across.GATHER:
        return (arg.axis.size, *shape)
    return shape[1:] if arg.kind is args.Across.SCATTER else shape


# An operation that is not listed has the shape ().
SHAPE_RULES: dict[Opcode, Callable[[Sources, Any], Shape]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys((Op.PARAM, Op.CONST, Op.SIZE, Op.EXTERNAL, Op.PRODUCT), lambda src, arg: arg.shape),
    **dict.fromkeys((Op.FLIP, Op.CUMULATE, Op.SORT, Op.BARRIER, Op.SHARD), lambda src, arg: src[0].shape),
    Op.IOTA: lambda src, extent: (extent,),
    Op.RESHAPE: _reshape,
    Op.PERMUTE: _permute,
    Op.EXPAND: _expand,
    Op.SHRINK: _shrink,
    Op.WINDOW: _window,
    Op.PAD: _pad,
    Op.CONCAT: _concat,
    Op.REDUCE: lambda src, arg: tuple([n for axis, n in enumerate(src[0].shape) if axis not in arg.axes]),
    Op.CONTRACT: _contract,
    Op.LEAST: lambda src, arg: (*src[0].shape[: arg.axis], arg.kept, *src[0].shape[arg.axis + 1 :]),
    Op.FFT: _fft,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.COLLECTIVE: _collective,
    Op.GET: lambda src, position: src[0].arg.results[position].shape,
}
