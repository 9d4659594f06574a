"""The geometry of sliding windows, which convolutions and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir import build
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import Scalar
from tinyfn.ir.requirements import requiring
from tinyfn.ir.shapes import padded_size
from tinyfn.ir.sizes import has_negative, is_dynamic, maximum, surely_less
from tinyfn.ir.uop import UOp
from tinyfn.lax.operands import as_sizes, integers

Padding = str | Sequence[Sequence[int]]


class Slide(NamedTuple):
    """How a window moves along one axis. The operand is first spread out, then padded."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    spread: int = 1  # The distance between the operand's elements.
    dilation: int = 1  # The distance between the window's.

    def windows_along(self, extent: int) -> int:
        """How many windows there are along an axis of `extent` elements."""
        room = dilated(extent, self.spread) + self.low + self.high - dilated(self.size, self.dilation)
        return maximum(room + self.stride, 0) // self.stride


def dilated(size: int, dilation: int) -> int:
    return padded_size(size, 0, 0, dilation - 1)


def _same_padding(extent: int, size: int, stride: int) -> int:
    """How much padding gives a window for every `stride` elements.

    Only a window shorter than the stride can need less than none. Asking of a longer one would guard a remainder.
    """
    needed = ((extent + stride - 1) // stride - 1) * stride + size - extent
    return needed if surely_less(stride - 1, size) else maximum(0, needed)


def padtype_to_pads(
    in_shape: Sequence[int], window_shape: Sequence[int], window_strides: Sequence[int], padding: str
) -> list[tuple[int, int]]:
    """The `(low, high)` padding of each axis that `"VALID"`, `"SAME"` or `"SAME_LOWER"` stands for.

    `"VALID"` is none. The others give a window for every stride, and put the extra element of an odd total last or
    first.
    """
    kind = padding.upper()
    if kind not in ("VALID", "SAME", "SAME_LOWER"):
        raise ValueError(
            f"unknown padding {padding!r}. Use 'VALID', 'SAME', 'SAME_LOWER' or (low, high) pairs."
        )
    pads = []
    for extent, size, stride in zip(
        as_sizes(in_shape), as_sizes(window_shape), integers(window_strides), strict=True
    ):
        total = 0 if kind == "VALID" else _same_padding(extent, size, stride)
        low = (total + (kind == "SAME_LOWER")) // 2
        pads.append((low, total - low))
    return pads


def slides(
    name: str,
    shape: Shape,
    sizes: Sequence[int],
    strides: Sequence[int] | None,
    padding: Padding,
    spreads: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> tuple[Slide, ...]:
    """A user's description of windows over `shape`, checked. None stands for ones."""
    steps = [(1,) * len(shape) if each is None else integers(each) for each in (strides, spreads, dilations)]
    sizes, strides, spreads, dilations = given = as_sizes(sizes), *steps
    if any(len(each) != len(shape) or has_negative([n - 1 for n in each]) for each in given):
        raise TypeError(
            f"{name} needs a positive window size, stride and dilation for each axis of {shape}, got sizes "
            f"{sizes}, strides {strides}, and dilations {spreads} of the operand and {dilations} of the "
            "window."
        )
    if isinstance(padding, str):
        padding = padtype_to_pads(shape, list(map(dilated, sizes, dilations)), strides, padding)
    if len(padding) != len(shape) or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in padding):
        raise ValueError(f"{name} needs a (low, high) padding for each axis of {shape}, got {padding}.")
    lows, highs = as_sizes(pair[0] for pair in padding), as_sizes(pair[1] for pair in padding)
    return tuple(map(Slide, sizes, strides, lows, highs, spreads, dilations))


def padded(x: UOp, fill: UOp | Scalar, moves: Sequence[Slide | None]) -> UOp:
    """What the windows slide over."""
    return build.pad(x, fill, [(m.low, m.high, m.spread - 1) if m else (0, 0, 0) for m in moves])


def windowed(x: UOp, fill: UOp | Scalar, moves: Sequence[Slide | None]) -> UOp:
    """Each axis that has a slide becomes two: which window, then the position inside it."""
    x = padded(x, fill, moves)
    for axis, move in reversed(list(enumerate(moves))):
        if move:
            if is_dynamic(move.size):
                x = requiring(
                    x, 1, move.size, TypeError, f"a window's size must be positive, but {move.size} is 0."
                )
            x = build.window(x, axis, move.size, move.stride, move.dilation)
    return x


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of what `reduce_window` returns."""
    shape = as_sizes(operand_shape)
    moves = slides(
        "reduce_window", shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    return tuple(map(Slide.windows_along, moves, shape))
