"""Builds small models for the tests, and runs them in ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import tinyfn


class Built:
    """A model that is saved in a file."""

    def __init__(self, proto, path):
        proto.ir_version = 10
        self.proto, self.path = proto, path
        onnx.save(proto, path)

    def load(self):
        return tinyfn.onnx.load(self.path)

    def expected(self, inputs):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(str(self.path), options)
        return dict(zip([x.name for x in session.get_outputs()], session.run(None, inputs)))

    def assert_gives(self, outputs, inputs):
        """That the outputs are those of ONNX Runtime."""
        expected, shown = self.expected(inputs), onnx.printer.to_text(self.proto)
        assert outputs.keys() == expected.keys()
        for name, x in expected.items():
            np.testing.assert_allclose(np.asarray(outputs[name]), x, 1e-4, 1e-4, err_msg=shown, strict=True)

    def check(self, inputs, jit=True):
        apply, params = self.load()
        self.assert_gives(apply(params, inputs), inputs)
        if jit:
            self.assert_gives(tinyfn.jit(apply)(params, apply.prepare(inputs)), inputs)


@pytest.fixture
def model(tmp_path):
    """Builds a model from ONNX's text syntax, with keyword arguments as further initializers."""
    numbers = itertools.count()

    def build(text, opset=18, **weights):
        proto = onnx.parser.parse_model(f'<opset_import: ["": {opset}, "local": 1]> {text}')
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
        return Built(proto, tmp_path / f"model{next(numbers)}.onnx")

    return build


@pytest.fixture
def check_node(tmp_path):
    """Compares one node with ONNX Runtime. Its first operand is an input, and the others are initializers."""

    def check(op, opset, x, *others, outputs=1, jit=False, **attributes):
        helper, results = onnx.helper, [f"y{n}" for n in range(outputs)]
        names = ["" if each is None else f"c{n}" for n, each in enumerate(others)]
        graph = helper.make_graph(
            [helper.make_node(op, ["x", *names], results, **attributes)],
            "one",
            [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
            [onnx.ValueInfoProto(name=name) for name in results],
            [
                onnx.numpy_helper.from_array(np.asarray(each), name)
                for each, name in zip(others, names)
                if name
            ],
        )
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        Built(proto, tmp_path / "node.onnx").check({"x": x}, jit)

    return check
