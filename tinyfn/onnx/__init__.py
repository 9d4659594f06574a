"""Loads an ONNX model as a pure function, to which every transform applies. docs/onnx.md is the guide.

In reading order: `files` reads the protobuf, `parsing` checks it and makes a `graph`, `analysis` finds the values that
decide shapes, and `evaluate` applies to each node its rule from `operators`.
"""

from tinyfn.onnx.arguments import Declared
from tinyfn.onnx.model import Model, load
from tinyfn.onnx.values import ShapeDependsOnData

__all__ = ["load", "Model", "Declared", "ShapeDependsOnData"]
