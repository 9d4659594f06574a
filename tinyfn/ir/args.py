"""The structured arguments of tensor operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.ops import Op

Shape = tuple[int, ...]
Axes = tuple[int, ...]


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Param(NamedTuple):
    number: int
    shape: Shape


class Const(NamedTuple):
    value: Scalar
    shape: Shape


class External(NamedTuple):
    holder: Any  # Compared by identity; only the tracing layer looks inside.
    shape: Shape


class Expand(NamedTuple):
    shape: Shape
    axes: Axes  # Where each axis of the operand lands, in rising order. The others are new.


class Slice(NamedTuple):
    """What SHRINK keeps of one axis."""

    start: int
    size: int
    step: int = 1


class Padding(NamedTuple):
    """What PAD adds to one axis."""

    low: int
    high: int
    interior: int = 0


class Window(NamedTuple):
    """Replaces `axis` with two: which window, then the position inside it."""

    axis: int
    size: int
    stride: int
    dilation: int


class Reduce(NamedTuple):
    combiner: Op
    axes: Axes


class Cumulate(NamedTuple):
    combiner: Op
    axis: int
    reverse: bool


class Contract(NamedTuple):
    """A label for each axis, as in einsum. A label that `out` lacks is summed over."""

    lhs: Axes
    rhs: Axes
    out: Axes


class Gather(NamedTuple):
    """One block of `sizes` for each element of the starts, which are clamped so that it fits."""

    axes: Axes  # The axes that have a start. On the others, blocks span the operand.
    sizes: Shape


class Scatter(NamedTuple):
    """Writes blocks laid out as GATHER returns them, in order. One that does not fit is dropped."""

    axes: Axes
    combiner: Op | None  # None replaces.
    unique: bool  # No two blocks overlap.


class Host(NamedTuple):
    """A Python function over NumPy arrays, for CALL."""

    function: Callable[..., Sequence[Any]]
    results: tuple[Type, ...]
    batched: bool = False  # It accepts extra leading axes, equal on every operand and result.


class RangeKind(Enum):
    OUTER = "outer"  # The members of a vmap.
    THREAD = "thread"  # Independent, and spread over threads.
    SERIAL = "serial"
    REDUCE = "reduce"
    VECTOR = "vector"  # The lanes of a vector.


class Range(NamedTuple):
    number: int
    extent: int
    kind: RangeKind
