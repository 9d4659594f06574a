"""The graph rewrites that differ between the two kinds of machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower.graph.simd import decompose as simd_decompose
from tinyfn.lower.graph.simd import products as simd_products
from tinyfn.lower.graph.simt import decompose as simt_decompose
from tinyfn.lower.graph.simt import products as simt_products
from tinyfn.lower.target import Target


class Specialiser(NamedTuple):
    ops: frozenset[Op]  # Those that the next two rewrite.
    decompose: Callable[[UOp, Target], UOp | None]
    contraction: Callable[[UOp, Target, Sequence[bool]], UOp]


_SIMD = Specialiser(
    frozenset({Op.CONTRACT, Op.CUMULATE}), simd_decompose.decompose, simd_products.lower_contraction
)
_SIMT = Specialiser(_SIMD.ops | {Op.SCATTER}, simt_decompose.decompose, simt_products.lower_contraction)


def specialiser(target: Target) -> Specialiser:
    return _SIMT if target.simt else _SIMD
