"""Applies operators to tensors of dynamic sizes, so that a shape that a graph computes is still a shape.

Exporters take a Shape apart, do arithmetic on it, and join it again for a Reshape. What cannot be done on the sizes
themselves is left to the operator's usual rule, which sees them as traced numbers.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyfn.core.trace import Tracer
from tinyfn.ir.askers import InconclusiveDimensionOperation
from tinyfn.ir.sizes import Dim, are_equal, is_dynamic, maximum, minimum, surely_less
from tinyfn.onnx.formats import dtype_of, is_integer
from tinyfn.onnx.graph import Node
from tinyfn.onnx.rules import Role
from tinyfn.onnx.values import Sizes, Value, constant, from_sizes, items_of

_MOST_ITEMS = 256  # A longer tensor is data, and not a shape.


def _quotient(a: Any, b: Any) -> Any:
    """Rounded toward zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: Any, b: Any) -> Any:
    """A dynamic size divides only what is not negative, but PyTorch's `roll` takes `-shift % size`."""
    return b - 1 - (-a - 1) % b if a < 0 else a % b


# These give whole numbers from whole numbers, so they also serve for sizes that were cast to floats.
_WHOLE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Floor": operator.pos,
    "Ceil": operator.pos,
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    "Max": lambda *sizes: functools.reduce(maximum, sizes),
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "Equal": lambda a, b: not (surely_less(a, b) or surely_less(b, a)) and are_equal(a, b),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
}
_TOTALS: dict[str, Callable[[Sequence[Any]], Any]] = {"ReduceProd": math.prod, "ReduceSum": sum}
_SIZE_TYPES = [np.dtype(name) for name in ("int32", "int64", "float32", "float64")]


def _whole_numbers(x: Value) -> list[Any] | None:
    if isinstance(x, Tracer) or is_dynamic(*x.shape) or math.prod(x.shape) > _MOST_ITEMS:
        return None
    items = items_of(x) or []
    if not all(type(n) is Dim or float(n).is_integer() for n in items):
        return None
    return [n if type(n) is Dim else int(n) for n in items]


def _elementwise(function: Callable[..., Any], operands: Sequence[Any], dtype: Any) -> Value:
    places = np.broadcast_arrays(*[np.arange(math.prod(x.shape)).reshape(x.shape) for x in operands])
    columns = [[x.items[n] for n in own.flat] for x, own in zip(operands, places)]
    return from_sizes([function(*row) for row in zip(*columns)], places[0].shape, dtype)


def _moved(node: Node, operands: Sequence[Any], run: Callable[..., Sequence[Value]]) -> list[Value] | None:
    """Runs the operator's own rule on the places of the elements in one list, and looks its results up there."""
    pool: list[Any] = []
    arguments = list(operands)
    for position, (x, role) in enumerate(zip(operands, node.roles)):
        if role is Role.DATA:
            arguments[position] = constant(len(pool) + np.arange(len(x.items)).reshape(x.shape))
            pool += x.items
            dtype = x.dtype
        elif x is not None:
            arguments[position] = from_sizes(x.items, x.shape, x.dtype)
            if isinstance(arguments[position], Sizes):
                return None
    results = run(arguments)
    if any(math.prod(x.shape) > _MOST_ITEMS for x in results):
        return None
    return [from_sizes([pool[n] for n in np.asarray(x).flat], x.shape, dtype) for x in results]


def _computed(node: Node, operands: Sequence[Any]) -> Value | None:
    op, x = node.op, operands[0]
    if op in _WHOLE:
        return _elementwise(_WHOLE[op], operands, x.dtype)
    if op == "Div" and is_integer(x.dtype) and all(type(n) is Dim or n for n in operands[1].items):
        return _elementwise(_quotient, operands, x.dtype)
    if op == "Mod" and not node.attributes["fmod"] and all(type(n) is Dim or n for n in operands[1].items):
        return _elementwise(_remainder, operands, x.dtype)
    if op in ("Cast", "CastLike"):
        dtype = (
            dtype_of(node.attributes["to"]) if op == "Cast" else node.attributes["like"] or operands[1].dtype
        )
        if dtype in _SIZE_TYPES and all(type(n) is Dim or abs(n) < 2**24 for n in x.items):
            return from_sizes(x.items, x.shape, dtype)
    if op in _TOTALS and len(x.shape) == 1 and not node.attributes.get("noop_with_empty_axes"):
        return from_sizes([_TOTALS[op](x.items)], (1,) * node.attributes["keepdims"], x.dtype)
    # To answer a comparison may take a guard, and so another trace. Only a shape or a branch is worth that.
    if any(y and y.decides_shape for y in node.outputs):
        if op in _COMPARISONS:
            return _elementwise(_COMPARISONS[op], operands, bool)
        if op == "Cast" and dtype == np.bool_:
            return _elementwise(lambda n: not are_equal(n, 0), operands, bool)
    return None


def on_sizes(
    node: Node, operands: Sequence[Value | None], run: Callable[..., Sequence[Value]]
) -> list[Value] | None:
    """The node's results, if they follow from the sizes themselves. `run` applies its rule to known arrays."""
    numbers: list[Sizes | None] = []
    for x, role in zip(operands, node.roles):
        items = None if x is None else [] if role is Role.MEASURED else _whole_numbers(x)
        if x is not None and items is None:
            return None
        numbers.append(None if x is None else Sizes(tuple(items or ()), x.shape, x.dtype))
    if Role.DATA in node.roles:
        return _moved(node, numbers, run)
    try:
        result = _computed(node, numbers)
    except InconclusiveDimensionOperation:  # Nothing can guard a size that is counted at run time.
        return None
    return None if result is None else [result]
