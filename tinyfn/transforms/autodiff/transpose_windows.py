"""The transpose of WINDOW: each element gets the sum over the windows that hold it.

Overlapping windows may be thousands of times larger than the array that they show. So their cotangent is never stored.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Slice, Window
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import is_dynamic, typical
from tinyfn.ir.uop import UOp, const

# Up to this many positions along an axis, and in a whole window, each is its own term. They fuse into one pass.
_UNROLLED_ALONG_AXIS, _UNROLLED_IN_ALL = 8, 27
# The windows' size over the array's. Below this, storing their cotangent is cheaper than a padded convolution.
_OVERLAP_WORTH_CONVOLVING = 4


def transpose_windows(node: UOp, terms: Sequence[UOp]) -> tuple[UOp, list[UOp]]:
    """Transposes the chain of WINDOWs that ends in `node`, whose cotangent is the sum of `terms`.

    Returns the array at the start of the chain, and the terms of its cotangent.
    """
    windows, x = [node.arg], node.src[0]
    while x.op is Op.WINDOW and x.arg.axis > windows[-1].axis:
        windows.append(x.arg)
        x = x.src[0]
    if not node.size:
        return x, []
    # From here on, the k-th of `windows` has the axes `axis + k` and `axis + k + 1` of a term.
    overlaps = typical(node.size) > _OVERLAP_WORTH_CONVOLVING * typical(x.size)
    if overlaps and not _can_unroll(windows):
        terms = [_as_product_with_ones(term, windows) for term in terms]
    convolved = [term for term in terms if overlaps and _is_outer_product(term, windows)]
    others, wanted = [term for term in terms if term not in convolved], [Slice(0, n) for n in x.shape]
    if not others and _is_plain_padding(x):  # The padding's own cotangent is of no use.
        x, wanted = x.src[0], [Slice(padding.low, n) for padding, n in zip(x.arg, x.src[0].shape)]
    found = [_convolved(term, windows, wanted) for term in convolved]
    if others:
        found.append(_folded(functools.reduce(UOp.__add__, others), windows, x.shape))
    return x, found


def _is_plain_padding(x: UOp) -> bool:
    """Whether `x` is an array with a constant around it."""
    if x.op is not Op.PAD or any(padding.interior for padding in x.arg):
        return False
    return x.src[0].size != 0 and x.src[1].op is Op.CONST


def _span(window: Window) -> int:
    return (window.size - 1) * window.dilation + 1


# A cotangent of any form is added into the array, one position or one window at a time.


def _can_unroll(windows: Sequence[Window]) -> bool:
    if is_dynamic(*(window.size for window in windows)):
        return False
    overlapping = [window.size for window in windows if _span(window) > window.stride]
    return max(overlapping, default=0) <= _UNROLLED_ALONG_AXIS and math.prod(overlapping) <= _UNROLLED_IN_ALL


def _folded(ct: UOp, windows: Sequence[Window], shape: tuple[int, ...]) -> UOp:
    if not _can_unroll(windows):
        return _scattered(ct, windows, shape)
    for window in windows:
        ct = _shifted_and_added(ct, window, shape[window.axis])
    return ct


def _shifted_and_added(ct: UOp, window: Window, extent: int) -> UOp:
    axis, size, stride, dilation = window
    count = ct.shape[axis]

    def merged(x: UOp) -> UOp:
        return build.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))

    def placed(x: UOp, low: int, high: int, interior: int = 0) -> UOp:
        if not is_dynamic(extent):
            return build.pad_axis(x, 0, axis, low, high, interior)
        # The sign of `high` depends on a remainder, and there may be no window. So pad by more than enough, and cut.
        return build.shrink_axis(
            build.pad_axis(x, 0, axis, low, _span(window) + stride, interior), axis, 0, extent
        )

    if _span(window) <= stride:
        apart = build.pad_axis(ct, 0, axis + 1, 0, stride - _span(window), dilation - 1)
        return placed(merged(apart), 0, extent - count * stride)
    terms = []
    for position in range(size):
        low, column = position * dilation, merged(build.shrink_axis(ct, axis + 1, position, 1))
        high = extent - low - (count - 1) * stride - 1
        terms.append(placed(column, low, high, stride - 1))
    return functools.reduce(UOp.__add__, terms)


def _scattered(ct: UOp, windows: Sequence[Window], shape: tuple[int, ...]) -> UOp:
    """Each window is added as a block. The positions of a dilated one are not adjacent, so each is a block."""
    leading: list[int] = []  # The axes of `ct` that count blocks.
    for k, window in enumerate(windows):
        leading += [window.axis + k, window.axis + k + 1] if window.dilation > 1 else [window.axis + k]
    batch = tuple([ct.shape[axis] for axis in leading])
    sizes, starts = list(shape), []
    for k, (axis, size, stride, dilation) in enumerate(windows):
        dtype, first = dtypes.counting(shape[axis]), leading.index(axis + k)
        start = build.iota(dtype, batch, first) * stride
        starts.append(start + build.iota(dtype, batch, first + 1) * dilation if dilation > 1 else start)
        sizes[axis] = 1 if dilation > 1 else size
    order = (*leading, *(axis for axis in range(ct.ndim) if axis not in leading))
    blocks = build.reshape(build.permute(ct, order), (*batch, *sizes))
    axes = tuple([window.axis for window in windows])
    return build.scatter(const(0, ct.dtype, shape), blocks, starts, axes, Op.ADD)


# A cotangent that is a product, as a convolution's is, becomes another convolution.


class _Factor(NamedTuple):
    """An operand of a CONTRACT, with the label of each of its axes.

    Its windows are taken last, after all padding, or they would not stay a view. Each has the label of its axis,
    the label of the positions inside it, its size and its dilation.
    """

    value: UOp
    labels: tuple[int, ...]
    windows: tuple[tuple[int, int, int, int], ...] = ()

    def with_axis_after(self, label: int, new: int, value: UOp) -> _Factor:
        axis = self.labels.index(label) + 1
        return self._replace(value=value, labels=(*self.labels[:axis], new, *self.labels[axis:]))

    def windowed(self) -> _Factor:
        factor, last_first = self, sorted(self.windows, key=lambda each: -self.labels.index(each[0]))
        for label, inside, size, dilation in last_first:
            windows = build.window(factor.value, factor.labels.index(label), size, 1, dilation)
            factor = factor.with_axis_after(label, inside, windows)
        return factor


def _as_product_with_ones(term: UOp, windows: Sequence[Window]) -> UOp:
    """The sum of each window is a convolution with ones. Its cotangent is equal at all positions of a window."""
    inside = tuple([window.axis + k + 1 for k, window in enumerate(windows)])
    if term.op is not Op.EXPAND or not set(inside).isdisjoint(term.arg.axes):
        return term
    outside = tuple([axis for axis in range(term.ndim) if axis not in inside])
    shape = tuple([term.shape[axis] for axis in outside])
    sums = build.expand(term.src[0], shape, tuple(map(outside.index, term.arg.axes)))
    ones = const(1, term.dtype, tuple([window.size for window in windows]))
    return build.contract(sums, ones, outside, inside, tuple(range(term.ndim)))


def _is_outer_product(term: UOp, windows: Sequence[Window]) -> bool:
    """Whether one operand tells the windows apart, and the other the positions inside them, along every axis."""
    if term.op is not Op.CONTRACT:
        return False
    lhs, rhs, out, _ = term.arg
    pairs = [out[window.axis + k : window.axis + k + 2] for k, window in enumerate(windows)]
    return all({(x in lhs, x in rhs) for x in pair} == {(True, False), (False, True)} for pair in pairs)


def _convolved(term: UOp, windows: Sequence[Window], wanted: Sequence[Slice]) -> UOp:
    """The transpose of a convolution is another one, with the kernel reversed. This gives the `wanted` part of it.

    Along an axis, `result[i]` is the sum of `a[m] * b[p]` over `m * stride + p * dilation == i`. That is symmetric,
    so the longer operand can play the signal, and the sum then runs over the shorter one.
    """
    lhs, rhs, out, coarse = term.arg
    factors, labels = [_Factor(term.src[0], lhs), _Factor(term.src[1], rhs)], list(out)
    extents, kept = dict(zip(out, term.shape)), list(wanted)
    for k, window in enumerate(windows):
        first = window.axis + k
        steps = dict(zip(out[first : first + 2], (window.stride, window.dilation)))
        long, short = sorted(steps, key=lambda label: (-is_dynamic(extents[label]), -typical(extents[label])))
        signal, kernel = (1, 0) if long in factors[1].labels else (0, 1)
        factors[signal], factors[kernel], phases = _along_axis(
            factors[signal], factors[kernel], (long, short), (steps[long], steps[short]), wanted[window.axis]
        )
        labels[first : first + 2] = long, _phase(short)
        kept[window.axis] = wanted[window.axis]._replace(start=wanted[window.axis].start % phases)
    (a, lhs, _), (b, rhs, _) = (factor.windowed() for factor in factors)
    result = build.contract(a, b, lhs, rhs, tuple(labels), coarse)
    shape = list(result.shape)
    for window in windows:
        shape[window.axis : window.axis + 2] = [shape[window.axis] * shape[window.axis + 1]]
    return build.shrink(build.reshape(result, tuple(shape)), kept)


def _phase(label: int) -> int:
    """The label for the phases that an axis is split into. It is new, as a CONTRACT's own are never negative."""
    return -1 - label


def _along_axis(
    signal: _Factor, kernel: _Factor, labels: tuple[int, int], steps: tuple[int, int], wanted: Slice
) -> tuple[_Factor, _Factor, int]:
    """The signal's windows, the reversed kernel, and the number of phases that the result's axis is split into.

    With a stride, result `m * stride + r` meets only every stride-th tap from r on. So the kernel is split into
    that many phases. Where it is mostly gaps, it is cheaper to spread the signal out with zeros instead.
    """
    (long, short), (stride, dilation) = labels, steps
    x, w = signal.value, kernel.value
    along_x, along_w = signal.labels.index(long), kernel.labels.index(short)
    size = w.shape[along_w]
    span = (size - 1) * dilation + 1
    if -(-span // stride) < size:
        phases, taps = stride, -(-span // stride)
        w = build.pad_axis(w, 0, along_w, 0, taps * stride - span, dilation - 1)
        stride = dilation = 1
    else:
        phases, taps = 1, size
    w = build.flip(build.reshape(w, (*w.shape[:along_w], taps, phases, *w.shape[along_w + 1 :])), (along_w,))
    low = (taps - 1) * dilation - wanted.start // phases
    high = -(-(wanted.start + wanted.size) // phases) - (x.shape[along_x] - 1) * stride - 1
    x = build.pad_axis(x, 0, along_x, low, high, stride - 1)
    signal = signal._replace(value=x, windows=(*signal.windows, (long, short, taps, dilation)))
    return signal, kernel.with_axis_after(short, _phase(short), w), phases
