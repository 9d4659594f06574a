"""The structured arguments of the tensor ops in `ir/ops.py`. Those of nested nodes are in `ir/nested.py`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.ops import Op

Shape = tuple[int, ...]  # Until a body is padded, a size may also be a Dim: see `ir/sizes.py`.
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
    number: int  # For PARAM: its position among the parameters of its body.
    shape: Shape


class Const(NamedTuple):
    value: Scalar  # For CONST: the value of every element, already rounded to the node's dtype.
    shape: Shape


class External(NamedTuple):
    holder: Any  # For EXTERNAL: what holds the value. Compared by identity; only tracing looks inside.
    shape: Shape


class Expand(NamedTuple):
    shape: Shape  # For EXPAND: the shape of the result.
    axes: Axes  # Where each axis of the operand lands, in rising order. The others are new.


class Slice(NamedTuple):
    """For SHRINK: on one axis, it keeps `size` elements that begin at `start` and are `step` apart."""

    start: int
    size: int
    step: int = 1


class Padding(NamedTuple):
    """For PAD: how many elements it adds to one axis before the first, after the last, and between neighbours."""

    low: int
    high: int
    interior: int = 0


class Window(NamedTuple):
    """For WINDOW, which replaces `axis` with two: which window, and then the position inside it."""

    axis: int
    size: int  # How many elements a window has.
    stride: int  # The distance from the start of one window to the start of the next.
    dilation: int  # The distance between the elements of a window.


class Reduce(NamedTuple):
    combiner: Op  # For REDUCE: the op that combines two elements, one of `ops.COMBINERS`.
    axes: Axes  # Those that are reduced, in rising order.


class Cumulate(NamedTuple):
    combiner: Op  # For CUMULATE: the op that combines two elements. Each result includes its own element.
    axis: int
    reverse: bool  # It runs from the last element to the first.


class Least(NamedTuple):
    axis: int
    kept: int  # For LEAST: how many elements of each line it gives, from 1 to 256.


class Fourier(NamedTuple):
    """For FFT. The conventions are NumPy's: the inverse divides by the length."""

    axis: int
    length: int  # Of the signal. It is at least 1.
    inverse: bool
    real: bool  # The signal is real, and the spectrum has only the frequencies from 0 to half the length.

    @property
    def frequencies(self) -> int:
        return self.length // 2 + 1 if self.real else self.length


class Contract(NamedTuple):
    """For CONTRACT: a label for each axis of the operands and the result. One that `out` lacks is summed over."""

    lhs: Axes
    rhs: Axes
    out: Axes
    coarse: bool = False  # float32 operands may be rounded to 11 bits, where that is faster.


class Gather(NamedTuple):
    """For GATHER, whose result has the shape (*starts.shape, *sizes). Starts are clamped so that each block fits."""

    axes: Axes  # The axis that each source of starts indexes. On the other axes, blocks span the operand.
    sizes: Shape  # The shape of one block.


class Scatter(NamedTuple):
    """For SCATTER. Blocks are laid out as GATHER's are, and written in order. One that does not fit is dropped."""

    axes: Axes  # As for GATHER.
    combiner: Op | None  # Combines an old element with its update. With None, the update replaces it.
    unique: bool  # A promise that no two blocks overlap.


HostFunction = Callable[..., Sequence[Any]]  # From NumPy arrays to NumPy arrays.


class Callback(NamedTuple):
    """For CALL: a Python function. `passes/strip.py` replaces it by its number in the program's list of them."""

    function: HostFunction | int | EachMember | OnPairs
    results: tuple[Type, ...]
    batched: bool = False  # It accepts extra leading axes, equal on every operand and result.
    from_user: bool = False  # It calls the user's Python, which may refer to any object.
    broadcasts: bool = False  # It is `batched`, and takes a shared operand as a stack of one.


class EachMember(NamedTuple):
    """A callback inside a MAP. It runs for each member in turn. A first operand says which members are active."""

    callback: Callback
    mapped: tuple[bool, ...]  # For each of its own operands, whether that has a row for each member.


class OnPairs(NamedTuple):
    """A callback on complex arrays, which the program holds as reals with a last axis of 2."""

    callback: Callback
    operands: tuple[DType, ...]


class Routine(NamedTuple):
    """For CALL: a LAPACK routine, applied to each matrix of a stack. `eval/lapack.py` has their arguments.

    It has no effect, and returns on any operands that its caller may give it. Matrices are in Fortran's order, so the
    last two axes are columns and then rows. The first result is the first operand, as the routine has overwritten it.

    Lowering for a GPU adds "gemm", whose only result is an m x k matrix times a k x n one. Its first two flags say
    whether each operand is transposed, and the third is "C" if the product may be coarse.
    """

    name: str  # That of the real routine, without the letter for the dtype.
    flags: str  # Its one-letter arguments.
    dtype: DType
    m: int  # The rows of the first operand,
    n: int  # and its columns.
    k: int  # A third size, if the routine has one.
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"{'BLAS' if self.name == 'gemm' else 'LAPACK'} {self.name}"


class NamedAxis(NamedTuple):
    """The members of a MAP, as collectives refer to them. For what stripping is, see `passes/strip.py`."""

    name: Hashable  # The user's `axis_name`. Once the body is stripped, a string or a number.
    size: int  # How many members there are.
    # If each member is on devices of its own: the Mesh, which only the driver looks inside. Once stripped, True.
    mesh: Hashable = None

    def __str__(self) -> str:
        return repr(self.name)


# For each axis of an array, the mesh axes that split it, major first.
Layout = tuple[tuple[NamedAxis, ...], ...]


class Shard(NamedTuple):
    mesh: Hashable  # For SHARD: the Mesh whose devices hold the value. Once stripped, True.
    layout: tuple[tuple[NamedAxis, ...] | None, ...]  # A Layout. None leaves an axis to the compiler.
    sharding: Hashable = None  # How the user spelt it, which a result keeps. Once stripped, None.


class Across(Enum):
    """What a COLLECTIVE gives each member."""

    INDEX = "index"  # Its own number.
    SUM = "sum"  # The sum of every member's operand.
    GATHER = "gather"  # Every member's operand, stacked.
    SCATTER = "scatter"  # Its own row of the sum.
    ALL_TO_ALL = "all to all"  # Its own row of every member's operand, stacked.
    PERMUTE = "permute"  # The operand of one other member.
    SHARE = "share"  # Its share of a value that all hold: the shares add up to that value.
    VARY = "vary"  # Its operand, which from here on counts as differing between members.
    SUM_BACK = "sum back"  # Its operand, unchanged. In the backward pass it becomes a SUM.
    SHARE_BACK = "share back"  # Likewise, but it becomes a SHARE.


class Collective(NamedTuple):
    kind: Across  # For COLLECTIVE: what it computes,
    axis: NamedAxis  # and between the members of which MAP.
    sources: Axes = ()  # For a PERMUTE: for each member, the member whose operand it receives.


class Exchange(NamedTuple):
    """For CALL: a GATHER, ALL_TO_ALL or PERMUTE between devices, which only moves bytes.

    If the Target says that its devices' link can add, it may also be a SUM or a SCATTER.
    """

    collective: Collective
    results: tuple[Type, ...]
    purpose: Across  # The collective that it is part of. A sum, for one, is a GATHER and then a kernel.
    number: int  # Identifies the exchange, so that devices can check that they have come to the same one.

    def __str__(self) -> str:
        return f"{self.purpose.value} over {self.collective.axis}"


class Strided(NamedTuple):
    """One loop of a PRODUCT, and how far a step of it moves in each operand and in the result."""

    extent: int
    lhs: int
    rhs: int
    out: int


class Runs(NamedTuple):
    """Rows that are not evenly spaced in the first operand, like the pixels of an image that has a border."""

    length: int  # After each run of so many rows,
    gap: int  # the next row is this much further on.


class Product(NamedTuple):
    """For PRODUCT on a CPU: `out[rows, columns] = lhs[rows, depth] @ rhs[depth, columns]`.

    The columns of `rhs` are cut into strips. Columns are adjacent in `out`, and within each strip. `rhs` may have a
    narrower dtype. A third source says that each element holds two bfloat16 values: see `lower/graph/simd/pairs.py`.
    """

    shape: Shape  # That of the result.
    lhs_offset: int  # Where each operand starts in its source. Offsets and strides count elements.
    rhs_offset: int
    batch: tuple[Strided, ...]  # Outer loops, with a separate product at each step.
    summed: tuple[Strided, ...]  # Outer loops whose products are added up.
    rows: Strided
    depth: Strided
    columns: int
    strip: int  # How many columns a strip has,
    strip_stride: int  # and how far apart strips are.
    runs: Runs | None = None
    # If set, the columns of `rhs` are this far apart, and the kernel packs them itself: see `kernel/simd/panels.py`.
    column_stride: int | None = None


class GridProduct(NamedTuple):
    """For PRODUCT on a GPU. As Product and Contract, but several loops may make up the rows, columns and depth."""

    shape: Shape
    lhs_offset: int
    rhs_offset: int
    batch: tuple[Strided, ...]
    rows: tuple[Strided, ...]
    columns: tuple[Strided, ...]
    depth: tuple[Strided, ...]
    coarse: bool


class RangeKind(Enum):
    """How the steps of a loop run: those of a MAP, SCAN or WHILE, or of a LOOP in a kernel."""

    OUTER = "outer"  # The members of a vmap.
    DEVICE = "device"  # One axis of a mesh.
    THREAD = "thread"  # Independent, so any interval of it may run on any thread.
    SERIAL = "serial"  # One after another.
    GROUP = "group"  # On a GPU: one step for each group of threads,
    LOCAL = "local"  # one for each thread of a group,
    UNROLL = "unroll"  # or one after another, in a loop that the vendor's compiler is told to unroll.
