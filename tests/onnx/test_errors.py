"""Damaged files, unsupported models and wrong arguments get errors that say what is wrong."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tinyfn
from tinyfn.onnx import ShapeDependsOnData, load

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
LAYER = "g (float[n, 2] x) => (float[n, 3] y) { y = MatMul(x, w) }"


def test_all_that_is_unsupported_is_named_at_once(model):
    built = model("""g (float[2] x, bool c) => (float[2] y) {
            a = com.microsoft.FastGelu(x)  b = local.f(a)  d = Gelu <approximate = "cubic"> (b)
            y = If(c) <then_branch = t () => (float[2] p) { p = Bernoulli(d) },
                       else_branch = e () => (float[2] q) { q = Unheard(d) }> }
        <domain: "local", opset_import: ["": 20]> f (p) => (q) { q = RandomNormalLike(p) }""", 20)  # fmt: skip
    names = (
        r"Bernoulli; Gelu with approximate='cubic'; RandomNormalLike; Unheard .*; com\.microsoft\.FastGelu"
    )
    with pytest.raises(NotImplementedError, match=names):
        built.load()


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_that_is_not_covered_is_named(model, opset):
    with pytest.raises(NotImplementedError, match=f"opset {opset}"):
        model("g (float[2] x) => (float[2] y) { y = Add(x, x) }", opset).load()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Neg(y)  y = Neg(a) }", "cycle through Neg"),
        ("y = Add(x, nowhere) }", "'nowhere' is used, but"),
        ("a = Neg(x) }", "'y' is used, but"),
        ("y = Neg(x)  y = Abs(x) }", "'y' is computed twice"),
        ("y = Add(x) }", "has 1 inputs"),
        ("y = Neg <axis = 1> (x) }", "no attribute 'axis'"),
        ("y = Softmax <axis = 1.5> (x) }", "'axis' must be of the type INT"),
        ("y = Concat(x, x) }", "lacks the attribute 'axis'"),
        (
            'y = local.f(x) } <domain: "local", opset_import: ["local": 1]> f (p) => (q) { q = local.f(p) }',
            "itself",
        ),
    ],
)
def test_a_malformed_graph_is_refused(model, nodes, message):
    with pytest.raises(ValueError, match=message):
        model("g (float[2] x) => (float[2] y) { " + nodes).load()


def test_a_damaged_file_is_refused(model):
    path = model(LAYER, w=WEIGHT).path
    whole = path.read_bytes()
    cases = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"<html>", "not an ONNX"),
    ]
    for contents, message in [*cases, *[(whole[:n], "cut short") for n in range(1, len(whole) - 14, 7)]]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            load(path)


def test_a_changed_byte_never_gives_an_obscure_error(model):
    path = model(LAYER, w=WEIGHT).path
    whole = path.read_bytes()
    for position in range(len(whole)):
        for byte in (0, 9, 255):
            path.write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
            try:
                load(path)
            except (ValueError, NotImplementedError) as error:
                assert "cannot load" in str(error)


@pytest.fixture
def external(model, tmp_path):
    """Saves a model in a folder of its own, with its weight said to be at a location."""
    (tmp_path / "folder").mkdir()
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())

    def save(location, **entries):
        proto = model(LAYER, w=WEIGHT).proto
        (tensor,) = proto.graph.initializer
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
        (path := tmp_path / "folder" / "model.onnx").write_bytes(proto.SerializeToString())
        return path

    return save


def test_external_data_is_read_at_its_offset(external):
    path = external("w.bin", offset=4, length=24)
    path.with_name("w.bin").write_bytes(b"skip" + WEIGHT.tobytes() + b"more")
    np.testing.assert_array_equal(load(str(path))[1]["w"], WEIGHT)


def test_external_data_that_is_missing_or_short_is_refused(external):
    with pytest.raises(FileNotFoundError, match=r"w\.bin"):
        load(path := external("w.bin"))
    path.with_name("w.bin").write_bytes(b"12345678")
    for entries in ({}, {"length": 24}, {"offset": 99}, {"offset": -4}, {"offset": "x"}):
        with pytest.raises(ValueError, match=r"tensor 'w'.*cannot be read"):
            load(external("w.bin", **entries))


def test_external_data_outside_the_folder_is_refused(external, tmp_path):
    (tmp_path / "folder" / "link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "folder" / "up").symlink_to(tmp_path)
    for location in (
        "../outside.bin",
        tmp_path / "outside.bin",
        "a/../../outside.bin",
        "link.bin",
        "up/outside.bin",
    ):
        with pytest.raises(ValueError, match="the model's folder"):
            load(external(location))


def test_a_model_in_the_hugging_face_cache_is_read(external, tmp_path):
    path, blobs = external("model.onnx_data"), tmp_path / "blobs"
    blobs.mkdir()
    path.symlink_to(path.rename(blobs / "1a2b"))
    path.with_name("model.onnx_data").symlink_to((tmp_path / "outside.bin").rename(blobs / "3c4d"))
    np.testing.assert_array_equal(load(path)[1]["w"], WEIGHT)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, ValueError, "needs the input 'x'"),
        ({"x": [[1, 2]], "z": 1}, ValueError, "has no input 'z'"),
        ([[1, 2]], TypeError, "must be a dict"),
        ({"x": [1, 2]}, ValueError, r"x: int32\[n, 2\] was given an array of the shape \(2,\)"),
        ({"x": [[1, 2, 3]]}, ValueError, "shape"),
        ({"x": [[1, 2], [3]]}, ValueError, "unequal lengths"),
        ({"x": [[1.5, 2]]}, TypeError, "float64 values"),
        ({"x": "text"}, TypeError, "was given"),
        ({"x": np.array([[2**31, 0]])}, OverflowError, "int32 cannot hold"),
        ({"x": [[2**70, 0]]}, OverflowError, "64 bits"),
    ],
)
def test_a_wrong_input_is_refused(model, inputs, error, message):
    apply, params = model("g (int32[n, 2] x) => (int32[n, 2] y) { y = Neg(x) }").load()
    with pytest.raises(error, match=message):
        apply(params, inputs)


def test_a_wrong_parameter_is_refused(model):
    apply, params = model(LAYER, w=WEIGHT).load()
    for wrong, message in [
        ({}, "needs the parameter 'w'"),
        (params | {"v": 1}, "'v'"),
        ({"w": WEIGHT.T}, "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            apply(wrong, {"x": [[1, 2]]})


def test_lists_and_any_layout_are_accepted(model):
    (apply, params), x = model(LAYER, w=WEIGHT).load(), np.float32([[1, 2], [3, 4]])
    for given in (x.astype(int).tolist(), np.asfortranarray(x), x.astype(">f8"), x[::-1].copy()[::-1]):
        np.testing.assert_array_equal(apply(params, {"x": given})["y"], x @ WEIGHT, strict=True)
    np.testing.assert_array_equal(tinyfn.jit(apply)(params, {"x": [[1, 2], [3, 4]]})["y"], x @ WEIGHT)


def test_int64_does_not_wrap(model):
    apply, params = model("g (int64[1] x) => (int64[1] y) { y = Mul(x, x) }").load()
    assert tinyfn.jit(apply)(params, {"x": np.int32([2**20])})["y"].tolist() == [2**40]
    assert apply(params, {"x": [2**31]})["y"].tolist() == [2**62]
    assert tinyfn.jit(apply)(params, apply.prepare({"x": [2**31]}))["y"].tolist() == [2**62]


def test_a_name_with_two_sizes_is_an_error_only_if_the_model_fails(model):
    inputs = {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)}
    model("g (float[n] a, float[n] b) => (float[?] y) { y = Concat <axis = 0> (a, b) }").check(
        inputs, jit=False
    )
    apply, params = model("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }").load()
    with pytest.raises(ValueError, match="'n' is 2 in the input 'a', but 3 in 'b'"):
        apply(params, inputs)


def test_a_shape_from_a_traced_value_names_the_node_and_the_input(model):
    apply, params = model(
        "g (float[6] x, int64[2] sizes) => (float[?, ?] y) { y = Reshape(x, sizes) }"
    ).load()
    inputs = {"x": WEIGHT.ravel(), "sizes": np.array([3, 2])}
    assert apply(params, inputs)["y"].shape == (3, 2)
    with pytest.raises(ShapeDependsOnData, match=r"Reshape \(for 'y'\): its input 'sizes'"):
        tinyfn.jit(apply)(params, inputs)


def test_an_index_out_of_range_raises_or_gives_nan(model):
    apply, params = model("g (int64[2] i) => (float[2, 3] y) { y = Gather(w, i) }", w=WEIGHT).load()
    inputs = apply.prepare({"i": [-3, 2**32]})
    with pytest.raises(IndexError, match=r"Gather.*index -3 is out of range for an axis of 2"):
        apply(params, inputs)
    assert np.isnan(tinyfn.jit(apply)(params, inputs)["y"]).all()


def test_inputs_of_two_types_are_not_promoted(model):
    apply, params = model("g (float x, int64 n) => (float y) { y = Add(x, n) }").load()
    with pytest.raises(TypeError, match="inputs of one type"):
        apply(params, {"x": 1.0, "n": 1})


def test_the_package_is_needed_only_to_load():
    script = "import sys; sys.modules['onnx'] = None; import tinyfn; tinyfn.onnx.load('model.onnx')"
    assert (
        "pip install 'tinyfn[onnx]'"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
