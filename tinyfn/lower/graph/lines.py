"""Runs a routine that works along one axis, such as an FFT or a sort, on a few *lines* of an array at a time.

Such a routine passes over its lines many times. On a CPU they then stay in the cache, and threads take separate blocks.
"""

from __future__ import annotations

from collections.abc import Callable

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind, Slice, Type
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Map, Role, Scan, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

ADJACENT_LINES = 16  # So many fill a vector, and a line of the cache.
_FEWEST_BLOCKS = 4  # Fewer fit the cache well enough as they are.


def by_lines(routine: Callable[[UOp, Target], UOp], x: UOp, most: int, target: Target) -> UOp:
    """`routine(x, target)`, in blocks of about `most` lines. Both arrays have the axes (outer, line, inner)."""
    outer, length, inner = x.shape
    columns = _block_size(inner, max(most, ADJACENT_LINES), ADJACENT_LINES)
    rows = _block_size(outer, max(most // inner, 1), 1)
    down, across = -(-outer // rows), -(-inner // columns)
    if target.simt or down * across < _FEWEST_BLOCKS:
        return routine(x, target)

    def block(number: UOp, x: UOp) -> list[UOp]:
        starts = [number / across * rows, number.apply(Op.REM, across) * columns]
        x = build.pad(x, 0, [(0, down * rows - outer, 0), (0, 0, 0), (0, across * columns - inner, 0)])
        return [routine(build.gather(x, starts, (0, 2), (rows, length, columns)), target.one_thread)]

    body = Body.of(block, [Type((), dtypes.int32), x])
    layout = (body,), (Role.SLICE, Role.WHOLE), (Role.SLICE,), down * across
    loop = Map(*layout, RangeKind.THREAD) if target.threads > 1 else Scan(*layout)
    (blocks,) = multi_result(loop, [build.iota(dtypes.int32, (down * across,), 0), x])
    made = blocks.shape[2]
    blocks = build.permute(build.reshape(blocks, (down, across, rows, made, columns)), (0, 2, 3, 1, 4))
    padded = build.reshape(blocks, (down * rows, made, across * columns))
    return build.shrink(padded, [Slice(0, n) for n in (outer, made, inner)])


def _block_size(extent: int, most: int, multiple: int) -> int:
    """A divisor of `extent` if there is one that is not far too small, since any other size needs masked loads."""
    if extent < 2 * most:
        return extent
    sizes = range(most // multiple * multiple, 0, -multiple)
    # As many blocks, with the least padding.
    even = -(-extent // (-(-extent // sizes[0]) * multiple)) * multiple
    return next((size for size in sizes if 2 * size > most and not extent % size), even)
