"""Generates each FFT as a short chain of matrix products, one for each factor of its length.

This is the mixed-radix algorithm in Stockham's order, which needs no reordering at the end. A stage of radix r does
many transforms of length r, each as a product with the small DFT matrix. That takes a few times the arithmetic of
butterflies. But products run near the machine's peak, vectorise across the batch or within one transform, and have
code that every length shares. A length with a large prime factor becomes a convolution, by Bluestein's method.

The matrices and twiddle factors are computed by the program, outside any loop. Their angles are reduced as integers,
so each is right to a rounding error whatever the length.

Between stages a signal is a real array with the axes (outer, part, position, inner). `outer` and `inner` stand for
the axes before and after the transformed one. The parts are the real and the imaginary one, or the real one alone.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Fourier, RangeKind, Slice, Type
from tinyfn.ir.body import Body
from tinyfn.ir.build import where
from tinyfn.ir.dtypes import DType
from tinyfn.ir.math.elementary import sine_and_cosine
from tinyfn.ir.nested import Map, Role, Scan, multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

_LARGEST_RADIX = 128  # Beyond it, making the matrix costs more than Bluestein's two longer transforms.
# A stage's pass through memory, in units of the arithmetic that one more row of its matrix adds. It costs more if few
# transforms lie side by side, as early stages then fill their vectors badly and have a pass for their twiddle factors.
_STAGE_COST, _STAGE_COST_IF_NARROW = 20, 36
# Twiddle factors go into a stage's matrices if each of those then serves this many columns for each of its rows,
# of which enough are adjacent to fill a vector. Otherwise they take a pass of their own.
_COLUMNS_PER_ROW, _ADJACENT_COLUMNS = 6, 16
_SIGNALS_IN_CACHE = 4  # A stage reads one and writes another, beside its matrices and twiddle factors.
_FEWEST_BLOCKS = 4  # Fewer fit the cache well enough as they are.


def generated(node: UOp, target: Target) -> UOp:
    """The FFT `node`, in other operations."""
    (x,), (axis, _, inverse, real) = node.src, node.arg
    if not x.size:
        return build.zeros(node)
    if x.op is Op.CAST and not x.src[0].dtype.is_complex and not (inverse or real):
        x = build.cast(x.src[0], dtypes.REAL_PART[x.dtype])  # Its imaginary part is zero.
    x = build.reshape(x, (math.prod(x.shape[:axis]), 1, x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return build.reshape(_whole(x, node.arg) if target.simt else _in_blocks(x, node.arg, target), node.shape)


def _in_blocks(x: UOp, arg: Fourier, target: Target) -> UOp:
    """Takes a few transforms at a time through all the stages, so that they stay in the cache."""
    outer, _, given, inner = x.shape
    length = arg.length if _radices(arg.length) else _smooth_length(arg.length + arg.frequencies)
    nbytes = 2 * length * dtypes.REAL_PART.get(x.dtype, x.dtype).itemsize
    room = max(target.cache_bytes // (_SIGNALS_IN_CACHE * nbytes), 1)
    columns = _block_size(inner, max(room, _ADJACENT_COLUMNS), _ADJACENT_COLUMNS)
    rows = _block_size(outer, max(room // inner, 1), 1)
    down, across = -(-outer // rows), -(-inner // columns)
    if down * across < _FEWEST_BLOCKS or len(_radices(arg.length)) == 1:
        return _whole(x, arg)

    def block(number: UOp, x: UOp) -> list[UOp]:
        starts = [number / across * rows, number.apply(Op.REM, across) * columns]
        return [_whole(build.gather(x, starts, (0, 3), (rows, 1, given, columns)), arg)]

    x = build.pad(x, 0, [(0, down * rows - outer, 0), (0, 0, 0), (0, 0, 0), (0, across * columns - inner, 0)])
    body = Body.of(block, [Type((), dtypes.int32), x])
    layout = (body,), (Role.SLICE, Role.WHOLE), (Role.SLICE,), down * across
    loop = Map(*layout, RangeKind.THREAD) if target.threads > 1 else Scan(*layout)
    (blocks,) = multi_result(loop, [build.iota(dtypes.int32, (down * across,), 0), x])
    made = blocks.shape[3]
    blocks = build.permute(build.reshape(blocks, (down, across, rows, made, columns)), (0, 2, 3, 1, 4))
    padded = build.reshape(blocks, (down * rows, made, across * columns))
    return build.shrink(padded, [Slice(0, n) for n in (outer, made, inner)])


def _block_size(extent: int, most: int, multiple: int) -> int:
    """A divisor of `extent` if there is one that is not far too small, since any other size needs a padded copy."""
    if extent < 2 * most:
        return extent
    sizes = range(most // multiple * multiple, 0, -multiple)
    # As many blocks, with the least padding.
    even = -(-extent // (-(-extent // sizes[0]) * multiple)) * multiple
    return next((size for size in sizes if 2 * size > most and not extent % size), even)


def _whole(x: UOp, arg: Fourier) -> UOp:
    _, length, inverse, real = arg
    parts = build.parts_of(x)
    if inverse and real:
        # The real part of the transform of the conjugate, in which each frequency also stands for its mirror image.
        (a, b), is_paired = parts, build.is_paired(x.shape, 2, length)
        (signal,) = _transform([where(is_paired, a, a * 0.5), where(is_paired, -b, 0)], length, length, 1)
        return signal * (2 / length)
    if inverse:  # With the parts exchanged before and after, a transform is its own inverse.
        b, a = (part * (1 / length) for part in _transform(parts[::-1], length, length, 2))
    else:
        a, b = _transform(parts, length, arg.frequencies, 2)
        b = where(build.is_paired(b.shape, 2, length), b, 0) if real else b
    return build.elementwise(Op.COMPLEX, a, b)


# Choosing the radices


@functools.lru_cache(maxsize=4096)
def _radices(length: int, stage_cost: int = _STAGE_COST) -> tuple[int, ...]:
    """The cheapest factors of `length`, largest first. There are none if it has too large a prime factor."""
    options: list[tuple[int, ...]] = [(length,)] if length <= _LARGEST_RADIX else []
    for radix in range(2, min(length // 2, _LARGEST_RADIX) + 1):
        if not length % radix and (rest := _radices(length // radix, stage_cost)):
            options.append((radix, *rest))
    cheapest = min(options, key=lambda radices: sum(radices) + stage_cost * len(radices), default=())
    return tuple(sorted(cheapest, reverse=True))


def _smooth_length(least: int) -> int:
    """The shortest length from `least` on that is a power of two times 1, 3, 5 or 7."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 7))


# Roots of unity


def _integers(largest: int) -> DType:
    """A dtype in which `_cosine` can take a number or a period up to `largest`."""
    return dtypes.counting(9 * largest)


def _cosine(steps: UOp, period: int, quarter_turns: UOp | int, dtype: DType) -> UOp:
    """The cosine of `steps / period` turns, plus some quarter turns. The steps are not negative."""
    steps = steps.apply(Op.REM, period)
    nearest = (steps * 8 + period) / (2 * period)  # In quarter turns.
    sine, cosine = sine_and_cosine(build.cast(steps * 4 - nearest * period, dtype) * (math.pi / 2 / period))
    quadrant = nearest + quarter_turns
    value = where((quadrant & 1).eq(0), cosine, sine)
    return where(((quadrant + 1) & 2).eq(0), value, -value)


def _roots(steps: UOp, period: int, dtype: DType) -> list[UOp]:
    """The parts of `exp(-2j * pi * steps / period)`."""
    return [_cosine(steps, period, quarter_turns, dtype) for quarter_turns in (0, 1)]


def _times(x: Sequence[UOp], y: Sequence[UOp], parts: int = 2) -> list[UOp]:
    """The first `parts` of the product of `x`, which may be real, and the complex `y`, which is broadcast."""
    c, d = (build.broadcast(part, x[0].shape) for part in y)
    return ([x[0] * c, x[0] * d] if len(x) == 1 else [x[0] * c - x[1] * d, x[0] * d + x[1] * c])[:parts]


# Transforms


def _transform(x: Sequence[UOp], length: int, frequencies: int, parts: int) -> list[UOp]:
    """The first `parts` of the first `frequencies` of a spectrum. The signal `x` is taken to go on with zeros.

    Both are lists of parts, each with a second axis of size 1.
    """
    stage_cost = _STAGE_COST if x[0].shape[3] >= _ADJACENT_COLUMNS else _STAGE_COST_IF_NARROW
    if not (radices := _radices(length, stage_cost)):
        return _by_convolution(x, length, frequencies, parts)
    signal, (outer, _, _, inner), remaining = build.concat(x, 1), x[0].shape, length
    for radix in radices[:-1]:
        remaining //= radix
        signal = _stage(signal, radix, remaining, radix, 2)
    done = length // radices[-1]
    signal = _stage(signal, radices[-1], 1, -(-frequencies // done), parts)
    spectrum = build.reshape(signal, (outer, parts, signal.shape[3] // inner, inner))
    return [build.shrink_axis(build.shrink_axis(spectrum, 1, k, 1), 2, 0, frequencies) for k in range(parts)]


def _stage(signal: UOp, radix: int, rest: int, kept: int, parts: int) -> UOp:
    """Turns each transform of length `radix * rest` into `radix` of length `rest`, and gives the first `kept`.

    Transform k of those gives the frequencies that leave the remainder k. So k joins the inner axis, as its most
    significant digit.
    """
    outer, given_parts, given, inner = signal.shape
    rows, period = -(-given // rest), radix * rest  # Later rows are all zero.
    signal = build.pad_axis(signal, 0, 2, 0, rows * rest - given)
    signal = build.reshape(signal, (outer, given_parts, rows, rest, inner))
    integers, dtype = _integers(radix * period), signal.dtype
    # The labels of the products' axes. `row * rest + position` is the place in the signal.
    batch, part, row, position, column, new_part, digit = range(7)
    labels = batch, part, row, position, column
    if rest > 1 and inner >= _ADJACENT_COLUMNS and outer * inner >= _COLUMNS_PER_ROW * radix:
        at, c, j, new_c, k = (
            build.iota(integers, (rest, given_parts, rows, parts, kept), a) for a in range(5)
        )
        matrices = _cosine((j * rest + at) * k, period, new_c - c, dtype)
        own, out = (position, part, row, new_part, digit), (batch, new_part, position, digit, column)
        return build.reshape(
            build.contract(matrices, signal, own, labels, out), (outer, parts, rest, kept * inner)
        )
    # As a real matrix, a root of unity is a rotation, whose four entries are cosines a quarter turn apart.
    c, j, new_c, k = (build.iota(integers, (given_parts, rows, parts, kept), a) for a in range(4))
    matrix, out = _cosine(j * k, radix, new_c - c, dtype), (batch, position, new_part, digit, column)
    product = build.contract(matrix, signal, (part, row, new_part, digit), labels, out)
    if rest > 1:
        at, k = (build.iota(integers, (rest, 1, kept, 1), a) for a in (0, 2))
        twiddled = _times(
            [build.shrink_axis(product, 2, c, 1) for c in (0, 1)], _roots(at * k, period, dtype)
        )
        product = build.concat([build.reshape(x, (outer, 1, rest, kept * inner)) for x in twiddled], 1)
    return build.reshape(product, (outer, parts, rest, kept * inner))


def _by_convolution(x: Sequence[UOp], length: int, frequencies: int, parts: int) -> list[UOp]:
    """Bluestein's method. As `2 * j * k == j**2 + k**2 - (k - j)**2`, a transform is a convolution with a chirp."""
    given, dtype = x[0].shape[2], x[0].dtype
    size = _smooth_length(given + frequencies - 1)

    def positions(count: int) -> UOp:
        return build.iota(_integers(size * size), (1, 1, count, 1), 2)

    def chirp(at: UOp) -> list[UOp]:
        return _roots(at * at, 2 * length, dtype)

    at = positions(size)
    cosine, sine = chirp(where(at < frequencies, at, size - at))  # Negative distances wrap around.
    response = [part * (1 / size) for part in _transform([cosine, -sine], size, size, 2)]
    spectrum = _times(_transform(_times(x, chirp(positions(given))), size, size, 2), response)
    convolved = _transform(spectrum[::-1], size, frequencies, 2)[::-1]
    return _times(convolved, chirp(positions(frequencies)), parts)
