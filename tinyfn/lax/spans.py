"""What a Python slice selects along an axis, where the axis's size or the slice's ends may be dynamic."""

from __future__ import annotations

import operator

from tinyfn.ir.args import Slice
from tinyfn.ir.sizes import Dim, Size, as_size, maximum, minimum


def _rising(start: Size, stop: Size, step: int, extent: Size) -> Slice:
    """An end is clamped only where that changes the count, so that `x[1:]` and `x[:-1]` get the same size."""
    first = 0 if start is None else start if start >= 0 else maximum(start + extent, 0)
    end = extent if stop is None else minimum(stop, extent) if stop >= 0 else stop + extent
    return Slice(first, maximum((end - first + step - 1) // step, 0), step)


def span_of(item: slice, extent: int) -> tuple[Slice, bool]:
    """The selected elements in rising order, and whether the slice runs through them backward."""
    if Dim in (type(extent), type(item.start), type(item.stop)):
        if extent == 0:
            return Slice(0, 0), False
        start, stop = (None if end is None else as_size(end) for end in (item.start, item.stop))
        step = range(1)[:: None if item.step is None else operator.index(item.step)].step
        if step < 0:  # The same as a rising slice of the reversed axis.
            start, stop = (None if end is None else -1 - end for end in (start, stop))
        first, count, stride = _rising(start, stop, abs(step), extent)
        first = first if step > 0 else extent - 1 - first - (count - 1) * stride
        return Slice(first if count else 0, count, stride if count not in (0, 1) else 1), step < 0
    span = range(extent)[item]
    rising = span if span.step > 0 else span[::-1]
    return Slice(rising.start if span else 0, len(span), rising.step if len(span) > 1 else 1), span.step < 0
