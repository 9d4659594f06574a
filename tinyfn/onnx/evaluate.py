"""Runs a graph by applying each node's rule. Under a trace, what is already known is computed at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.call_sites import named_scope
from tinyfn.core.trace import Tracer, ensure_compile_time_eval, stack
from tinyfn.ir.sizes import is_dynamic
from tinyfn.onnx.graph import Graph, Node, Variable
from tinyfn.onnx.rules import Role
from tinyfn.onnx.size_arithmetic import on_sizes
from tinyfn.onnx.values import ShapeDependsOnData, Sizes, Value, as_array, constant, items_of

# A larger operand is left to compiled code, unless a shape needs the result. Two of this size broadcast to 4 MB.
_MOST_FOLDED = 1024


@dataclasses.dataclass(frozen=True)
class Closure:
    """A graph with the values that it takes from outside. A rule gets a subgraph as one of these."""

    graph: Graph
    outside: Mapping[Variable, Value]

    def __call__(self, *inputs: Value) -> list[Value]:
        graph = self.graph
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"a subgraph takes {len(graph.inputs)} inputs, but is given {len(inputs)}.")
        values: dict[Variable, Value] = {
            x: self.outside[x] if x.value is None else x.value for x in graph.captured
        }
        values.update(zip(graph.inputs, inputs))
        for node, last_read in graph.steps:
            try:
                with named_scope(node.scope):
                    results = _results(node, values)
            except (TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError) as error:
                error.args = (f"{node.label}: {error}",)
                raise
            values.update((x, result) for x, result in zip(node.outputs, results) if x)
            for x in last_read:
                del values[x]
        return [values[x] for x in graph.outputs]


def _results(node: Node, values: Mapping[Variable, Value]) -> Sequence[Value]:
    operands = [values[x] if x else None for x in node.inputs]
    _check_types(node, operands)
    if node.subgraphs:
        return _applied(node, operands, {name: Closure(x, values) for name, x in node.subgraphs.items()})
    if any(isinstance(x, Sizes) for x in operands) and Role.RAW not in node.roles:
        return on_sizes(node, operands, lambda arrays: _folded(node, arrays)) or _applied(node, operands)
    return (
        _folded(node, operands)
        if stack.top and _is_worth_folding(node, operands)
        else _applied(node, operands)
    )


def _check_types(node: Node, operands: Sequence[Any]) -> None:
    """NumPy's promotion would hide such a mistake, and give a result of a type that the model does not expect."""
    for group in node.same_types:
        if len({operands[n].dtype for n in group}) > 1:
            raise TypeError(
                f"inputs of one type are needed, but it has {[str(operands[n].dtype) for n in group]}."
            )


def _is_worth_folding(node: Node, operands: Sequence[Any]) -> bool:
    read = [x for x, role in zip(operands, node.roles) if x is not None and role is not Role.MEASURED]
    if Role.RAW in node.roles or any(isinstance(x, Tracer) for x in read):
        return False
    if any(x and x.decides_shape for x in node.outputs):
        return not (node.rule.grows and any(is_dynamic(*x.shape) for x in operands if x is not None))
    return not node.rule.grows and all(x.size <= _MOST_FOLDED for x in read)


def _folded(node: Node, operands: Sequence[Value | None]) -> Sequence[Value]:
    with ensure_compile_time_eval():
        results = _applied(node, operands)
    return [constant(np.asarray(x)) if type(x) is Array and not x.shape else x for x in results]


def _applied(
    node: Node, operands: Sequence[Value | None], closures: Mapping[str, Closure] | None = None
) -> Sequence[Value]:
    arguments = map(_argument, node.inputs, operands, node.roles)
    keywords = {**node.attributes, **(closures or {})}
    if "input_dtype" in node.rule.parameters:
        keywords["input_dtype"] = next(x.dtype for x in operands if x is not None)
    results = node.rule.function(*arguments, **keywords)
    results = results if isinstance(results, tuple | list) else [results]
    if len(results) < len(node.outputs):
        raise ValueError(f"it has {len(node.outputs)} outputs, but computes only {len(results)}.")
    return results


def _argument(variable: Variable | None, value: Value | None, role: Role) -> Any:
    """An operand in the form that its rule asks for."""
    if variable is None or value is None or role in (Role.CONTROL, Role.MEASURED, Role.RAW):
        return value
    if role not in (Role.STATIC, Role.NUMBER):
        return as_array(value)
    items = [] if value.shape == (0,) else items_of(value)
    if items is None:
        raise ShapeDependsOnData(
            f"its input {variable.name!r} decides a shape, so it must be known while tracing, but it is computed "
            "from traced values. Close over the model's inputs that it comes from, or call the model without jit."
        )
    if role is Role.NUMBER and len(items) != 1:
        raise ValueError(f"its input {variable.name!r} must be one number, but has the shape {value.shape}.")
    return items[0] if role is Role.NUMBER else items
