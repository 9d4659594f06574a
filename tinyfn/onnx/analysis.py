"""Finds the values that decide shapes, and the initializers that configure a model and so are not its weights."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tinyfn.onnx.graph import Graph, Node, Variable
from tinyfn.onnx.rules import Role


def _sources(node: Node) -> Iterator[Variable]:
    """The variables whose elements the node's results are computed from."""
    yield from (x for x, role in zip(node.inputs, node.roles) if x and role is not Role.MEASURED)
    for graph in node.subgraphs.values():
        yield from graph.outputs


def _used_as(nodes: Sequence[Node], *roles: Role) -> set[Variable]:
    return {x for node in nodes for x, role in zip(node.inputs, node.roles) if x and role in roles}


def _with_sources(nodes: Sequence[Node], variables: set[Variable]) -> set[Variable]:
    """The variables, and all that they are computed from."""
    for node in reversed(nodes):
        if not variables.isdisjoint(node.outputs):
            variables.update(_sources(node))
    return variables


def mark_shape_deciders(graph: Graph) -> None:
    nodes = list(graph.all_nodes())
    for variable in _with_sources(nodes, _used_as(nodes, Role.STATIC, Role.NUMBER, Role.CONTROL)):
        variable.decides_shape = True


def settings(graph: Graph) -> Collection[Variable]:
    """The variables that a shape or an operator's setting is computed from, with no help from the model's inputs.

    Where the inputs do take part, as when a network predicts a length, the weights that they meet remain weights.
    """
    nodes = list(graph.all_nodes())
    from_inputs = {
        *graph.inputs,
        *(x for node in nodes for each in node.subgraphs.values() for x in each.inputs),
    }
    for node in nodes:
        if not from_inputs.isdisjoint(_sources(node)):
            from_inputs.update(filter(None, node.outputs))
    return _with_sources(nodes, _used_as(nodes, Role.STATIC, Role.NUMBER, Role.SETTING) - from_inputs)
