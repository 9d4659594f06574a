"""A model's graph once it is parsed: checked, in order, and with its local functions inlined."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from tinyfn.core.array import Array
from tinyfn.onnx.formats import DType
from tinyfn.onnx.rules import Role, Rule


@dataclasses.dataclass(eq=False)
class Variable:
    """One value of the model. Unlike its name, it is unique across subgraphs and functions."""

    name: str
    value: Array | None = None  # Of a constant.
    narrow: DType | None = None  # Its type, if arrays hold that in a wider one.
    decides_shape: bool = False  # A shape or a branch follows from it.


@dataclasses.dataclass(eq=False)
class Node:
    op: str
    label: str  # For errors.
    scope: str  # For the viewer, the profiler and checked mode: its name, in which exporters give a layer's path.
    rule: Rule
    inputs: Sequence[Variable | None]
    outputs: Sequence[Variable | None]
    attributes: dict[str, Any]
    same_types: Sequence[Sequence[int]] = ()  # Groups of inputs that ONNX requires to have one type.

    @functools.cached_property
    def roles(self) -> list[Role]:
        return [self.rule.role(position) for position in range(len(self.inputs))]

    @functools.cached_property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: x for name, x in self.attributes.items() if isinstance(x, Graph)}

    @property
    def reads(self) -> list[Variable]:
        """Its inputs, and what its subgraphs take from outside."""
        return [*filter(None, self.inputs), *(x for graph in self.subgraphs.values() for x in graph.captured)]


class Graph:
    """The nodes that the outputs need, each after those that it reads."""

    def __init__(
        self, inputs: Sequence[Variable], nodes: Sequence[Node], outputs: Sequence[Variable]
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        # With each node, the variables that it is the last to read. Eager code frees those as it goes.
        self.steps: list[tuple[Node, list[Variable]]] = []
        needed = dict.fromkeys(outputs)
        for node in reversed(nodes):
            if any(x in needed for x in node.outputs):
                last_read = dict.fromkeys(x for x in node.reads if x not in needed)
                self.steps.append((node, list(last_read)))
                needed.update(last_read)
        self.steps.reverse()
        own = {*inputs, *(x for node, _ in self.steps for x in node.outputs)}
        self.captured = [x for x in needed if x not in own]

    def all_nodes(self) -> Iterator[Node]:
        """With those of subgraphs, which come before the node that holds them."""
        for node, _ in self.steps:
            for graph in node.subgraphs.values():
                yield from graph.all_nodes()
            yield node
