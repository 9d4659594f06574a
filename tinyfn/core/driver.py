"""Compiles bodies and runs them, and decides what an eager node is worth compiling for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tinyfn.ir import evaluate as evaluator
from tinyfn.ir.batching import push
from tinyfn.ir.body import Body, params, several
from tinyfn.ir.numpy_ops import NDArray
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp


def dense(buffer: NDArray) -> NDArray:
    """Native code reads arrays in row-major order."""
    return buffer if buffer.flags.c_contiguous else buffer.copy()


def compile_body(body: Body, donated: tuple[int, ...] = ()) -> Any:
    return lambda arguments: [dense(x) for x in evaluator.evaluate(body, arguments, _pushing)]


def _pushing(node: UOp, operands: Sequence[NDArray]) -> Sequence[NDArray]:
    if node.op is Op.MAP:
        return evaluator.evaluate(Body.of(lambda *xs: push(node.arg, xs), node.src), operands, _pushing)
    return evaluator.interpret(node, operands)


def evaluate_eagerly(body: Body, arguments: Sequence[NDArray]) -> list[NDArray]:
    return [dense(result) for result in evaluator.evaluate(body, arguments, _pushing)]


def run_eagerly(op: Op, arg: Any, operands: Sequence[NDArray], types: Sequence[Any]) -> list[NDArray]:
    inputs = params(types)
    return evaluate_eagerly(Body(inputs, several(op, arg, inputs)), operands)


Executable = Any


def clear_cache() -> None:
    pass
