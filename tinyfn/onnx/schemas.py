"""What the `onnx` package knows of each operator: its inputs and attributes at an opset, and its function body."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from tinyfn.onnx.formats import CODES, DType

OLDEST_OPSET, NEWEST_OPSET = 11, 29
_ONLY_EXTENDED = [("Scan", 9), ("Scatter", 9)]  # Opset 11 gave these negative axes, and changed nothing else.
STANDARD_DOMAINS = ("", "ai.onnx")
Attributes = Mapping[str, onnx.AttributeProto]


@functools.cache
def schema_of(op: str, opset: int) -> OpSchema:
    """An older opset is accepted where the operator has not changed between it and the oldest that is covered."""
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    uncovered = NotImplementedError(f"opset {opset} (opsets {OLDEST_OPSET} to {newest} are covered)")
    if not 0 < opset <= newest:
        raise uncovered
    if not isinstance(op, str) or not onnx.defs.has(op, opset):
        raise NotImplementedError(f"{op} (not an operator of opset {opset})")
    schema = onnx.defs.get_schema(op, opset)
    is_extended = (op, schema.since_version) in _ONLY_EXTENDED
    if (
        not is_extended
        and schema.since_version != onnx.defs.get_schema(op, max(opset, OLDEST_OPSET)).since_version
    ):
        raise uncovered
    return schema


def with_defaults(schema: OpSchema, given: Attributes) -> dict[str, onnx.AttributeProto]:
    """The attributes of a node, checked, and those that it leaves to their defaults."""
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in given.items():
        if name not in declared:
            raise ValueError(f"the operator has no attribute {name!r} at this opset.")
        if attribute.type != int(declared[name].type):
            raise ValueError(f"its attribute {name!r} must be of the type {declared[name].type.name}.")
    if missing := [name for name, x in declared.items() if x.required and name not in given]:
        raise ValueError(f"it lacks the attribute {missing[0]!r}.")
    return {name: x.default_value for name, x in declared.items() if x.default_value.name} | dict(given)


def groups_of_one_type(schema: OpSchema, node: onnx.NodeProto) -> list[list[int]]:
    """Checks that the node has the inputs and outputs it should, and gives the inputs that must agree in type."""
    for kind, count, least, most in [
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ]:
        if not least <= count <= most:
            raise ValueError(
                f"it has {count} {kind}, but needs {f'{least} or more' if count < least else most}."
            )
    formals = schema.inputs
    groups: dict[str, list[int]] = {}
    for position, name in enumerate(node.input):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != OpSchema.FormalParameterOption.Optional:
            raise ValueError(f"it lacks its input {formal.name!r}.")
        if name and formal.is_homogeneous:
            groups.setdefault(formal.type_str, []).append(position)
    return [group for group in groups.values() if len(group) > 1]


def has_body(schema: OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def body_of(
    schema: OpSchema, node: onnx.NodeProto, types: Sequence[tuple[DType, Sequence[int | None]] | None]
) -> onnx.FunctionProto:
    """The operator's definition in terms of others. It may depend on the node, and on the types of its inputs."""
    if schema.has_function:  # type: ignore[attr-defined]
        function = onnx.FunctionProto.FromString(schema.function_body.SerializeToString())
        for imported in function.opset_import:  # An operator that is older than opset 11 holds there too.
            imported.version = max(imported.version, OLDEST_OPSET)
        return function
    protos = [onnx.helper.make_tensor_type_proto(CODES[x[0]], x[1]) if x else onnx.TypeProto() for x in types]
    version = max(schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
    body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
        version, node.SerializeToString(), [x.SerializeToString() for x in protos]
    )
    if not body:
        raise ValueError("ONNX does not define it for these attributes and inputs.")
    return onnx.FunctionProto.FromString(body)
