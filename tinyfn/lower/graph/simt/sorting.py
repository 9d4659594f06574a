"""Sorts on a GPU in a few launches, each of which takes many stages of the bitonic network in shared memory.

A stage compares elements whose positions differ in one bit. So a group that holds all the elements which differ only in
some consecutive bits can do the stages of those bits by itself. For the lowest bits that is a contiguous block, and for
higher ones a block of short, evenly spaced pieces.
"""

from __future__ import annotations

from collections.abc import Callable

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind, Type
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Map, Role, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.decompose import sorting_stages
from tinyfn.lower.target import Target

_SHORTEST_PIECE = 16  # Shorter ones would waste most of each access to memory.
_SPARE_BYTES = 1024  # Of shared memory, for the loop's counters.
_FEW = 256  # So many elements are sorted as they are.

# Gives the elements in their own order, from the blocks that the last launch stacked.
_View = Callable[[UOp], UOp]


def sort_in_groups(node: UOp, target: Target) -> UOp:
    assert target.simt
    (x,), given = node.src, node.shape[node.arg]
    length = 1 << (given - 1).bit_length()
    size = x.size // given * length
    if x.size <= _FEW or size >= 1 << 30:
        return node
    # A stage reads one copy of the block and writes another.
    room = (target.simt.shared_bytes - _SPARE_BYTES) // (2 * x.dtype.itemsize)
    block = min(1 << room.bit_length() - 1, max(length, _FEW), 4096)
    lines = build.pad_axis(
        build.moveaxis(x, node.arg, x.ndim - 1), x.dtype.highest, x.ndim - 1, 0, length - given
    )
    total = size + -size % block
    stacked = build.pad_axis(build.reshape(lines, (size,)), 0, 0, 0, total - size)
    view: _View = _as_it_is

    def launch(span: int, spacing: int, run: int, distance: int, count: int) -> None:
        """Stages on blocks that hold `span` elements `spacing` apart, and as many of their neighbours as fit."""
        nonlocal stacked, view
        piece = min(spacing, block // span)
        shape = total // (span * spacing), span, spacing
        rows, across = block // (span * piece), spacing // piece

        def one_block(number: UOp, stacked: UOp) -> list[UOp]:
            starts = [number / across * rows, number.apply(Op.REM, across) * piece]
            part = build.gather(build.reshape(view(stacked), shape), starts, (0, 2), (rows, span, piece))
            first = starts[0] * (span * spacing)
            return [
                sorting_stages(build.reshape(part, (block, 1)), run, distance * piece, count, first, length)
            ]

        def in_order(blocks: UOp) -> UOp:
            tiled = build.reshape(blocks, (shape[0] // rows, across, rows, span, piece))
            return build.permute(tiled, (0, 2, 3, 1, 4))

        body = Body.of(one_block, [Type((), dtypes.int32), stacked])
        loop = Map((body,), (Role.SLICE, Role.WHOLE), (Role.SLICE,), total // block, RangeKind.GROUP)
        (stacked,), view = (
            multi_result(loop, [build.iota(dtypes.int32, (total // block,), 0), stacked]),
            in_order,
        )

    bits, most = min(block, length).bit_length() - 1, (block // _SHORTEST_PIECE).bit_length() - 1
    launch(block, 1, 2, 1, bits * (bits + 1) // 2)
    for level in range(bits + 1, length.bit_length()):
        for high in range(level, bits, -most):
            count = min(most, high - bits)
            launch(1 << count, 1 << high - count, 1 << level, 1 << count - 1, count)
        launch(block, 1, 1 << level, block // 2, bits)
    ordered = build.reshape(
        build.shrink_axis(build.reshape(view(stacked), (total,)), 0, 0, size), lines.shape
    )
    return build.moveaxis(build.shrink_axis(ordered, x.ndim - 1, 0, given), x.ndim - 1, node.arg)


def _as_it_is(x: UOp) -> UOp:
    return x
