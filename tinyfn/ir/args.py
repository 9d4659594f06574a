"""The structured arguments of tensor operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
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
    coarse: bool = False  # float32 operands may be rounded to 11 bits, where that is faster.


class Gather(NamedTuple):
    """One block of `sizes` for each element of the starts, which are clamped so that it fits."""

    axes: Axes  # The axes that have a start. On the others, blocks span the operand.
    sizes: Shape


class Scatter(NamedTuple):
    """Writes blocks laid out as GATHER returns them, in order. One that does not fit is dropped."""

    axes: Axes
    combiner: Op | None  # None replaces.
    unique: bool  # No two blocks overlap.


HostFunction = Callable[..., Sequence[Any]]  # From NumPy arrays to NumPy arrays.


class Callback(NamedTuple):
    """For CALL: a Python function. Once the body is stripped, it is a number in the program's list of those."""

    function: HostFunction | int | EachMember | OnPairs
    results: tuple[Type, ...]
    batched: bool = False  # It accepts extra leading axes, equal on every operand and result.
    from_user: bool = False  # It calls the user's Python, which may refer to any object.


class EachMember(NamedTuple):
    """A callback inside a MAP. It runs for each member in turn. A first operand says which members are active."""

    callback: Callback
    mapped: tuple[bool, ...]  # For each of its own operands, whether that has a row for each member.


class OnPairs(NamedTuple):
    """A callback on complex arrays, which the program holds as reals with a last axis of 2."""

    callback: Callback
    operands: tuple[DType, ...]


class NamedAxis(NamedTuple):
    """The members of a MAP, as collectives refer to them."""

    name: Hashable  # Once the body is stripped, a string or a number.
    size: int
    # If each member is on devices of its own: the Mesh, which only the driver looks inside. Once stripped, True.
    mesh: Hashable = None

    def __str__(self) -> str:
        return repr(self.name)


# For each axis of an array, the mesh axes that split it, major first.
Layout = tuple[tuple[NamedAxis, ...], ...]


class Shard(NamedTuple):
    mesh: Hashable  # As for a NamedAxis.
    layout: tuple[tuple[NamedAxis, ...] | None, ...]  # None leaves an axis to the compiler.
    sharding: Hashable = None  # How the user spelt it, which a result keeps. Once stripped, None.


class Across(Enum):
    """What a COLLECTIVE gives each member."""

    INDEX = "index"  # Its own number.
    SUM = "sum"
    GATHER = "gather"  # Every member's operand, stacked.
    SCATTER = "scatter"  # Its own row of the sum.
    ALL_TO_ALL = "all to all"  # Its own row of every member's operand, stacked.
    PERMUTE = "permute"  # The operand of one other member.
    SHARE = "share"  # Its share of a value that all hold: the shares add up to that value.
    VARY = "vary"  # Its operand, which from here on counts as differing between members.
    SUM_BACK = "sum back"  # Its operand. The transpose is SUM,
    SHARE_BACK = "share back"  # or SHARE.


class Collective(NamedTuple):
    kind: Across
    axis: NamedAxis
    sources: Axes = ()  # PERMUTE: for each member, the one that it hears from.


class Exchange(NamedTuple):
    """For CALL: a GATHER, ALL_TO_ALL or PERMUTE between devices, which only moves bytes."""

    collective: Collective
    results: tuple[Type, ...]
    purpose: Across  # The collective that it is part of. A sum, for one, is a GATHER and then a kernel.
    number: int  # Devices check that they have come to the same exchange.

    def __str__(self) -> str:
        return f"{self.purpose.value} over {self.collective.axis}"


class Strided(NamedTuple):
    """One loop of a PRODUCT, and how far a step of it moves in each operand and in the result."""

    extent: int
    lhs: int
    rhs: int
    out: int


class Product(NamedTuple):
    """`out[rows, columns] = lhs[rows, depth] @ rhs[depth, columns]`, for each of `batch`, summed over `summed`.

    Columns are adjacent in `out`, and within each strip of `rhs`.
    """

    shape: Shape
    lhs_offset: int
    rhs_offset: int
    batch: tuple[Strided, ...]
    summed: tuple[Strided, ...]
    rows: Strided
    depth: Strided
    columns: int
    strip: int  # How many columns a strip has,
    strip_stride: int  # and how far apart strips are.


class GridProduct(NamedTuple):
    """A PRODUCT for a SIMT machine, where any loops may make up the rows, the columns and the depth."""

    shape: Shape
    lhs_offset: int
    rhs_offset: int
    batch: tuple[Strided, ...]
    rows: tuple[Strided, ...]
    columns: tuple[Strided, ...]
    depth: tuple[Strided, ...]
    coarse: bool


class RangeKind(Enum):
    OUTER = "outer"  # The members of a vmap.
    DEVICE = "device"  # One axis of a mesh.
    THREAD = "thread"  # Independent, so any interval of it may run on any thread.
    SERIAL = "serial"
    GROUP = "group"  # On a SIMT machine: one step for each group,
    LOCAL = "local"  # and for each thread of a group.
    UNROLL = "unroll"
