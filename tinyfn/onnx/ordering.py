"""Puts a graph's nodes in an order in which each comes after those that it reads. Some tools save them otherwise."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

import onnx


def label_of(node: onnx.NodeProto) -> str:
    """How an error names a node."""
    if node.name or not node.output:
        return f"{node.op_type} {node.name!r}"
    return f"{node.op_type} (for {node.output[0]!r})"


def _names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and the names that its subgraphs take from outside."""
    names = set(node.input)
    for graph in (x.g for x in node.attribute if x.HasField("g")):
        read = {x.name for x in graph.output}.union(*map(_names_read, graph.node))
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        names |= read - own.union(*[each.output for each in graph.node])
    return names


def in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    makers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise ValueError(f"the value {name!r} is computed twice.")
            makers[name] = position
    sources = [[makers[name] for name in _names_read(node) if name in makers] for node in nodes]
    if all(source < position for position, own in enumerate(sources) for source in own):
        return nodes
    try:
        return [
            nodes[n] for n in graphlib.TopologicalSorter(dict(enumerate(map(sorted, sources)))).static_order()
        ]
    except graphlib.CycleError as error:
        raise ValueError(f"the graph has a cycle through {label_of(nodes[error.args[1][0]])}.") from None
