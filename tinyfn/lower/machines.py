"""The choices that differ between the two kinds of machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.nests import Nest, Outputs
from tinyfn.lower.simd import decompose as simd_decompose
from tinyfn.lower.simd import products as simd_products
from tinyfn.lower.simd import schedule as simd_schedule
from tinyfn.lower.simd import tiling as simd_tiling
from tinyfn.lower.simt import decompose as simt_decompose
from tinyfn.lower.simt import products as simt_products
from tinyfn.lower.simt import schedule as simt_schedule
from tinyfn.lower.simt import tiling as simt_tiling
from tinyfn.lower.target import Target

Scheduled = tuple[list[UOp], int]  # A kernel's statements, and its number of parts.


class Scheduler(NamedTuple):
    ops: frozenset[Op]  # Those that the next two rewrite.
    decompose: Callable[[UOp, Target], UOp | None]
    contraction: Callable[[UOp, Target, Sequence[bool]], UOp]
    nests: Callable[[Sequence[Nest], Target], Scheduled]
    product: Callable[[UOp, Outputs, Target], Scheduled]
    transpose: Callable[[UOp, UOp, int, Target], Scheduled]


_SIMD = Scheduler(
    frozenset({Op.CONTRACT, Op.CUMULATE}),
    simd_decompose.decompose,
    simd_products.lower_contraction,
    simd_schedule.scheduled,
    simd_tiling.product,
    simd_tiling.transpose,
)
_SIMT = Scheduler(
    frozenset({Op.CONTRACT, Op.CUMULATE, Op.SCATTER}),
    simt_decompose.decompose,
    simt_products.lower_contraction,
    simt_schedule.scheduled,
    simt_tiling.product,
    simt_tiling.transpose,
)


def scheduler(target: Target) -> Scheduler:
    return _SIMT if target.simt else _SIMD
