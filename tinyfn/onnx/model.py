"""`load`, and the function that it returns."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinyfn.core import config
from tinyfn.core.array import Array
from tinyfn.onnx.analysis import settings
from tinyfn.onnx.arguments import Declared, checked, disagreement, shape_text
from tinyfn.onnx.evaluate import Closure
from tinyfn.onnx.formats import is_float
from tinyfn.onnx.graph import Graph, Variable
from tinyfn.onnx.values import as_array


class Model:
    """An ONNX model as a pure function: `model(params, inputs)` gives a dict of its outputs. `load` makes one.

    `inputs` and `outputs` say what the model declares, by name and in its order.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[str, tuple[Variable, Declared]],
        inputs: Mapping[str, Declared],
        outputs: Mapping[str, Declared],
    ) -> None:
        self._graph, self.inputs, self.outputs = graph, inputs, outputs
        self._variables = [variable for variable, _ in weights.values()]
        self._params = {name: declared for name, (_, declared) in weights.items()}

    @property
    def dynamic_shapes(self) -> dict[str, str | None]:
        """The inputs' named sizes, for `jit(model, dynamic_shapes=(None, model.dynamic_shapes))`."""
        return {name: shape_text(x) for name, x in self.inputs.items()}

    def prepare(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The inputs, checked, as arrays of their declared types.

        With `enable_x64` off, `jit` and the other transforms narrow a float64 NumPy argument before the model
        sees it. These arrays keep their width.
        """
        with config.enable_x64():
            return checked("input", inputs, self.inputs)

    def __call__(self, params: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Array]:
        # ONNX fixes every value's type and how shapes broadcast, so the user's settings for those do not apply.
        with (
            config.enable_x64(),
            config.numpy_rank_promotion("allow"),
            config.numpy_dtype_promotion("standard"),
        ):
            weights, arrays = checked("parameter", params, self._params), self.prepare(inputs)
            try:
                results = Closure(self._graph, dict(zip(self._variables, weights.values())))(*arrays.values())
            except (TypeError, ValueError) as error:
                # Exporters give one name to sizes that differ, so that is no error until the model fails.
                if cause := disagreement(arrays, self.inputs):
                    raise ValueError(f"{cause}, and the model fails: {error}") from error
                raise
            return dict(zip(self.outputs, map(as_array, results)))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, each.values())) for each in (self.inputs, self.outputs))
        return f"<ONNX model ({inputs}) -> ({outputs})>"


def _weights(graph: Graph, initializers: Sequence[Variable]) -> dict[str, Variable]:
    """The initializers that can be trained. A mask of infinities cannot, and nor can quantised values."""
    fixed, names, repeats = settings(graph), {x.name for x in initializers}, 1
    weights: dict[str, Variable] = {}
    for x in initializers:
        if x in fixed or x.narrow is not None or x.value is None:
            continue
        if is_float(x.value.dtype) and x.value.itemsize > 1 and not np.isinf(np.asarray(x.value)).any():
            name = x.name
            while name in weights or (name != x.name and name in names):  # Two subgraphs may use one name.
                repeats += 1
                name = f"{x.name}#{repeats}"
            weights[name] = x
    return weights


def load(path: str | os.PathLike[str]) -> tuple[Model, dict[str, Array]]:
    """Reads an ONNX file as a pure function `apply(params, inputs)`, and its floating-point weights by name.

    It raises NotImplementedError, naming all that the model uses and tinyfn does not support, or ValueError if the
    file is damaged. Nothing in the file is run.

    Examples:
        >>> import onnx.parser, tempfile, tinyfn
        >>> text = '<opset_import: ["": 18]> scale (float[n] x) => (float[n] y) <float[1] w = {3}> { y = Mul(x, w) }'
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     onnx.save(onnx.parser.parse_model(text), f"{folder}/scale.onnx")
        ...     apply, params = tinyfn.onnx.load(f"{folder}/scale.onnx")
        >>> apply(params, {"x": [1.0, 2.0]})
        {'y': Array([3., 6.], dtype=float32)}
        >>> tinyfn.grad(lambda params: apply(params, {"x": [1.0, 2.0]})["y"].sum())(params)
        {'w': Array([3.], dtype=float32)}
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            "tinyfn.onnx needs the onnx package: pip install 'tinyfn[onnx]'", name="onnx"
        )
    from tinyfn.onnx.parsing import parse  # It imports the optional package.

    try:
        graph, initializers, inputs, outputs = parse(Path(path))
    except (ValueError, NotImplementedError) as error:
        kind = ValueError if isinstance(error, ValueError) else NotImplementedError
        raise kind(f"cannot load {os.fspath(path)}: {error}") from None
    weights = _weights(graph, initializers)
    params = {name: x.value for name, x in weights.items() if x.value is not None}
    for variable in weights.values():
        variable.value = None
    declared = {name: (weights[name], Declared(name, x.dtype, x.shape)) for name, x in params.items()}
    return Model(graph, declared, inputs, outputs), params
