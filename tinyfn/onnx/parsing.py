"""Turns a model's protobuf into a `Graph`. It checks every node, and inlines the model's own functions."""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from tinyfn.onnx import schemas
from tinyfn.onnx.analysis import mark_shape_deciders
from tinyfn.onnx.arguments import Declared
from tinyfn.onnx.evaluate import Closure
from tinyfn.onnx.files import read_model, read_sparse_tensor, read_tensor
from tinyfn.onnx.formats import DType, dtype_of, is_narrow
from tinyfn.onnx.graph import Graph, Node, Variable
from tinyfn.onnx.operators import DEFINED_BY_BODY, RULES
from tinyfn.onnx.ordering import in_order, label_of
from tinyfn.onnx.rules import Raw, Role, Rule
from tinyfn.onnx.values import Value, constant

_DEEPEST = 64  # Of functions and subgraphs inside each other.
_MOST_INLINED = 1_000_000  # Nodes. A small file can hold functions that each call the next twice.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_CONVERSIONS = ("Cast", "CastLike", "QuantizeLinear", "DequantizeLinear")


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What the names in a list of nodes mean."""

    variables: ChainMap[str, Variable]
    opset: int
    attributes: schemas.Attributes = dataclasses.field(default_factory=dict)  # Of the function's call.
    path: tuple[Any, ...] = ()  # The functions that it is inside, and None for each subgraph.

    def find(self, name: str) -> Variable:
        if name not in self.variables:
            raise ValueError(f"the value {name!r} is used, but no input, weight or node gives it.")
        return self.variables[name]

    def attributes_of(self, node: onnx.NodeProto) -> schemas.Attributes:
        """An attribute may refer to one of the function's call. If the call has none, nor has the node."""
        found = {
            x.name: self.attributes.get(x.ref_attr_name) if x.ref_attr_name else x for x in node.attribute
        }
        return {name: x for name, x in found.items() if x is not None}


def _opset(imports: Sequence[onnx.OperatorSetIdProto], default: int = 0) -> int:
    return next((x.version for x in imports if x.domain in schemas.STANDARD_DOMAINS), default)


def _narrow(dtype: DType) -> DType | None:
    return dtype if is_narrow(dtype) else None


def _constant(name: str, contents: np.ndarray[Any, Any]) -> Variable:
    return Variable(name, constant(contents), _narrow(contents.dtype))


class Parser:
    """Reads one file. It goes on past what is unsupported, so that one error can name all of that."""

    def __init__(self, path: Path, functions: Sequence[onnx.FunctionProto] = ()) -> None:
        self.path = path
        self.functions = {(x.domain, x.name, x.overload): x for x in functions}
        self.initializers: list[Variable] = []
        self.unsupported: dict[str, None] = {}
        self.inlined = 0

    def check_supported(self) -> None:
        if self.unsupported:
            raise NotImplementedError(f"tinyfn does not support {'; '.join(sorted(self.unsupported))}.")

    def declared(self, info: onnx.ValueInfoProto) -> Declared:
        kind, tensor, dtype = info.type.WhichOneof("value"), info.type.tensor_type, None
        if kind not in (None, "tensor_type"):
            self.unsupported[f"{kind.removesuffix('_type').replace('_', ' ')} inputs and outputs"] = None
        elif tensor.elem_type:
            try:
                dtype = dtype_of(tensor.elem_type)
            except NotImplementedError as error:
                self.unsupported[str(error)] = None
        sizes = [x.dim_value if x.HasField("dim_value") else x.dim_param or None for x in tensor.shape.dim]
        shape = tuple(n if isinstance(n, str) or (isinstance(n, int) and n >= 0) else None for n in sizes)
        return Declared(info.name, dtype, shape if tensor.HasField("shape") else None)

    def graph(self, proto: onnx.GraphProto, outer: _Scope, is_main: bool = False) -> Graph:
        scope = dataclasses.replace(outer, variables=outer.variables.new_child(), path=(*outer.path, None))
        stored: list[Any] = [(x.name, read_tensor, x) for x in proto.initializer]
        stored += [(x.values.name, read_sparse_tensor, x) for x in proto.sparse_initializer]
        own = scope.variables.maps[0]
        for name, read, tensor in stored:
            if name in own or not isinstance(name, str):
                raise ValueError(f"the name {name!r} of an initializer is repeated or damaged.")
            try:
                own[name] = _constant(name, read(tensor, self.path))
            except NotImplementedError as error:
                own[name], self.unsupported[str(error)] = Variable(name), None
            self.initializers.append(own[name])
        # Old exporters list every weight among the inputs too.
        declared = [self.declared(x) for x in proto.input if x.name not in own]
        inputs = [Variable(x.name, narrow=None if x.dtype is None else _narrow(x.dtype)) for x in declared]
        own.update({x.name: x for x in inputs})
        nodes: list[Node] = []
        self.add_nodes(proto.node, scope, nodes)
        outputs = [scope.find(self.declared(x).name) for x in proto.output]
        if not is_main and (narrow := [x.narrow for x in outputs if x.narrow is not None]):
            self.unsupported[f"a subgraph that returns {narrow[0]}"] = None
        return Graph(inputs, nodes, outputs)

    def add_nodes(self, protos: Sequence[onnx.NodeProto], scope: _Scope, nodes: list[Node]) -> None:
        if len(scope.path) > _DEEPEST:
            raise ValueError(f"functions and subgraphs are nested more than {_DEEPEST} deep.")
        for proto in in_order(protos):
            try:
                outputs = self.add_node(proto, scope, nodes)
            except NotImplementedError as error:
                outputs, self.unsupported[str(error)] = [Variable(name) for name in proto.output], None
                for attribute in proto.attribute:
                    if attribute.HasField("g"):
                        self.graph(attribute.g, scope)
            except ValueError as error:
                raise ValueError(f"{label_of(proto)}: {error}") from None
            scope.variables.update({name: x for name, x in zip(proto.output, outputs) if name and x})

    def add_node(self, proto: onnx.NodeProto, scope: _Scope, nodes: list[Node]) -> Sequence[Variable | None]:
        """Returns the variables of its outputs."""
        inputs = [scope.find(name) if name else None for name in proto.input]
        op, given = proto.op_type, scope.attributes_of(proto)
        if function := self.functions.get((proto.domain, op, proto.overload)):
            if len(proto.input) > len(function.input) or len(proto.output) > len(function.output):
                raise ValueError("it has more inputs or outputs than the function that it calls.")
            return self.add_call(function, inputs, given, scope, nodes)
        if proto.domain not in schemas.STANDARD_DOMAINS:
            raise NotImplementedError(f"{proto.domain}.{op}")
        schema = schemas.schema_of(op, scope.opset)
        if op not in RULES and op not in ("Constant", "Identity", *DEFINED_BY_BODY):
            raise NotImplementedError(op)
        same_types = schemas.groups_of_one_type(schema, proto)
        given = schemas.with_defaults(schema, given)
        if op == "Identity":
            return inputs
        if op == "Constant":
            return [_constant(proto.output[0], self.constant(given, scope))]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if op in RULES:
            rule, attributes = RULES[op], self.attributes(proto, given, scope)
        else:
            rule, attributes = self.rule_from_body(schema, proto, given, scope.opset), {}
        outputs = [Variable(name) if name else None for name in proto.output]
        names = label_of(proto), proto.name.strip("/") or op
        nodes.append(Node(op, *names, rule, inputs, outputs, attributes, same_types))
        _follow_narrow_types(nodes[-1])
        return outputs

    def add_call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Variable | None],
        given: schemas.Attributes,
        caller: _Scope,
        nodes: list[Node],
    ) -> list[Variable | None]:
        key = function.domain, function.name, function.overload
        self.inlined += len(function.node)
        if key in caller.path:
            raise ValueError(f"the function {function.name!r} calls itself.")
        if self.inlined > _MOST_INLINED:
            raise ValueError(f"the model's functions expand to more than {_MOST_INLINED:,} nodes.")
        if any(x.type == AttributeProto.GRAPH for x in given.values()):
            raise NotImplementedError("a graph as the attribute of a function")
        variables = ChainMap({name: x for name, x in zip(function.input, inputs) if x})
        attributes = {x.name: x for x in function.attribute_proto} | dict(given)
        scope = _Scope(
            variables, _opset(function.opset_import, caller.opset), attributes, (*caller.path, key)
        )
        self.add_nodes(_without(function.node, set(function.input) - set(variables)), scope, nodes)
        return [variables.get(name) for name in function.output]

    def value(self, attribute: AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, scope)
            case AttributeProto.TENSOR:
                return read_tensor(attribute.t, self.path)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse_tensor(attribute.sparse_tensor, self.path)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [x.decode(errors="replace") for x in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)

    def constant(self, given: schemas.Attributes, scope: _Scope) -> np.ndarray[Any, Any]:
        if len(given) != 1:
            raise ValueError(f"it needs one value, but has {len(given)}.")
        ((name, attribute),) = given.items()
        if "string" in name:
            raise NotImplementedError("tensors of strings")
        dtype = np.float32 if "float" in name else np.int64 if "int" in name else None
        return np.asarray(self.value(attribute, scope), dtype)

    def attributes(self, proto: onnx.NodeProto, given: schemas.Attributes, scope: _Scope) -> dict[str, Any]:
        """The keyword arguments of the node's rule."""
        rule, values = RULES[proto.op_type], {name: self.value(x, scope) for name, x in given.items()}
        for name, value in values.items():
            if not rule.accepts(name, value):
                self.unsupported[f"{proto.op_type} with {name}={value!r}"] = None
            elif name in _TYPE_ATTRIBUTES and value:
                dtype_of(value)
        context = {"opset": scope.opset, "outputs": [bool(name) for name in proto.output]}
        return values | {name: x for name, x in context.items() if name in rule.parameters}

    def rule_from_body(
        self, schema: onnx.defs.OpSchema, proto: onnx.NodeProto, given: schemas.Attributes, opset: int
    ) -> Rule:
        """A rule that runs the function by which ONNX defines the operator."""
        if not schemas.has_body(schema):
            raise NotImplementedError(proto.op_type)
        node, path = onnx.NodeProto(op_type=proto.op_type, input=proto.input, output=proto.output), self.path
        for name, attribute in given.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name

        @functools.lru_cache(maxsize=16)
        def graph(*types: Any) -> Graph:
            padded = [*types, *[None] * (len(node.input) - len(types))]
            parser, inputs = Parser(path), [x and Variable(name) for x, name in zip(padded, node.input)]
            nodes: list[Node] = []
            body, attributes = schemas.body_of(schema, node, padded), {x.name: x for x in node.attribute}
            outputs = parser.add_call(body, inputs, attributes, _Scope(ChainMap(), opset), nodes)
            parser.check_supported()
            made = Graph(
                [*filter(None, inputs)], nodes, [x for x, name in zip(outputs, node.output) if x and name]
            )
            mark_shape_deciders(made)
            return made

        def expanded(*operands: Raw | None) -> list[Value | None]:
            types = [
                None if x is None else (x.dtype, tuple(n if type(n) is int else None for n in x.shape))
                for x in operands
            ]
            results = iter(Closure(graph(*types), {})(*[x for x in operands if x is not None]))
            return [next(results) if name else None for name in node.output]

        return Rule(expanded)


def _without(nodes: Sequence[onnx.NodeProto], absent: set[str]) -> Sequence[onnx.NodeProto]:
    """A function's nodes, with the optional inputs that its call leaves out removed from them."""
    if not absent:
        return nodes
    copies = [onnx.NodeProto.FromString(x.SerializeToString()) for x in nodes]
    pending = list(copies)
    while pending:
        node = pending.pop()
        node.input[:] = ["" if name in absent else name for name in node.input]
        pending += [inner for x in node.attribute for inner in x.g.node]
    return copies


def _follow_narrow_types(node: Node) -> None:
    """An array does not say whether it holds a narrow type, so that is followed here, from variable to variable."""
    narrow, result = [x.narrow if x else None for x in node.inputs], None
    if node.op in (
        "CastLike",
        "QuantizeLinear",
    ):  # They take their result's type from their last possible input.
        position = 1 if node.op == "CastLike" else 2
        result = node.attributes["like"] = narrow[position] if position < len(narrow) else None
    for name in _TYPE_ATTRIBUTES:
        if node.attributes.get(name):
            result = _narrow(dtype_of(node.attributes[name]))
    if node.op not in _CONVERSIONS:
        computed = [x for x, role in zip(narrow, node.roles) if role not in (Role.DATA, Role.MEASURED)]
        if refused := [x for x in [*computed, result] if x is not None]:
            raise NotImplementedError(f"{node.op} on {refused[0]}")
        result = next((x for x, role in zip(narrow, node.roles) if role is Role.DATA), None)
        if node.op == "ConstantOfShape" and "value" in node.attributes:
            result = _narrow(node.attributes["value"].dtype)
    for variable in filter(None, node.outputs):
        variable.narrow = result


def parse(path: Path) -> tuple[Graph, Sequence[Variable], Mapping[str, Declared], Mapping[str, Declared]]:
    """The model's graph, its initializers, and its declared inputs and outputs."""
    model = read_model(path)
    parser = Parser(path, model.functions)
    graph = parser.graph(model.graph, _Scope(ChainMap(), _opset(model.opset_import)), is_main=True)
    parser.check_supported()
    mark_shape_deciders(graph)
    listed = {x.name: parser.declared(x) for x in model.graph.input}
    inputs = {x.name: listed[x.name] for x in graph.inputs}
    outputs = {x.name: parser.declared(x) for x in model.graph.output}
    if len(inputs) < len(graph.inputs) or not all(isinstance(name, str) for name in [*inputs, *outputs]):
        raise ValueError("the name of an input or an output is repeated or damaged.")
    if untyped := [x.name for x in inputs.values() if x.dtype is None]:
        raise ValueError(f"the input {untyped[0]!r} has no element type.")
    results = {x.name: variable for x, variable in zip(model.graph.output, graph.outputs)}
    graph.outputs = list(results.values())  # An output may be listed twice.
    return graph, parser.initializers, inputs, outputs
