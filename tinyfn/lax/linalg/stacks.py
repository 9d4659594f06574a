"""Applies a graph for one matrix, from `ir/linalg`, to stacks of them."""

from __future__ import annotations

import functools
from typing import Any

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.linalg.steps import Step, each_matrix
from tinyfn.ir.nested import Function, Nested


def on_stacks(function: Step, *operands: Array, **options: Any) -> list[Array]:
    """The operands have the same leading axes. Outside a trace, the graph is compiled."""
    types = tuple([Type(x.shape, x._aval.dtype) for x in operands])
    return apply_multi_result(_built(function, types, **options), operands)


@functools.lru_cache(maxsize=256)
def _built(function: Step, types: tuple[Type, ...], **options: Any) -> Nested:
    return Function.of(Body.of(lambda *xs: each_matrix(functools.partial(function, **options), xs), types))
