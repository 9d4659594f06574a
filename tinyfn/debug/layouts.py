"""Finds out how an array is laid out over devices, and draws that as a grid."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.devices import Device, current_device, device_count
from tinyfn.core.devices.shardings import Sharding, SingleDeviceSharding
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import Tracer, known
from tinyfn.ir.ops import Op

# From a number in [0, 1] to red, green and blue, as in Matplotlib.
ColorMap = Callable[[float], Sequence[float]]
_HEIGHT = 10  # Of a matrix's picture, in lines.
_CHARACTER_ASPECT = 2.5  # A terminal's character is this many times as high as it is wide.


def _sharding_of(x: Array) -> Sharding:
    if isinstance(x, Tracer):
        if x._node.op is Op.SHARD and x._node.arg.sharding is not None:
            return x._node.arg.sharding
        if x._trace.stager is None and (value := known(x)) is not None:
            return value.sharding
        if device_count() == 1:
            return SingleDeviceSharding(current_device())
        raise NotImplementedError(
            f"debug.inspect_array_sharding: the layout of this traced {x._aval} is chosen only when compiling. "
            "Return the value and inspect the result, or read jit(f).lower(...).compile().output_shardings."
        )
    return x.sharding


def inspect_array_sharding(value: Any, *, callback: Callable[[Sharding], Any]) -> None:
    """Calls `callback` with the sharding of each leaf of `value`.

    Under `jit` that happens while tracing. With several devices, a traced value's sharding is known then only if it
    comes straight from `with_sharding_constraint`.
    """
    for leaf in flatten(value)[0]:
        callback(_sharding_of(as_array(leaf, "debug.inspect_array_sharding")))


def _blocks(shape: tuple[int, ...], sharding: Sharding) -> list[list[list[Device]]]:
    """For each row and column of blocks, the devices that hold that block."""
    holders: dict[tuple[int, ...], list[Device]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        holders.setdefault((0, *(part.start or 0 for part in index))[-2:], []).append(device)
    rows, columns = (sorted(set(starts)) for starts in zip(*holders))
    return [[sorted(holders[row, column], key=lambda x: x.id) for column in columns] for row in rows]


def _painted(text: str, color: Sequence[float]) -> str:
    """With ANSI's codes for that background, and for black or white letters, whichever stand out."""
    red, green, blue = (round(255 * part) for part in color[:3])
    return f"\x1b[48;2;{red};{green};{blue}m\x1b[{30 if red + 2 * green + blue > 510 else 97}m{text}\x1b[0m"


def visualize_sharding(
    shape: Sequence[int],
    sharding: Sharding,
    *,
    use_color: bool = True,
    scale: float = 1.0,
    min_width: int = 9,
    max_width: int = 80,
    color_map: ColorMap | None = None,
) -> None:
    """Prints a vector or a matrix of `shape` as a grid of its blocks, each with the devices that hold it.

    `scale` sizes the picture, `min_width` bounds a block's width, and `max_width` the picture's as far as the labels
    allow. Blocks have colours if there is a `color_map` and `use_color` is true.
    """
    if len(shape) not in (1, 2):
        raise ValueError(
            f"debug.visualize_sharding draws vectors and matrices, but the shape is {tuple(shape)}."
        )
    grid = _blocks(tuple(shape), sharding)
    labels = [[f"{x[0].platform.upper()} {','.join(str(d.id) for d in x)}" for x in row] for row in grid]
    rows, columns = len(grid), len(grid[0])
    lines = _HEIGHT * scale if len(shape) == 2 else 1
    across = _CHARACTER_ASPECT * lines * shape[-1] / max(shape[0], 1)
    longest = max(len(label) for row in labels for label in row)
    width = max(int(min(across, max_width - 1) / columns) - 1, min_width, longest)
    height = max(int(lines / rows) - 1, 1)

    def rule(left: str, middle: str, right: str) -> str:
        return left + middle.join(["─" * width] * columns) + right + "\n"

    def cell(row: int, column: int, line: int) -> str:
        text = (labels[row][column] if line == (height - 1) // 2 else "").center(width)
        if color_map is None or not use_color:
            return text
        return _painted(text, color_map((row * columns + column) / max(rows * columns - 1, 1)))

    bands = [
        "".join(f"│{'│'.join(cell(row, k, line) for k in range(columns))}│\n" for line in range(height))
        for row in range(rows)
    ]
    sys.stdout.write(rule("┌", "┬", "┐") + rule("├", "┼", "┤").join(bands) + rule("└", "┴", "┘"))


class _PictureOptions(TypedDict, total=False):
    use_color: bool
    scale: float
    min_width: int
    max_width: int
    color_map: ColorMap | None


def visualize_array_sharding(arr: ArrayLike, **kwargs: Unpack[_PictureOptions]) -> None:
    """`visualize_sharding` for an array, with the same options."""
    x = as_array(arr, "debug.visualize_array_sharding")
    visualize_sharding(x.shape, _sharding_of(x), **kwargs)
