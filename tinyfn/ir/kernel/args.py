"""The structured arguments of the expressions and statements inside kernels."""

from __future__ import annotations

from typing import NamedTuple

from tinyfn.ir.args import RangeKind
from tinyfn.ir.ops import Op


class Range(NamedTuple):
    number: int
    extent: int


class Looping(NamedTuple):
    kind: RangeKind
    lanes: int = 1  # How many steps run at once, as a vector.


class Scratch(NamedTuple):
    number: int
    size: int
    shared: bool = False  # By the threads of a group.


class Multiply(NamedTuple):
    """MULTIPLY's sources are FRAGMENTS and which one, a buffer and an offset for each operand, and the lane."""

    lhs_row: int
    lhs_depth: int
    rhs_column: int
    rhs_depth: int


class Accumulator(NamedTuple):
    number: int
    combiner: Op


class Tile(NamedTuple):
    """TILE's sources are a buffer and an offset for the result and each operand, the numbers of rows and of
    steps in depth, and whether to add to the result. Strides count elements."""

    height: int  # The rows of one register tile.
    columns: int
    out_row: int
    lhs_row: int
    lhs_depth: int
    rhs_depth: int


class Stage(NamedTuple):
    """STAGE's sources are a buffer and an offset for the result and the operand. It transposes a square."""

    side: int
    out_row: int
    in_row: int
