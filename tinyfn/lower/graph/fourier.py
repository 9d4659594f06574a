"""Generates each FFT as a short chain of matrix products, one for each factor of its length.

This is the mixed-radix algorithm in Stockham's order, which needs no reordering at the end. A stage of radix r does
many transforms of length r, each as a product with the small DFT matrix. That takes a few times the arithmetic of
butterflies. But products run near the machine's peak, vectorise across the batch or within one transform, and have
code that every length shares. A large prime factor becomes a convolution, by Bluestein's method.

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
from tinyfn.ir.args import Fourier
from tinyfn.ir.build import where
from tinyfn.ir.dtypes import DType
from tinyfn.ir.math.elementary import sine_and_cosine
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.lines import ADJACENT_LINES, by_lines
from tinyfn.lower.target import Target

_LARGEST_RADIX = 128  # Beyond it, making the matrix costs more than Bluestein's two longer transforms.
# A stage's pass through memory, in units of the arithmetic that one more row of its matrix adds. It costs more if few
# transforms lie side by side, as early stages then fill their vectors badly and have a pass for their twiddle factors.
_STAGE_COST, _STAGE_COST_IF_NARROW = 20, 36
# Twiddle factors go into a stage's matrices if each of those then serves this many columns for each of its rows,
# of which enough are adjacent to fill a vector. Otherwise they take a pass of their own.
_COLUMNS_PER_ROW = 6
_WORTH_HALVING = 512  # From this length on, a real transform is a complex one of half the length.
_SIGNALS_IN_CACHE = 4  # A stage reads one and writes another, beside its matrices and twiddle factors.


def generated(node: UOp, target: Target) -> UOp:
    """The FFT `node`, in other operations."""
    (x,), (axis, _, inverse, real) = node.src, node.arg
    if not x.size:
        return build.zeros(node)
    if x.op is Op.CAST and not x.src[0].dtype.is_complex and not (inverse or real):
        x = build.cast(x.src[0], dtypes.REAL_PART[x.dtype])  # Its imaginary part is zero.
    x = build.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return build.reshape(_in_blocks(x, node.arg, target), node.shape)


def _in_blocks(x: UOp, arg: Fourier, target: Target) -> UOp:
    """Takes a few transforms at a time through all the stages. `x` has no axis for parts."""

    def transform(x: UOp, target: Target) -> UOp:
        outer, given, inner = x.shape
        y = _whole(build.reshape(x, (outer, 1, given, inner)), arg, target)
        return build.reshape(y, (outer, *y.shape[2:]))

    if len(_radices(arg.length)) == 1:
        return transform(x, target)
    length = arg.length if _radices(arg.length) else _smooth_length(arg.length + arg.frequencies)
    nbytes = 2 * length * dtypes.REAL_PART.get(x.dtype, x.dtype).itemsize
    return by_lines(transform, x, max(target.cache_bytes // (_SIGNALS_IN_CACHE * nbytes), 1), target)


def _whole(x: UOp, arg: Fourier, target: Target) -> UOp:
    _, length, inverse, real = arg
    parts = build.parts_of(x)
    is_halved = real and not length % 2 and length >= _WORTH_HALVING
    if inverse and is_halved:
        return _real_from_half_length(parts, length, target)
    if inverse and real:
        # The real part of the transform of the conjugate, in which each frequency also stands for its mirror image.
        (a, b), is_paired = parts, build.is_paired(x.shape, 2, length)
        (signal,) = _transform(
            [where(is_paired, a, a * 0.5), where(is_paired, -b, 0)], length, length, 1, target
        )
        return signal * (2 / length)
    if inverse:  # With the parts exchanged before and after, a transform is its own inverse.
        b, a = (part * (1 / length) for part in _transform(parts[::-1], length, length, 2, target))
    else:
        a, b = (
            _real_by_half_length(x, target)
            if is_halved
            else _transform(parts, length, arg.frequencies, 2, target)
        )
        b = where(build.is_paired(b.shape, 2, length), b, 0) if real else b
    return build.elementwise(Op.COMPLEX, a, b)


# Real signals of even length. The samples at even and at odd positions are taken as the two parts of a complex signal.


def _untangled(z: Sequence[UOp], length: int) -> list[UOp]:
    """Between the spectrum of that complex signal and the real one's, both with `length // 2 + 1` frequencies.

    With m for the conjugate of z in reverse, it is `(z + m) + (z - m) * w`, where w is a root of unity over i.
    """
    (a, b), (c, d) = z, (build.flip(part, (2,)) for part in z)
    steps = build.iota(_integers(length), (1, 1, a.shape[2], 1), 2)
    roots = [_cosine(steps, length, quarter_turns, a.dtype) for quarter_turns in (1, 2)]
    e, f = _times([a - c, b + d], roots)
    return [(a + c) + e, (b - d) + f]


def _real_by_half_length(x: UOp, target: Target) -> list[UOp]:
    outer, _, length, inner = x.shape
    half = length // 2
    # Halving first keeps a spectrum that is just in range from overflowing on the way.
    pairs = build.permute(build.reshape(x * 0.5, (outer, half, 2, inner)), (0, 2, 1, 3))
    z = _transform([build.shrink_axis(pairs, 1, k, 1) for k in (0, 1)], half, half, 2, target)
    return _untangled([build.concat([part, build.shrink_axis(part, 2, 0, 1)], 2) for part in z], length)


def _real_from_half_length(spectrum: Sequence[UOp], length: int, target: Target) -> UOp:
    (a, b), half = spectrum, length // 2
    conjugate = [a * (1 / length), where(build.is_paired(b.shape, 2, length), b * (-1 / length), 0)]
    z = [build.shrink_axis(part, 2, 0, half) for part in _untangled(conjugate, length)]
    even, odd = (
        build.reshape(part, (a.shape[0], half, 1, a.shape[3]))
        for part in _transform(z, half, half, 2, target)
    )
    return build.reshape(build.concat([even, -odd], 2), (a.shape[0], 1, length, a.shape[3]))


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


def _rough_part(length: int) -> int:
    """The product of the prime factors that are too large to be a radix."""
    for factor in range(2, _LARGEST_RADIX + 1):
        while not length % factor:
            length //= factor
    return length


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


def _transform(x: Sequence[UOp], length: int, frequencies: int, parts: int, target: Target) -> list[UOp]:
    """The first `parts` of the first `frequencies` of a spectrum. The signal `x` is taken to go on with zeros.

    Both are lists of parts, each with a second axis of size 1.
    """
    stage_cost = _STAGE_COST if x[0].shape[3] >= ADJACENT_LINES else _STAGE_COST_IF_NARROW
    if (
        1 < target.lanes < ADJACENT_LINES
    ):  # Short vectors make arithmetic dearer, and a small radix still fills them.
        stage_cost //= 2
    rough = _rough_part(length)
    if rough == length > 1:
        return _by_convolution(x, length, frequencies, parts, target)
    radices = (*_radices(length // rough, stage_cost), *[rough] * (rough > 1))
    signal, (outer, _, _, inner), remaining = build.concat(x, 1), x[0].shape, length
    for radix in radices[:-1]:
        remaining //= radix
        signal = _stage(signal, radix, remaining, radix, 2)
    done = length // radices[-1]
    kept = -(-frequencies // done)
    if rough > 1:
        spectrum = _last_stage_in_blocks(signal, target)[:parts]
        kept = rough
    else:
        spectrum = _parts(_stage(signal, radices[-1], 1, kept, parts))
    spectrum = [build.reshape(part, (outer, 1, kept * done, inner)) for part in spectrum]
    return [build.shrink_axis(part, 2, 0, frequencies) for part in spectrum]


def _last_stage_in_blocks(signal: UOp, target: Target) -> list[UOp]:
    """Long transforms that lie side by side are taken apart, so that each can stay in the cache by itself."""
    outer, _, length, inner = signal.shape
    x = build.reshape(build.elementwise(Op.COMPLEX, *_parts(signal)), (outer, length, inner))
    lines = build.reshape(build.permute(x, (0, 2, 1)), (outer * inner, length, 1))
    spectra = _in_blocks(lines, Fourier(1, length, False, False), target)
    return build.parts_of(build.permute(build.reshape(spectra, (outer, inner, length)), (0, 2, 1)))


def _parts(signal: UOp) -> list[UOp]:
    return [build.shrink_axis(signal, 1, k, 1) for k in range(signal.shape[1])]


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
    if rest > 1 and inner >= ADJACENT_LINES and outer * inner >= _COLUMNS_PER_ROW * radix:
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


def _by_convolution(x: Sequence[UOp], length: int, frequencies: int, parts: int, target: Target) -> list[UOp]:
    """Bluestein's method. As `2 * j * k == j**2 + k**2 - (k - j)**2`, a transform is a convolution with a chirp."""
    given, dtype = x[0].shape[2], x[0].dtype
    size = _smooth_length(given + frequencies - 1)

    def positions(count: int) -> UOp:
        return build.iota(_integers(size * size), (1, 1, count, 1), 2)

    def chirp(at: UOp) -> list[UOp]:
        return _roots(at * at, 2 * length, dtype)

    at = positions(size)
    cosine, sine = chirp(where(at < frequencies, at, size - at))  # Negative distances wrap around.
    response = [part * (1 / size) for part in _transform([cosine, -sine], size, size, 2, target)]
    spectrum = _times(_transform(_times(x, chirp(positions(given))), size, size, 2, target), response)
    convolved = _transform(spectrum[::-1], size, frequencies, 2, target)[::-1]
    return _times(convolved, chirp(positions(frequencies)), parts)
